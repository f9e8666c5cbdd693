package scenario

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/testenv"
)

// record is the test's own account of what it has committed to ev_feb and ev_jan, by id.
type record struct {
	rows    map[int]string
	commits atomic.Int64
}

func day(id int) string { return []string{"2020-01-15", "2020-02-15"}[id%2] }

func seed(e *testenv.Env, n int) *record {
	r := &record{rows: map[int]string{}}
	for id := 1; id <= n; id++ {
		r.rows[id] = fmt.Sprint("first ", id)
	}
	e.Exec(fmt.Sprintf("INSERT INTO ev SELECT g, CASE g %% 2 WHEN 0 THEN date '%s' ELSE '%s' END, 'first ' || g FROM generate_series(1, %d) g", day(0), day(1), n))
	return r
}

// write commits seeded random transactions until stop is called.
func (r *record) write(t *testing.T, e *testenv.Env) (stop func()) {
	session, random, ids := e.Connect(), rand.New(rand.NewPCG(1, 2)), len(r.rows)*5/4
	ctx, cancel := context.WithCancel(t.Context())
	var group errgroup.Group
	group.Go(func() error {
		for n := 0; ctx.Err() == nil; n++ {
			var sql strings.Builder
			for range 1 + random.IntN(10) {
				id, other, value := 1+random.IntN(ids), 1+random.IntN(ids), fmt.Sprint("v", n)
				old, there := r.rows[id]
				_, taken := r.rows[other]
				switch kind := random.IntN(4); {
				case !there:
					fmt.Fprintf(&sql, "INSERT INTO ev VALUES (%d, '%s', '%s');", id, day(id), value)
					r.rows[id] = value
				case kind == 0:
					fmt.Fprintf(&sql, "DELETE FROM ev WHERE id = %d;", id)
					delete(r.rows, id)
				case kind == 1 && !taken:
					fmt.Fprintf(&sql, "UPDATE ev SET id = %d, day = '%s' WHERE id = %d;", other, day(other), id)
					delete(r.rows, id)
					r.rows[other] = old
				default:
					fmt.Fprintf(&sql, "UPDATE ev SET v = '%s' WHERE id = %d;", value, id)
					r.rows[id] = value
				}
			}
			if err := session.Try(sql.String() + "SELECT pg_sleep(0.002)"); err != nil {
				return err
			}
			r.commits.Add(1)
		}
		return nil
	})
	return func() {
		cancel()
		require.NoError(t, group.Wait())
	}
}

func (r *record) await(t *testing.T, more int64) {
	wanted := r.commits.Load() + more
	testenv.Eventually(t, "more commits", func() bool { return r.commits.Load() >= wanted })
}

func (r *record) requireArchived(t *testing.T, e *testenv.Env) {
	t.Helper()
	var lines []string
	for _, id := range slices.Sorted(maps.Keys(r.rows)) {
		lines = append(lines, fmt.Sprintf("%d\t%s\t%s", id, day(id), r.rows[id]))
	}
	require.Equal(t, strings.Join(lines, "\n"), e.Read(allOfEv))
	require.Equal(t, "0", e.Read("SELECT count() - uniqExact(_lsn, _seq) FROM ev__history"), "no version is doubled")
}

// copied counts the rows that first copies have stored, finished or not.
func copied(e *testenv.Env) int {
	text, _ := e.TryRead("SELECT count() FROM " + e.Store() + ".rows_1 WHERE _op = 'copy'")
	n, _ := strconv.Atoi(text)
	return n
}

func TestKilledDuringTheCopy(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, "CREATE TABLE later AS SELECT generate_series(1, 40000) AS id; ALTER TABLE later ADD PRIMARY KEY (id)")
	r := seed(e, 10_000)
	stop := r.write(t, e)
	p := e.ConfigureWith("copy: {workers: 1, max_rate: 4000 rows/s}", "ev", "later").Start("run")
	testenv.Eventually(t, "one table's rows", func() bool { return copied(e) > 0 })
	p.Kill()
	_, err := e.TryRead(allOfEv)
	require.ErrorContains(t, err, "not finished")

	e.Configure("ev", "later").Must("verify") // under live writes
	stop()
	e.Sync()
	r.requireArchived(t, e)
}

func TestKilledDuringTheStream(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev)
	r := seed(e, 1000)
	e.Configure("ev").Sync()
	stop := r.write(t, e)
	for round := range 8 {
		p := e.Start("run")
		p.AwaitLog("streaming")
		r.await(t, int64(10+round*round*3))
		p.Kill()
	}
	stop()
	e.Sync()
	r.requireArchived(t, e)
}

func TestKilledInsideATransactionLargerThanABatch(t *testing.T) {
	t.Parallel()
	e := testenv.On(testenv.NewDatabase(t, testenv.Postgres(t, "fsync=off", "wal_sender_timeout=2s")), ev).Configure("ev")
	e.Sync()
	e.Exec("INSERT INTO ev SELECT g, '2020-01-15', repeat('x', 1000) FROM generate_series(1, 250000) g")
	p := e.Start("run")
	testenv.Eventually(t, "part of the transaction", func() bool { return e.Read("SELECT count() FROM "+e.Store()+".rows_1") != "0" })
	p.Kill()
	require.Equal(t, "0", e.Read("SELECT count() FROM ev"))
	require.Less(t, e.Sync().MaxRSS, memoryLimit())
	e.Same("SELECT count(*), sum(id) FROM ev")
}

func TestKilledDuringARemoval(t *testing.T) {
	t.Parallel()
	for _, table := range []string{evKept, evEmptied} {
		// A trigger on the receipts stalls the removal's transaction, before its commit or inside it.
		for moment, removed := range map[string]bool{"INITIALLY IMMEDIATE": false, "INITIALLY DEFERRED": true} {
			for _, loseSlot := range []bool{false, true} {
				t.Run(fmt.Sprint(table, moment, loseSlot), func(t *testing.T) {
					e := testenv.New(t, ev)
					r := seed(e, 100)
					e.Configure(table).Sync()
					e.Exec(`CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1); RETURN NULL; END';
						CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON pgsilt.removals DEFERRABLE ` + moment + ` FOR EACH ROW EXECUTE FUNCTION stall()`)
					p := e.Start(retainJanuary...)
					e.Await("SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep' AND backend_xid IS NOT NULL)")
					p.Kill()
					e.Exec("DROP TRIGGER stall ON pgsilt.removals") // which waits for that transaction
					require.Equal(t, map[bool]string{false: "100\t0", true: "50\t1"}[removed],
						e.Value("SELECT count(*), (SELECT count(*) FROM pgsilt.removals) FROM ev"))
					if loseSlot {
						dropSlot(e)
					}
					e.Sync()
					r.requireArchived(t, e)
					e.Must(retainJanuary...)
					require.Equal(t, "50\t1", e.Value("SELECT count(*), (SELECT count(*) FROM pgsilt.removals) FROM ev"))
					r.requireArchived(t, e)
				})
			}
		}
	}
}

func TestPostgreSQLCrashes(t *testing.T) {
	t.Parallel()
	e := testenv.On(testenv.NewDatabase(t, testenv.Postgres(t)), ev+evRows).Configure("ev")
	running(e)
	e.Exec("INSERT INTO ev VALUES (4, '2020-01-09', 'before')")
	e.Server.Crash()
	require.NoError(t, e.Server.Resume(t.Context()))
	testenv.Connect(t, e.URL).Exec("INSERT INTO ev VALUES (5, '2020-01-09', 'after')")
	e.AwaitRead("1\n2\n3\n4\n5", "SELECT id FROM ev__history ORDER BY id")
	require.Empty(t, status(e).Gaps)
}

func TestAFrozenCopierThatWakesDoesNoHarm(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev)
	r := seed(e, 4000)
	frozen := e.ConfigureWith("copy: {workers: 1, max_rate: 2000 rows/s}", "ev").Start("run")
	testenv.Eventually(t, "one partition's rows", func() bool { return copied(e) > 0 })
	frozen.Signal(syscall.SIGSTOP)
	e.Exec("SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())")
	running(e.Configure("ev"))
	frozen.Signal(syscall.SIGCONT)
	frozen.AwaitLog("standing by")
	stop := r.write(t, e)
	r.await(t, 20)
	stop()
	e.Sync()
	r.requireArchived(t, e)
}
