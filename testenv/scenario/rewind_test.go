package scenario

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

func whileStopped(t *testing.T, e *testenv.Env, script string) {
	e.Server.Crash()
	testenv.Shell(t, e.Server, script)
	require.NoError(t, e.Server.Resume(t.Context()))
	e.MoveTo(e.Server)
}

// everyMode has a table for each way to remove rows, with one row that has expired twice over and one that has not.
const everyMode = ev + `
	CREATE TABLE tr (id int, day date, v text, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
	CREATE TABLE tr_jan PARTITION OF tr FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
	CREATE TABLE tr_feb PARTITION OF tr FOR VALUES FROM ('2020-02-01') TO ('2020-03-01');
	CREATE TABLE t (id int PRIMARY KEY, day date, v text);
	CREATE TABLE bag (id int, day date, v text); ALTER TABLE bag REPLICA IDENTITY FULL;
	INSERT INTO ev VALUES (1, '2020-01-05', 'a'), (2, '2020-01-06', NULL), (3, '2020-02-25', 'c');
	INSERT INTO tr TABLE ev; INSERT INTO t TABLE ev; INSERT INTO bag TABLE ev; INSERT INTO bag TABLE ev`

var (
	everyTable  = []string{"ev", "tr", "t", "bag"}
	everyPolicy = []string{evKept, "{name: tr, retention: {keep: 1 month, mode: truncate}}",
		"{name: t, retention: {keep: 1 month, by: day}}", "{name: bag, retention: {keep: 1 month, by: day}}"}
)

// requireEachRowOnce requires the archive to have what everyMode inserted, and the receipts to check out.
func requireEachRowOnce(t *testing.T, e *testenv.Env) {
	t.Helper()
	for _, table := range everyTable {
		want := map[bool]string{false: "[1,2,3]", true: "[1,1,2,2,3,3]"}[table == "bag"]
		require.Equal(t, want, e.Read("SELECT arraySort(groupArray(id)) FROM "+table), table)
		e.Must("audit", table)
	}
	e.Must("verify")
}

func TestASourceThatGoesBackInTime(t *testing.T) {
	bothRoutes(t, func(t *testing.T, route string) {
		e := alone(t, route, everyMode+"; CREATE TABLE other (n int)").Configure(everyPolicy...)
		e.Sync()
		restoreAll := func() {
			for _, table := range everyTable {
				e.Must("restore", table, "--execute")
			}
		}
		whileStopped(t, e, "cp -a data full")
		e.Exec("INSERT INTO ev VALUES (4, '2020-02-09', 'undone')")
		e.Must(retainJanuary...)
		whileStopped(t, e, "rm -r data && mv full data")
		e.Exec("INSERT INTO other SELECT generate_series(1, 100000)") // so that the log is as long as before
		says(t, e.Expect(1, "run", "--once"), "lacks receipts that the archive has", "--adopt-source")
		e.Must(adopt...)
		requireEachRowOnce(t, e)

		e.Must(retainJanuary...)
		whileStopped(t, e, "cp -a data purged")
		restoreAll()
		e.Exec("INSERT INTO other SELECT generate_series(1, 100000)")
		e.Sync()
		whileStopped(t, e, "rm -r data && mv purged data") // and now its LSNs go back
		says(t, e.Expect(1, "verify"), "lacks receipts that the archive has")
		e.Must(adopt...)
		requireEachRowOnce(t, e)
		restoreAll()
		require.Equal(t, "3\t3\t3\t6", e.Value("SELECT count(*), (SELECT count(*) FROM tr), (SELECT count(*) FROM t), (SELECT count(*) FROM bag) FROM ev"))
		requireEachRowOnce(t, e)
	})
}

func TestAPromotedStandby(t *testing.T) {
	bothRoutes(t, func(t *testing.T, route string) {
		e := alone(t, route, everyMode).Configure(everyPolicy...)
		e.Sync()
		var settings []string
		failoverSlot := route == "" && e.Value("SELECT current_setting('server_version_num')::int >= 170000") == "t"
		if failoverSlot {
			testenv.Shell(t, e.Server, fmt.Sprintf(`psql '%s&replication=database' -c 'ALTER_REPLICATION_SLOT %s (FAILOVER true)'`, e.URL, e.Name))
			settings = []string{"hot_standby_feedback=on", "sync_replication_slots=on"}
		}
		standby := testenv.Standby(t, e.Server, settings...)
		replica := testenv.Connect(t, standby.URL(e.Name))
		testenv.Eventually(t, "the slot to be synchronised", func() bool {
			e.Exec("CHECKPOINT")
			e.Sync()
			return !failoverSlot || replica.Value("SELECT NOT temporary"+ofSlot) == "t"
		})
		standby.Stop() // it misses what follows
		e.Exec("INSERT INTO t VALUES (4, current_date, 'never on the standby')")
		e.Must(retainJanuary...)
		e.Server.Crash()
		require.NoError(t, standby.Resume(t.Context()))
		e.MoveTo(standby)
		e.Exec("SELECT pg_promote()", "UPDATE t SET v = 'promoted' WHERE id = 3")
		require.Equal(t, map[bool]string{true: "1", false: "0"}[failoverSlot], e.Value("SELECT count(*)"+ofSlot))

		says(t, e.Configure(everyPolicy...).Expect(1, retainJanuary...), "may be a copy")
		says(t, e.Expect(1, "run", "--once"), map[bool]string{true: "lacks receipts", false: "timeline 2"}[failoverSlot])
		e.Must(adopt...)
		requireEachRowOnce(t, e)
		e.Same(allOfT)
		e.Must(retainJanuary...)
		requireEachRowOnce(t, e)
	})
}

func TestASourceThatGoesBackAndThenForward(t *testing.T) {
	t.Parallel()
	e := alone(t, "", everyMode).Configure(everyPolicy...)
	e.Sync()
	whileStopped(t, e, "cp -a data full")
	for _, table := range everyTable {
		e.Exec("ALTER TABLE " + table + " ADD x int DEFAULT 5")
	}
	e.Must(retainJanuary...)
	whileStopped(t, e, "mv data purged && mv full data")
	e.Must(adopt...)
	requireEachRowOnce(t, e)
	whileStopped(t, e, "rm -r data && mv purged data")
	e.Sync()
	requireEachRowOnce(t, e)
}
