package scenario

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

const (
	keyed  = "CREATE TABLE t (id int PRIMARY KEY, v text);"
	ofSlot = " FROM pg_replication_slots WHERE slot_name = current_database()"
)

func dropSlot(e *testenv.Env) {
	e.Await("SELECT NOT active" + ofSlot)
	e.Exec("SELECT pg_drop_replication_slot(current_database())")
}

// awaitConfirmed waits until the slot has been told of all that is in the log now.
func awaitConfirmed(e *testenv.Env) {
	e.Await("SELECT confirmed_flush_lsn >= '" + e.Value("SELECT pg_current_wal_lsn()") + "'" + ofSlot)
}

func TestRowsThatShareAnLSNAndTransactionsThatAbut(t *testing.T) {
	bothRoutes(t, func(t *testing.T, route string) {
		e := shared(t, route, keyed).Configure("t")
		p := running(e)
		e.Exec(`COPY t FROM PROGRAM 'printf "1,a\n2,b\n3,c\n"' (FORMAT csv)`)
		testenv.Eventually(t, "a stored row", func() bool { return e.Read("SELECT count() FROM "+e.Store()+".rows_1") != "0" })
		p.Kill()
		for id := 4; id <= 6; id++ { // small in the log, and large on the wire
			before := e.Value("SELECT confirmed_flush_lsn" + ofSlot)
			e.Exec(fmt.Sprintf("INSERT INTO t VALUES (%d, repeat('z', 100000))", id))
			e.Sync()
			require.Equal(t, "t", e.Value("SELECT confirmed_flush_lsn BETWEEN '"+before+"' AND pg_current_wal_lsn()"+ofSlot))
		}
		require.Equal(t, "[1,2,3,4,5,6]\t6", e.Read("SELECT arraySort(groupArray(id)), uniqExact(_lsn, _seq) FROM t__history"))
		require.Empty(t, status(e).Gaps)
	})
}

func TestIdleTablesDoNotHoldTheLog(t *testing.T) {
	bothRoutes(t, func(t *testing.T, route string) {
		e := shared(t, route, ev+evRows, "CREATE TABLE other (n int)").Configure(evKept)
		running(e)
		e.Exec("INSERT INTO other SELECT generate_series(1, 200000)")
		awaitConfirmed(e)
		e.Must(retainJanuary...)
	})
}

func TestAFailedWriteIsNeverSkipped(t *testing.T) {
	bothRoutes(t, func(t *testing.T, route string) {
		e := shared(t, route, keyed+"CREATE TABLE u (id int PRIMARY KEY)").Configure("t", "u")
		p := running(e)
		e.Admin("RENAME TABLE " + e.Store() + ".rows_1 TO " + e.Store() + ".away")
		before := e.Value("INSERT INTO t VALUES (1); INSERT INTO u VALUES (1); SELECT pg_current_wal_insert_lsn()")
		p.AwaitLog("rows_1 is missing")
		stuck := status(e)
		require.Contains(t, stuck.Error, "rows_1")
		require.Equal(t, "0", e.Read("SELECT count() FROM u"))
		require.Equal(t, "t", e.Value(fmt.Sprintf("SELECT '%s' <= pg_lsn '%s' AND (%t OR confirmed_flush_lsn <= '%[2]s')%[4]s", stuck.LSN, before, route != "", ofSlot)))
		e.Admin("RENAME TABLE " + e.Store() + ".away TO " + e.Store() + ".rows_1")
		e.AwaitRead("1\t1", "SELECT (SELECT count() FROM t), (SELECT count() FROM u)")
	})
}

func TestASlotOlderThanItsPublication(t *testing.T) {
	bothRoutes(t, func(t *testing.T, route string) {
		e := shared(t, route, keyed).Configure("t")
		e.Sync()
		e.Exec("DROP PUBLICATION "+e.Name, "INSERT INTO t VALUES (1, 'early')", "CREATE PUBLICATION "+e.Name+" FOR TABLE t", "INSERT INTO t VALUES (2, 'late')")
		e.Sync()
		e.Same(allOfT)
		require.Len(t, status(e).Gaps, 1)
	})
}

func TestOneBatchOfManyMonthsAndALargeValue(t *testing.T) {
	bothRoutes(t, func(t *testing.T, route string) {
		const months = "INSERT INTO d SELECT date '2005-01-01' + 31 * g + %d FROM generate_series(0, 149) g;"
		e := shared(t, route, keyed+"CREATE TABLE d (day date PRIMARY KEY);"+fmt.Sprintf(months, 0)).Configure("t", "d")
		e.Sync()
		// The second does not compress to under the payload limit.
		e.Exec(fmt.Sprintf(months, 1), "INSERT INTO t VALUES (1, repeat('q', 2000000))",
			"INSERT INTO t SELECT 2, string_agg(md5(g::text), '') FROM generate_series(1, 150000) g", "INSERT INTO t VALUES (3, 'small')")
		e.Sync()
		e.Same("SELECT day FROM d ORDER BY day")
		require.Equal(t, e.Value("SELECT id, md5(v) FROM t ORDER BY id"), e.Read("SELECT id, lower(hex(MD5(v))) FROM t__history ORDER BY id"))
	})
}

var hugeRows = flag.Int("huge", 400_000, "rows in the one huge transaction")

func TestOneHugeTransactionAndASlowArchive(t *testing.T) {
	bothRoutes(t, func(t *testing.T, route string) {
		e := alone(t, route, keyed, "wal_sender_timeout=2s")
		proxy := e.ProxyArchive()
		p := running(e.Configure("t"))
		mend := proxy.Poison("latency", "downstream", `{"latency": 700}`) // a write then takes longer than the timeout
		e.Exec(fmt.Sprintf("INSERT INTO t SELECT g, repeat('x', 200) FROM generate_series(1, %d) g", *hugeRows))
		testenv.Patiently(t, "two batches", func() bool { return e.Read("SELECT count() > 200000 FROM "+e.Store()+".rows_1") == "1" })
		mend()
		e.Exec("DELETE FROM t", "INSERT INTO t VALUES (0, 'after')")
		e.Must("run", "--once", "--wait", "20m")
		require.Equal(t, "0\tafter", e.Read(allOfT))
		require.Equal(t, fmt.Sprint(2**hugeRows+1), e.Read("SELECT count() FROM t__history"))
		p.Stop()
		require.NotContains(t, p.Log(), "stopped")
		t.Logf("peak memory: %d MB", p.Wait().MaxRSS/1e6)
		require.Less(t, p.Wait().MaxRSS, memoryLimit())
	})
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

func TestStatusNamesWhatARepairWaitsFor(t *testing.T) {
	t.Parallel()
	e := testenv.On(testenv.NewDatabase(t, testenv.Postgres(t, "fsync=off", "max_prepared_transactions=1")), ev+evRows)
	running(e.Configure("ev"))
	e.Exec("BEGIN; UPDATE ev SET v = 'open' WHERE id = 1; PREPARE TRANSACTION 'forgotten'") // no lock can get round one in the table itself
	e.Admin("ALTER TABLE " + e.Store() + ".rows_1 DELETE WHERE c1 = 2")
	e.Start("verify", "--repair")
	testenv.Eventually(t, "status to name it", func() bool { return strings.Contains(status(e).Stalled, "the prepared transaction 'forgotten'") })
	require.Positive(t, status(e).LagBytes)
	e.Exec("ROLLBACK PREPARED 'forgotten'")
	e.AwaitRead("3", "SELECT count() FROM ev")
}
