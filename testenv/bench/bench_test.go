// Package bench times the built pgsilt beside its peers, on the same data in the same run.
package bench

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/localpg"
	"github.com/pgsilt/pgsilt/testenv"
)

var (
	rows   = flag.Int("rows", 2_000_000, "rows of the reference table, a multiple of 10,000")
	rounds = flag.Int("rounds", 3, "rounds, of which the median is reported")
)

func TestMain(m *testing.M) { testenv.Main(m, printReport) }

// lines is the one table that all the benchmarks add to.
var lines []string

func report(work, own, beside, theirs, result, target string) {
	line := strings.Join([]string{work, own, beside, theirs, result, target}, "\t")
	fmt.Println(line)
	lines = append(lines, line)
}

func printReport() {
	if len(lines) == 0 {
		return
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "\n%d rows, median of %d\nWORK\tPGSILT\tBESIDE\t\tRESULT\tTARGET\n%s\n", *rows, *rounds, strings.Join(lines, "\n"))
	_ = out.Flush() // there is nowhere else to say so
}

func newResults() *results {
	return &results{seconds: map[string][]float64{}, bytes: map[string]int64{}}
}

func postgres(b *testing.B) *localpg.Server {
	return testenv.Postgres(b, "shared_buffers=1GB", "max_wal_size=20GB", "autovacuum=off", "max_locks_per_transaction=512")
}

// results holds every round's seconds, by the name of the work.
type results struct {
	seconds map[string][]float64
	bytes   map[string]int64
	// The peaks are of resident memory, without a relay and with an embedded one.
	peak, relayPeak int64
}

func (r *results) add(work string, took time.Duration) {
	r.seconds[work] = append(r.seconds[work], took.Seconds())
}

// run times a whole command, from its start to its exit.
func (r *results) run(b *testing.B, e *testenv.Env, work string, args ...string) {
	quiet(b, e)
	result := e.Must(args...)
	r.add(work, result.Took)
	r.peak = max(r.peak, result.MaxRSS)
}

func (r *results) median(work string) float64 {
	sorted := slices.Sorted(slices.Values(r.seconds[work]))
	return sorted[len(sorted)/2]
}

// round does all the work once on a new server. With peers, they do it too, on the same rows and the same log.
func (r *results) round(b *testing.B, w workload, peers bool) {
	server := postgres(b)
	defer server.Close()
	e := testenv.On(testenv.NewDatabase(b, server), w.create()).Configure("t")
	peer := materialized{b, e}
	e.Sync()
	var resume func(rows int)
	relayed := e.Second().ConfigureWith("relay: {embedded: true}", "t")
	if peers {
		relayed.Sync()
		peer.create(0)
		resume = peer.pause()
	}
	w.fill(e.Database)

	r.run(b, e, w.name+" backlog", "run", "--once")
	e.Must("verify")
	if peers {
		quiet(b, e)
		result := relayed.Sync()
		r.add("relay", result.Took)
		r.relayPeak = max(r.relayPeak, result.MaxRSS)
		relayed.Must("verify")
		relayed.Must("teardown")
		relayed.DropArchive()
		require.NoError(b, os.RemoveAll(relayed.Dir))
		quiet(b, e)
		r.add("peer backlog", timed(func() { resume(w.rows) }))
		peer.drop()
		r.add("peer copy", timed(func() { peer.create(w.rows) }))
		peer.drop()
	}
	e.Must("teardown")
	e.DropArchive()
	r.run(b, e, w.name+" copy", "run", "--once")
	r.run(b, e, w.name+" verify", "verify")
	require.Equal(b, fmt.Sprint(w.rows), e.Read("SELECT count() FROM t"))
	r.add(w.name+" bare", timed(func() { r.bytes[w.name] = bareCopy(b, e) }))

	e.Exec("CREATE TABLE restored (LIKE t INCLUDING ALL)", "CHECKPOINT")
	r.run(b, e, w.name+" restore", "restore", "t", "--into", "restored", "--execute")
	require.Equal(b, "0", e.Value("SELECT count(*) FROM t FULL JOIN restored r USING (id) WHERE t IS DISTINCT FROM r"))
	if e.Exec("DROP TABLE restored"); peers {
		r.add("file", copyFromFile(b, e))
	}
	e.DropArchive()
}

func BenchmarkMirroring(b *testing.B) {
	r := &results{seconds: map[string][]float64{}, bytes: map[string]int64{}}
	ref, others := reference(*rows), []workload{wide(*rows / 10), large(*rows / 1000 * 3 / 2 / 10 * 10)}
	for range *rounds {
		r.round(b, ref, true)
	}
	peak := r.peak
	for range *rounds {
		for _, w := range others {
			r.round(b, w, false)
		}
	}

	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "\n%d rows, median of %d\nWORK\tPGSILT\tBESIDE\t\tRATIO\tTARGET\n", *rows, *rounds)
	for _, line := range [][4]string{
		{"copy", "peer copy", "MaterializedPostgreSQL", "1.50"},
		{"backlog", "peer backlog", "MaterializedPostgreSQL", "3.00"},
		{"verify", ref.name + " bare", "bare binary COPY", "0.50"},
		{"restore", "file", "COPY FROM a file", "0.70"},
	} {
		own, other := r.median(ref.name+" "+line[0]), r.median(line[1])
		fmt.Fprintf(out, "%s\t%.2f s, %.0f k rows/s\t%s\t%.2f s, %.0f k rows/s\t%.2fx\t%sx\n",
			line[0], own, float64(*rows)/own/1000, line[2], other, float64(*rows)/other/1000, other/own, line[3])
	}
	direct, relay := r.median(ref.name+" backlog"), r.median("relay")
	fmt.Fprintf(out, "backlog through the relay\t%.2f s, %d MB\tdirect\t%.2f s\t%.2fx\t0.70x\n", relay, r.relayPeak/1e6, direct, direct/relay)
	for _, w := range others {
		for _, work := range []string{"copy", "backlog", "verify", "restore"} {
			rate := func(w workload) float64 { return float64(r.bytes[w.name]) / r.median(w.name+" "+work) / 1e6 }
			fmt.Fprintf(out, "%s, %s\t%.0f MB/s\t%s\t%.0f MB/s\t%.2fx\t0.50x\n", work, w.name, rate(w), ref.name, rate(ref), rate(w)/rate(ref))
		}
	}
	fmt.Fprintf(out, "peak memory\t%d MB\twith the other tables\t%d MB\t\t300 MB\n\n", peak/1e6, r.peak/1e6)
	require.NoError(b, out.Flush())
}
