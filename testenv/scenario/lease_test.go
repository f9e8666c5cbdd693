package scenario

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/lease"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/testenv"
)

func TestLeasesFromTheCommandLine(t *testing.T) {
	t.Parallel()
	e := testenv.On(testenv.NewDatabase(t, testenv.Postgres(t)), ev+evRows, plainRows).Configure(evKept)
	key := strings.TrimSpace(e.Must("lease", "acquire", "ev_jan, public.T", "--shared", "--holder", "the report").Stdout)
	e.Must("lease", "run", "t", "--shared", "--", "true")
	says(t, e.Expect(3, append(retainJanuary, "--wait", "200ms")...), "did not get the lease on public.ev", "the report")
	says(t, e.Expect(1, "restore", "ev", "--execute", "--wait", "200ms"), "did not get the lease")

	// The holder and the queue outlive a crash of the server.
	waiter := e.Start("lease", "run", "t", "--", "sh", "-c", "exit 7")
	e.Await("SELECT count(*) = 2 FROM pgsilt.leases")
	e.Server.Crash()
	require.NoError(t, e.Server.Resume(t.Context()))
	listed := testenv.JSON[[]lease.Resource](e, 0, "lease", "list")
	require.Equal(t, "the report", listed[1].Holders[0].Holder)
	require.Len(t, listed[1].Queue, 1)
	require.NotContains(t, e.Must("lease", "list").Text(), key)

	says(t, e.Expect(1, "lease", "release", "GUESS"), "no lease has that key")
	e.Must("lease", "renew", key)
	e.Must("lease", "release", key)
	require.Equal(t, 7, waiter.Wait().Code)
	listed = testenv.JSON[[]lease.Resource](e, 0, "lease", "list")
	require.Equal(t, []string{"succeeded", "failed"}, []string{listed[0].LastUse.Outcome, listed[1].LastUse.Outcome})
	e.Must(retainJanuary...)
}

func TestAJobKeepsItsLeaseAndNeverOutlivesIt(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev).Configure("ev")
	start := func() (p *testenv.Process, alive func() bool) {
		path := filepath.Join(t.TempDir(), "pid")
		p = e.Start("lease", "run", "ev", "--ttl", "2s", "--", "sh", "-c", "echo $$ > "+path+"; exec sleep 600 >/dev/null 2>&1")
		var pid []byte
		testenv.Eventually(t, "the job", func() bool { pid, _ = os.ReadFile(path); return len(pid) > 0 })
		return p, func() bool {
			stat, err := os.ReadFile("/proc/" + strings.TrimSpace(string(pid)) + "/stat")
			return err == nil && !strings.Contains(string(stat), ") Z ")
		}
	}
	p, alive := start()
	e.Await("SELECT expires_at > granted_at + 2 * ttl FROM pgsilt.leases")
	e.Exec("DELETE FROM pgsilt.leases")
	says(t, p.Wait(), "the lease was lost")
	require.False(t, alive())

	p, alive = start()
	p.Kill()
	e.Must("lease", "run", "ev", "--", "true")
	require.False(t, alive())
}

// turn is one client's request, as the test saw it.
type turn struct {
	lease.Request
	// from is just after the grant, and to is just before the release or, for a client that died, its expiry.
	from, to time.Time
}

func (a turn) conflicts(b turn) bool {
	return (!a.Shared || !b.Shared) && slices.ContainsFunc(a.Resources, func(r string) bool { return slices.Contains(b.Resources, r) })
}

func TestTwoHundredClientsContendWithKills(t *testing.T) {
	const clients = 200
	e := testenv.On(testenv.NewDatabase(t, testenv.Postgres(t, "fsync=off", "max_connections=300"))).Configure("t")
	gate := strings.TrimSpace(e.Must("lease", "acquire", "r0,r1,r2,r3,r4,r5").Stdout)
	db, err := pg.Open(t.Context(), e.URL, time.Second, 1)
	require.NoError(t, err)
	defer db.Close()

	// Clients arrive one by one, so the order that they must be served in is known.
	turns, random := make([]turn, clients), rand.New(rand.NewPCG(4, 4))
	var group sync.WaitGroup
	for i := range turns {
		turns[i].Request = lease.Request{Shared: random.IntN(2) == 0, Holder: fmt.Sprint("client ", i), TTL: time.Minute}
		for _, r := range random.Perm(6)[:1+random.IntN(3)] {
			turns[i].Resources = append(turns[i].Resources, fmt.Sprint("public.r", r))
		}
		if i%40 == 7 { // it is killed in the queue
			p := e.Start("lease", "run", strings.Join(turns[i].Resources, ","), "--holder", turns[i].Holder, "--", "true")
			e.Await("SELECT EXISTS (SELECT FROM pgsilt.leases WHERE holder = '" + turns[i].Holder + "')")
			p.Kill()
			continue
		}
		group.Go(func() { take(t, db, &turns[i], i%40 == 21) })
		e.Await("SELECT EXISTS (SELECT FROM pgsilt.leases WHERE holder = '" + turns[i].Holder + "')")
	}
	e.Must("lease", "release", gate)
	group.Wait()

	overlaps := 0
	for i, later := range turns {
		for _, earlier := range turns[:i] {
			if later.from.IsZero() || earlier.from.IsZero() {
				continue
			}
			if later.conflicts(earlier) {
				require.False(t, later.from.Before(earlier.to), "%s was granted before %s had ended", later.Holder, earlier.Holder)
			} else if later.from.Before(earlier.to) {
				overlaps++
			}
		}
	}
	require.Positive(t, overlaps, "those that do not conflict go side by side")
}

func take(t *testing.T, db *pg.DB, turn *turn, dies bool) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	client := &lease.Client{DB: db}
	defer client.Close()
	if dies {
		turn.TTL = time.Second
	}
	l, err := client.Acquire(ctx, turn.Request)
	if !assert.NoError(t, err, "every waiter is served") {
		return
	}
	if turn.from, turn.to = time.Now(), l.Expires; !dies {
		_, err := db.Exec(ctx, "SELECT pg_sleep(0.005)")
		turn.to = time.Now()
		assert.NoError(t, errors.Join(err, client.Release(ctx, l.Key, true)))
	}
}
