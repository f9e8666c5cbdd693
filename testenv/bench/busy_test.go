package bench

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

// BenchmarkBesideAnApplication drops 20 partitions while 200 tables take 400 rows a second.
func BenchmarkBesideAnApplication(b *testing.B) {
	for _, delay := range []time.Duration{0, 250 * time.Millisecond} {
		dropBeside(b, testenv.Application(200), 20, delay)
	}
}

func dropBeside(b *testing.B, application testenv.Application, partitions int, delay time.Duration) {
	server := postgres(b)
	defer server.Close()
	e := testenv.On(testenv.NewDatabase(b, server), application.Schema(), testenv.Expired("old", partitions, 50),
		"CREATE TABLE old_now PARTITION OF old FOR VALUES FROM ('2999-01-01') TO (MAXVALUE)")
	proxy := e.ProxyArchive()
	e.LockBudget = lockBudget.String()
	e.Configure(append(application.Tables(), "{name: old, retention: {keep: 1 month}}")...).Sync()
	p := e.Start("run")
	defer p.Stop()
	p.AwaitLog("streaming")
	e.Sync()
	if delay > 0 { // an insert waits for the server twice
		defer proxy.Poison("latency", "downstream", fmt.Sprintf(`{"latency": %d}`, delay.Milliseconds()/2))()
	}

	// The probe writes to the partitioned table without a pause, so each of its locks delays one of these inserts for as long as it lasts.
	id := 0
	probe := e.Write(500, func(*rand.Rand) string {
		id++
		return fmt.Sprintf("SET LOCAL synchronous_commit = off; INSERT INTO old VALUES (%d, '2999-01-01')", id)
	})
	load := e.Write(400, application.Writers()...)
	load.Await(2000)
	began, before := time.Now(), load.Commits()
	took := e.Must("retain", "--execute").Took
	rate := float64(load.Commits()-before) / time.Since(began).Seconds()
	others, probed := load.Stop(), probe.Stop()
	require.Equal(b, fmt.Sprint(partitions), e.Value("SELECT count(*) FROM pgsilt.removals WHERE row_count = 50"))

	work := fmt.Sprintf("%d drops, %d tables at %.0f rows/s, inserts +%s", partitions, application, rate, delay)
	slowest := max(slices.Max(others), slices.Max(probed))
	report(work, seconds(took.Seconds()), "", "", "", "")
	report("  median block", seconds(probed[len(probed)-partitions/2].Seconds()), "", "", "", "50 ms")
	report("  slowest statement", seconds(slowest.Seconds()), "", "", "", seconds(lockBudget.Seconds()))
}
