package scenario

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/audit"
	"github.com/pgsilt/pgsilt/internal/localpg"
	"github.com/pgsilt/pgsilt/internal/task"
	"github.com/pgsilt/pgsilt/testenv"
)

func TestTasksAreOneAtATimeAndCanBeStopped(t *testing.T) {
	e := testenv.New(t, plainRows).Configure(plainKept)
	e.Sync()
	await, release := stallReceipts(e)
	for i, stop := range []func(*testenv.Process){
		func(*testenv.Process) { e.Must("tasks", "cancel", "1") },
		func(p *testenv.Process) { p.Signal(syscall.SIGINT) },
	} {
		p := e.Start("retain", "--execute")
		await()
		says(t, e.Expect(3, "retain", "--execute"), "another task is active on public.t")
		says(t, e.Must("lease", "list"), fmt.Sprint("retention, task ", i+1))
		stop(p)
		require.Equal(t, 1, p.Wait().Code)
		require.Equal(t, task.Cancelled, testenv.JSON[[]task.Task](e, 0, "tasks")[0].State)
		require.Equal(t, "1\n2\n3", ids(e, "t"))
		e.Exec("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pgsilt'")
	}
	release()
	says(t, e.Expect(1, "tasks", "cancel", "1"), "is not running")
	e.Must("tasks", "retry", "1")
	done := testenv.JSON[task.Task](e, 0, "tasks", "show", "3")
	require.Equal(t, task.Done, done.State)
	require.Equal(t, []task.Subtask{{Segment: "public.t", State: "deleted", Rows: 2, Seconds: done.Subtasks[0].Seconds, Reason: "deleted 2 rows; every value is in the archive"}}, done.Subtasks)
	e.Expect(2, "tasks", "show", "4")
}

func TestSchedules(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows, plainRows, "INSERT INTO t SELECT g, current_date FROM generate_series(4, 9) g; CREATE TABLE never (LIKE t INCLUDING ALL); INSERT INTO never TABLE t")
	closed := e.Value("SELECT to_char(now() + interval '2 hours', 'HH24:MI-') || to_char(now() + interval '3 hours', 'HH24:MI')")
	const often = `keep: 1 year, by: day, schedule: "@every 1s"`
	running(e.Configure("{name: t, retention: {"+often+"}}", "{name: ev, retention: {"+often+", max_segments: 1}}", "{name: never, retention: {"+often+", window: '"+closed+"'}}"))
	e.Await("SELECT count(*) = 7 FROM t")

	// The first run on ev would take all of it, so it waits for a person.
	e.Await("SELECT EXISTS (SELECT FROM pgsilt.tasks WHERE table_name = 'public.ev' AND state = 'held' AND reason LIKE '%would remove 100% of its rows%')")
	require.Equal(t, "1\n2\n3", ids(e, "ev"))
	testenv.Eventually(t, "a turn", func() bool { return e.Start("retain", "ev", "--execute").Wait().Code == 0 })
	e.Await("SELECT to_regclass('ev_feb') IS NULL")
	require.Equal(t, "1", e.Value("SELECT max(n) FROM (SELECT count(*) AS n FROM pgsilt.subtasks WHERE state = 'dropped' GROUP BY task) s"))
	require.Equal(t, "9", e.Value("SELECT count(*) FROM never"))
}

func TestAWindowThatClosesStopsTheTask(t *testing.T) {
	e := testenv.New(t, plainRows, "INSERT INTO t SELECT g, current_date FROM generate_series(4, 9) g")
	e.LockBudget = "1m"
	e.Configure(`{name: t, retention: {keep: 1 year, by: day, schedule: "@every 1s", window: 2s}}`).Sync()
	_, release := stallReceipts(e)
	e.Start("run")
	e.Await("SELECT EXISTS (SELECT FROM pgsilt.tasks WHERE state = 'held' AND reason LIKE '%the window closed')")
	release()
	e.Await("SELECT count(*) = 7 FROM t")
}

func TestDelay(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows).Configure("{name: ev, retention: {keep: 1 month, delay: 1 day}}")
	e.Sync()
	e.Admin("ALTER TABLE " + e.Store() + ".rows_1 UPDATE _committed_at = '2020-03-01' WHERE true")
	e.Exec("UPDATE ev SET v = 'late' WHERE id = 3")
	says(t, e.Expect(3, "retain", "--execute"), "delay holds it until")
	require.Equal(t, "3", ids(e, "ev"))
}

func TestRetentionPausesForAReplica(t *testing.T) {
	t.Parallel()
	e := testenv.On(testenv.NewDatabase(t, testenv.Postgres(t, "fsync=off")), ev+evRows, "CREATE TABLE other (n int)")
	e.Configure("{name: ev, retention: {keep: 1 month, max_replica_lag: 1s}}").Sync()
	bin, err := localpg.Bin()
	require.NoError(t, err)
	// It receives the log and never replays it.
	replica := exec.CommandContext(t.Context(), filepath.Join(bin, "pg_receivewal"), "--synchronous", "-D", t.TempDir(), "-d", e.URL)
	require.NoError(t, replica.Start())
	e.Await("INSERT INTO other VALUES (1); SELECT EXISTS (SELECT FROM pg_stat_replication WHERE replay_lag > '1s')")
	p := e.Start(retainJanuary...)
	p.AwaitLog("the replica pg_receivewal is more than max_replica_lag")
	require.True(t, exists(e, "ev_jan"))
	require.NoError(t, replica.Process.Kill())
	require.Error(t, replica.Wait())
	require.Zero(t, p.Wait().Code)
}

func TestAnAuditCanFail(t *testing.T) {
	t.Parallel()
	for damage, fault := range map[string]string{
		"rows_1 UPDATE c3 = 'x' WHERE c1 = 1":                                            "public.ev_jan had 2 rows",
		"rows_1 DELETE WHERE c1 = 3 AND _op = 'copy'":                                    "public.ev_feb had 1 rows",
		"endings DELETE WHERE reason = 'retired'":                                        "the chain is broken",
		"endings DELETE WHERE reason = 'thinned'":                                        "which the archive lacks",
		`endings UPDATE record = replace(record, '2020-01-01', '2019-01-01') WHERE true`: "is not what it was",
	} {
		t.Run(fault, func(t *testing.T) {
			e := testenv.New(t, ev+evRows).Configure(`{name: ev, retention: {keep: 1 month, where: id > 0}}`)
			e.Must(retainJanuary...)
			e.Exec("ALTER TABLE ev ADD n int DEFAULT 1")
			e.Must("restore", "ev", "--where", "id <> 2", "--execute")
			report := testenv.JSON[audit.Report](e, 0, "audit", "ev")
			require.Equal(t, e.Value("SELECT chain FROM pgsilt.removals WHERE mode = 'delete'"), report.Head)
			require.Len(t, report.Removals, 2)
			require.Empty(t, testenv.JSON[audit.Report](e, 0, "audit", "ev", "--to", "2020-01-01").Removals)

			e.Admin("ALTER TABLE " + e.Store() + "." + damage)
			says(t, e.Expect(3, "audit", "ev"), fault)
		})
	}
}

func TestAnAuditNeedsNoSource(t *testing.T) {
	t.Parallel()
	e := testenv.On(testenv.NewDatabase(t, testenv.Postgres(t, "fsync=off")), ev+evRows).Configure(evKept)
	e.Must(retainJanuary...)
	dropSlot(e)
	e.Exec("DROP TABLE ev_feb")
	e.Sync()
	// The chain can be worked out from the documented fields alone.
	head := e.Value(`SELECT encode(sha256(convert_to(concat_ws(E'\n', previous, (extract(epoch FROM made_at) * 1e6)::int8, mode, table_name, name, bound, row_count, digest, ''),
'UTF8')), 'hex') FROM pgsilt.removals`)
	e.Server.Crash()
	says(t, e.Must("audit", "ev"), "intact", "gap: ", "unproven: public.ev_feb", "the source cannot be reached", head)
}
