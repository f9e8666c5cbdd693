package scenario

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

// besideAnApplication makes a pipeline on a server of its own, with a twin, for an application and the table `old` with expired partitions.
func besideAnApplication(t *testing.T, application testenv.Application, partitions int) (*testenv.Env, *testenv.Twin) {
	e := alone(t, "", "")
	twin := e.Twin()
	twin.Exec(application.Schema(), testenv.Expired("old", partitions, 50))
	return e, twin
}

const oldKept = "{name: old, retention: {keep: 1 month}}"

func TestPartitionsAreDroppedBesideABusyApplication(t *testing.T) {
	const application, partitions = testenv.Application(50), 4
	e, twin := besideAnApplication(t, application, partitions)
	proxy := e.ProxyArchive()
	e.LockBudget = "200ms"
	running(e.Configure(append(application.Tables(), oldKept)...))
	load := twin.Write(400, application.Writers()...)
	load.Await(400)

	e.Must("retain", "--execute", "--limit", "2")
	twin.Exec("ALTER TABLE app_7 ADD migrated int NOT NULL DEFAULT 7")
	mend := proxy.Poison("latency", "downstream", `{"latency": 125}`) // an insert takes two round trips
	e.Must("retain", "--execute")
	mend()
	load.Stop()

	require.Equal(t, fmt.Sprint(partitions), e.Value("SELECT count(*) FROM pgsilt.removals"))
	require.Equal(t, "0", e.Value("SELECT count(*) FROM old"))
	e.Sync()
	twin.CheckViews(application.Tables()...)
	twin.Check("old", "app_7", "app_10")
}

func TestARemovalDoesNotWaitForTheArchiveUnderItsLock(t *testing.T) {
	e := testenv.New(t, ev+evRows)
	e.LockBudget = "2s"
	owner := running(e.Configure(evKept))
	app := e.Connect()
	app.Exec("BEGIN; LOCK TABLE ONLY ev IN ACCESS SHARE MODE")
	p := e.Start(retainJanuary...)
	e.Await("SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'ev'::regclass AND NOT granted)")
	resume := owner.Freeze()
	app.Exec("INSERT INTO ev VALUES (9, '2020-02-09', 'in another partition'); COMMIT")
	e.Await("SELECT to_regclass('ev_jan') IS NULL")
	resume()
	require.Zero(t, p.Wait().Code)
	require.Equal(t, "1\n2\n3\n9", e.Read("SELECT id FROM ev ORDER BY id"))
}

func TestNoWriteGetsPastTheWatch(t *testing.T) {
	t.Parallel()
	for name, sql := range map[string]string{
		"as a replica":       "SET LOCAL session_replication_role = replica; UPDATE ev SET v = 'late' WHERE id = 1",
		"triggers disabled":  "ALTER TABLE ev_jan DISABLE TRIGGER USER; UPDATE ev SET v = 'late' WHERE id = 1; ALTER TABLE ev_jan ENABLE TRIGGER USER",
		"moved in":           "UPDATE ev SET day = '2020-01-31', v = 'late' WHERE id = 3",
		"moved out":          "UPDATE ev SET day = '2020-02-20', v = 'late' WHERE id = 1",
		"emptied and filled": "TRUNCATE ev_jan; INSERT INTO ev VALUES (7, '2020-01-07', 'late')",
	} {
		t.Run(name, func(t *testing.T) {
			e := testenv.New(t)
			twin := e.Twin()
			twin.Exec(ev + evRows)
			e.Configure(evKept).Sync()
			says(t, afterTheProof(e, sql).Wait(), "after the proof")
			twin.Session.Exec("BEGIN; " + sql + "; COMMIT")
			e.Must(retainJanuary...)
			require.False(t, exists(e, "ev_jan"))
			e.Must("audit", "ev")
			twin.Check("ev")
		})
	}
}

func TestAWatchLeavesNoTriggerBehind(t *testing.T) {
	t.Parallel()
	const triggers = "SELECT count(*) FROM pg_trigger WHERE tgname = 'pgsilt_stray'"
	e := testenv.New(t, ev+evRows).Configure(evEmptied)
	e.Sync()
	app := e.Connect()
	app.Exec("BEGIN; LOCK TABLE ev_jan IN ACCESS SHARE MODE")
	p := e.Start(retainJanuary...)
	e.Await("SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'ev_jan'::regclass AND mode = 'AccessExclusiveLock')")
	p.Kill()
	app.Exec("COMMIT")
	e.Await("SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pgsilt')")
	require.Equal(t, "1", e.Value(triggers))
	e.Must("retain", "--execute", "--partition", "ev_feb", "--wait", time.Minute.String())
	require.Equal(t, "0", e.Value(triggers))
	require.Equal(t, "1\n2", e.Value("SELECT id FROM ev ORDER BY id"))
}
