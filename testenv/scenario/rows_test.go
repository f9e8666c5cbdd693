package scenario

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

// toasted is 16,000 characters that do not compress, and differ with n.
const toasted = `CREATE FUNCTION big(n int) RETURNS text LANGUAGE sql AS 'SELECT string_agg(md5((g + n)::text), '''') FROM generate_series(1, 500) g';`

func TestUnchangedToastValues(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, toasted, "CREATE TABLE doc (id int PRIMARY KEY, n int, body text, more text); INSERT INTO doc VALUES (1, 0, big(1), big(2))")
		start(e.Configure("doc"))
		for _, sql := range []string{
			"UPDATE doc SET n = 1",
			"UPDATE doc SET id = 2",
			"INSERT INTO doc SELECT g, 0, big(g), big(-g) FROM generate_series(10, 99) g; UPDATE doc SET n = 2; UPDATE doc SET id = -id; UPDATE doc SET n = 3",
			"UPDATE doc SET body = big(id); UPDATE doc SET more = big(7); UPDATE doc SET n = 4",
			"DELETE FROM doc WHERE id = -10; UPDATE doc SET id = -10 WHERE id = -11; UPDATE doc SET n = 5",
			"TRUNCATE doc; INSERT INTO doc VALUES (-10, 0, big(3), NULL); UPDATE doc SET n = 6",
			"ALTER TABLE doc REPLICA IDENTITY FULL; UPDATE doc SET n = 7",
		} {
			e.Exec(sql)
			e.Sync()
			e.Same("SELECT * FROM doc ORDER BY id")
		}
		require.Equal(t, "0", e.Read("SELECT count() FROM doc__history WHERE _xid = 0 AND _op != 'copy'"), "nothing needed a repair")
	})
}

func TestEveryVersionOfManyToastedRows(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, toasted, `CREATE TABLE doc (id int PRIMARY KEY, n int, body text); INSERT INTO doc SELECT g, 0, big(g) FROM generate_series(1, 200) g;
		CREATE TABLE seen AS SELECT id, n, md5(body) FROM doc`)
	e.Configure("doc").Sync()
	for n := range 6 { // most keep their body, and some get another in between
		e.Exec(fmt.Sprintf(`WITH changed AS (UPDATE doc SET n = n + 1, body = CASE WHEN id %% 7 = %d THEN big(id + 1000 * (n + 1)) ELSE body END WHERE id %% 5 <> %[1]d RETURNING *)
			INSERT INTO seen SELECT id, n, md5(body) FROM changed`, n))
	}
	e.Sync()
	require.Equal(t, e.Value("SELECT * FROM seen ORDER BY id, n"), e.Read("SELECT id, n, lower(hex(MD5(body))) FROM doc__history ORDER BY id, n"))
}

func TestAToastValueWithNoBaseIsRepaired(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, toasted, "CREATE TABLE doc (id int PRIMARY KEY, n int, body text); INSERT INTO doc VALUES (1, 0, big(1))").Configure("doc")
	e.Sync()
	e.Admin("TRUNCATE " + e.Store() + ".rows_1")
	e.Exec("UPDATE doc SET n = 1")
	says(t, e.Sync(), "repaired")
	e.Same("SELECT * FROM doc")
}

func TestToastUpdatesDuringTheFirstCopy(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, toasted, "CREATE TABLE doc (id int PRIMARY KEY, n int, body text); INSERT INTO doc SELECT g, 0, big(g) FROM generate_series(1, 100) g")
	p := e.ConfigureWith("copy: {max_rate: 100 rows/s}", "doc").Start("run", "--once")
	testenv.Eventually(t, "the copy to end", func() bool {
		e.Exec("UPDATE doc SET n = n + 1 WHERE id % 10 = n % 10 OR id = 1")
		return p.Exited()
	})
	require.Zero(t, p.Wait().Code)
	e.Sync()
	e.Same("SELECT * FROM doc ORDER BY id")
}

func TestAToastedKey(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, toasted, `CREATE TABLE t (k text PRIMARY KEY, n int); ALTER TABLE t ALTER k SET STORAGE EXTERNAL;
INSERT INTO t VALUES (left(big(1), 2500), 0)`).Configure("t")
	e.Sync()
	e.Exec("UPDATE t SET n = 1")
	e.Sync()
	e.Same("SELECT * FROM t")
}

func TestGeneratedColumns(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `
CREATE TABLE li (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, qty int, twice int GENERATED ALWAYS AS (qty * 2) STORED); INSERT INTO li (qty) VALUES (3);
CREATE TABLE gk (n int, id int GENERATED ALWAYS AS (n + 1) STORED PRIMARY KEY); INSERT INTO gk VALUES (1), (2)`)
	says(t, e.Configure("li", "gk").Expect(1, "check"), "generated or excluded column in its key")
	e.Configure("li", "{name: gk, replica_identity: full}").Sync()
	e.Exec("INSERT INTO li (qty) VALUES (4); UPDATE gk SET n = 5 WHERE n = 1; DELETE FROM gk WHERE n = 2")
	e.Must("verify")
	require.Equal(t, "1\t3\n2\t4", e.Read("SELECT * FROM li ORDER BY id"))
	exact(t, e, "li")
	exact(t, e, "gk")

	e.Exec("ALTER TABLE li ALTER twice DROP EXPRESSION")
	e.Sync()
	e.Same("SELECT id, twice FROM li ORDER BY id")
}

func TestKeylessTablesAreMultisets(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, `CREATE TABLE k (a int, b text); INSERT INTO k VALUES (NULL, NULL), (NULL, NULL);
CREATE TABLE d (id int PRIMARY KEY DEFERRABLE); INSERT INTO d VALUES (1), (2), (3)`)
		start(e.Configure("{name: k, replica_identity: full}", "{name: d, replica_identity: full}"))
		e.Exec("INSERT INTO k VALUES (5, 'p'), (5, 'p'), (5, 'p')", "UPDATE k SET b = 'q' WHERE ctid = '(0,3)'", "DELETE FROM k WHERE ctid = '(0,1)'",
			"UPDATE k SET a = a", "UPDATE d SET id = id + 1")
		e.Sync()
		require.Equal(t, "5\tp\n5\tp\n5\tq\n\\N\t\\N", e.Read("SELECT * FROM k ORDER BY a, b"))
		e.Same("SELECT * FROM d ORDER BY id")
		exact(t, e, "k")
	})
}

func TestIdentityByIndex(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `CREATE TABLE p (id int PRIMARY KEY, tenant int NOT NULL, day date NOT NULL, CONSTRAINT by_day UNIQUE (tenant, day));
ALTER TABLE p REPLICA IDENTITY USING INDEX by_day; INSERT INTO p VALUES (1, 42, '2020-01-05'), (2, 42, '2020-01-06'), (3, 1, '2020-01-01')`).Configure("p")
	e.Sync()
	e.Exec("DELETE FROM p WHERE id = 1", "UPDATE p SET tenant = 43, day = '2020-02-05' WHERE id = 2", "UPDATE p SET id = 4 WHERE id = 3")
	require.NotContains(t, e.Sync().Stderr, "repaired")
	e.Same("SELECT * FROM p ORDER BY id")
}

func TestRowLevelSecurity(t *testing.T) {
	t.Parallel()
	e := testenv.New(t)
	role := asRole(e, "REPLICATION")
	e.Exec("GRANT CREATE ON DATABASE "+e.Name+" TO "+role, "GRANT CREATE ON SCHEMA public TO "+role, "SET ROLE "+role, ev+evRows, "RESET ROLE")
	e.Configure(evKept).Sync()
	e.Exec("ALTER TABLE ev_jan ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
	says(t, e.Expect(3, retainJanuary...), "row-level security", "BYPASSRLS")
	says(t, e.Expect(3, "verify"), "row-level security")
	require.Equal(t, "3", e.Read("SELECT count() FROM ev"))
	e.Exec("ALTER ROLE " + role + " BYPASSRLS")
	e.Must(retainJanuary...)
	require.Equal(t, "2", e.Value("SELECT row_count FROM pgsilt.removals"))
}

const keylessEv = `
CREATE TABLE ev (id int, day date, v text) PARTITION BY RANGE (day);
CREATE TABLE ev_jan PARTITION OF ev FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
CREATE TABLE ev_feb PARTITION OF ev FOR VALUES FROM ('2020-02-01') TO ('2020-03-01');`

const evMarch = "CREATE TABLE ev_mar PARTITION OF ev FOR VALUES FROM ('2020-03-01') TO ('2020-04-01');"

func TestALaterPartitionWithNoIdentityBreaksNothing(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, keylessEv+evRows, "ALTER TABLE ev_jan REPLICA IDENTITY FULL; ALTER TABLE ev_feb REPLICA IDENTITY FULL")
		start(e.Configure("ev"))
		e.Exec(evMarch, "INSERT INTO ev VALUES (4, '2020-03-01', 'd')", "UPDATE ev SET v = 'x'")
		says(t, e.Expect(3, "run", "--once"), "ALTER TABLE public.ev_mar REPLICA IDENTITY FULL")
		e.Exec("UPDATE ev SET v = 'y'", "ALTER TABLE ev_mar REPLICA IDENTITY FULL")
		e.Sync()
		e.Same(allOfEv)
	})
}

func TestATableThatLosesItsKeyIsUnpublished(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE TABLE u (id int PRIMARY KEY)")
	running(e.Configure("t", "u"))
	e.Exec("ALTER TABLE t DROP CONSTRAINT t_pkey")
	testenv.Eventually(t, "updates to work", func() bool { return e.Try("UPDATE t SET id = 2") == nil })
	e.Exec("INSERT INTO u VALUES (1)")
	e.AwaitRead("1", "SELECT id FROM u")
	require.Equal(t, "trouble", status(e).Tables[0].State)
	e.Exec("ALTER TABLE t ADD PRIMARY KEY (id)")
	e.AwaitRead("2", "SELECT id FROM t")
}

func TestAppendOnly(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, keylessEv+evRows).Configure("{name: ev, append_only: true, retention: {keep: 1 month}}")
	e.Sync()
	e.Exec(evMarch, "INSERT INTO ev VALUES (4, '2020-03-01', 'd'), (4, '2020-03-01', 'd')")
	e.Sync()
	e.Same(allOfEv)

	e.Exec("UPDATE ev SET v = 'stray' WHERE id = 1")
	says(t, e.Expect(3, retainJanuary...), "the archive differs")

	// The scheduled comparison comes round.
	e.Admin("ALTER TABLE " + e.Store() + `.state UPDATE catalog = replaceRegexpAll(catalog, '"checked":"[0-9]{4}', '"checked":"2001') WHERE true`)
	e.Sync()
	e.Same(allOfEv)
	e.Must(retainJanuary...)
}
