package bench

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/testenv"
)

const (
	lockBudget = 200 * time.Millisecond
	// cutoff is a month before the --now of every run, and later than all the reference rows.
	cutoff = "'2026-06-01'"
	kept   = "retention: {keep: 1 month, by: at}"
)

var retain = []string{"retain", "--execute", "--now", "2026-07-01"}

// underWrites runs work beside two sessions that each insert, update and read a row of a table about 200 times a second.
// Waiting for a lock for longer than the budget is an error to them. It returns the time of their slowest transaction.
func underWrites(b *testing.B, e *testenv.Env, table string, work func()) time.Duration {
	ctx, stop := context.WithCancel(b.Context())
	var group errgroup.Group
	var slowest [2]time.Duration
	for i := range slowest {
		session := e.Connect()
		session.Exec(fmt.Sprint("SET synchronous_commit = off; SET lock_timeout = ", lockBudget.Milliseconds()))
		group.Go(func() (err error) {
			for id := -1 - i; ctx.Err() == nil && err == nil; id -= len(slowest) {
				slowest[i] = max(slowest[i], timed(func() {
					err = session.Try(fmt.Sprintf(`INSERT INTO %s VALUES (%d, 0, 0, 0, '', '', gen_random_uuid(), '2026-12-01');
						UPDATE %[1]s SET st = 1 WHERE id = %[2]d; SELECT st FROM %[1]s WHERE id = %[2]d`, table, id))
				}))
				time.Sleep(5 * time.Millisecond)
			}
			return err
		})
	}
	work()
	stop()
	require.NoError(b, group.Wait())
	return max(slowest[0], slowest[1])
}

// logged returns how many bytes of WAL are written during work.
func logged(e *testenv.Env, work func()) float64 {
	from := e.Value("SELECT pg_current_wal_insert_lsn()")
	work()
	bytes, _ := strconv.ParseFloat(e.Value("SELECT pg_current_wal_insert_lsn() - '"+from+"'"), 64)
	return bytes
}

// removing fills t and a twin that pgsilt does not mirror, and times pgsilt on the one and the peer on the other.
func (r *results) removing(b *testing.B, work, peerName, create string, peer func(*testenv.Env)) {
	server, w := postgres(b), reference(*rows)
	defer server.Close()
	e := testenv.On(testenv.NewDatabase(b, server), fmt.Sprintf(create, "t", w.columns), fmt.Sprintf(create, "twin", w.columns))
	w.fill(e.Database)
	e.Exec("INSERT INTO twin TABLE t", "VACUUM ANALYZE twin", "CHECKPOINT")
	measure := func(name, table string, remove func()) {
		quiet(b, e)
		wal := logged(e, func() { r.add(name+" wait", underWrites(b, e, table, func() { r.add(name, timed(remove)) })) })
		r.seconds[name+" wal"] = append(r.seconds[name+" wal"], wal)
		require.Equal(b, "0", e.Value("SELECT count(*) FROM "+table+" WHERE id > 0"))
	}
	measure(work+" "+peerName, "twin", func() { peer(e) })

	e.LockBudget = lockBudget.String()
	if work == "proven deletes" {
		e.Exec("TRUNCATE twin; INSERT INTO twin TABLE t", "VACUUM ANALYZE twin")
		e.Configure("{name: twin, archive: false, " + kept + "}").Sync()
		e.Exec("CHECKPOINT")
		measure(work+" archive: false", "twin", func() { e.Must(retain...) })
	}
	e.Configure("{name: t, " + kept + "}").Sync()
	e.Exec("CHECKPOINT")
	measure(work, "t", func() { r.peak = max(r.peak, e.Must(retain...).MaxRSS) })
	e.Must("audit", "t")
	require.Equal(b, fmt.Sprint(w.rows), e.Read("SELECT count() FROM t WHERE id > 0"))
	e.DropArchive()
}

func copyThenDelete(e *testenv.Env) {
	copyByFunction(e, "twin_old")
	e.Exec("DELETE FROM twin WHERE at < "+cutoff, "VACUUM twin_old")
}

func deleteUnproven(e *testenv.Env) {
	for deleted := ""; deleted != "0"; {
		deleted = e.Value("WITH d AS (DELETE FROM twin WHERE ctid = ANY (array(SELECT ctid FROM twin WHERE at < " + cutoff +
			" ORDER BY at LIMIT 1000)) RETURNING 1) SELECT count(*) FROM d")
	}
}

// planning times the plan for a table with a partition for each day, half of them due.
func (r *results) planning(b *testing.B, partitions int) {
	server := postgres(b)
	defer server.Close()
	e := testenv.On(testenv.NewDatabase(b, server), "CREATE TABLE t (id int, at date, PRIMARY KEY (id, at)) PARTITION BY RANGE (at)", fmt.Sprintf(`
		DO $$ DECLARE day date; BEGIN FOR n IN 1..%d LOOP
			day := date '2026-06-01' - %[1]d / 2 + n;
			EXECUTE format('CREATE TABLE t_%%s PARTITION OF t FOR VALUES FROM (%%L) TO (%%L)', n, day, day + 1);
			EXECUTE format('INSERT INTO t_%%s VALUES (1, %%L)', n, day);
		END LOOP; END $$`, partitions))
	e.Configure("{name: t, " + kept + "}").Sync()
	for range *rounds {
		r.run(b, e, "plan", "retain", "--now", "2026-07-01")
	}
	e.DropArchive()
}

func BenchmarkRetention(b *testing.B) {
	const dropPeer, deletePeer = "postgresql(), DELETE, VACUUM", "plain DELETEs"
	r := newResults()
	for range *rounds {
		r.removing(b, "proven drop", dropPeer, `CREATE TABLE %[1]s (id bigint, %[2]s, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
			CREATE TABLE %[1]s_old PARTITION OF %[1]s FOR VALUES FROM (MINVALUE) TO (`+cutoff+`);
			CREATE TABLE %[1]s_new PARTITION OF %[1]s FOR VALUES FROM (`+cutoff+`) TO (MAXVALUE)`, copyThenDelete)
		r.removing(b, "proven deletes", deletePeer, "CREATE TABLE %[1]s (id bigint PRIMARY KEY, %[2]s); CREATE INDEX ON %[1]s (at)", deleteUnproven)
	}
	r.planning(b, *rows/400)

	r.beside("proven drop", dropPeer, "2x")
	r.beside("proven deletes", deletePeer, "0.5x")
	r.beside("proven deletes", "archive: false", "0.5x")
	own, peer := r.median("proven drop wal"), r.median("proven drop "+dropPeer+" wal")
	report("WAL of a drop, the writers' included", fmt.Sprintf("%.1f MB", own/1e6), dropPeer, megabytes(peer), fmt.Sprintf("%.2f%%", 100*own/peer), "1%")
	report("slowest write during deletes", seconds(slices.Max(r.seconds["proven deletes wait"])), "", "", "", lockBudget.String())
	report(fmt.Sprintf("plan of %d partitions", *rows/400), seconds(r.median("plan")), "", "", "", "2 s")
}

// BenchmarkBlocking drops 21 partitions, one with each command, and takes the application's slowest write during each.
func BenchmarkBlocking(b *testing.B) {
	r, w := newResults(), reference(*rows/2)
	e := testenv.On(testenv.NewDatabase(b, postgres(b)), w.partitioned(21), "CREATE TABLE t_new PARTITION OF t FOR VALUES FROM ("+cutoff+") TO (MAXVALUE)")
	w.fill(e.Database)
	e.LockBudget = lockBudget.String()
	e.Configure("{name: t, " + kept + "}").Start("run").AwaitLog("streaming")
	e.Sync()
	for range 21 {
		r.add("wait", underWrites(b, e, "t", func() { e.Must(append(retain, "--limit", "1", "--yes")...) }))
		e.Exec("DELETE FROM t WHERE id < 0")
	}
	require.Equal(b, "0", e.Value("SELECT count(*) FROM t"))
	e.Must("audit", "t")
	report("slowest write during a drop", "median "+seconds(r.median("wait")), "", "", "worst "+seconds(slices.Max(r.seconds["wait"])), "median 50 ms")
}
