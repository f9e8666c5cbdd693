package bench

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/testenv"
)

// latencies writes rows at a rate, and adds for each transaction the time from its commit to the end of the first query on the view that has it.
func (r *results) latencies(b *testing.B, e *testenv.Env, work string, perSecond int) {
	const length = 5 * time.Second
	per, w := max(perSecond/100, 1), reference(0)
	first, session := int(number(b, e.Value("SELECT coalesce(max(id), 0) FROM t"))), e.Connect()
	count := perSecond * int(length.Seconds()) / per
	commits := make(chan time.Time, count)
	var writer errgroup.Group
	writer.Go(func() (err error) {
		defer close(commits)
		for i, began := 0, time.Now(); i < count && err == nil; i++ {
			time.Sleep(time.Until(began.Add(length * time.Duration(i) / time.Duration(count))))
			err = session.Try(fmt.Sprintf("INSERT INTO t SELECT g, %s FROM generate_series(%d::bigint, %d) g", w.row, first+i*per+1, first+(i+1)*per))
			commits <- time.Now()
		}
		return err
	})
	ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
	defer cancel()
	for seen := 0; seen < count; {
		require.NoError(b, ctx.Err())
		fresh := int(number(b, e.Read(fmt.Sprint("SELECT count() FROM t WHERE id > ", first+seen*per))))
		for now := time.Now(); fresh > 0; fresh, seen = fresh-per, seen+1 {
			r.add(work, now.Sub(<-commits))
		}
	}
	require.NoError(b, writer.Wait())
}

// cpu is the seconds that a process has used.
func cpu(b *testing.B, pid int) float64 {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	require.NoError(b, err)
	fields := strings.Fields(string(stat))
	return (number(b, fields[13]) + number(b, fields[14])) / 100
}

func BenchmarkLatency(b *testing.B) {
	r, rates := newResults(), []int{20, 20_000}
	e := testenv.On(testenv.NewDatabase(b, postgres(b)), reference(0).create()).Configure("t")
	e.Start("run").AwaitLog("streaming")
	e.Sync()
	for range *rounds {
		for _, rate := range rates {
			r.latencies(b, e, fmt.Sprint(rate), rate)
		}
	}
	e.Must("verify")
	for _, rate := range rates {
		report(fmt.Sprintf("commit to visible at %d rows/s", rate), "median "+seconds(r.median(fmt.Sprint(rate))), "", "", "p99 "+seconds(r.quantile(fmt.Sprint(rate), 0.99)), "100 ms, 500 ms")
	}
	report("most parts of a table after that", e.Admin("SELECT max(n) FROM (SELECT count() AS n FROM system.parts WHERE active AND database = '"+e.Store()+"' GROUP BY table)"), "", "", "", "under 1,000")
}

// BenchmarkIdle watches a pipeline with its embedded engine for a minute, while another table of its source is written to.
func BenchmarkIdle(b *testing.B) {
	e := testenv.On(testenv.NewDatabase(b, postgres(b)), reference(0).create(), "CREATE TABLE other (v text)")
	e.Archive = ""
	p := e.Configure("t").Start("run")
	p.AwaitLog("streaming")
	e.Sync()
	engine := testenv.Children(p.PID(), "")[0]
	own, its := cpu(b, p.PID()), cpu(b, engine)
	for range 60 {
		e.Exec("INSERT INTO other SELECT md5(g::text) FROM generate_series(1, 20000) g")
		time.Sleep(time.Second)
	}
	share := func(pid int, before float64) string {
		return fmt.Sprintf("%.2f%% of a core", (cpu(b, pid)-before)/60*100)
	}
	report("idle", share(p.PID(), own), "its embedded engine", share(engine, its), "", "1%")
	report("WAL held when idle", megabytes(number(b, e.Value("SELECT pg_current_wal_lsn() - restart_lsn FROM pg_replication_slots"))),
		"written", megabytes(number(b, e.Value("SELECT pg_current_wal_lsn() - '0/0'"))), "", "bounded")
}

// BenchmarkQueries reads the view of a table with every twentieth row updated, beside a ReplacingMergeTree that was given the same rows and then the same updates.
func BenchmarkQueries(b *testing.B) {
	r, w := newResults(), reference(5**rows)
	e := testenv.On(testenv.NewDatabase(b, postgres(b)), w.create()).Configure("t")
	w.fill(e.Database)
	e.Sync()
	e.Read("CREATE TABLE latest ENGINE = ReplacingMergeTree ORDER BY id AS SELECT * FROM t")
	e.Exec("UPDATE t SET st = 9, amt = amt + 1 WHERE id % 20 = 0")
	e.Sync()
	e.Read("INSERT INTO latest SELECT * FROM t WHERE st = 9")
	e.Must("verify")
	for _, query := range [][2]string{
		{"aggregate", "SELECT st, count(*), sum(amt) FROM %s GROUP BY st ORDER BY st"},
		{"key look-up", "SELECT id, note, amt FROM %s WHERE id = " + strconv.Itoa(w.rows/2)},
		{"date filter", "SELECT count(*), sum(amt) FROM %s WHERE at >= '2026-01-03' AND at < '2026-01-04'"},
	} {
		want := e.Value(fmt.Sprintf(query[1], "t"))
		quiet(b, e)
		for range 3 * *rounds {
			for work, from := range map[string]string{query[0]: "t", query[0] + " FINAL": "latest FINAL"} {
				r.add(work, timed(func() { require.Equal(b, want, e.Read(fmt.Sprintf(query[1], from))) }))
			}
		}
		r.beside(query[0], "FINAL", "0.67x")
	}
}
