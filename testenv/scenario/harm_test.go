package scenario

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

// slowTable's first copy, at slowRate, outlasts any test.
const (
	slowTable = "CREATE TABLE big AS SELECT g AS id, repeat('x', 1000) AS v FROM generate_series(1, 30000) g; ALTER TABLE big ADD PRIMARY KEY (id)"
	slowRate  = "copy: {max_rate: 100 rows/s}"
	copying   = "SELECT EXISTS (SELECT FROM pg_stat_progress_copy WHERE datname = current_database())"
)

func TestATableThatLosesItsIdentityCanStillBeUpdated(t *testing.T) {
	t.Parallel()
	e := alone(t, "", ev+evRows+`
		CREATE TABLE keyed (id int PRIMARY KEY, v text); CREATE TABLE indexed (id int NOT NULL, v text); CREATE TABLE bag (id int, v text);
		CREATE UNIQUE INDEX by_id ON indexed (id); ALTER TABLE indexed REPLICA IDENTITY USING INDEX by_id; ALTER TABLE bag REPLICA IDENTITY FULL;
		INSERT INTO keyed VALUES (1); INSERT INTO indexed VALUES (1); INSERT INTO bag VALUES (1)`)
	tables := []string{"ev", "keyed", "indexed", "bag"}
	e.Configure(tables...).Sync()
	e.Exec(slowTable)
	e.ConfigureWith(slowRate, append(tables, "big")...).Start("run")
	e.Await(copying)

	e.Exec("ALTER TABLE ev DROP CONSTRAINT ev_pkey; ALTER TABLE keyed DROP CONSTRAINT keyed_pkey; DROP INDEX by_id")
	if e.Value("SELECT current_setting('server_version_num')::int >= 180000") == "t" {
		e.Exec("ALTER TABLE bag ADD twice int GENERATED ALWAYS AS (id * 2) VIRTUAL")
	} else {
		e.Exec("ALTER TABLE bag REPLICA IDENTITY NOTHING")
	}
	for _, table := range tables {
		testenv.Eventually(t, "updates of "+table+" to work", func() bool { return e.Try("UPDATE "+table+" SET v = 'app'") == nil })
	}
	require.Equal(t, "t", e.Value(copying), "the copy is still under way")
}

func TestAReadStopsWhenItsWatchdogFails(t *testing.T) {
	t.Parallel()
	e := alone(t, "", slowTable)
	e.LockBudget = "200ms"
	e.ConfigureWith(slowRate, "big").Start("run")
	const watchdogs = " FROM pg_stat_activity WHERE query LIKE '%DECLARE waiter%' AND state = 'active' AND pid <> pg_backend_pid()"
	e.Await("SELECT count(*) = 2" + watchdogs)
	e.Exec("SELECT pg_terminate_backend(pid, 5000)" + watchdogs)
	impatient(e).Exec("ALTER TABLE big ADD n int")
}

func TestAReadingCommandDoesNotUndoSuspendOrTeardown(t *testing.T) {
	t.Parallel()
	for command, stopped := range map[string]string{"suspend": "suspended", "teardown": "torn down"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			e := alone(t, "", ev+evRows).Configure("ev")
			e.Sync()
			// Both commands drop the publication last, so this keeps them inside their lock.
			blocker := e.Connect()
			blocker.Exec("BEGIN; COMMENT ON PUBLICATION " + e.Name + " IS 'in use'")
			stopping := e.Start(command)
			e.Await("SELECT EXISTS (SELECT FROM pg_stat_activity WHERE query LIKE 'DROP PUBLICATION%' AND wait_event_type = 'Lock')")
			reading := e.Start("changes", "ev")
			e.Await("SELECT EXISTS (SELECT FROM pg_stat_activity WHERE query LIKE '%pg_logical_emit_message%' OR query LIKE '%classid::int8%' AND state = 'idle')")
			blocker.Exec("COMMIT")
			require.Zero(t, stopping.Wait().Code)
			require.Zero(t, reading.Wait().Code)

			says(t, e.Must("changes", "ev"), stopped)
			require.Equal(t, "0\t0", e.Value("SELECT count(*), (SELECT count(*) FROM pg_publication) FROM pg_replication_slots"))
			e.Sync()
			e.Must("verify")
		})
	}
}

func TestRunWaitsForPostgreSQLAndServesTheArchiveMeanwhile(t *testing.T) {
	t.Parallel()
	e := alone(t, "", ev+evRows)
	e.Archive = ""
	e.Configure("ev").Sync()
	e.Server.Stop()
	p := e.Start("run")
	p.AwaitLog("the pipeline cannot start")
	require.NotEmpty(t, testenv.Children(p.PID(), "__clickhouse"))
	require.Equal(t, "3\n", e.Must("query", "SELECT count() FROM ev").Stdout)

	require.NoError(t, e.Server.Resume(t.Context()))
	p.AwaitLog("streaming")
	p.Stop()
}

func TestTheGuardOnAFirstRunCountsChildren(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `
		CREATE TABLE parent (id int PRIMARY KEY, day date); CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent);
		INSERT INTO parent SELECT g, CASE g WHEN 1 THEN '2020-01-01' ELSE current_date END FROM generate_series(1, 10) g;
		INSERT INTO child SELECT g, CASE WHEN g <= 90 THEN 1 ELSE 2 END FROM generate_series(1, 100) g`)
	p := e.Configure("{name: parent, retention: {keep: 1 month, by: day, children: [child], schedule: '@every 1s'}}").Start("run")
	p.AwaitLog("the first run on public.child would remove 90% of its rows")
	require.Equal(t, "100", e.Value("SELECT count(*) FROM child"))
}

func TestNoAdviceToSetWhatIsSet(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE bag (id int)")
	require.Contains(t, e.Configure("bag").Start("status").Wait().Text(), "set `replica_identity: full`")
	text := e.Configure("{name: bag, replica_identity: full}").Start("status").Wait().Text()
	require.NotContains(t, text, "set `replica_identity: full`")
	require.Contains(t, text, "`pgsilt run` gives it REPLICA IDENTITY FULL")
}

func TestAProxyThatPassesOnOnlyOptions(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows)
	e.Exec("ALTER DATABASE " + e.Name + " SET DateStyle = 'SQL, DMY'")
	e.Source = testenv.FilterStartup(t, e.Source, "user", "database", "application_name", "replication", "options")
	e.Configure(evKept).Must(retainJanuary...)
	require.False(t, exists(e, "ev_jan"))
	require.Equal(t, "1\t2020-01-05", e.Read("SELECT id, day FROM ev ORDER BY id LIMIT 1"))
}

func TestAfterAGapSmallPartitionsAreMendedInBulk(t *testing.T) {
	t.Parallel()
	const partitions = 120
	e := alone(t, "", "")
	twin := e.Twin()
	twin.Exec(testenv.Expired("keyed", partitions, 20), testenv.Expired("bag", partitions, 20), "ALTER TABLE bag DROP CONSTRAINT bag_pkey; INSERT INTO bag TABLE bag")
	e.Configure("keyed", "{name: bag, replica_identity: full}").Sync()
	e.Exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
	for _, table := range []string{"keyed", "bag"} {
		twin.Exec(fmt.Sprintf(`UPDATE %[1]s SET note = NULL WHERE id %% 7 = 0; DELETE FROM %[1]s WHERE id %% 11 = 0;
			INSERT INTO %[1]s SELECT -id, day, note FROM %[1]s WHERE id %% 13 = 0`, table))
	}
	const lastBlock = "SELECT max(max_block_number) FROM system.parts WHERE database = '%s' AND table LIKE 'rows_%%'"
	e.Sync()
	twin.CheckViews("keyed", "bag")
	require.Equal(t, "1", e.Admin(fmt.Sprintf("SELECT ("+lastBlock+") < %d", e.Store(), partitions/4)), "they share their inserts")
	require.Equal(t, twin.Value("SELECT count(*) FROM keyed WHERE note IS NULL AND id > 0"), e.Read("SELECT countIf(_op = 'update') FROM keyed__history"))
}

func TestAPeriodForeignKey(t *testing.T) {
	t.Parallel()
	e := testenv.New(t)
	if e.Value("SELECT current_setting('server_version_num')::int < 180000") == "t" {
		t.Skip("PERIOD came with PostgreSQL 18; `make core` runs this on it")
	}
	twin := e.Twin()
	twin.Exec(`
		CREATE TABLE price (id int4range, during daterange, day date, PRIMARY KEY (id, during WITHOUT OVERLAPS));
		CREATE TABLE sale (n int PRIMARY KEY, id int4range, during daterange, FOREIGN KEY (id, PERIOD during) REFERENCES price (id, PERIOD during));
		INSERT INTO price VALUES ('[1,2)', '[2020-01-01,2020-02-01)', '2020-01-01'), ('[1,2)', '[2020-02-01,2020-03-01)', '2020-02-01'), ('[1,2)', '[2020-03-01,)', '2999-01-01');
		INSERT INTO sale VALUES (1, '[1,2)', '[2020-01-05,2020-01-06)'), (2, '[1,2)', '[2020-02-20,2020-03-05)'), (3, '[1,2)', '[2020-04-01,2020-04-02)')`)
	e.Configure("{name: price, retention: {keep: 1 month, by: day, children: [sale]}}").Must("retain", "--execute")
	require.Equal(t, "2\n3", e.Value("SELECT n FROM sale ORDER BY n"), "the second sale lasts into a price that stays")
	require.Equal(t, "2020-02-01\n2999-01-01", e.Value("SELECT day FROM price ORDER BY day"))
	twin.Check("price", "sale")
	e.Exec("CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'; CREATE TRIGGER noted AFTER INSERT ON sale EXECUTE FUNCTION nothing()")
	e.Must("restore", "price", "--children", "--execute")
	require.Equal(t, twin.Tuples("TABLE sale"), e.Tuples("TABLE sale"))
}
