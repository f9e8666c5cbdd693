package scenario

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

func TestPartitionsOfEveryKindAndDepth(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, `
CREATE TABLE ev (id int, day date, v text, PRIMARY KEY (id, day, v)) PARTITION BY LIST (v);
CREATE TABLE a PARTITION OF ev FOR VALUES IN ('a') PARTITION BY RANGE (day);
CREATE TABLE a_jan PARTITION OF a FOR VALUES FROM ('2020-01-01') TO ('2020-02-01') PARTITION BY HASH (id);
CREATE TABLE a_jan_0 PARTITION OF a_jan FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE a_jan_1 PARTITION OF a_jan FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE a_rest PARTITION OF a DEFAULT; CREATE TABLE rest PARTITION OF ev DEFAULT;
INSERT INTO ev SELECT g, date '2020-01-20' + g, (ARRAY['a', 'z'])[g % 3 / 2 + 1] FROM generate_series(1, 30) g`)
		start(e.Configure(evKept))
		// The attached table has its columns in another order, and one that was dropped.
		e.Exec(`CREATE TABLE b (junk int, v text NOT NULL, day date NOT NULL, id int NOT NULL); ALTER TABLE b DROP junk; INSERT INTO b VALUES ('b', '2020-01-01', 77);
ALTER TABLE ev ATTACH PARTITION b FOR VALUES IN ('b')`, "UPDATE ev SET v = 'b' WHERE id % 5 = 0", "UPDATE ev SET id = -id - 1 WHERE id % 4 = 0")
		e.Must("verify")
		before := e.Value(allOfEv)
		require.Equal(t, before, e.Read(allOfEv))

		e.Must(retainJanuary...)
		require.Equal(t, "0", e.Value("SELECT count(*) FROM a_jan"))
		require.Equal(t, before, e.Read(allOfEv))
		e.Must("restore", "ev", "--execute")
		require.Equal(t, before, e.Value(allOfEv))
		require.Equal(t, before, e.Read(allOfEv))
	})
}

func TestAnAttachedPartitionIsCopiedBeforeItIsRemoved(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, ev+evRows)
		start(e.Configure(evKept))
		e.Exec("CREATE TABLE ev_dec (LIKE ev INCLUDING ALL); INSERT INTO ev_dec VALUES (1, '2019-12-05', 'bulk loaded')",
			"ALTER TABLE ev ATTACH PARTITION ev_dec FOR VALUES FROM ('2019-12-01') TO ('2020-01-01')", "TRUNCATE ev_jan")
		before := e.Value(allOfEv)
		e.Must(retainJanuary...)
		require.False(t, exists(e, "ev_dec"))
		require.Equal(t, before, e.Read(allOfEv))
	})
}

func TestAPartitionThatSomeoneElseRemovesStays(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, ev+evRows)
		start(e.Configure("ev"))
		e.Exec("UPDATE ev SET v = 'last words'", evMarch+"INSERT INTO ev VALUES (4, '2020-03-01', 'brief')")
		before := e.Value(allOfEv)
		e.Exec("DROP TABLE ev_jan, ev_mar", "ALTER TABLE ev DETACH PARTITION ev_feb")
		e.Must("verify", "--repair")
		require.Equal(t, before, e.Read(allOfEv))
		require.Equal(t, 3, status(e).Tables[0].Unproven)

		e.Exec("INSERT INTO ev_feb VALUES (5, '2020-02-07', 'while away')", "ALTER TABLE ev ATTACH PARTITION ev_feb FOR VALUES FROM ('2020-02-01') TO ('2020-03-01')")
		e.Sync()
		require.Equal(t, before+"\n5\t2020-02-07\twhile away", e.Read(allOfEv))
	})
}

func TestInheritance(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, `CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE kid (extra int, PRIMARY KEY (id)) INHERITS (t);
INSERT INTO t VALUES (1, 'parent'); INSERT INTO kid VALUES (1, 'kid', 7)`)
		start(e.Configure("{name: t, replica_identity: full}"))
		e.Exec("CREATE TABLE grandkid () INHERITS (kid); INSERT INTO grandkid VALUES (1, 'grandkid', 8)", "UPDATE t SET v = v || '!'")
		e.Sync()
		e.Exec("UPDATE t SET id = 2")
		e.Must("verify")
		require.Equal(t, "2\tgrandkid!\t8\n2\tkid!\t7\n2\tparent!\t\\N", e.Read("SELECT * FROM t ORDER BY v"))

		e.Exec("DROP TABLE grandkid")
		e.Must("restore", "t", "--execute")
		require.Equal(t, "grandkid\t8\nkid\t7", e.Value("SELECT tableoid::regclass, extra FROM kid ORDER BY v"))
		e.Same("SELECT id, v FROM t ORDER BY v")
	})
}

func TestNameMasks(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, `CREATE TABLE calls_202001 (id int PRIMARY KEY); INSERT INTO calls_202001 VALUES (1);
CREATE TABLE calls_202013 AS SELECT 13 AS id; CREATE TABLE calls_old AS SELECT 14 AS id`)
		start(e.Configure("{name: calls, partition_names: calls_YYYYMM}"))
		e.Exec("CREATE TABLE calls_202002 (LIKE calls_202001 INCLUDING ALL); INSERT INTO calls_202002 VALUES (1), (2)")
		e.Must("verify")
		require.Equal(t, "1\n1\n2", e.Read("SELECT id FROM calls ORDER BY id"))

		e.Exec("DROP TABLE calls_202001")
		e.Must("restore", "calls", "--partition", "calls_202001", "--execute")
		require.Equal(t, "1", e.Value("TABLE calls_202001"))
		require.Equal(t, "1\n1\n2", e.Read("SELECT id FROM calls ORDER BY id"))
	})
}

func TestSchemaPatterns(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, "CREATE SCHEMA s; SET search_path = s", ev+evRows, "CREATE TABLE tmp_1 (n int); CREATE TABLE secret (id int PRIMARY KEY)")
		start(e.Configure("{name: s.*, exclude: [tmp_*, s.secret]}"))
		e.Exec("CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1)")
		e.Sync()
		require.Equal(t, "s.ev\ns.later", e.Read("SHOW TABLES NOT LIKE '%\\_\\_%'"))
		require.Equal(t, "1", e.Read("SELECT id FROM `s.later`"))
		require.Equal(t, "1", e.Read("SELECT id FROM s__later__as_of(lsn = 'FF/0')"))
	})
}

func TestExcludedColumns(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows, "CREATE TABLE t (id int PRIMARY KEY, a int, card text); INSERT INTO t VALUES (1, 1, 'secret')")
	says(t, e.Configure("{name: ev, exclude_columns: [v], retention: {keep: 1 month}}").Expect(2, "check"), "discard_excluded")
	e.Configure("{name: ev, exclude_columns: [v], retention: {keep: 1 month, discard_excluded: true}}", "{name: t, columns: [id, a]}").Sync()
	e.Exec("ALTER TABLE t ADD pin int DEFAULT 1234", "INSERT INTO t VALUES (2, 2, 'secret')")
	e.Must(retainJanuary...)
	require.Equal(t, "1\t1\n2\t2", e.Read("SELECT * FROM t ORDER BY id"))
	require.Equal(t, "1\t2020-01-05", e.Read("SELECT * FROM ev WHERE id = 1"))

	// Renaming an excluded column does not let it into the archive.
	e.Exec("ALTER TABLE ev RENAME v TO w", "UPDATE ev SET w = 'secret'")
	says(t, e.Expect(3, "run", "--once"), "has no column v")
	require.Equal(t, "3\t2020-02-05", e.Read("SELECT * FROM ev WHERE id = 3"))
}

func TestAddingATableCopiesOnlyThatTable(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows, "CREATE TABLE t AS SELECT 1 AS id; ALTER TABLE t ADD PRIMARY KEY (id)").Configure("ev")
	e.Sync()
	require.NotContains(t, e.Configure("ev", "t").Sync().Stderr, "public.ev")
	e.Same("SELECT * FROM t")
	require.Equal(t, "3", e.Read("SELECT count() FROM ev__history"))

	// A table that leaves the config keeps its archive, and catches up when it returns.
	e.Configure("t").Sync()
	e.Exec("DELETE FROM ev WHERE id = 1")
	require.Equal(t, "3", e.Read("SELECT count() FROM ev"))
	e.Configure("ev", "t").Sync()
	e.Same(allOfEv)
}

func TestABatchMaySpanAnyDates(t *testing.T) {
	t.Parallel()
	const days = "INSERT INTO d SELECT date '2005-01-01' + 31 * g + (SELECT count(*) FROM d)::int / 150 FROM generate_series(0, 149) g"
	e := testenv.New(t, "CREATE TABLE d (day date PRIMARY KEY)", days).Configure("d")
	e.Sync()
	e.Exec(days)
	e.Sync()
	e.Same("SELECT day FROM d ORDER BY day")
}

func TestPartitionMaintenanceDoublesNothing(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, ev+evRows)
		start(e.Configure("ev"))
		for _, steps := range [][]string{
			{`CREATE TABLE j (LIKE ev INCLUDING ALL); INSERT INTO j TABLE ev_jan; DROP TABLE ev_jan; ALTER TABLE j RENAME TO ev_jan;
ALTER TABLE ev ATTACH PARTITION ev_jan FOR VALUES FROM ('2020-01-01') TO ('2020-02-01')`},
			{
				"ALTER TABLE ev DETACH PARTITION ev_feb; CREATE TABLE ev_early PARTITION OF ev FOR VALUES FROM ('2020-02-01') TO ('2020-02-15')",
				"INSERT INTO ev TABLE ev_feb; UPDATE ev SET v = 'moved on' WHERE id = 3", "DROP TABLE ev_feb",
			},
			{`ALTER TABLE ev RENAME TO was; CREATE TABLE ev (LIKE was INCLUDING ALL) PARTITION BY HASH (id);
CREATE TABLE ev_all PARTITION OF ev FOR VALUES WITH (MODULUS 1, REMAINDER 0); INSERT INTO ev TABLE was`},
		} {
			for _, sql := range steps {
				e.Exec(sql)
				e.Sync()
			}
			e.Same(allOfEv)
		}
	})
}

func TestSmallPartitionsThatAreWrittenToDuringTheirCopy(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY HASH (id)")
	for i := range 6 {
		e.Exec(fmt.Sprintf("CREATE TABLE t%d PARTITION OF t FOR VALUES WITH (MODULUS 6, REMAINDER %[1]d)", i))
	}
	e.Exec("INSERT INTO t SELECT generate_series(1, 600)")
	// The first copy is cut short, so the stream has brought these rows by the time of the second.
	p := e.ConfigureWith("copy: {max_rate: 10 rows/s}", "t").Start("run")
	p.AwaitLog("streaming")
	e.Exec("INSERT INTO t SELECT generate_series(601, 660)")
	e.AwaitRead("60", "SELECT count() FROM "+e.Store()+".rows_1 WHERE _op = 'insert'")
	p.Kill()
	e.Configure("t").Sync()
	e.Same("SELECT id FROM t ORDER BY id")
}
