package scenario

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

const (
	plainRows = "CREATE TABLE t (id int PRIMARY KEY, day date, v text); INSERT INTO t VALUES (1, '2020-01-05', 'a'), (2, '2020-01-06', NULL), (3, current_date, 'c');"
	plainKept = "{name: t, retention: {keep: 1 year, by: day}}"
	allOfT    = "SELECT id, v FROM t ORDER BY id, v"
)

func TestADeletedRowIsProvenFirst(t *testing.T) {
	t.Parallel()
	for _, damage := range []string{"DELETE WHERE c1 = 2", "UPDATE c3 = '' WHERE c1 = 2"} {
		for i, table := range []string{"t", "kid"} {
			t.Run(table+" "+damage, func(t *testing.T) {
				e := testenv.New(t, plainRows, "CREATE TABLE kid (id int PRIMARY KEY, t int REFERENCES t ON DELETE CASCADE, v text); INSERT INTO kid SELECT id, id, v FROM t")
				e.Configure("{name: t, retention: {keep: 1 year, by: day, children: [kid]}}").Sync()
				e.Admin(fmt.Sprintf("ALTER TABLE %s.rows_%d %s", e.Store(), i+1, damage))
				says(t, e.Expect(3, "retain", "--execute"), "public."+table+": the archive differs", "row (id=2)")
				require.Equal(t, "3\t3", e.Value("SELECT count(*), (SELECT count(*) FROM kid) FROM t"))
			})
		}
	}
}

// stallReceipts makes each removal wait, with its rows proven, until release is called.
func stallReceipts(e *testenv.Env) (await, release func()) {
	gate := e.Connect()
	gate.Exec(`CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
'BEGIN WHILE NOT pg_try_advisory_xact_lock(1) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN NULL; END';
CREATE TRIGGER stall AFTER INSERT ON pgsilt.removals FOR EACH ROW EXECUTE FUNCTION stall(); SELECT pg_advisory_lock(1)`)
	return func() {
		e.Await("SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep' AND backend_xid IS NOT NULL)")
	}, func() { gate.Exec("SELECT pg_advisory_unlock(1)") }
}

func TestAChangeBetweenProofAndDelete(t *testing.T) {
	for sql, want := range map[string]string{
		"UPDATE t SET v = 'late' WHERE id = 2":                                                    "3\t\\N",
		"UPDATE t SET day = current_date WHERE id = 2":                                            "2\t\\N\n3\t\\N",
		"INSERT INTO kid VALUES (9, 2)":                                                           "3\t\\N",
		"CREATE TABLE other (t int REFERENCES t ON DELETE CASCADE); INSERT INTO other VALUES (2)": "2\t\\N\n3\t\\N",
	} {
		t.Run(sql, func(t *testing.T) {
			e := testenv.New(t, plainRows, "CREATE TABLE kid (id int PRIMARY KEY, t int REFERENCES t ON DELETE CASCADE)")
			e.Configure("{name: t, retention: {keep: 1 year, by: day, batch_size: 1, children: [kid]}}").Sync()
			await, release := stallReceipts(e)
			p := e.Start("retain", "--execute")
			await()
			// The first row's transaction is open, and both rows have been proven.
			if strings.HasPrefix(sql, "CREATE") {
				done := make(chan error)
				app := e.Connect()
				go func() { done <- app.Try(sql) }()
				e.Await("SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 't'::regclass AND NOT granted)")
				release()
				require.NoError(t, <-done)
				says(t, p.Wait(), "other still refers to it", "ON DELETE CASCADE")
				require.Equal(t, "2", e.Value("TABLE other"))
			} else {
				e.Exec(sql)
				rows, kids := e.Value(allOfT), e.Value("TABLE kid")
				release()
				require.Zero(t, p.Wait().Code)
				require.Equal(t, rows, e.Read(allOfT))
				require.Equal(t, kids, e.Read("SELECT * FROM kid"))
			}
			require.Equal(t, want, e.Value("SELECT t.id, kid.id FROM t LEFT JOIN kid ON kid.t = t.id ORDER BY 1"))
		})
	}
}

func TestARowInUseKeepsNoOther(t *testing.T) {
	e := testenv.New(t, plainRows).Configure("{name: t, retention: {keep: 1 year, by: day, retries: 1}}")
	e.Sync()
	app := e.Connect()
	app.Exec("BEGIN; SELECT FROM t WHERE id = 1 FOR SHARE")
	says(t, e.Expect(3, "retain", "--execute"), "after 1 row had been deleted", "1 expired row of it could not be deleted yet")
	app.Exec("COMMIT")
	e.Must("retain", "--execute")
	require.Equal(t, "3", ids(e, "t"))
}

func TestDeletedRowsStayWhateverFollows(t *testing.T) {
	for name, key := range map[string]string{"keyed": "SELECT", "keyless": "ALTER TABLE t DROP CONSTRAINT t_pkey, REPLICA IDENTITY FULL"} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
				e := testenv.New(t, plainRows, key)
				start(e.Configure(plainKept))
				e.Must("retain", "--execute")
				for _, step := range [][2]string{
					// A key that is used again hides nothing.
					{"INSERT INTO t VALUES (1, '2020-01-05', 'a'); UPDATE t SET v = 'b' WHERE id = 1", "1\ta\n1\tb\n2\t\\N\n3\tc"},
					{"DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (2, current_date, 'x')", "1\ta\n2\tx\n2\t\\N\n3\tc"},
					{"ALTER TABLE t ALTER id TYPE bigint", "1\ta\n2\tx\n2\t\\N\n3\tc"},
					// Only a receipt makes a delete retention's.
					{"SELECT pg_logical_emit_message(true, 'archiver', 'purge'); DELETE FROM t WHERE id = 2", "1\ta\n2\t\\N\n3\tc"},
					{"TRUNCATE t", "1\ta\n2\t\\N"},
				} {
					e.Exec(step[0])
					e.Must("verify")
					require.Equal(t, step[1], e.Read(allOfT), step[0])
				}
				for range 2 {
					e.Must("restore", "t", "--where", "id = 1", "--execute")
					require.Equal(t, "1\ta", e.Value(allOfT))
					require.Equal(t, "1\ta\n2\t\\N", e.Read(allOfT))
				}
				says(t, e.Expect(3, "retain", "--execute"), "held until")
				e.Must("audit", "t")
			})
		})
	}
}

func TestTheLatestOfTwoRetiredRowsIsRestored(t *testing.T) {
	t.Parallel()
	for name, c := range map[string][2]string{"deleted": {strings.Replace(plainRows, "TABLE t", "TABLE ev", 1), "{name: ev, retention: {keep: 1 year, by: day}}"}, "truncated": {ev + evRows, evEmptied}} {
		t.Run(name, func(t *testing.T) {
			e := testenv.New(t, strings.Replace(c[0], "INTO t ", "INTO ev ", 1)).Configure(c[1])
			e.Must("retain", "--execute")
			e.Exec("INSERT INTO ev VALUES (1, '2020-01-05', 'later')")
			e.Must("retain", "--execute")
			says(t, e.Must("restore", "ev", "--where", "id = 1", "--execute"), "Restored 1 row")
			require.Equal(t, "later", e.Value("SELECT v FROM ev WHERE id = 1"))
			require.Equal(t, "a\nlater", e.Read("SELECT v FROM ev WHERE id = 1 ORDER BY v"))
			e.Must("audit", "ev")
		})
	}
}

func TestOnlyTheExpiredRowsOfAKeylessTableGo(t *testing.T) {
	t.Parallel()
	for _, identity := range []string{"replica_identity: full", "append_only: true"} {
		e := testenv.New(t, `CREATE TABLE hits (site int, day date); CREATE INDEX ON hits (site);
INSERT INTO hits VALUES (7, '2020-01-05'), (7, '2020-01-05'), (7, '2020-01-05'), (7, current_date)`)
		rows := e.Value("SELECT * FROM hits ORDER BY day")
		e.Configure("{name: hits, "+identity+", retention: {keep: 1 year, by: day, batch_size: 2}}").Must("retain", "--execute")
		require.Equal(t, "t", e.Value("SELECT day = current_date FROM hits"))
		e.Must("verify")
		require.Equal(t, rows, e.Read("SELECT * FROM hits ORDER BY day"))
		e.Must("restore", "hits", "--execute")
		require.Equal(t, rows, e.Value("SELECT * FROM hits ORDER BY day"))
		require.Equal(t, rows, e.Read("SELECT * FROM hits ORDER BY day"))
		e.Must("audit", "hits")
	}
}

func TestLateRowsInTheDefaultPartition(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows, "CREATE TABLE ev_rest PARTITION OF ev DEFAULT").Configure(evKept)
	e.Must(retainJanuary...)
	e.Exec("INSERT INTO ev VALUES (9, '2020-01-20', 'late'), (10, '2099-01-01', 'future')")
	e.Must(retainJanuary...)
	require.Equal(t, "ev_feb\t3\nev_rest\t10", e.Value("SELECT tableoid::regclass, id FROM ev ORDER BY id"))
	require.Equal(t, "1\n2\n3\n9\n10", e.Read("SELECT id FROM ev ORDER BY id"))
}

func TestAStrayUpdateBetweenProofAndLock(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, keylessEv+evRows).Configure("{name: ev, append_only: true, retention: {keep: 1 month}}")
	e.Sync()
	says(t, afterTheProof(e, "UPDATE ev SET v = 'stray' WHERE id = 1").Wait(), "written to after the proof", "the archive differs")
	require.Equal(t, "stray\t0", e.Value("SELECT v, (SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal) FROM ev WHERE id = 1"))
}

func TestARebuildReturnsSpaceAndKeepsTheRest(t *testing.T) {
	e := testenv.New(t, `CREATE TABLE t (id int PRIMARY KEY, day date CHECK (day > '2000-01-01'), v text) WITH (autovacuum_enabled = off); CREATE INDEX ON t (day);
GRANT SELECT ON t TO PUBLIC; INSERT INTO t SELECT g, CASE g % 10 WHEN 0 THEN current_date ELSE '2020-01-01' END, repeat('x', 100) FROM generate_series(1, 20000) g`)
	const facts = `SELECT oid, relowner, relacl, array(SELECT indexrelid FROM pg_index WHERE indrelid = c.oid ORDER BY 1),
array(SELECT oid FROM pg_constraint WHERE conrelid = c.oid ORDER BY 1) FROM pg_class c WHERE relname = 't'`
	before, size := e.Value(facts), e.Value("SELECT pg_total_relation_size('t')")
	e.Configure("{name: t, retention: {keep: 1 year, by: day, mode: rebuild, storage: {fillfactor: 90}, retries: 0, lock_budget: 1s}}").Sync()

	// A reader keeps it from its lock, and the next run finishes the job.
	reader := e.Connect()
	reader.Exec("BEGIN; LOCK t IN ACCESS SHARE MODE")
	e.Expect(3, "retain", "--execute")
	reader.Exec("COMMIT")
	says(t, e.Must("retain", "--execute"), "rebuilt", "MB returned")
	require.Equal(t, before, e.Value(facts))
	require.Equal(t, "t\t{autovacuum_enabled=off,fillfactor=90}", e.Value("SELECT pg_total_relation_size(oid) * 5 < "+size+", reloptions FROM pg_class WHERE relname = 't'"))
	e.Must("verify")
	require.Equal(t, "20000", e.Read("SELECT count() FROM t"))
}

func TestADetachedPartitionThatIsAttachedAgain(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, ev+evRows)
		start(e.Configure("{name: ev, retention: {keep: 1 month, mode: detach}}"))
		e.Must(retainJanuary...)
		require.Equal(t, "3", ids(e, "ev"))
		e.Exec("UPDATE ev_jan SET v = 'changed' WHERE id = 2", "ALTER TABLE ev ATTACH PARTITION ev_jan FOR VALUES FROM ('2020-01-01') TO ('2020-02-01')")
		e.Must("verify")
		require.Equal(t, "1\ta\n2\tchanged\n2\t\\N\n3\tc", e.Read("SELECT id, v FROM ev ORDER BY id, v"))
	})
}

func TestTablesThatAreNotArchived(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, keylessEv+evRows, "CREATE UNLOGGED TABLE note (ev int); INSERT INTO note VALUES (1), (3)", plainRows)
	e.Configure("t", "{name: ev, archive: false, retention: {keep: 1 month, children: [{name: note, archive: false, join: {ev: id}}]}}")
	says(t, e.Must(retainJanuary...), "without proof")
	require.Equal(t, "3\t3", e.Value("SELECT id, ev FROM ev, note"))
	require.Equal(t, "t", e.Read("SHOW TABLES NOT LIKE '%\\_\\_%'"))
	e.Exec("UPDATE ev SET v = 'still works'")
	e.Must("verify")
	says(t, e.Must("audit", "ev"), "not archived")
}
