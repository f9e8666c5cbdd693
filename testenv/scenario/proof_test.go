package scenario

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

func TestADamagedArchiveLetsNothingGo(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]struct{ sql, cause string }{
		"missing row":   {"ALTER TABLE % DELETE WHERE c1 = 1", "row (id=1, day=2020-01-05) is missing from the archive"},
		"changed value": {"ALTER TABLE % UPDATE c3 = 'b' WHERE c1 = 1", "row (id=1, day=2020-01-05) differs in v"},
		"NULL to empty": {"ALTER TABLE % UPDATE c3 = '' WHERE c1 = 2", "row (id=2, day=2020-01-06) differs in v (NULL in the source, not in the archive)"},
		"extra row":     {"INSERT INTO % SELECT * REPLACE (77 AS c1) FROM (SELECT * FROM % WHERE c1 = 1)", "row (id=77, day=2020-01-05) is extra in the archive"},
		"doubled row":   {"INSERT INTO % SELECT * REPLACE (_seq + 99 AS _seq) FROM % WHERE c1 = 1", "is in the archive more than once"},
		"swapped values": {
			"ALTER TABLE % UPDATE c3 = if(c1 = 1, NULL, 'a') WHERE c1 <= 2", "the archive differs (2 changed)",
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := testenv.New(t, ev+evRows).Configure(evKept)
			e.Sync()
			before := e.Value(allOfEv)
			e.Admin(strings.ReplaceAll(damage.sql, "%", e.Store()+".rows_1"))

			// February is sound, and one partition's failure does not stop another.
			says(t, e.Expect(3, "retain", "--execute"), damage.cause, "held", "verify --repair")
			require.Equal(t, "1\n2", e.Value("SELECT id FROM ev ORDER BY id"))
			require.Equal(t, "public.ev_feb", e.Value("SELECT name FROM pgsilt.removals"))
			says(t, e.Expect(3, "verify"), "differs", "public.ev_jan")
			require.False(t, status(e).Tables[0].LastProof.Equal)

			says(t, e.Must("verify", "--repair"), "repaired")
			e.Must("retain", "--execute")
			require.False(t, exists(e, "ev_jan"))
			require.Equal(t, before, e.Read(allOfEv))
		})
	}
}

// afterTheProof has sql commit when retention has proven ev_jan and is waiting for its lock.
func afterTheProof(e *testenv.Env, sql string) *testenv.Process {
	app := e.Connect()
	app.Exec("BEGIN; LOCK TABLE ONLY ev IN ACCESS SHARE MODE")
	p := e.Start(retainJanuary...)
	e.Await("SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'ev'::regclass AND NOT granted)")
	app.Exec(sql + "; COMMIT")
	return p
}

func TestADamagedValueInAKeylessTableIsRepaired(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE k (a int, v text); ALTER TABLE k REPLICA IDENTITY FULL; INSERT INTO k VALUES (1, 'x'), (1, 'x'), (1, 'x'), (2, 'y'), (3, 'z')")
	e.Configure("k").Sync()
	e.Admin("ALTER TABLE " + e.Store() + ".rows_1 UPDATE c2 = 'wrong' WHERE _seq IN (2, 4)")
	e.Expect(3, "verify")
	says(t, e.Must("verify", "--repair"), "repaired")
	e.Same("SELECT a, v FROM k ORDER BY a")
	e.Exec("DELETE FROM k WHERE a = 2 OR ctid = '(0,1)'")
	e.Must("verify")
	e.Same("SELECT a, v FROM k ORDER BY a")
}

func TestAWriteBetweenProofAndLock(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, ev+evRows).Configure(evKept)
		start(e)
		result := afterTheProof(e, "INSERT INTO ev VALUES (9, '2020-01-09', 'late'); UPDATE ev SET v = 'new' WHERE id = 1").Wait()
		says(t, result, "it was written to after the proof's snapshot (2 changes)", "dropped")
		require.Equal(t, "3", e.Value("SELECT row_count FROM pgsilt.removals"), "the receipt is of a second proof")
		require.Equal(t, "1\tnew\n2\t\\N\n3\tc\n9\tlate", e.Read("SELECT id, v FROM ev ORDER BY id"))
	})
}

func TestAChangeOutsideTheLogBetweenProofAndLock(t *testing.T) {
	t.Parallel()
	for name, sql := range map[string]string{
		"rewrite": "ALTER TABLE ev ALTER v TYPE text USING upper(v)",
		"default": "ALTER TABLE ev ADD more int DEFAULT 7",
		"detached write": `ALTER TABLE ev DETACH PARTITION ev_jan; UPDATE ev_jan SET v = 'unseen';
			ALTER TABLE ev ATTACH PARTITION ev_jan FOR VALUES FROM ('2020-01-01') TO ('2020-02-01')`,
	} {
		t.Run(name, func(t *testing.T) {
			e := testenv.New(t, ev+evRows).Configure(evKept)
			e.Sync()
			result := afterTheProof(e, sql).Wait()
			require.Equal(t, 3, result.Code, result.Text())
			says(t, result, "after the proof")
			before := e.Value("SELECT * FROM ev ORDER BY id")
			e.Must(retainJanuary...)
			require.Equal(t, before, e.Read("SELECT * FROM ev ORDER BY id"))
		})
	}
}

func TestAnArchiveThatCannotCatchUp(t *testing.T) {
	t.Parallel()
	t.Run("its owner is frozen", func(t *testing.T) {
		e := testenv.New(t, ev+evRows).Configure(evKept)
		owner := running(e)
		owner.Signal(syscall.SIGSTOP)
		e.Exec("INSERT INTO ev VALUES (9, '2020-01-09', 'not archived')")
		says(t, e.Expect(3, append(retainJanuary, "--wait", "1s")...), "the archive cannot catch up", "no progress for 1s")
		require.True(t, exists(e, "ev_jan"))
		owner.Signal(syscall.SIGCONT)
		e.Must(retainJanuary...)
		require.Equal(t, "4", e.Read("SELECT count() FROM ev"))
	})
	t.Run("its owner freezes after the proof", func(t *testing.T) {
		e := testenv.New(t, ev+evRows)
		e.LockBudget = "2s"
		owner := running(e.Configure(evKept))
		app := e.Connect()
		app.Exec("BEGIN; LOCK TABLE ONLY ev IN ACCESS SHARE MODE")
		p := e.Start(append(retainJanuary, "--wait", "3s")...)
		e.Await("SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'ev'::regclass AND NOT granted)")
		owner.Signal(syscall.SIGSTOP)
		app.Exec("INSERT INTO ev VALUES (9, '2020-01-09', 'not archived'); COMMIT")
		result := p.Wait()
		require.Equal(t, 3, result.Code)
		says(t, result, "it was written to after the proof", "the archive cannot catch up")
		require.Equal(t, "3", e.Value("SELECT count(*) FROM ev_jan"))
	})
	t.Run("ClickHouse refuses its writes", func(t *testing.T) {
		e := testenv.New(t, ev+evRows).Configure(evKept)
		e.Sync()
		e.Admin("ALTER TABLE " + e.Store() + ".rows_1 ADD CONSTRAINT full_up CHECK c1 < 9")
		e.Exec("INSERT INTO ev VALUES (9, '2020-01-09', 'not archived')")
		says(t, e.Expect(3, retainJanuary...), "not being mirrored", "full_up")
		require.True(t, exists(e, "ev_jan"))
	})
}

func TestALargeDifferenceIsRepaired(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `CREATE TABLE t AS SELECT g AS id, repeat('x', 80) || g AS v FROM generate_series(1, 300000) g; ALTER TABLE t ADD PRIMARY KEY (id)`)
	running(e.Configure("t"))
	e.Admin("ALTER TABLE " + e.Store() + ".rows_1 DELETE WHERE c1 % 3 = 0")
	e.Admin("ALTER TABLE " + e.Store() + ".rows_1 UPDATE c2 = 'wrong' WHERE c1 % 3 = 1")
	says(t, e.Must("verify", "--repair"), "100000 missing, 100000 changed")
	e.Same("SELECT count(*), sum(length(v)) FROM t")
	require.Equal(t, "400000", e.Read("SELECT count() FROM t__history"), "only the difference is appended")
}
