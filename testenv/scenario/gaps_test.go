package scenario

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/testenv"
)

func TestAGapStopsRetentionAndIsMended(t *testing.T) {
	const lost = "INSERT INTO ev VALUES (8, '2020-01-08', 'in the gap'); DELETE FROM ev WHERE id = 2; UPDATE ev SET v = 'x' WHERE id = 3"
	bothRoutes(t, func(t *testing.T, route string) {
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
				e.Exec("ALTER PUBLICATION "+e.Name+" SET (publish = 'insert')", lost)
			},
		} {
			t.Run(cause, func(t *testing.T) {
				e := shared(t, route, ev+evRows).Configure(evKept)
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
	})
}

func TestAGapWhileRunning(t *testing.T) {
	bothRoutes(t, func(t *testing.T, route string) {
		e := shared(t, route, ev+evRows).Configure("ev")
		running(e)
		e.Exec("ALTER PUBLICATION "+e.Name+" SET (publish = 'insert')", "DELETE FROM ev WHERE id = 2")
		e.AwaitRead(e.Value(allOfEv), allOfEv)
		require.Len(t, status(e).Gaps, 1)
	})
}

func TestAnInvalidatedSlot(t *testing.T) {
	bothRoutes(t, func(t *testing.T, route string) {
		e := alone(t, route, ev+evRows, "max_slot_wal_keep_size=1MB").Configure(evKept)
		e.Must(retainJanuary...)
		testenv.Eventually(t, "the slot to be lost", func() bool {
			e.Exec("UPDATE ev SET v = v || '+'", "SELECT pg_switch_wal()", "CHECKPOINT")
			return e.Value("SELECT wal_status FROM pg_replication_slots") == "lost"
		})
		says(t, e.Sync(), "invalidated")
		require.Equal(t, "1\t2020-01-05\ta\n2\t2020-01-06\t\\N\n"+e.Value(allOfEv), e.Read(allOfEv), "repair leaves retired rows alone")
	})
}

func TestTheGuardGivesUpTheSlot(t *testing.T) {
	t.Parallel()
	e := alone(t, "max_wal_held: 40MB", ev+evRows+"CREATE TABLE other (n int)", "max_slot_wal_keep_size=1GB")
	proxy := e.ProxyArchive()
	e.Configure(evKept).Must(retainJanuary...)
	mend := proxy.Cut()
	e.Exec("INSERT INTO other SELECT generate_series(1, 200000)")
	down := testenv.JSON[app.Status](e, 1, "status")
	require.Greater(t, down.WALHeld, uint64(10e6))
	require.Equal(t, "max_wal_held", down.WALLimitName)
	require.Equal(t, (40e6-down.WALHeld)/down.WALGrowth, *down.WALSecondsLeft)

	p := e.Start("run")
	p.AwaitLog("cannot start")
	require.Equal(t, "1", e.Value("SELECT count(*)"+ofSlot))
	e.Exec("INSERT INTO other SELECT generate_series(1, 600000)")
	e.Await("SELECT count(*) = 0" + ofSlot)
	e.Exec("UPDATE ev SET v = 'meanwhile'")
	mend()
	e.AwaitRead("a\n\\N\nmeanwhile", "SELECT v FROM ev ORDER BY id")
	says(t, e.Must("status"), "past gap", "more than max_wal_held")
}

func shell(t *testing.T, e *testenv.Env, script string) {
	output, err := exec.Command("sh", "-c", "cd "+e.Dir+" && "+script).CombinedOutput()
	require.NoError(t, err, string(output))
}

func TestAnOldCopyOfTheArchive(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows)
	e.Archive = ""
	e.Configure(evKept).Sync()
	shell(t, e, "cp -a pgsilt-data old")
	e.Exec(`INSERT INTO ev VALUES (5, '2020-01-09', 'only in the newer');
		CREATE TABLE ev_dec PARTITION OF ev FOR VALUES FROM ('2019-12-01') TO ('2020-01-01'); INSERT INTO ev VALUES (6, '2019-12-09', 'so is this')`)
	e.Must(retainJanuary...)
	shell(t, e, "mv pgsilt-data good && mv old pgsilt-data")
	says(t, e.Expect(3, "run", "--once"), "ev_jan had 3 rows", "the archive now gives 2")
	says(t, e.Expect(3, "status"), "lost ", "2 faults")
	says(t, e.Expect(3, "audit", "ev"), "damaged", "1 row of public.ev_dec, which this archive never held")
	const lacks = "had 3 rows when it was removed, and this archive has 2"
	says(t, e.Expect(1, "restore", "ev", "--partition", "ev_jan", "--execute"), lacks)
	says(t, e.Must("restore", "ev", "--partition", "ev_jan", "--into", "what_is_left", "--execute"), lacks)

	shell(t, e, "rm -r pgsilt-data && mv good pgsilt-data")
	e.Sync()
	require.Equal(t, "[1,2,3,5,6]\n", e.Must("query", "SELECT arraySort(groupArray(id)) FROM ev").Stdout)
}

func TestAnOldCopyOfTheArchiveCatchesUpFromTheRelay(t *testing.T) {
	t.Parallel()
	e := shared(t, testenv.NewNATS(t, "").Start().Relay(), ev+evRows)
	e.Archive = ""
	e.Configure(evKept).Sync()
	shell(t, e, "cp -a pgsilt-data old")
	e.Exec("INSERT INTO ev VALUES (5, '2020-01-09', 'only in the newer')")
	e.Must(retainJanuary...)
	shell(t, e, "rm -r pgsilt-data && mv old pgsilt-data")
	e.Sync()
	says(t, e.Must("audit", "ev"), "1 removal of 3 rows; 0 faults")
	require.Empty(t, status(e).Gaps)
}

func TestARestoreAndARemovalInOneGap(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows)
	e.Archive = ""
	e.Configure(evKept).Must(retainJanuary...)
	shell(t, e, "cp -a pgsilt-data old")
	e.Must("restore", "ev", "--partition", "ev_jan", "--execute")
	e.Exec("DELETE FROM pgsilt.holds")
	e.Must(retainJanuary...)
	shell(t, e, "rm -r pgsilt-data && mv old pgsilt-data")
	e.Start("run", "--once").Wait()
	require.Equal(t, "[1,2,3]\n", e.Must("query", "SELECT arraySort(groupArray(id)) FROM ev").Stdout)
}
