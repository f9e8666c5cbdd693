package bench

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pgsilt/pgsilt/testenv"
)

// BenchmarkCalls times the other commands and the API beside a running pipeline, on a small table and on a large one in 100 partitions.
func BenchmarkCalls(b *testing.B) {
	r, sizes := newResults(), []int{1000, *rows / 2}
	calls := []string{
		"check", "status", "run --once", "position", "tasks", "lease list", "query SELECT/**/count()FROM/**/t", "retain", "audit t", "erase t --where id=5", "prune",
		"changes t --snapshot", "export t --to out#", "backup --to vault#",
		"GET /api/status", "GET /metrics", "GET /api/plan", "GET /api/timeline?table=t", "GET /api/tasks", "GET /api/receipts", "GET /api/catalog", "GET /api/positions", "POST /api/verify",
	}
	for _, size := range sizes {
		w := reference(size)
		e := testenv.On(testenv.NewDatabase(b, postgres(b)), w.partitioned(max(size/10000, 2)))
		api := e.Listen()
		w.fill(e.Database)
		p := e.Configure("{name: t, history: 1 day, " + kept + "}").Start("run")
		p.AwaitLog("streaming")
		e.Sync()
		e.Must(append(retain, "--limit", "1", "--yes")...)
		for round := range *rounds {
			for _, call := range calls {
				r.add(fmt.Sprint(call, size), timed(func() {
					if strings.Contains(call, " /") {
						api.Expect(200, call, "{}")
					} else {
						e.Counting(strings.Fields(strings.ReplaceAll(call, "#", fmt.Sprint(round)))...)
					}
				}))
			}
		}
		p.Stop()
	}
	for _, call := range calls {
		report(strings.TrimSuffix(call, "#"), seconds(r.median(fmt.Sprint(call, sizes[1]))), "on 1,000 rows", seconds(r.median(fmt.Sprint(call, sizes[0]))), "", "")
	}
}
