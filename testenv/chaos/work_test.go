package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/testenv"
)

// work is what goes on during the faults: a writer that also alters tables, retention, and a reader.
type work struct {
	*rig
	random *rand.Rand
	record record
	others []testenv.Writer
	// today is the writer's day. It goes by in a few seconds.
	today atomic.Int64

	reads, alterations, gaps int
}

func newWork(r *rig, random *rand.Rand) *work {
	w := &work{rig: r, random: random, record: record{rows: map[string]map[string]int{}}}
	r.Exec(tables, w.partition(0)[0], r.layout.application.Schema())
	w.others = r.layout.application.Writers()
	for _, table := range recorded {
		w.record.rows[table] = map[string]int{}
	}
	for row := range strings.SplitSeq(r.Value("SELECT "+inPostgres+" FROM accounts"), "\n") {
		w.record.rows["accounts"][row]++
	}
	r.Configure(r.tables()...)
	r.revive() // the first copy meets the first faults
	return w
}

func (w *work) start() (stop func()) {
	ctx, cancel := context.WithCancel(w.t.Context())
	var group sync.WaitGroup
	random := rand.New(rand.NewPCG(w.random.Uint64(), 0))
	group.Go(func() { w.write(ctx) })
	group.Go(func() { w.writeOthers(ctx, random) })
	group.Go(func() { w.retain(ctx) })
	group.Go(func() { w.read(ctx) })
	stop = func() { cancel(); group.Wait() }
	w.t.Cleanup(stop)
	return stop
}

func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}

// partition makes a day's partition: as one, or as a table with rows that is then attached.
func (w *work) partition(n int) []string {
	bounds := fmt.Sprintf("FOR VALUES FROM (%s) TO (%s)", day(n), day(n+1))
	if n%3 != 2 {
		return []string{fmt.Sprintf("CREATE TABLE entries_%d PARTITION OF entries %s", n, bounds)}
	}
	return []string{fmt.Sprintf("CREATE TABLE entries_%d (LIKE entries INCLUDING ALL)", n),
		returning("entries", fmt.Sprintf("changes AS (INSERT INTO entries_%d (id, day, amount, note) VALUES (-%[1]d, %s, 0, 'attached') RETURNING id, day, amount, note, 1 AS count)", n, day(n)), 1),
		fmt.Sprintf("ALTER TABLE entries ATTACH PARTITION entries_%d %s", n, bounds)}
}

// alteration is the next in a cycle that adds, renames, retypes and drops a column, on each table in turn.
func (w *work) alteration() string {
	n := w.alterations / 4
	return "ALTER TABLE " + recorded[n%len(recorded)] + fmt.Sprintf(
		[]string{" ADD x%d int DEFAULT 5", " RENAME x%d TO y%[1]d", " ALTER y%d TYPE bigint", " DROP y%d"}[w.alterations%4], n)
}

func (w *work) write(ctx context.Context) {
	var conn *pgx.Conn
	for sinceMorning := 0; pause(ctx, 15*time.Millisecond); sinceMorning++ {
		if conn == nil || conn.IsClosed() {
			if conn, _ = pgx.Connect(ctx, w.URL); conn == nil {
				continue
			}
		}
		today := int(w.today.Load())
		switch {
		case sinceMorning > 80:
			if w.record.transact(w.rig, conn, w.partition(today+1)...) {
				sinceMorning = 0
				w.today.Add(1)
			}
		case w.random.IntN(300) == 0:
			if w.record.transact(w.rig, conn, w.alteration()) {
				w.alterations++
			}
		default:
			statements := make([]string, 1+w.random.IntN(4))
			for i := range statements {
				statements[i] = w.record.statement(w.random, today)
			}
			w.record.transact(w.rig, conn, statements...)
		}
	}
	if conn != nil {
		_ = conn.Close(context.Background()) // it may be broken
	}
}

func (w *work) retainArgs() []string {
	return []string{"retain", "--execute", "--wait", "5s", "--now", time.Date(2000, 1, 1+int(w.today.Load()), 0, 0, 0, 0, time.UTC).Format(time.DateOnly)}
}

// retain runs retention again and again. Under faults it may fail or hold; it may not do wrong.
func (w *work) retain(ctx context.Context) {
	for pause(ctx, 300*time.Millisecond) {
		p := w.Start(w.retainArgs()...)
		w.mu.Lock()
		w.retaining = p
		w.mu.Unlock()
		if result := p.Wait(); strings.Contains(result.Stderr, "goroutine ") {
			w.t.Errorf("retain panicked or hung:\n%s", result.Stderr)
		} else if strings.Contains(result.Stdout, "the archive differs") {
			w.t.Errorf("a proof failed:\n%s", result.Stdout)
		}
	}
}

func (w *work) read(ctx context.Context) {
	for pause(ctx, 40*time.Millisecond) {
		difference, err := w.TryRead("SELECT (SELECT sum(amount) FROM accounts) - (SELECT ifNull(sum(amount), 0) FROM entries)")
		if err != nil || difference == "" { // a server with no disk can answer with nothing
			continue
		}
		if w.reads++; difference != "0" {
			w.t.Errorf("at %s a reader saw part of a transaction: the balances are off by %s", time.Now().UTC().Format("15:04:05.000"), difference)
			return
		}
	}
}

func (w *work) removals(mode string) string {
	return w.insist("SELECT count(*)::text FROM pgsilt.removals WHERE mode = $1", mode)
}

// awaitRemovals waits until there has been a removal of each kind under the writes, or the checks would say little.
func (w *work) awaitRemovals() {
	testenv.Patiently(w.t, "removals", func() bool { return w.removals("drop") != "0" && w.removals("delete") != "0" })
}

// check holds the archive to the record, with all faults mended and the work stopped.
func (w *work) check(lostSlot bool) {
	t := w.t
	w.awaitCurrent()
	w.Session = w.Connect()
	w.Must("verify")
	w.Must(w.retainArgs()...)
	for _, table := range recorded {
		want := strings.Join(w.record.lines(table), "\n")
		require.Equal(t, want, w.Read("SELECT "+inClickHouse+" AS r FROM "+table+" ORDER BY r"), "every committed row of %s is in the archive once", table)
		require.Equal(t, "0", w.Read("SELECT count() - uniqExact(_lsn, _seq) FROM "+table+"__history"), "no version of %s is doubled", table)
	}
	w.checkOthers()
	w.Must("backup", "--to", vault, "--wait", "90s")
	gaps := testenv.Report[app.Status](w.Env, "status").Gaps
	if !lostSlot {
		require.Empty(t, gaps[w.gaps:], "no fault of this round may cause a gap")
	}
	w.gaps = len(gaps)
	if t.Failed() {
		t.FailNow()
	}
}

// checkHistory holds every receipt, and all that restore and the backup give, to the record. It takes longer with each removal that there has been.
func (w *work) checkHistory() {
	for _, table := range recorded {
		w.Must("audit", table)
		w.Must("restore", table, "--into", "given_back", "--execute")
		require.Equal(w.t, strings.Join(w.record.lines(table), "\n"), w.Value("SELECT "+inPostgres+` COLLATE "C" FROM given_back ORDER BY 1`),
			"restore gives all of %s back", table)
		w.Exec("DROP TABLE given_back")
	}
	w.checkBackup()
}
