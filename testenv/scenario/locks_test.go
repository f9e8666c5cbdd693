package scenario

import (
	"context"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

// impatient is an application session whose statement fails if it waits for a lock far longer than a budget of 200 ms.
func impatient(e *testenv.Env) *testenv.Session {
	session := e.Connect()
	session.Exec("SET lock_timeout = '1s'; SET deadlock_timeout = '1ms'")
	return session
}

func TestNobodyQueuesBehindARemovalThatWaits(t *testing.T) {
	e := testenv.New(t, ev+evRows)
	e.LockBudget = "200ms"
	e.Configure(evKept).Sync()
	reader, writer := e.Connect(), impatient(e)
	reader.Exec("SET application_name = 'report'; BEGIN; SELECT count(*) FROM ev")
	p := e.Start(retainJanuary...)
	testenv.Eventually(t, "retention to give up", func() bool {
		writer.Exec("UPDATE ev SET v = 'app' WHERE id = 3")
		return p.Exited()
	})
	result := p.Wait()
	require.Equal(t, 3, result.Code)
	says(t, result, "could not lock", "pid "+reader.Value("SELECT pg_backend_pid()"), "report")
	reader.Exec("COMMIT")
	e.Must(retainJanuary...)
}

func TestTheApplicationIsNeverADeadlockVictim(t *testing.T) {
	e := testenv.New(t, ev, "CREATE TABLE device (id int PRIMARY KEY); ALTER TABLE ev_jan ADD FOREIGN KEY (id) REFERENCES device")
	e.LockBudget = "1s"
	e.Configure(evKept).Sync()
	app := impatient(e)
	app.Exec("BEGIN; SELECT count(*) FROM device")
	p := e.Start(retainJanuary...)
	e.Await("SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'ev'::regclass AND mode = 'AccessExclusiveLock' AND granted)")
	app.Exec("SELECT count(*) FROM ev; COMMIT")
	says(t, p.Wait(), "could not lock device", "dropped")
}

func TestAFrozenRemovalLetsGo(t *testing.T) {
	e := testenv.New(t, ev+evRows)
	e.LockBudget = "1s"
	running(e.Configure(evKept))
	app := e.Connect()
	app.Exec("BEGIN; SELECT count(*) FROM ev")
	p := e.Start(retainJanuary...)
	e.Await("SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'ev'::regclass AND NOT granted)")
	p.Signal(syscall.SIGSTOP)
	app.Exec("COMMIT", "SET lock_timeout = '5s'")
	require.Equal(t, "3", app.Value("SELECT count(*) FROM ev"))
}

func TestACopyGivesWayToDDL(t *testing.T) {
	e := testenv.New(t, "CREATE TABLE t AS SELECT g AS id, repeat('x', 1500) AS v FROM generate_series(1, 10000) g; ALTER TABLE t ADD PRIMARY KEY (id)")
	e.LockBudget = "200ms"
	p := e.ConfigureWith("copy: {max_rate: 4MB/s}", "t").Start("run", "--once")
	e.Await("SELECT EXISTS (SELECT FROM pg_stat_progress_copy WHERE datname = current_database())")
	impatient(e).Exec("ALTER TABLE t ADD n int DEFAULT 1")
	says(t, p.Wait(), "give way")
	e.Same("SELECT count(*), sum(n) FROM t")
}

func TestAFrozenProofGivesWay(t *testing.T) {
	e := testenv.New(t, ev, "INSERT INTO ev SELECT g, '2020-01-05', repeat('x', 1000) FROM generate_series(1, 30000) g")
	e.LockBudget = "200ms"
	e.Configure(evKept).Sync()
	p := e.ConfigureWith("copy: {max_rate: 1000 rows/s}", evKept).Start(retainJanuary...)
	e.Await("SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND query_start < now() - interval '1 s' AND wait_event = 'ClientWrite')")
	p.Signal(syscall.SIGSTOP)
	impatient(e).Exec("ALTER TABLE ev ADD w int")
}

func TestATableInConstantUseDoesNotKeepAPartition(t *testing.T) {
	e := testenv.New(t, ev, "CREATE TABLE device (id int PRIMARY KEY); ALTER TABLE ev_jan ADD FOREIGN KEY (id) REFERENCES device")
	e.LockBudget = "400ms"
	e.Configure(evKept).Sync()
	ctx, stop := context.WithCancel(t.Context())
	var readers errgroup.Group
	for range 4 {
		session := e.Connect()
		readers.Go(func() (err error) {
			for ctx.Err() == nil && err == nil {
				err = session.Try("SELECT count(*) FROM device; SELECT pg_sleep(0.01)")
			}
			return err
		})
	}
	e.Must(retainJanuary...)
	stop()
	require.NoError(t, readers.Wait())
}
