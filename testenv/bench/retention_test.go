package bench

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"
	"text/tabwriter"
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
func (r *results) removing(b *testing.B, work, create string, peer func(*testenv.Env)) {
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
	measure(work+" peer", "twin", func() { peer(e) })

	e.LockBudget = lockBudget.String()
	if work == "delete" {
		e.Exec("TRUNCATE twin; INSERT INTO twin TABLE t", "VACUUM ANALYZE twin")
		e.Configure("{name: twin, archive: false, " + kept + "}").Sync()
		e.Exec("CHECKPOINT")
		measure("unarchived", "twin", func() { e.Must(retain...) })
	}
	e.Configure("{name: t, " + kept + "}").Sync()
	e.Exec("CHECKPOINT")
	measure(work, "t", func() { r.peak = max(r.peak, e.Must(retain...).MaxRSS) })
	e.Must("audit", "t")
	require.Equal(b, fmt.Sprint(w.rows), e.Read("SELECT count() FROM t WHERE id > 0"))
	e.DropArchive()
}

func copyThenDelete(e *testenv.Env) {
	e.Admin("CREATE DATABASE " + e.Name)
	e.Admin(fmt.Sprintf(`CREATE TABLE %s.copied ENGINE = MergeTree ORDER BY id SETTINGS fsync_after_insert = 1, fsync_part_directory = 1
		AS SELECT * FROM postgresql('127.0.0.1:%d', '%[1]s', 'twin_old', 'postgres', '%[3]s')`, e.Name, e.Server.Port, e.Server.Password))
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
	r := &results{seconds: map[string][]float64{}}
	for range *rounds {
		r.removing(b, "drop", `CREATE TABLE %[1]s (id bigint, %[2]s, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
			CREATE TABLE %[1]s_old PARTITION OF %[1]s FOR VALUES FROM (MINVALUE) TO (`+cutoff+`);
			CREATE TABLE %[1]s_new PARTITION OF %[1]s FOR VALUES FROM (`+cutoff+`) TO (MAXVALUE)`, copyThenDelete)
		r.removing(b, "delete", "CREATE TABLE %[1]s (id bigint PRIMARY KEY, %[2]s); CREATE INDEX ON %[1]s (at)", deleteUnproven)
	}
	r.planning(b, *rows/400)

	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "\n%d rows, median of %d\nWORK\tPGSILT\tBESIDE\t\tRATIO\tTARGET\n", *rows, *rounds)
	for _, line := range [][3]string{{"drop", "postgresql(), DELETE and VACUUM", "2.00"}, {"delete", "a loop of plain DELETEs", "0.50"}} {
		own, peer := r.median(line[0]), r.median(line[0]+" peer")
		fmt.Fprintf(out, "proven %s\t%.2f s\t%s\t%.2f s\t%.2fx\t%sx\n", line[0], own, line[1], peer, peer/own, line[2])
		own, peer = r.median(line[0]+" wal"), r.median(line[0]+" peer wal")
		fmt.Fprintf(out, "  WAL, the writers' included\t%.1f MB\t\t%.1f MB\t%.2f%%\t%s\n", own/1e6, peer/1e6, 100*own/peer, map[string]string{"drop": "1%"}[line[0]])
		fmt.Fprintf(out, "  slowest write of all rounds\t%.0f ms\t\t%.0f ms\t\t%s\n",
			1000*slices.Max(r.seconds[line[0]+" wait"]), 1000*slices.Max(r.seconds[line[0]+" peer wait"]), lockBudget)
	}
	own, peer := r.median("delete"), r.median("unarchived")
	fmt.Fprintf(out, "proven delete\t%.2f s\tthe same with archive: false\t%.2f s\t%.2fx\t0.50x\n", own, peer, peer/own)
	fmt.Fprintf(out, "plan of %d partitions\t%.2f s\t\t\t\t2 s\npeak memory\t%d MB\t\t\t\t300 MB\n\n", *rows/400, r.median("plan"), r.peak/1e6)
	require.NoError(b, out.Flush())
}
