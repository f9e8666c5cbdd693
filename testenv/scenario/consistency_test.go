package scenario

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/testenv"
)

func TestReadersSeeWholeTransactions(t *testing.T) {
	e := testenv.New(t, `
		CREATE TABLE checking AS SELECT g AS id, 1000 AS balance FROM generate_series(1, 50) g; ALTER TABLE checking ADD PRIMARY KEY (id);
		CREATE TABLE savings AS TABLE checking; ALTER TABLE savings ADD PRIMARY KEY (id)`)
	p := running(e.Configure("checking", "savings"))
	ctx, stop := context.WithCancel(t.Context())
	var writers errgroup.Group
	for seed := range uint64(2) {
		session, random := e.Connect(), rand.New(rand.NewPCG(seed, 0))
		writers.Go(func() (err error) {
			for ctx.Err() == nil && err == nil {
				err = session.Try(fmt.Sprintf(`
					UPDATE checking SET balance = balance - %d WHERE id = %d; SELECT pg_sleep(0.003); UPDATE savings SET balance = balance + %[1]d WHERE id = %[3]d`,
					1+random.IntN(9), 1+random.IntN(50), 1+random.IntN(50)))
			}
			return err
		})
	}

	// The stall comes between ClickHouse fixing one table's parts and looking at the next table.
	const stall = " SETTINGS merge_tree_storage_snapshot_sleep_ms = 50"
	totals := []string{
		"SELECT (SELECT sum(balance) FROM checking) + (SELECT sum(balance) FROM savings)",
		"SELECT sum(balance) FROM (SELECT balance FROM checking UNION ALL SELECT balance FROM savings)",
		"SELECT sum(c.balance + s.balance) FROM checking c JOIN savings s USING id",
	}
	read := func(times int, settings string) {
		states := map[string]bool{}
		for i := 0; i < times || len(states) < 3; i++ {
			require.Equal(t, "100000", e.Read(totals[i%len(totals)]+settings))
			states[e.Read("SELECT sum(balance) FROM savings")] = true
		}
	}
	read(45, "")
	read(12, stall)

	// The same stall does tear a view that reads the checkpoint in its WHERE, so the test can fail.
	for i, name := range []string{"naive_checking", "naive_savings"} {
		e.Read(fmt.Sprintf(`CREATE VIEW %s AS SELECT argMax(c2, (_lsn, _seq)) AS balance FROM %s.rows_%d
			WHERE _lsn < (SELECT JSONExtractUInt(argMax(checkpoint, version), 'visible', -1) FROM %[2]s.state) GROUP BY c1`, name, e.Store(), i+1))
	}
	testenv.Eventually(t, "the naive view to tear", func() bool {
		return e.Read("SELECT sum(balance) FROM (SELECT * FROM naive_checking UNION ALL SELECT * FROM naive_savings)"+stall) != "100000"
	})

	// Nor do readers see a gap half mended.
	p.Kill()
	dropSlot(e)
	e.Start("run")
	read(30, "")
	stop()
	require.NoError(t, writers.Wait())
	e.Must("verify")
}

// The query takes its checkpoint at the first table, and comes to the second only after that has moved to another layout.
func TestAQueryThatOutlastsARetypeIsNeverWrong(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY, v int); INSERT INTO b VALUES (1, 5)`)
	e.Configure("a", "b").Sync()
	reached, altered := make(chan struct{}), make(chan struct{})
	reach, release := sync.OnceFunc(func() { close(reached) }), sync.OnceFunc(func() { close(altered) })
	gate := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reach(); <-altered }))
	defer gate.Close()
	defer release()

	sql := "SELECT (SELECT count() FROM a), (SELECT count() FROM url('" + gate.URL + "', 'LineAsString')), (SELECT count() FROM b)"
	var reader errgroup.Group
	reader.Go(func() (err error) {
		defer reach()
		_, err = e.TryRead(sql)
		return err
	})
	<-reached
	e.Exec("ALTER TABLE b ALTER v TYPE bigint")
	e.Sync()
	release()
	require.ErrorContains(t, reader.Wait(), "public.b was altered while this query ran")
	require.Equal(t, "0\t0\t1", e.Read(sql))
}

// The log has nothing of a relation until pgsilt publishes it. PostgreSQL 14 also sends nothing of one that it has seen unpublished, even once it is attached.
func TestReadersWaitForARelationThatJoinsATable(t *testing.T) {
	t.Parallel()
	const plain, partitioned = "CREATE TABLE parts (id int PRIMARY KEY, n int)", "CREATE TABLE parts (id int PRIMARY KEY, n int) PARTITION BY RANGE (id)"
	for name, way := range map[string]struct{ create, table, join string }{
		"attached":       {partitioned + "; CREATE TABLE parts_202001 (LIKE parts INCLUDING ALL)", "parts", "INSERT INTO parts_202001 VALUES (0, 0);; ALTER TABLE parts ATTACH PARTITION parts_202001 DEFAULT"},
		"attached again": {partitioned + "; CREATE TABLE parts_202001 PARTITION OF parts DEFAULT", "parts", "ALTER TABLE parts DETACH PARTITION parts_202001;; INSERT INTO parts_202001 VALUES (0, 0);; ALTER TABLE parts ATTACH PARTITION parts_202001 DEFAULT"},
		"inheriting":     {plain, "parts", "CREATE TABLE parts_202001 (PRIMARY KEY (id)) INHERITS (parts)"},
		"by name":        {strings.Replace(plain, "parts", "parts_201912", 1), "{name: parts, partition_names: parts_YYYYMM}", "CREATE TABLE parts_202001 (LIKE parts_201912 INCLUDING ALL)"},
	} {
		t.Run(name, func(t *testing.T) {
			e := testenv.New(t, "CREATE TABLE total (id int PRIMARY KEY, n int); INSERT INTO total VALUES (1, -1)", way.create)
			running(e.Configure("total", way.table))
			e.Exec("UPDATE total SET n = 0")
			e.AwaitRead("0", "SELECT n FROM total")
			e.Exec(strings.Split(way.join, ";;")...)
			for n := 1; n <= 3; n++ {
				e.Exec(fmt.Sprintf("INSERT INTO parts_202001 VALUES (%d, 1); UPDATE total SET n = n + 1", n))
				e.AwaitRead(fmt.Sprint(n), "SELECT n FROM total")
				require.Equal(t, fmt.Sprint(n), e.Read("SELECT sum(n) FROM parts"))
			}
		})
	}
}
