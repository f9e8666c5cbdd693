package bench

import (
	"flag"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/testenv"
)

var small = flag.Int("small", 5_000_000, "rows of the smaller table whose last changes are fetched; the larger has ten times as many")

// BenchmarkFeed times the feed and its subscribers on inserts, and on updates of every row.
func BenchmarkFeed(b *testing.B) {
	r, w := newResults(), reference(*rows/2)
	e := testenv.On(testenv.NewDatabase(b, postgres(b)), w.create()).Configure("t")
	e.Sync()
	position := func() string { return testenv.JSON[app.Positions](e, 0, "position").Current.LSN }
	// NATS need not sync each message: pgsilt sends again what a crash loses.
	servers, targets := []*testenv.NATS{}, []*testenv.Database{}
	for round := range *rounds {
		servers, targets = append(servers, testenv.NewPlainNATS(b).Start()), append(targets, testenv.NewDatabase(b, e.Server))
		e.ConfigureWith(publishing(servers[round], round), "t").Sync()
		e.Must("replicate", "--once", "--to", targets[round].URL)
	}
	for _, work := range []string{"inserts", "updates"} {
		e.Configure("t")
		from := position()
		if work == "inserts" {
			w.fill(e.Database)
		} else {
			e.Exec(w.inBatches("UPDATE t SET st = st + 1 WHERE id BETWEEN low AND high"))
		}
		e.Sync()
		for round := range *rounds {
			quiet(b, e)
			result, lines := e.Counting("changes", "t", "--from", from, "--offline")
			require.Equal(b, w.rows, lines)
			r.add("feed of "+work, result.Took)
			r.run(b, e.ConfigureWith(publishing(servers[round], round), "t"), "NATS, "+work, "run", "--once")
			r.run(b, e, "replica, "+work, "replicate", "--once", "--offline", "--to", targets[round].URL)
			const sum = "SELECT count(*), sum(st), sum(amt) FROM t"
			require.Equal(b, e.Value(sum), targets[round].Value(sum))
		}
	}
	for round, n := range servers {
		stream, err := n.API().Stream(b.Context(), fmt.Sprint("s", round))
		require.NoError(b, err)
		require.Equal(b, uint64(1+2*(w.rows+2*w.rows/w.per)), stream.CachedInfo().State.Msgs)
	}
	for _, work := range []string{"inserts", "updates"} {
		for _, line := range [][2]string{{"feed of ", "300 k/s"}, {"NATS, ", "50 k/s"}, {"replica, ", ""}} {
			took := r.median(line[0] + work)
			report(line[0]+work, fmt.Sprintf("%.2f s", took), "", "", fmt.Sprintf("%.0f k/s", float64(w.rows)/took/1000), line[1])
		}
	}
}

func publishing(n *testenv.NATS, round int) string {
	return fmt.Sprintf("publish: {url: '%s', stream: s%d}", n.URL(), round)
}

// BenchmarkLastChanges fetches 500 inserts and 500 updates of rows all over the table.
func BenchmarkLastChanges(b *testing.B) {
	r, sizes := newResults(), []int{*small, 10 * *small}
	var envs []*testenv.Env
	for _, size := range sizes {
		e := testenv.On(testenv.NewDatabase(b, postgres(b)), fmt.Sprintf(
			"CREATE TABLE t AS SELECT g AS id, g * 7919 %% 100000 AS acct, (g %% 5)::int AS st, (g %% 100000 / 100.0)::numeric(12,2) AS amt FROM generate_series(1::bigint, %d) g", size),
			"ALTER TABLE t ADD PRIMARY KEY (id)").Configure("t")
		e.Sync()
		envs = append(envs, e)
	}
	for round := range *rounds {
		for i, e := range envs {
			from := testenv.JSON[app.Positions](e, 0, "position").Current.LSN
			e.Exec(fmt.Sprintf("UPDATE t SET st = st + 1 WHERE id IN (SELECT g * %d - %d FROM generate_series(1::bigint, 500) g)", sizes[i]/500, round),
				"INSERT INTO t SELECT g + (SELECT max(id) FROM t), 1, 1, 1 FROM generate_series(1, 500) g")
			e.Sync()
			quiet(b, e)
			result, lines := e.Counting("changes", "t", "--from", from, "--offline")
			require.Equal(b, 1000, lines)
			r.add(fmt.Sprint(i), result.Took)
		}
	}
	report(fmt.Sprintf("last 1,000 changes of %d M rows", sizes[1]/1e6), fmt.Sprintf("%.2f s", r.median("1")), fmt.Sprintf("of %.1f M", float64(sizes[0])/1e6),
		fmt.Sprintf("%.2f s", r.median("0")), fmt.Sprintf("%.2f times as long", r.median("1")/r.median("0")), "at most 2")
}
