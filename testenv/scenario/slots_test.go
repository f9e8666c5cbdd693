package scenario

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

func dropSlot(e *testenv.Env) {
	e.Await("SELECT NOT active FROM pg_replication_slots WHERE slot_name = current_database()")
	e.Exec("SELECT pg_drop_replication_slot(current_database())")
}

func TestAGapStopsRetentionAndIsMended(t *testing.T) {
	t.Parallel()
	const lost = "INSERT INTO ev VALUES (8, '2020-01-08', 'in the gap'); DELETE FROM ev WHERE id = 2; UPDATE ev SET v = 'x' WHERE id = 3"
	for cause, makeGap := range map[string]func(*testenv.Env){
		"the replication slot is gone": func(e *testenv.Env) {
			dropSlot(e)
			e.Exec(lost)
		},
		"recreated or advanced": func(e *testenv.Env) {
			dropSlot(e)
			e.Exec(lost, "SELECT pg_create_logical_replication_slot(current_database(), 'pgoutput')")
		},
		"the publication was dropped or altered": func(e *testenv.Env) {
			e.Exec("DROP PUBLICATION "+e.Name, lost, "CREATE PUBLICATION "+e.Name+" FOR TABLE ev")
		},
	} {
		t.Run(cause, func(t *testing.T) {
			e := testenv.New(t, ev+evRows).Configure(evKept)
			e.Sync()
			makeGap(e)
			e.Exec("INSERT INTO ev VALUES (9, '2020-01-09', 'after')")
			require.Contains(t, status(e).Gap, cause)
			says(t, e.Expect(3, retainJanuary...), "there is a gap in the log", cause)
			require.True(t, exists(e, "ev_jan"))

			e.Sync()
			e.Same(allOfEv)
			mended := status(e)
			require.Empty(t, mended.Gap)
			require.Len(t, mended.Gaps, 1)
			e.Must(retainJanuary...)
		})
	}
}

func TestAnInvalidatedSlot(t *testing.T) {
	t.Parallel()
	e := testenv.On(testenv.NewDatabase(t, testenv.Postgres(t, "fsync=off", "max_slot_wal_keep_size=1MB")), ev+evRows).Configure(evKept)
	e.Must(retainJanuary...)
	testenv.Eventually(t, "the slot to be lost", func() bool {
		e.Exec("UPDATE ev SET v = v || '+'", "SELECT pg_switch_wal()", "CHECKPOINT")
		return e.Value("SELECT wal_status FROM pg_replication_slots") == "lost"
	})
	says(t, e.Sync(), "invalidated")
	require.Equal(t, "1\t2020-01-05\ta\n2\t2020-01-06\t\\N\n"+e.Value(allOfEv), e.Read(allOfEv), "repair leaves retired rows alone")
}

func TestIdleTablesDoNotHoldTheLog(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, "CREATE TABLE other (n int)").Configure("ev")
	running(e)
	e.Exec("INSERT INTO other SELECT generate_series(1, 200000)")
	e.Await("SELECT confirmed_flush_lsn >= '" + e.Value("SELECT pg_current_wal_lsn()") + "' FROM pg_replication_slots WHERE slot_name = current_database()")
}

func TestAFailedWriteIsNeverSkipped(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY)").Configure("t", "u")
	p := running(e)
	e.Admin("RENAME TABLE " + e.Store() + ".rows_1 TO " + e.Store() + ".away")
	before := e.Value("INSERT INTO t VALUES (1); INSERT INTO u VALUES (1); SELECT pg_current_wal_insert_lsn()")
	p.AwaitLog("rows_1 is missing")
	require.Contains(t, status(e).Error, "rows_1")
	require.Equal(t, "0", e.Read("SELECT count() FROM u"))
	require.Equal(t, "t", e.Value("SELECT confirmed_flush_lsn <= '"+before+"' FROM pg_replication_slots WHERE slot_name = current_database()"))
	e.Admin("RENAME TABLE " + e.Store() + ".away TO " + e.Store() + ".rows_1")
	e.AwaitRead("1\t1", "SELECT (SELECT count() FROM t), (SELECT count() FROM u)")
}

func TestCleanStopsShareAnEpoch(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE t (id serial PRIMARY KEY, v text)").Configure("t")
	for range 4 {
		e.Sync()
		e.Exec("INSERT INTO t (v) VALUES (repeat('z', 100000)), ('b')")
	}
	e.Sync()
	e.Same("SELECT id, length(v) FROM t ORDER BY id")
	require.Equal(t, "1", e.Read("SELECT max(_epoch) FROM "+e.Store()+".rows_1"))
}

func TestASecondRunTakesOver(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev).Configure("ev")
	first, second := running(e), e.Start("run")
	second.AwaitLog("standing by")
	first.Kill()
	e.Exec(evRows)
	e.AwaitRead("3", "SELECT count() FROM ev")
}

func TestASourceThatIsPutBackFromABackup(t *testing.T) {
	t.Parallel()
	e := testenv.On(testenv.NewDatabase(t, testenv.Postgres(t, "fsync=off")), ev+evRows).Configure(evKept)
	e.Sync()
	whileStopped := func(script string) {
		e.Server.Crash()
		output, err := e.Server.Command("sh", "-c", script).CombinedOutput()
		require.NoError(t, err, string(output))
		require.NoError(t, e.Server.Resume(t.Context()))
		e.Session = testenv.Connect(t, e.URL)
	}
	whileStopped("cp -a data backup")
	e.Exec("INSERT INTO ev VALUES (4, '2020-02-09', 'undone')")
	e.Must(retainJanuary...)
	whileStopped("rm -r data && mv backup data")
	e.Exec("INSERT INTO ev VALUES (5, '2020-02-09', 'after')", "CREATE TABLE more_log AS SELECT generate_series(1, 100000)")
	require.Contains(t, status(e).Gap, "the source is an old copy")
	e.Sync()
	e.Same(allOfEv) // January is back, and is there once
}

func TestAnOldCopyOfTheArchive(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows)
	e.Archive = ""
	e.Configure(evKept).Sync()
	shell := func(script string) { require.NoError(t, exec.Command("sh", "-c", "cd "+e.Dir+" && "+script).Run()) }
	shell("cp -a pgsilt-data old")
	e.Exec("INSERT INTO ev VALUES (5, '2020-01-09', 'only in the newer')")
	e.Must(retainJanuary...)
	shell("mv pgsilt-data good && mv old pgsilt-data")
	says(t, e.Must("restore", "ev", "--partition", "ev_jan", "--execute"), "had 3 rows when it was removed, and this archive has 2")
	says(t, e.Expect(3, "audit", "ev"), "damaged")

	shell("rm -r pgsilt-data && mv good pgsilt-data")
	e.Sync()
	require.Equal(t, "1\n", e.Must("query", "SELECT count() FROM ev WHERE id = 5").Stdout)
}

func TestStatusNamesWhatARepairWaitsFor(t *testing.T) {
	t.Parallel()
	e := testenv.On(testenv.NewDatabase(t, testenv.Postgres(t, "fsync=off", "max_prepared_transactions=1")), ev+evRows)
	running(e.Configure("ev"))
	e.Exec("BEGIN; CREATE TABLE other (); PREPARE TRANSACTION 'forgotten'", "ALTER TABLE ev ADD c int DEFAULT 5")
	testenv.Eventually(t, "status to name it", func() bool { return strings.Contains(status(e).Stalled, "the prepared transaction 'forgotten'") })
	require.Positive(t, status(e).LagBytes)
	e.Exec("ROLLBACK PREPARED 'forgotten'")
	e.AwaitRead("15", "SELECT sum(c) FROM ev")
}
