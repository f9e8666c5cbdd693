package scenario

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

func TestEveryKindOfChange(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, ev+evRows, "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')").Configure("ev", "t")
		start(e)
		for _, sql := range []string{
			"INSERT INTO t VALUES (3, 'c'); UPDATE t SET v = 'x' WHERE id = 1; UPDATE t SET id = 9 WHERE id = 2; DELETE FROM t WHERE id = 3",
			"DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, 'again'); UPDATE ev SET day = '2020-02-09' WHERE id = 1",
			"INSERT INTO t VALUES (4, 'lost'); TRUNCATE t, ev_feb; INSERT INTO t VALUES (4, 'after'); TRUNCATE t; INSERT INTO t VALUES (5, 'e')",
			"CREATE TABLE ev_mar PARTITION OF ev FOR VALUES FROM ('2020-03-01') TO ('2020-04-01'); INSERT INTO ev VALUES (7, '2020-03-05', 'new')",
			"BEGIN; INSERT INTO t VALUES (6, 'f'); SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; COMMIT",
		} {
			e.Exec(sql)
			e.Sync()
			e.Same("SELECT * FROM t ORDER BY id")
			e.Same(allOfEv)
		}
		e.Must("verify")
	})
}

func TestHistoryAndThePast(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
	tooEarly := e.Value("SELECT pg_current_wal_lsn()")
	e.Configure("t").Sync()
	type moment struct{ lsn, time, rows string }
	var moments []moment
	for _, sql := range []string{"SELECT", "UPDATE t SET v = 'b'", "INSERT INTO t VALUES (2, 'c')", "DELETE FROM t WHERE id = 1", "TRUNCATE t", "INSERT INTO t VALUES (1, 'd')"} {
		e.Exec(sql)
		moments = append(moments, moment{e.Value("SELECT pg_current_wal_lsn()"), e.Value("SELECT now()"), e.Value("SELECT * FROM t ORDER BY id")})
	}
	xid := e.Value("UPDATE t SET v = 'e' RETURNING pg_current_xact_id()")
	e.Sync()
	for _, m := range moments {
		require.Equal(t, m.rows, e.Read("SELECT * FROM t__as_of(lsn = '"+m.lsn+"') ORDER BY id"))
		require.Equal(t, m.rows, e.Read("SELECT * FROM t__at(time = '"+m.time+"') ORDER BY id"))
	}
	require.Equal(t, "copy\t1\ta\nupdate\t1\tb\ninsert\t2\tc\ndelete\t1\t\\N\ninsert\t1\td\nupdate\t1\te",
		e.Read("SELECT _op, id, v FROM t__history ORDER BY _lsn, _seq"))
	require.Equal(t, xid, e.Read("SELECT _xid FROM t__history WHERE v = 'e'"))
	require.Equal(t, "1\tb", e.Read("SELECT * FROM t__as_of(lsn = "+e.Read("SELECT _lsn FROM t__history WHERE v = 'b'")+")"))
	_, err := e.TryRead("SELECT * FROM t__as_of(lsn = '" + tooEarly + "')")
	require.ErrorContains(t, err, "as it stood then")
	require.Equal(t, "t\nt__as_of\nt__at\nt__changes\nt__history\nt__net_changes\nt__versions", e.Read("SHOW TABLES"))
}

func TestOnDeleteKeep(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows, `
		CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b');
		CREATE TABLE k (v text); ALTER TABLE k REPLICA IDENTITY FULL; INSERT INTO k VALUES ('p'), ('p'), ('q')`)
	e.Configure("{name: ev, on_delete: keep}", "{name: t, on_delete: keep}", "{name: k, on_delete: keep}").Sync()
	e.Exec("UPDATE t SET v = 'last' WHERE id = 1", "DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (1, 'reused')", "UPDATE t SET v = 'changed' WHERE id = 1",
		"UPDATE t SET id = 3 WHERE id = 2", "TRUNCATE t", "INSERT INTO t VALUES (3, 'new')",
		"UPDATE ev SET id = 4 WHERE id = 1", "UPDATE ev SET day = '2020-02-05' WHERE id = 4",
		"DELETE FROM ev WHERE id = 2; INSERT INTO ev VALUES (5, '2020-02-07', 'not a move')",
		"DELETE FROM k WHERE v = 'p'", "UPDATE k SET v = 'r'")
	e.Must("verify")
	require.Equal(t, "1\tchanged\n1\tlast\n3\tb\n3\tnew", e.Read("SELECT * FROM t ORDER BY id, v"))
	require.Equal(t, "2\t2020-01-06\t\\N\n3\t2020-02-05\tc\n4\t2020-02-05\ta\n5\t2020-02-07\tnot a move", e.Read(allOfEv))
	require.Equal(t, "p\np\nr", e.Read("SELECT v FROM k ORDER BY v"))

	e.Exec("DELETE FROM ev WHERE id = 3", "ALTER TABLE ev ALTER id TYPE bigint")
	e.Must("verify")
	require.Equal(t, "2\n3\n4\n5", e.Read("SELECT id FROM ev ORDER BY id"))
	e.Must("restore", "ev", "--where", "id = 3", "--execute")
	require.Equal(t, "3\n4\n5", e.Value("SELECT id FROM ev ORDER BY id"))
	require.Equal(t, "2\n3\n4\n5", e.Read("SELECT id FROM ev ORDER BY id"))
}

func TestAViewRefusesUntilItsFirstCopyIsWhole(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE t AS SELECT g AS id FROM generate_series(1, 1000) g; ALTER TABLE t ADD PRIMARY KEY (id)")
	slow := e.ConfigureWith("copy: {max_rate: 10 rows/s}", "t").Start("run")
	testenv.Eventually(t, "the view", func() bool { result, _ := e.TryRead("EXISTS t"); return result == "1" })
	says(t, e.Expect(1, "query", "SELECT count() FROM t"), "the first copy of public.t is not finished")
	require.Equal(t, "copying 0/1", status(e).Tables[0].State)
	slow.Stop()
	e.Configure("t").Sync()
	e.Same("SELECT count(*) FROM t")
}

// Transactions are small and many, so that chunks end at every kind of place among them.
func TestABacklogIsReadInChunks(t *testing.T) {
	t.Parallel()
	for lanes, slots := range map[int]string{1: "max_replication_slots=3", 2: "max_replication_slots=10"} {
		e := testenv.On(testenv.NewDatabase(t, testenv.Postgres(t, "fsync=off", "log_statement=all", slots)), "CREATE TABLE t (id int PRIMARY KEY, v text)")
		e.Configure("t").Sync()
		long := e.Connect()
		long.Exec("BEGIN; INSERT INTO t VALUES (0, 'across every chunk')")
		e.Exec(fmt.Sprintf(`DO $$ BEGIN FOR g IN 1..%d LOOP
			INSERT INTO t VALUES (g, repeat(md5(g::text), 55)); UPDATE t SET v = 'x' WHERE id = g / 2 AND g %% 100 = 0; COMMIT; END LOOP; END $$`, 90_000))
		long.Exec("COMMIT")
		head := e.Value("SELECT pg_current_wal_lsn()")
		e.Sync()
		e.Same("SELECT count(*), sum(id), sum(length(v)) FROM t")
		require.Equal(t, "90901", e.Read("SELECT count() FROM t__history"))
		log, err := os.ReadFile(filepath.Join(e.Server.Dir, "log"))
		require.NoError(t, err)
		require.Equal(t, lanes, strings.Count(string(log), "statement: SET work_mem"))
		require.Equal(t, 2, strings.Count(string(log), "statement: COPY (SELECT data"))
		require.Equal(t, "t", e.Value("SELECT confirmed_flush_lsn >= '"+head+"' FROM pg_replication_slots WHERE NOT temporary"))
	}
}

func TestTheArchiveSyncsToDisk(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev).Configure("ev")
	e.Sync()
	require.Equal(t, "endings\t1\nerased\t1\njournal\t1\nnotes\t1\nrows_1\t1\nstate\t1", e.Read(`
		SELECT name, engine_full LIKE '%fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1%'
		FROM system.tables WHERE database = '`+e.Store()+`' AND engine != 'View' ORDER BY name`))
}

func TestANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev).Configure("ev")
	e.Sync()
	e.Admin("ALTER TABLE " + e.Store() + ".state UPDATE format = 3 WHERE true")
	says(t, e.Expect(1, "run", "--once"), "the archive has format 3", "upgrade pgsilt")
}

func TestTeardownLeavesOnlyTheArchive(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows).Configure(evEmptied)
	before := e.Value(allOfEv)
	p := running(e)
	e.Must(retainJanuary...)
	says(t, e.Expect(1, "teardown"), "is running")
	p.Stop()
	e.Must("teardown")
	untouched(t, e)
	require.Equal(t, before, e.Read(allOfEv))

	e.Exec("INSERT INTO ev VALUES (4, '2020-02-06', 'd')")
	e.Must("verify")
	require.Equal(t, before+"\n4\t2020-02-06\td", e.Read(allOfEv))
}
