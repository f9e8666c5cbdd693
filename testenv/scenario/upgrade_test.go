package scenario

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

// Both give new numbers to types, and a dump and restore also to tables and columns.
const unusual = `;
	CREATE TYPE mood AS ENUM ('sad', 'glad');
	CREATE TABLE odd (gone int, id int PRIMARY KEY, day date, m mood, ms mood[], twice int GENERATED ALWAYS AS (id * 2) STORED);
	ALTER TABLE odd DROP gone; ALTER TABLE odd REPLICA IDENTITY FULL;
	INSERT INTO odd VALUES (1, '2020-01-05', 'sad', '{sad,glad}'), (2, current_date, 'glad', '{glad}');
	ALTER TABLE t ADD gone int; ALTER TABLE t DROP gone; ALTER TABLE t ADD w int`

func TestUpgrade(t *testing.T) {
	t.Parallel()
	for _, way := range [][2]string{{"pg_upgrade", ""}, {"pg_dump", ""}, {"pg_dump", embeddedRelay}} {
		t.Run(way[0]+" "+way[1], func(t *testing.T) {
			t.Parallel()
			tables := append([]string{"{name: odd, retention: {keep: 1 month, by: day}}"}, everyPolicy...)
			e := alone(t, way[1], everyMode+unusual).Configure(tables...)
			e.Must(retainJanuary...)
			p := running(e)
			says(t, e.Expect(1, "suspend"), "stop `pgsilt run` first")
			p.Stop()
			e.Exec("UPDATE t SET v = 'drained', w = 7")
			e.Must("suspend")
			e.Must("suspend")
			require.Equal(t, "drained", e.Read("SELECT v FROM t WHERE id = 3"))
			says(t, e.Expect(1, "verify"), "suspended")
			require.Equal(t, "0", e.Value("SELECT count(*) FROM pg_replication_slots"))
			e.Exec("UPDATE ev SET v = 'while suspended'")

			old, newer := e.Server, testenv.Newer(t, e.Server)
			if way[0] == "pg_dump" {
				testenv.Shell(t, newer, fmt.Sprintf("psql '%s' -c 'CREATE DATABASE %s'", newer.URL("postgres"), e.Name))
				e.MoveTo(newer)
				says(t, e.Configure(tables...).Expect(1, "run", "--once", "--adopt-source"), "has no table public.ev, which the archive mirrors")
				testenv.Shell(t, newer, fmt.Sprintf("pg_dump -f dump '%s'; psql -v ON_ERROR_STOP=1 -f dump '%s'", old.URL(e.Name), newer.URL(e.Name)))
			} else {
				old.Stop()
				newer.Stop()
				testenv.Shell(t, newer, fmt.Sprintf("%s/pg_checksums -N -d %s/data || :; pg_checksums -N -d data || :; pg_upgrade -b %[1]s -B %[3]s -d %[2]s/data -D data -p %[4]d -P %[5]d",
					old.Bin, old.Dir, newer.Bin, old.Port, newer.Port))
				require.NoError(t, newer.Resume(t.Context()))
			}
			e.MoveTo(newer)
			t.Log("on", e.Value("SHOW server_version"))
			e.Exec("UPDATE odd SET m = 'sad'")
			says(t, e.Configure(tables...).Expect(1, "run", "--once"), "another database", "--adopt-source")
			require.Equal(t, "0", e.Value("SELECT count(*) FROM pg_replication_slots"))
			e.Must("run", "--once", "--adopt-source")

			e.Exec("UPDATE odd SET ms = '{sad}'; UPDATE tr SET v = 'streamed'")
			e.Sync()
			requireEachRowOnce(t, e)
			require.Equal(t, "1\t\\N\n2\t\\N\n3\t7", e.Read("SELECT id, w FROM t ORDER BY id"))
			require.Equal(t, "1\tsad\t['sad','glad']\n2\tsad\t['sad']", e.Read("SELECT id, m, ms FROM odd ORDER BY id"))
			require.Equal(t, "copy\nupdate", e.Read("SELECT _op FROM ev__history WHERE id = 3 ORDER BY _committed_at"), "equal rows are not copied again")
			for _, table := range append(everyTable, "odd") {
				e.Must("restore", table, "--execute")
			}
			require.Equal(t, "1\tsad\t{sad,glad}\t2", e.Value("SELECT id, m, ms, twice FROM odd WHERE id = 1"))
			e.Exec("DELETE FROM pgsilt.holds")
			e.Must("retain", "--execute")
			requireEachRowOnce(t, e)
			require.Equal(t, "2", e.Read("SELECT count() FROM odd"))
			e.Must("audit", "odd")
		})
	}
}
