// Package bench times the built pgsilt beside its peers, on the same data in the same run.
package bench

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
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

func (r *results) last(work string) time.Duration {
	return time.Duration(r.seconds[work][len(r.seconds[work])-1] * float64(time.Second))
}

// quantile is the time that a share of a work's times do not exceed.
func (r *results) quantile(work string, share float64) float64 {
	sorted := slices.Sorted(slices.Values(r.seconds[work]))
	return sorted[int(float64(len(sorted))*share)]
}

func (r *results) median(work string) float64 { return r.quantile(work, 0.5) }

// beside reports how many times as fast pgsilt was as a peer.
func (r *results) beside(work, peer, target string) {
	own, theirs := r.median(work), r.median(work+" "+peer)
	report(work, seconds(own), peer, seconds(theirs), fmt.Sprintf("%.2fx", theirs/own), target)
}

func seconds(s float64) string {
	if s < 1 {
		return fmt.Sprintf("%.0f ms", s*1000)
	}
	return fmt.Sprintf("%.2f s", s)
}

func megabytes[N int64 | float64](bytes N) string { return fmt.Sprintf("%.0f MB", float64(bytes)/1e6) }

func number(b *testing.B, text string) float64 {
	value, err := strconv.ParseFloat(text, 64)
	require.NoError(b, err)
	return value
}
