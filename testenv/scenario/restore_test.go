package scenario

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

func TestRestoringAPartition(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, ev+evRows, `CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v = ''spoilt''; RETURN NEW; END';
CREATE TRIGGER spoil BEFORE INSERT ON ev FOR EACH ROW EXECUTE FUNCTION spoil()`)
		e.Exec("CREATE ROLE "+e.Name+"_owner", "ALTER TABLE ev_jan OWNER TO "+e.Name+"_owner")
		const facts = "SELECT relowner::regrole, pg_get_expr(relpartbound, oid) FROM pg_class WHERE relname = 'ev_jan'"
		rows, partition := e.Value(allOfEv), e.Value(facts)
		start(e.Configure(evKept))
		e.Must(retainJanuary...)

		says(t, e.Must("restore", "ev", "--partition", "ev_jan"), "retired", "Nothing was changed")
		require.False(t, exists(e, "ev_jan"))
		for range 2 {
			e.Must("restore", "ev", "--partition", "ev_jan", "--execute")
			require.Equal(t, partition, e.Value(facts))
			require.Equal(t, rows, e.Value(allOfEv))
			require.Equal(t, rows, e.Read(allOfEv))
		}
		says(t, e.Expect(3, retainJanuary...), "held until")

		e.Exec("UPDATE pgsilt.holds SET until = now()")
		e.Must(retainJanuary...)
		require.Equal(t, rows, e.Read(allOfEv))
	})
}

func TestRestoringSomeRowsNeverOverwritesOrDoubles(t *testing.T) {
	t.Parallel()
	for name, schema := range map[string]string{"keyed": ev, "keyless": keylessEv} {
		t.Run(name, func(t *testing.T) {
			e := testenv.New(t, schema+evRows).Configure("{name: ev, replica_identity: full, retention: {keep: 1 month, mode: truncate}}")
			rows := e.Value(allOfEv)
			e.Must(retainJanuary...)
			for range 2 {
				e.Must("restore", "ev", "--where", "v IS NULL", "--execute")
				require.Equal(t, "2\n3", e.Value("SELECT id FROM ev ORDER BY id"))
				require.Equal(t, rows, e.Read(allOfEv))
			}
			says(t, e.Expect(2, "restore", "ev", "--where", "nope = 1", "--execute"), "--where", "nope")

			e.Exec("INSERT INTO ev VALUES (1, '2020-01-05', 'newer')")
			result := e.Must("restore", "ev", "--execute")
			require.Equal(t, "1", e.Value("SELECT count(*) FROM ev WHERE v = 'newer'"))
			require.Equal(t, "a\nnewer", e.Read("SELECT v FROM ev WHERE id = 1 ORDER BY v"))
			if name == "keyed" {
				says(t, result, "Restored 0 rows", "1 row")
			} else {
				e.Same(allOfEv)
			}
		})
	}
}

func TestRestoringThePast(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')").Configure("t")
	e.Sync()
	e.Exec("INSERT INTO t VALUES (2, 'b'), (3, 'c')")
	then, lsn, time := e.Tuples("SELECT * FROM t"), e.Value("SELECT pg_current_wal_lsn()"), e.Value("SELECT now()")
	e.Exec("DELETE FROM t WHERE id = 2", "TRUNCATE t", "INSERT INTO t VALUES (1, 'newer')") // none of this is archived yet
	for table, moment := range map[string]string{"by_lsn": lsn, "by_time": time} {
		e.Must("restore", "t", "--as-of", moment, "--into", table, "--execute")
		require.Equal(t, then, e.Tuples("SELECT * FROM "+table))
	}
	e.Must("restore", "t", "--as-of", time, "--execute")
	require.Equal(t, "1\tnewer\n2\tb\n3\tc", e.Value("TABLE t ORDER BY id"))
	e.Same("SELECT * FROM t ORDER BY id")
	says(t, e.Expect(1, "restore", "t", "--as-of", "2001-01-01"), "first copy")
}

func TestRestoringWithChildren(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows, `
CREATE TABLE line (id int, ev_id int, day date, PRIMARY KEY (id, day), FOREIGN KEY (ev_id, day) REFERENCES ev) PARTITION BY RANGE (day);
CREATE TABLE line_jan PARTITION OF line FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
INSERT INTO line VALUES (10, 1, '2020-01-05'), (11, 1, '2020-01-05'), (20, 2, '2020-01-06')`)
	e.Configure("{name: line, retention: {keep: 1 month}}", evKept).Sync()
	e.Must(append(retainJanuary, "line")...)
	e.Must(retainJanuary...)
	says(t, e.Expect(1, "restore", "line", "--execute"), "restore the parents first")
	e.Must("restore", "ev", "--where", "id = 1", "--children", "--execute")
	require.Equal(t, "1\t10\n1\t11\n3\t\\N", e.Value("SELECT ev.id, line.id FROM ev LEFT JOIN line ON ev_id = ev.id ORDER BY 1, 2"))
	require.Equal(t, "3\t3", e.Read("SELECT (SELECT count() FROM ev), (SELECT count() FROM line)"))
}

func TestRestoringWithTheSourceGone(t *testing.T) {
	t.Parallel()
	e := testenv.On(testenv.NewDatabase(t, testenv.Postgres(t, "fsync=off")), ev+evRows).Configure(evKept)
	rows := e.Tuples("SELECT * FROM ev")
	e.Must(retainJanuary...)
	e.Server.Crash()

	bare, prepared := testenv.NewDatabase(t, nil), testenv.NewDatabase(t, nil)
	prepared.Exec(ev, "DROP TABLE ev_jan", "INSERT INTO ev VALUES (3, '2020-02-05', 'c')")
	for _, target := range []*testenv.Database{bare, prepared} {
		e.Must("restore", "ev", "--to", target.URL, "--execute")
		require.Equal(t, rows, target.Tuples("SELECT * FROM ev"))
	}
	require.Equal(t, "2", prepared.Value("SELECT count(*) FROM ev_jan"))
}

func TestARestoreThatWouldChangeAValueIsRefused(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE t (id int PRIMARY KEY, n numeric(6,3), v text); INSERT INTO t VALUES (1, 1.239, 'abcd')",
		"CREATE TABLE rounds (id int, n numeric(6,2), v text); CREATE TABLE cuts (id int, n numeric(6,3), v varchar(2)); CREATE TABLE lacks (id int)").Configure("t")
	e.Sync()
	for table, cause := range map[string]string{"rounds": "cannot hold", "cuts": "cannot hold", "lacks": "has no column n"} {
		says(t, e.Expect(1, "restore", "t", "--into", table, "--execute"), cause)
		require.Equal(t, "0", e.Value("SELECT count(*) FROM "+table))
	}
}

func TestRestoringATableThatWasDropped(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows).Configure(evKept)
	rows := e.Value(allOfEv)
	e.Must(retainJanuary...)
	e.Exec("DROP TABLE ev")
	e.Configure("ev").Must("restore", "ev", "--execute")
	require.Equal(t, rows, e.Value(allOfEv))
	require.Equal(t, rows, e.Read(allOfEv))
}

func TestChildrenInTheSameTable(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE t (id int PRIMARY KEY, up int REFERENCES t); INSERT INTO t VALUES (1, 3), (2, 1), (3, 2), (4, NULL), (5, 4), (6, 5), (7, 6)").Configure("t")
	e.Sync()
	for where, want := range map[string]string{"id = 2": "1\n2\n3", "id = 5": "5\n6\n7"} {
		other := testenv.NewDatabase(t, nil)
		e.Must("restore", "t", "--where", where, "--children", "--to", other.URL, "--execute")
		require.Equal(t, want, other.Value("SELECT id FROM t ORDER BY id"))
	}
}
