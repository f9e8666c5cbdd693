package scenario

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/testenv"
)

// storedInFormat1 has the release do some of everything that leaves a trace, and returns the twin of what its archive then holds.
func storedInFormat1(t *testing.T, e *testenv.Env) *testenv.Twin {
	twin := e.Twin()
	twin.Exec(everyMode, `
		CREATE TABLE typed (id bigint PRIMARY KEY, amount numeric(12, 2), at timestamptz, u uuid, raw bytea, doc jsonb, tags text[], big text);
		INSERT INTO typed SELECT g, g / 8.0, '2026-01-01', md5(g::text)::uuid, int4send(g), jsonb_build_object('n', g), ARRAY['a b', 'c'],
			(SELECT string_agg(md5((g + n)::text), '') FROM generate_series(1, 200) n) FROM generate_series(1, 20) g`)
	old := e.Configure(append(everyPolicy, "typed")...).Format1()
	p := old.Start("run")
	p.AwaitLog("streaming")
	old.Sync()
	twin.Exec("UPDATE typed SET amount = -amount WHERE id < 5", "DELETE FROM typed WHERE id = 20")
	old.Sync()
	twin.Exec("ALTER TABLE t ADD note text", "ALTER TABLE typed ALTER amount TYPE numeric(14, 3)")
	old.Must("changes", "typed", "--consumer", "reader", "--ack")
	old.Must(retainJanuary...)
	old.Must("backup", "--to", "backups")
	p.Kill()

	old.Must("restore", "t", "--where", "id = 1", "--execute")
	old.Must("hold", "add", "tr", "--name", "case-17", "--where", "id = 1")
	old.Must("erase", "tr", "--where", "id = 2", "--execute")
	twin.Session.Exec("DELETE FROM tr WHERE id = 2")
	old.Must("backup", "--to", "backups")
	require.Equal(t, "1", e.Value("SELECT format FROM pgsilt.pipelines"))
	return twin
}

// requireOpensWhole holds an archive to the twin, and to what storedInFormat1 has recorded in it.
func requireOpensWhole(t *testing.T, e *testenv.Env, twin *testenv.Twin) {
	twin.Check(append(everyTable, "typed")...)
	for _, table := range everyTable {
		says(t, e.Must("audit", table), "intact", "0 faults")
	}
	says(t, e.Must("hold", "list"), "case-17")
	says(t, e.Must("consumer", "list"), "reader")
	require.Equal(t, "4", e.Read("SELECT countIf(_op = 'update') FROM typed__history"))
}

func TestFormat1OpensWhole(t *testing.T) {
	t.Parallel()
	e := alone(t, embeddedRelay, "")
	twin := storedInFormat1(t, e)
	twin.Exec("INSERT INTO ev VALUES (7, '2020-02-07', 'only in the relay')")
	e.Format1().Must("run", "--once", "--role", "capture")
	require.Equal(t, "t", e.Value("SELECT confirmed_flush_lsn >= '"+e.Value("SELECT pg_current_wal_lsn() - 1000")+"'"+ofSlot))
	twin.Exec("INSERT INTO ev VALUES (8, '2020-02-08', 'only in the slot')")
	tasks := e.Value("SELECT count(*) FROM pgsilt.tasks")

	require.Empty(t, status(e).Gap)
	e.Sync()
	require.Empty(t, status(e).Gaps)
	require.Equal(t, "insert\ninsert", e.Read("SELECT _op FROM ev__history WHERE id IN (7, 8)"))
	requireOpensWhole(t, e, twin)
	require.Equal(t, tasks, fmt.Sprint(len(testenv.JSON[[]struct{}](e, 0, "tasks"))))

	e.Must("retain", "--execute", "--partition", "ev_feb")
	e.Must("backup", "--to", "backups")
	requireOpensWhole(t, e, twin)
}

func TestABackupByTheFormat1ReleaseOpensWhole(t *testing.T) {
	t.Parallel()
	e := alone(t, "", "")
	twin := storedInFormat1(t, e)
	e.DropArchive()
	e.Must("backup", "restore", "--from", "backups")
	requireOpensWhole(t, e, twin)
	twin.Exec("UPDATE ev SET v = 'since' WHERE id = 3")
	e.Sync()
	twin.CheckViews("ev")
}

func TestAnEmbeddedFormat1ArchiveOpensWhole(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows)
	e.Archive = ""
	rows := e.Value(allOfEv) + "\n"
	e.Configure(evKept).Format1().Must(retainJanuary...)
	require.Equal(t, rows, e.Must("query", allOfEv).Stdout, "before anything has migrated it")
	require.Len(t, testenv.JSON[app.Retained](e, 0, "retain", "--execute").Tasks, 1)
	require.Equal(t, "0", e.Value("SELECT count(*) FROM ev"))
	require.Equal(t, rows, e.Must("query", allOfEv).Stdout)
	e.Must("audit", "ev")
}
