package bench

import (
	"fmt"
	"testing"

	"github.com/pgsilt/pgsilt/testenv"
)

// spread is the reference rows in some arrangement.
type spread struct {
	name, target string
	rows         int
	create       string
	fill         func(*testenv.Database)
}

// race times a backlog and a first copy of each, and reports the rates as shares of the first's.
func race(b *testing.B, spreads ...spread) {
	r := newResults()
	for range *rounds {
		for _, s := range spreads {
			server := postgres(b)
			e := testenv.On(testenv.NewDatabase(b, server), s.create).Configure("public.*")
			e.Sync()
			s.fill(e.Database)
			r.peak = 0
			r.run(b, e, "backlog, "+s.name, "run", "--once")
			e.Must("verify")
			e.Must("teardown")
			e.DropArchive()
			r.run(b, e, "first copy, "+s.name, "run", "--once")
			r.run(b, e, "verify, "+s.name, "verify")
			r.bytes[s.name] = max(r.bytes[s.name], r.peak)
			e.DropArchive()
			server.Close()
		}
	}
	one := spreads[0]
	for _, s := range spreads[1:] {
		for _, work := range []string{"backlog, ", "first copy, ", "verify, "} {
			own, base := r.median(work+s.name), r.median(work+one.name)
			report(work+s.name, seconds(own), one.name, seconds(base), fmt.Sprintf("%.0f%% of the rate", 100*float64(s.rows)/own*base/float64(one.rows)), s.target)
		}
		report("peak memory, "+s.name, megabytes(r.bytes[s.name]), one.name, megabytes(r.bytes[one.name]), "", "300 MB")
	}
}

func plain(name string, w workload) spread { return spread{name, "80%", w.rows, w.create(), w.fill} }

func BenchmarkTenfold(b *testing.B) {
	race(b, plain(fmt.Sprint(*rows, " rows"), reference(*rows)), plain(fmt.Sprint(10**rows, " rows"), reference(10**rows)))
}

// BenchmarkSpread has the transactions go to each of the tables in turn, and through the partitions in order of time.
func BenchmarkSpread(b *testing.B) {
	w, tables, partitions := reference(*rows), *rows/4000, *rows/400
	race(b, plain("one table", w),
		spread{fmt.Sprint(tables, " tables"), "50%", w.rows,
			fmt.Sprintf("DO $$ BEGIN FOR n IN 1..%d LOOP EXECUTE format('CREATE TABLE t%%s (id bigint PRIMARY KEY, %s)', n); END LOOP; END $$", tables, w.columns),
			func(db *testenv.Database) {
				db.Exec(w.inBatches(fmt.Sprintf("EXECUTE 'INSERT INTO t' || low / %d %% %d + 1 || $q$ SELECT g, %s FROM generate_series($1::bigint, $2) g$q$ USING low, high", w.per, tables, w.row)),
					"VACUUM ANALYZE", "CHECKPOINT")
			}},
		spread{fmt.Sprint(partitions, " partitions"), "50%", w.rows, w.partitioned(partitions), w.fill})
}
