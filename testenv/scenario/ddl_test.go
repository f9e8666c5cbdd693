package scenario

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

func TestDDLNeedsNoOperator(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, "CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'abc')")
		start(e.Configure("t"))
		for _, step := range [][2]string{
			{"ALTER TABLE t ADD cur text NOT NULL DEFAULT 'EUR'; ALTER TABLE t ALTER v TYPE text USING upper(v)", "id, v, cur"},
			{"ALTER TABLE t ADD n serial, ADD m mood DEFAULT 'sad'", "id, v, cur, n, m"},
			{"ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "id, m"},
			{"ALTER TABLE t RENAME v TO x; ALTER TABLE t RENAME cur TO v; ALTER TABLE t RENAME x TO cur", "id, v, cur"},
			{"ALTER TABLE t DROP cur; ALTER TABLE t ADD cur text", "id, v, cur"},
			{"ALTER TABLE t ALTER n TYPE numeric(9,1) USING n / 2.0, ALTER id TYPE bigint", "id, n"},
			{"ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, v)", "id, v"},
			{"ALTER TABLE t DROP CONSTRAINT t_pkey, REPLICA IDENTITY FULL", "id, v, n"},
			{"ALTER TABLE t DROP n, ADD k int DEFAULT 3", "id, v, k"},
		} {
			const write = "INSERT INTO t (id, v) SELECT max(id) + 1, 'new' FROM t; UPDATE t SET id = id - 100 WHERE id = (SELECT min(id) FROM t)"
			e.Exec(write, step[0], write)
			e.Sync()
			e.Same("SELECT " + step[1] + " FROM t ORDER BY id")
		}
		exact(t, e, "t")
	})
}

func TestTheWatcherNoticesUnasked(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
	running(e.Configure("t"))
	e.Exec("ALTER TABLE t ADD cur text DEFAULT 'EUR'")
	e.AwaitRead("1\tEUR", "SELECT * FROM t")
}

func TestRetiredRowsKeepTheirValuesThroughDDL(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, ev, "ALTER TABLE ev ADD n int DEFAULT 5, ADD gone text DEFAULT 'kept'", evRows)
		start(e.Configure(evKept))
		const columns = "SELECT id, day, v, n, gone FROM "
		january := e.Tuples(columns + "ev_jan")
		e.Must(retainJanuary...)
		e.Exec("ALTER TABLE ev DROP gone, ADD cur text NOT NULL DEFAULT 'EUR', ALTER n TYPE numeric(12,1) USING n * 1.5, ALTER v TYPE text USING upper(v)",
			"ALTER TABLE ev RENAME v TO note", "INSERT INTO ev VALUES (4, '2020-02-06', 'd', 1)")
		e.Must("verify")
		require.Equal(t, "1\ta\t5.0\tkept\t\\N\n2\t\\N\t5.0\tkept\t\\N", e.Read("SELECT id, note, n, gone, cur FROM ev WHERE id < 3 ORDER BY id"))
		require.Equal(t, "4\td\t1.0\t\\N\tEUR", e.Read("SELECT id, note, n, gone, cur FROM ev WHERE id = 4"))

		e.Must("restore", "ev", "--partition", "ev_jan", "--into", "back", "--execute")
		require.Equal(t, january, e.Tuples("SELECT id, day, note, n, gone FROM back"))

		// In the table itself they take the new column's default. The dropped column's values must not be lost.
		e.Must("restore", "ev", "--partition", "ev_jan", "--execute")
		e.Same("SELECT id, note, n, cur FROM ev ORDER BY id")
		require.Equal(t, "kept", e.Read("SELECT DISTINCT gone FROM ev__history WHERE id = 1 AND gone IS NOT NULL"))
	})
}

func TestADroppedColumnStays(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')").Configure("t")
	e.Sync()
	e.Exec("INSERT INTO t VALUES (2, 'b')", "ALTER TABLE t DROP v", "INSERT INTO t VALUES (3)")
	e.Must("verify")
	require.Equal(t, "1\ta\n2\tb\n3\t\\N", e.Read("SELECT * FROM t ORDER BY id"))
}

func TestARenamedTable(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, ev+evRows)
		start(e.Configure(evKept))
		e.Must(retainJanuary...)
		e.Exec("ALTER TABLE ev RENAME TO events; ALTER TABLE ev_feb RENAME TO events_feb", "INSERT INTO events VALUES (4, '2020-02-06', 'd')")
		e.Must("verify")
		require.Equal(t, "4", e.Read("SELECT count() FROM ev"), "the views keep the name that the config has")
		e.Must("restore", "ev", "--execute")
		require.Equal(t, "4", e.Value("SELECT count(*) FROM events"))
	})
}

func TestTheViewsFollowARenameInTheConfig(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows)
	e.Configure(evKept).Must(retainJanuary...)
	e.Exec("ALTER TABLE ev RENAME TO events")
	e.Configure("events").Sync()
	require.Equal(t, "3", e.Read("SELECT count() FROM events"))
	require.Equal(t, "0", e.Read("EXISTS ev"))
}

func TestAReplacedTable(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'old')")
		start(e.Configure("t"))
		for _, sql := range []string{
			"CREATE TABLE n (id int PRIMARY KEY, v text); INSERT INTO n VALUES (2, 'swapped'); ALTER TABLE t RENAME TO was; ALTER TABLE n RENAME TO t",
			"DROP TABLE t; CREATE TABLE t (v text, id uuid PRIMARY KEY); INSERT INTO t VALUES ('made anew', gen_random_uuid())",
		} {
			e.Exec(sql)
			e.Sync()
			e.Same("SELECT id, v FROM t")
		}
		require.Equal(t, "made anew\nold\nswapped", e.Read("SELECT v FROM t__history ORDER BY v"))
	})
}

func TestOneTablesTroubleStopsNoOther(t *testing.T) {
	t.Parallel()
	for name, trouble := range map[string][2]string{
		"unlogged":     {"ALTER TABLE ev_jan SET UNLOGGED; UPDATE ev_jan SET v = 'unseen'", "ALTER TABLE ev_jan SET LOGGED"},
		"unstreamable": {"ALTER TABLE ev ADD acl aclitem[]; UPDATE ev SET v = 'x', acl = '{postgres=r/postgres}'", "ALTER TABLE ev DROP acl"},
	} {
		t.Run(name, func(t *testing.T) {
			e := testenv.New(t, ev+evRows, "CREATE TABLE t (id int PRIMARY KEY)").Configure(evKept, "t")
			e.Sync()
			e.Exec(trouble[0], "INSERT INTO t VALUES (1)")
			says(t, e.Expect(3, "run", "--once"), "not archived", "public.ev_jan")
			e.Same("SELECT * FROM t")
			e.Expect(3, retainJanuary...)
			require.True(t, exists(e, "ev_jan"))

			e.Exec(trouble[1])
			before := e.Value(allOfEv)
			e.Must(retainJanuary...)
			require.Equal(t, before, e.Read(allOfEv))
		})
	}
}

func TestOneTablesDDLCostsAnotherNoHistory(t *testing.T) {
	t.Parallel()
	for _, alter := range []string{"RENAME v TO y", "ALTER v TYPE varchar(10)", "ALTER id TYPE bigint", "DROP v"} {
		e := testenv.New(t, "CREATE TABLE x (id int PRIMARY KEY); CREATE TABLE k (id int PRIMARY KEY, v text); INSERT INTO k VALUES (1, 'a'), (2, 'b')")
		e.Configure("x", "{name: k, on_delete: keep}").Sync()
		e.Exec("ALTER TABLE x ADD c int; INSERT INTO x VALUES (1, 1)", "INSERT INTO k VALUES (5, 'purged')", "DELETE FROM k WHERE id = 5; UPDATE k SET id = 20 WHERE id = 2",
			"ALTER TABLE k "+alter)
		e.Must("verify")
		require.Equal(t, "1\ta\n5\tpurged\n20\tb", e.Read("SELECT * FROM k ORDER BY id"), alter)
	}
}

func TestColumnsAreFollowedWhileNoPartitionIsLeft(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows).Configure(evKept)
	e.Must("retain", "--execute")
	e.Exec("ALTER TABLE ev RENAME v TO was; ALTER TABLE ev ADD v text")
	e.Must("restore", "ev", "--execute")
	require.Equal(t, "a\t\\N", e.Value("SELECT was, v FROM ev WHERE id = 1"))
}

func TestRetiredValuesOfAlteredTypes(t *testing.T) {
	t.Parallel()
	for name, policy := range map[string]string{"dropped": evKept, "deleted": "{name: ev, retention: {keep: 1 month, mode: delete}}"} {
		t.Run(name, func(t *testing.T) {
			e := testenv.New(t, ev, `CREATE TYPE state AS ENUM ('open', 'closed'); CREATE TYPE pair AS (lo int, hi int);
ALTER TABLE ev ADD s state DEFAULT 'open', ADD p pair DEFAULT '(1,2)', ADD m money DEFAULT 12.34, ADD twice int GENERATED ALWAYS AS (id * 2) STORED`, evRows)
			e.Configure(policy).Must("retain", "--execute", "--now", "2020-03-01")
			e.Exec("ALTER TYPE state RENAME VALUE 'open' TO 'new'; ALTER TYPE state RENAME VALUE 'closed' TO 'open'", "ALTER TABLE ev ALTER m TYPE numeric(10,2)")
			e.Must("restore", "ev", "--where", "id = 1", "--execute")
			require.Equal(t, "new\t12.34", e.Value("SELECT DISTINCT s, m FROM ev"))
			require.Equal(t, "12.34", e.Read("SELECT DISTINCT m FROM ev"))

			e.Exec("ALTER TABLE ev ALTER twice DROP EXPRESSION")
			says(t, e.Expect(1, "restore", "ev", "--execute"), "twice was generated", "--into a new table")
			e.Exec("ALTER TABLE ev DROP twice", "ALTER TYPE pair DROP ATTRIBUTE lo, ADD ATTRIBUTE z int")
			says(t, e.Expect(1, "restore", "ev", "--execute"), "public.pair", "--to an empty database")
			other := testenv.NewDatabase(t, nil)
			e.Must("restore", "ev", "--where", "id = 2", "--to", other.URL, "--execute")
			require.Equal(t, "open\t1\t4", other.Value("SELECT s, (p).lo, twice FROM ev"))
		})
	}
}

func TestAGeneratedColumnFollowsARename(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, "ALTER TABLE ev ADD loud text GENERATED ALWAYS AS (upper(v)) STORED", evRows).Configure(evKept)
	e.Must(retainJanuary...)
	e.Exec("ALTER TABLE ev RENAME v TO w")
	e.Must("restore", "ev", "--partition", "ev_jan", "--into", "back", "--execute")
	require.Equal(t, "a\tA", e.Value("SELECT w, loud FROM back WHERE id = 1"))
}
