package bench

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

const materializedName = "MaterializedPostgreSQL"

// BenchmarkMirroring has pgsilt and its peers work on the same rows and the same log, on a new server in each round.
func BenchmarkMirroring(b *testing.B) {
	r, w := newResults(), reference(*rows)
	for range *rounds {
		server := postgres(b)
		e := testenv.On(testenv.NewDatabase(b, server), w.create()).Configure("t")
		e.Sync()
		peer, relayed := materialized{b, e, "t"}, e.Second().ConfigureWith("relay: {embedded: true}", "t")
		relayed.Sync()
		subscribe := subscriber(b, e, w)
		peer.create(0)
		resume := peer.pause()
		w.fill(e.Database)

		r.run(b, e, "backlog of inserts", "run", "--once")
		r.add("backlog through the relay direct", r.last("backlog of inserts"))
		e.Must("verify")
		quiet(b, e)
		result := relayed.Sync()
		r.add("backlog through the relay", result.Took)
		r.relayPeak = max(r.relayPeak, result.MaxRSS)
		relayed.Must("verify")
		relayed.Must("teardown")
		relayed.DropArchive()
		require.NoError(b, os.RemoveAll(relayed.Dir))
		quiet(b, e)
		r.add("backlog of inserts "+materializedName, timed(func() { resume(); peer.await(w.rows) }))
		peer.drop("SELECT count(*), sum(id) FROM t")
		r.add("backlog of inserts binary subscriber", subscribe())

		r.add("first copy "+materializedName, timed(func() { peer.create(w.rows) }))
		peer.drop("SELECT count(*), sum(id) FROM t")
		e.Must("teardown")
		e.DropArchive()
		r.add("first copy postgresql()", timed(func() { copyByFunction(e, "t") }))
		require.Equal(b, fmt.Sprint(w.rows), e.Read("SELECT count() FROM copied"))
		e.DropArchive()
		r.copyAndRestore(b, e, "")
		r.add("restore COPY FROM a file", copyFromFile(b, e))
		e.DropArchive()
		server.Close()
	}
	r.beside("backlog of inserts", "binary subscriber", "2x")
	r.beside("backlog of inserts", materializedName, "4x")
	r.beside("backlog through the relay", "direct", "0.7x")
	r.beside("first copy", materializedName, "2x")
	r.beside("first copy", "postgresql()", "1.3x")
	r.beside("verify", "bare COPY", "0.67x")
	r.beside("restore", "COPY FROM a file", "0.7x")
	report("peak memory", megabytes(r.peak), "with the embedded relay", megabytes(r.relayPeak), "", "300 MB")
}

func BenchmarkSize(b *testing.B) {
	w := reference(*rows)
	e := testenv.On(testenv.NewDatabase(b, postgres(b)), w.create()).Configure("t")
	w.fill(e.Database)
	e.Sync()
	heap, parts := number(b, e.Value("SELECT pg_table_size('t')")), " FROM system.parts WHERE active AND database = '"+e.Store()+"'"
	measure := func(work string) {
		size := number(b, e.Admin("SELECT sum(bytes_on_disk)"+parts))
		report(work, megabytes(size), "heap", megabytes(heap), fmt.Sprintf("%.0f%%", 100*size/heap), "50%")
	}
	measure("archive size at first")
	e.Age()
	e.AwaitRead("ZSTD(1)", "SELECT DISTINCT default_compression_codec"+parts+" AND table = 'rows_1'")
	measure("archive size once its rows are an hour old")
	e.Must("verify")
}

// copyAndRestore times a first copy of t, verify and restore, under names that end in suffix.
func (r *results) copyAndRestore(b *testing.B, e *testenv.Env, suffix string) {
	r.run(b, e, "first copy"+suffix, "run", "--once")
	r.run(b, e, "verify"+suffix, "verify")
	r.add("verify"+suffix+" bare COPY", timed(func() { r.bytes[suffix] = bareCopy(b, e) }))
	e.Exec("CREATE TABLE restored (LIKE t INCLUDING ALL)", "CHECKPOINT")
	r.run(b, e, "restore"+suffix, "restore", "t", "--into", "restored", "--execute")
	const sum = "SELECT count(*), sum(hashtextextended(r::text, 0)) FROM %s r"
	require.Equal(b, e.Value(fmt.Sprintf(sum, "t")), e.Value(fmt.Sprintf(sum, "restored")))
	e.Exec("DROP TABLE restored")
}

// BenchmarkShapes shows how much other kinds of table slow each path.
func BenchmarkShapes(b *testing.B) {
	r, shapes := newResults(), append([]workload{wide(*rows / 20), large(*rows / 20000 * 10)}, rekeyed(*rows/4)...)
	for range *rounds {
		for _, w := range shapes {
			server := postgres(b)
			e := testenv.On(testenv.NewDatabase(b, server), w.create()).Configure("t")
			e.Sync()
			w.fill(e.Database)
			r.run(b, e, "backlog"+w.name, "run", "--once")
			e.Must("verify")
			e.Must("teardown")
			e.DropArchive()
			r.copyAndRestore(b, e, w.name)
			e.DropArchive()
			server.Close()
		}
	}
	for _, w := range shapes {
		rate := func(work string) float64 { return float64(r.bytes[w.name]) / r.median(work+w.name) / 1e6 }
		report(w.name+": copy, backlog, verify, restore", fmt.Sprintf("%.0f, %.0f, %.0f, %.0f MB/s", rate("first copy"), rate("backlog"), rate("verify"), rate("restore")), "", "", "", "")
	}
}

// BenchmarkChanges races backlogs that are not plain inserts. A last row in the table done tells when the peer is through.
func BenchmarkChanges(b *testing.B) {
	r, ref, toasted := newResults(), reference(*rows/4), large(*rows/100)
	toasted.columns, toasted.per = "st int, body text", 1000
	toasted.row = "0, (SELECT string_agg(md5((g * 128 + n)::text), '') FROM generate_series(1, 128) n)"
	pgbench := func(e *testenv.Env, arguments string) {
		testenv.Shell(b, e.Server, "PGOPTIONS='-c synchronous_commit=off' pgbench "+arguments+" '"+e.URL+"'")
	}
	races := []struct {
		name, tables, check string
		prepare, change     func(*testenv.Env)
	}{
		{"backlog of pgbench", "pgbench_accounts,pgbench_branches,pgbench_tellers,pgbench_history", "SELECT count(*), sum(abalance) FROM pgbench_accounts",
			func(e *testenv.Env) {
				pgbench(e, "-i -q -s 4")
				e.Exec("ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY")
			},
			func(e *testenv.Env) { pgbench(e, fmt.Sprint("-n -M prepared -c 2 -t ", *rows/40)) }},
		{"backlog of updates and deletes", "t", "SELECT count(*), sum(st) FROM t",
			func(e *testenv.Env) { e.Exec(ref.create()); ref.fill(e.Database) },
			func(e *testenv.Env) {
				e.Exec(ref.inBatches("UPDATE t SET st = st + 1 WHERE id BETWEEN low AND high; DELETE FROM t WHERE id BETWEEN low AND high AND id % 2 = 0"))
			}},
		{"backlog of updates beside TOAST", "t", "SELECT count(*), sum(st) FROM t",
			func(e *testenv.Env) { e.Exec(toasted.create()); toasted.fill(e.Database) },
			func(e *testenv.Env) {
				for range 5 {
					e.Exec(toasted.inBatches("UPDATE t SET st = st + 1 WHERE id BETWEEN low AND high"))
				}
			}},
	}
	for _, race := range races {
		for range *rounds {
			server := postgres(b)
			e := testenv.On(testenv.NewDatabase(b, server), "CREATE TABLE done (id int PRIMARY KEY)")
			race.prepare(e)
			e.Configure(append(strings.Split(race.tables, ","), "done")...).Sync()
			peer := materialized{b, e, race.tables + ",done"}
			peer.create(0)
			resume := peer.pause()
			race.change(e)
			e.Exec("INSERT INTO done VALUES (1)", "CHECKPOINT")
			r.run(b, e, race.name, "run", "--once")
			e.Must("verify")
			quiet(b, e)
			r.add(race.name+" "+materializedName, timed(func() { resume(); peer.until("SELECT count() FROM " + peer.name() + ".done") }))
			if e.Value("SELECT count(*) FROM pg_attribute WHERE attrelid = to_regclass('t') AND attname = 'body'") == "1" {
				const sizes = "SELECT sum(length(body)) FROM "
				b.Logf("bytes in body: %s in the source, %s at the peer", e.Value(sizes+"t"), e.Admin(sizes+peer.name()+".t"))
			}
			peer.drop(race.check)
			e.DropArchive()
			server.Close()
		}
		r.beside(race.name, materializedName, "2x")
	}
}
