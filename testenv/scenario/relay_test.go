package scenario

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/testenv"
)

func TestPostgreSQLKeepsNoLogForAnArchiveThatIsDown(t *testing.T) {
	t.Parallel()
	e := shared(t, embeddedRelay, ev)
	r, proxy := seed(e, 1000), e.ProxyArchive()
	e.Configure(evKept).Sync()
	mend := proxy.Cut()
	p := e.Start("run")
	stop := r.write(t, e)
	r.await(t, 100)
	stop()
	awaitConfirmed(e)
	down := testenv.JSON[app.Status](e, 1, "status")
	require.True(t, down.Relay.Capturing)
	require.Contains(t, down.Error, "ClickHouse")
	p.Kill()
	mend()
	e.Sync()
	r.requireArchived(t, e)
	require.Empty(t, status(e).Gaps)
}

func TestTheHalvesRunApart(t *testing.T) {
	t.Parallel()
	e := shared(t, testenv.NewNATS(t, "max_payload: 8KB").Start().Relay(), ev+evRows).Configure(evKept)
	says(t, e.Expect(1, "run", "--role", "capture", "--once"), "no archive yet")
	capturing := e.Start("run", "--role", "capture")
	e.Must("run", "--role", "apply", "--once")
	capturing.Stop()
	e.Exec("INSERT INTO ev SELECT 4, '2020-01-09', string_agg(md5(g::text), '') FROM generate_series(1, 5000) g")
	e.Must("run", "--role", "capture", "--once")
	require.Equal(t, "3", e.Read("SELECT count() FROM ev"))

	// The relay has the row, and that is not enough for retention.
	e.Admin("RENAME TABLE " + e.Store() + ".rows_1 TO " + e.Store() + ".away")
	require.NotZero(t, e.Start(retainJanuary...).Wait().Code)
	require.True(t, exists(e, "ev_jan"))
	e.Admin("RENAME TABLE " + e.Store() + ".away TO " + e.Store() + ".rows_1")
	e.Start("run", "--role", "apply")
	e.AwaitRead("160000", "SELECT length(v) FROM ev WHERE id = 4")
	e.Must(retainJanuary...)
}

func TestTheRelayCanBeAddedReplacedAndTakenAway(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, keyed, "CREATE TABLE busy (id serial PRIMARY KEY)")
	e.ProxyArchive().Poison("latency", "upstream", `{"latency": 30}`) // so that capture gets ahead
	writing, stop := context.WithCancel(t.Context())
	var writer errgroup.Group
	session := e.Connect()
	writer.Go(func() (err error) {
		for writing.Err() == nil && err == nil {
			err = session.Try("INSERT INTO busy DEFAULT VALUES; SELECT pg_sleep(0.002)")
		}
		return err
	})
	for id, route := range []string{"", embeddedRelay, testenv.NewNATS(t, "").Start().Relay(), ""} {
		e.Exec(fmt.Sprintf("INSERT INTO t VALUES (%d)", id))
		e.ConfigureWith(route, "t", "busy").Sync()
	}
	stop()
	require.NoError(t, writer.Wait())
	require.Equal(t, "copy\ninsert\ninsert\ninsert", e.Read("SELECT _op FROM t__history ORDER BY id"))
	require.Empty(t, status(e).Gaps)

	p := e.ConfigureWith(embeddedRelay, "t").Start("run", "--role", "capture")
	p.AwaitLog("capturing")
	says(t, e.Configure("t").Expect(1, "run", "--once"), "this config has none")
}

func TestAStreamThatLosesMessagesIsAGap(t *testing.T) {
	t.Parallel()
	nats := testenv.NewNATS(t, "").Start()
	e := shared(t, nats.Relay("stream: s"), keyed).Configure("t")
	e.Sync()
	for i, lose := range []func() error{
		func() error { return nats.API().DeleteStream(t.Context(), "s") },
		func() error {
			stream, err := nats.API().Stream(t.Context(), "s")
			require.NoError(t, err)
			return stream.Purge(t.Context(), jetstream.WithPurgeKeep(1))
		},
	} {
		e.Exec(fmt.Sprintf("INSERT INTO t VALUES (%d)", i))
		e.Must("run", "--role", "capture", "--once")
		e.Must("run", "--role", "capture", "--once")
		require.NoError(t, lose())
		e.Sync()
		e.Same(allOfT)
		require.Len(t, status(e).Gaps, i+1)
	}
}

func TestAFullStreamPushesBack(t *testing.T) {
	t.Parallel()
	e := alone(t, testenv.NewNATS(t, "").Start().Relay("max_size: 17MB"), keyed).Configure("t")
	e.Sync()
	capturing := e.Start("run", "--role", "capture")
	for id := range 40 {
		e.Exec(fmt.Sprintf("INSERT INTO t SELECT %d, string_agg(md5((g + %[1]d * 1e6)::text), '') FROM generate_series(1, 25000) g", id))
	}
	capturing.AwaitLog("the relay is full")
	full := status(e)
	require.Contains(t, full.Relay.Error, "the relay is full")
	require.Greater(t, full.WALHeld, uint64(10e6))
	e.Must("run", "--role", "apply", "--once")
	require.Equal(t, e.Value("SELECT id, md5(v) FROM t ORDER BY id"), e.Read("SELECT id, lower(hex(MD5(v))) FROM t__history WHERE _op = 'insert' ORDER BY id"))
	require.Empty(t, status(e).Relay.Error)
}

func TestSeveralArchivesFollowOneStream(t *testing.T) {
	t.Parallel()
	nats := testenv.NewNATS(t, "").Start()
	e := shared(t, nats.Relay(), everyMode, "CREATE TABLE ev_copy (LIKE ev INCLUDING ALL)").Configure(append([]string{"ev_copy"}, everyPolicy...)...)
	second := e.Second().ConfigureWith(nats.Relay("follow: "+e.Name), "bag", "t", "tr", "ev")
	says(t, second.Expect(1, "run", "--once"), "to follow")
	running(e)
	second.Sync()
	e.Exec("UPDATE t SET v = 'changed'; INSERT INTO ev_copy TABLE ev")
	e.Must(retainJanuary...)
	second.Sync()
	requireEachRowOnce(t, second)
	says(t, second.Expect(2, "restore", "ev", "--execute"), "follows another")

	for _, table := range everyTable {
		e.Must("restore", table, "--execute")
	}
	second.Sync()
	requireEachRowOnce(t, second)
	require.Equal(t, "1", e.Value("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"))
	require.Len(t, status(e).Relay.Followers, 2)
	second.Must("teardown")
	e.Sync()
	require.Len(t, status(e).Relay.Followers, 1)
	require.Empty(t, status(e).Gaps)
}

func TestAClusterLosesItsLeader(t *testing.T) {
	t.Parallel()
	nodes := testenv.NewCluster(t)
	e := shared(t, fmt.Sprintf("relay: {url: '%s', stream: s}", strings.Join([]string{nodes[0].URL(), nodes[1].URL(), nodes[2].URL()}, ",")), ev)
	r := seed(e, 1000)
	running(e.Configure("ev"))
	stream, err := nodes[0].API().Stream(t.Context(), "s")
	require.NoError(t, err)
	require.Equal(t, 3, stream.CachedInfo().Config.Replicas)
	leader, err := strconv.Atoi(stream.CachedInfo().Cluster.Leader)
	require.NoError(t, err)

	stop := r.write(t, e)
	r.await(t, 100)
	nodes[leader].Kill()
	r.await(t, 100)
	stop()
	awaitConfirmed(e)
	e.Must("run", "--once", "--wait", "1m")
	r.requireArchived(t, e)
	require.Empty(t, status(e).Gaps)
}
