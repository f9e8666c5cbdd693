package scenario

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/retention"
	"github.com/pgsilt/pgsilt/testenv"
)

func verdicts(e *testenv.Env, args ...string) map[string]retention.Verdict {
	found := map[string]retention.Verdict{}
	for _, item := range testenv.JSON[app.Retained](e, 0, append([]string{"retain"}, args...)...).Partitions {
		found[item.Partition] = item.Verdict
	}
	return found
}

func TestThePlanChangesNothing(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows).Configure(evKept)
	says(t, e.Must("retain"), "it has not been archived yet")
	untouched(t, e)
	e.Sync()
	plan := testenv.JSON[app.Retained](e, 0, "retain", "--now", "2020-03-15").Partitions
	require.Equal(t, e.Value("SELECT pg_total_relation_size('ev_jan')"), fmt.Sprint(plan[0].Bytes))
	require.Equal(t, &retention.Item{
		Table: "public.ev", Partition: "public.ev_jan", Rows: 2, Bytes: plan[0].Bytes, Verdict: retention.Due,
		Expired: 2, Action: change.Drop, Returned: plan[0].Bytes, Reason: "ends 2020-02-01, by the cutoff 2020-02-15",
	}, plan[0])
	require.Equal(t, retention.Live, plan[1].Verdict)
	says(t, e.Expect(2, "retain", "--execute", "--now", "2999-01-01"), "in the future")
	for _, bad := range [][]string{{"--now", "03/04/2020"}, {"--now", "2020-13-01"}, {"--partition", ""}, {"--partition", "nope"}, {"--limit", "0"}, {"nope"}} {
		e.Expect(2, append([]string{"retain", "--execute"}, bad...)...)
	}
	require.Equal(t, "3", e.Value("SELECT count(*) FROM ev"))
	require.Equal(t, "2 partitions due now", status(e).Tables[0].NextExpiry)
	require.Equal(t, map[string]retention.Verdict{"public.ev_jan": retention.Dropped, "public.ev_feb": retention.Due}, verdicts(e, "--execute", "--limit", "1"))
	require.Equal(t, map[string]retention.Verdict{"public.ev_feb": retention.Dropped}, verdicts(e, "--execute", "--partition", "ev_feb"))
	require.Equal(t, "3", e.Read("SELECT count() FROM ev"))
}

func TestOnlyTheCatalogsBoundsDecide(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `
		CREATE TABLE log (id int, day date, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
		CREATE TABLE log_old PARTITION OF log FOR VALUES FROM (MINVALUE) TO ('2020-01-01');
		CREATE TABLE log_p20200101 PARTITION OF log FOR VALUES FROM ('2020-01-01') TO ('2100-01-01');
		CREATE TABLE log_p20000101 PARTITION OF log FOR VALUES FROM ('2200-01-01') TO (MAXVALUE);
		CREATE TABLE log_rest PARTITION OF log DEFAULT;
		INSERT INTO log VALUES (0, '1999-01-01'), (1, '2020-01-05'), (2, current_date), (3, '2150-01-01')`)
	require.Equal(t, map[string]retention.Verdict{
		"public.log_old": retention.Dropped, "public.log_p20200101": retention.Live, "public.log_p20000101": retention.Live, "public.log_rest": retention.Live,
	}, verdicts(e.Configure("{name: log, retention: {keep: 90 days}}"), "--execute"))
	require.Equal(t, "1\n2\n3", e.Value("SELECT id FROM log ORDER BY id"))
}

func TestTheCutoffIsInTheConfiguredZone(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `CREATE TABLE z (at timestamptz PRIMARY KEY) PARTITION BY RANGE (at);
		CREATE TABLE z1 PARTITION OF z FOR VALUES FROM ('2020-01-01+00') TO ('2020-02-01+00')`)
	for zone, want := range map[string]retention.Verdict{"UTC": retention.Due, "America/New_York": retention.Due, "Asia/Tokyo": retention.Live} {
		e.ConfigureWith("timezone: "+zone, "{name: z, retention: {keep: 1 month}}")
		require.Equal(t, want, verdicts(e, "--now", "2020-03-01 23:00")["public.z1"], zone)
		require.Equal(t, retention.Live, verdicts(e, "--now", "2020-02-29 23:00")["public.z1"], zone)
	}
}

func TestRetiredRowsStayWhateverFollows(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, ev+evRows).Configure(evEmptied)
		start(e)
		require.Equal(t, retention.Truncated, verdicts(e, retainJanuary[1:]...)["public.ev_jan"])
		require.Equal(t, retention.Empty, verdicts(e, retainJanuary[1:]...)["public.ev_jan"])
		e.Exec("INSERT INTO ev VALUES (1, '2020-01-05', 'reused'), (2, '2020-01-06', 'gone')", "UPDATE ev SET v = 'z' WHERE id = 1", "DELETE FROM ev WHERE id = 2",
			// Only a receipt makes a removal retention's.
			"SELECT pg_logical_emit_message(true, 'archiver', 'purge'); TRUNCATE ev_feb")
		e.Must("verify", "--repair")
		const want = "1\t2020-01-05\ta\n1\t2020-01-05\tz\n2\t2020-01-06\t\\N"
		require.Equal(t, want, e.Read(allOfEv))
		e.Must(retainJanuary...)
		require.Equal(t, "0", e.Value("SELECT count(*) FROM ev"))
		require.Equal(t, want, e.Read(allOfEv))
	})
}

func TestAReferencedPartition(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows, `
		CREATE TABLE kid (id int PRIMARY KEY, ev_id int, ev_day date, FOREIGN KEY (ev_id, ev_day) REFERENCES ev ON DELETE CASCADE);
		INSERT INTO kid VALUES (1, 1, '2020-01-05'), (2, 3, '2020-02-05')`)
	says(t, e.Configure(evEmptied).Expect(3, retainJanuary...), "a foreign key of kid refers to it")
	says(t, e.Configure(evKept).Expect(3, retainJanuary...), "kid still refers to it, in 1 row")
	e.Exec("DELETE FROM kid WHERE id = 1")
	e.Sync()
	// A reference that arrives after the plan is caught under the lock.
	result := afterTheProof(e, "INSERT INTO kid VALUES (1, 1, '2020-01-05')").Wait()
	says(t, result, "held", "violates foreign key constraint")
	e.Exec("DELETE FROM kid WHERE id = 1")
	e.Must(retainJanuary...)
	require.False(t, exists(e, "ev_jan"))
	require.Equal(t, "2", e.Value("SELECT id FROM kid"))
	require.ErrorContains(t, e.Try("INSERT INTO kid VALUES (3, 9, '2020-02-05')"), "foreign key")
}

func TestWhatDependsOnAPartitionHoldsIt(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows, `CREATE VIEW january AS TABLE ev_jan;
		CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM ev_feb; RETURN NULL; END';
		CREATE TRIGGER wipe AFTER TRUNCATE ON ev_jan EXECUTE FUNCTION f()`)
	says(t, e.Configure(evKept).Expect(3, retainJanuary...), "view january depends on it")
	says(t, e.Configure(evEmptied).Expect(3, retainJanuary...), "trigger wipe")
	require.Equal(t, "3", e.Value("SELECT count(*) FROM ev"))
}

func TestAPendingDetachIsNotTakenForProof(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows).Configure(evKept)
	e.Sync()
	reader := e.Connect()
	reader.Exec("BEGIN; SELECT count(*) FROM ev")
	e.Exec("SET statement_timeout = '500ms'")
	require.Error(t, e.Try("ALTER TABLE ev DETACH PARTITION ev_jan CONCURRENTLY"))
	e.Exec("RESET statement_timeout")
	reader.Exec("COMMIT")
	says(t, e.Expect(3, retainJanuary...), "ALTER TABLE public.ev DETACH PARTITION public.ev_jan FINALIZE;")
	e.Exec("ALTER TABLE ev DETACH PARTITION ev_jan FINALIZE")
	e.Must("verify")
	require.Equal(t, "3", e.Read("SELECT count() FROM ev"))
	require.Equal(t, 1, status(e).Tables[0].Unproven)
}

func TestTheWholeJobWithoutASuperuser(t *testing.T) {
	t.Parallel()
	e := testenv.New(t)
	role := asRole(e, "REPLICATION")
	e.Exec("GRANT CREATE ON DATABASE "+e.Name+" TO "+role, "GRANT CREATE ON SCHEMA public TO "+role, "CREATE TABLE device (id int PRIMARY KEY)",
		"ALTER ROLE "+role+" SET statement_timeout = 1", "SET ROLE "+role, ev, "RESET ROLE", "INSERT INTO device VALUES (1), (2)", evRows,
		"ALTER TABLE ev_jan ADD FOREIGN KEY (id) REFERENCES device")
	says(t, e.Configure(evKept).Expect(3, retainJanuary...), "GRANT UPDATE ON device TO "+role)
	e.Exec("GRANT UPDATE ON device TO " + role)
	e.Must(retainJanuary...)
	e.Must("restore", "ev", "--execute")
	e.Must("verify")
	e.Same(allOfEv)
	e.Must("teardown")
}
