package chaos

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/embedded"
	"github.com/pgsilt/pgsilt/testenv"
)

// layout is a way to deploy pgsilt.
type layout struct {
	name string
	// relay is "", "embedded" or "outside".
	relay string
	// runs has the arguments of each process that is kept running.
	runs [][]string
	// application is further tables, which are only mirrored.
	application testenv.Application
}

var layouts = []layout{
	{"direct", "", [][]string{{"run"}, {"run"}}, 20},
	{"embedded relay", "embedded", [][]string{{"run"}}, 0},
	{"outside relay", "outside", [][]string{{"run", "--role", "capture"}, {"run", "--role", "apply"}, {"run"}}, 0},
}

// rig is servers and processes of one layout's own. pgsilt reaches each server through a proxy, and the test reaches them directly.
type rig struct {
	*testenv.Env
	t      *testing.T
	layout layout

	engine    *embedded.Server
	engineDir string
	nats      *testenv.NATS
	proxies   map[string]*testenv.Proxy
	disks     map[string]*disk
	// staging is the pipeline's config, pointed at the latest copy of the source.
	staging *testenv.Env

	mu   sync.Mutex
	runs []*testenv.Process
	// retaining is the latest `retain`.
	retaining *testenv.Process
	history   []string
}

const (
	postgres   = "PostgreSQL"
	clickHouse = "ClickHouse"
	natsServer = "NATS"
	pgsilt     = "pgsilt"
)

func newRig(t *testing.T, layout layout) *rig {
	r := &rig{t: t, layout: layout, disks: map[string]*disk{}, runs: make([]*testenv.Process, len(layout.runs))}
	server := testenv.Postgres(t, "min_wal_size=32MB", "max_wal_size=64MB", "autovacuum_naptime=2s")
	server.Stop()
	r.disks[postgres] = newDisk(t, filepath.Join(server.Dir, "disk"))
	require.NoError(t, server.Own(r.disks[postgres].dir))
	testenv.Shell(t, server, "mv data disk/data; ln -s disk/data data")
	require.NoError(t, server.Resume(t.Context()))
	t.Cleanup(server.Crash)

	var err error
	r.disks[clickHouse] = newDisk(t, t.TempDir())
	r.engineDir = r.disks[clickHouse].dir
	r.engine, err = embedded.Start(t.Context(), r.engineDir, embedded.Readers{})
	require.NoError(t, err)
	t.Cleanup(r.engine.Close)

	r.Env = testenv.Between(testenv.NewDatabase(t, server), r.engine.Access)
	r.proxies = map[string]*testenv.Proxy{postgres: testenv.NewProxy(t, server.Port), clickHouse: r.ProxyArchive()}
	r.Source, r.LockBudget = r.proxies[postgres].Through(r.Source), "1s"
	r.disks[pgsilt] = newDisk(t, filepath.Join(r.Dir, "pgsilt-data"))
	switch r.Environ = []string{"TMPDIR=" + r.disks[pgsilt].dir}; layout.relay {
	case "embedded":
		r.More = "relay: {embedded: true, max_size: 64MB}"
	case "outside":
		r.nats = testenv.NewNATS(t, "")
		r.disks[natsServer], r.proxies[natsServer] = newDisk(t, filepath.Join(r.nats.Dir, "store")), testenv.NewProxy(t, r.nats.Port)
		r.More = r.proxies[natsServer].Through(r.nats.Start().Relay("max_size: 64MB"))
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("to run it again: make chaos SEED=%d FAULTS=%d\n%s", *seed, *faults, strings.Join(r.history[max(len(r.history)-2*faultsPerRound, 0):], "\n"))
		}
	})
	return r
}

// tables is the config's list of them.
func (r *rig) tables() []string { return slices.Concat(policies, r.layout.application.Tables()) }

func (r *rig) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history = append(r.history, time.Now().UTC().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

// revive starts whatever has died, as a service manager would.
func (r *rig) revive() {
	if r.Server.PID() == 0 {
		testenv.Eventually(r.t, "PostgreSQL to start", func() bool { return r.Server.Resume(r.t.Context()) == nil })
	}
	testenv.Eventually(r.t, "ClickHouse to start", func() bool {
		err := r.engine.Ensure(r.t.Context())
		if err != nil {
			r.note("%v", err)
		}
		return err == nil
	})
	for i, p := range r.runs {
		if p != nil && p.Exited() {
			require.NotContains(r.t, p.Log(), "\ngoroutine ", "pgsilt panicked")
		}
		if p == nil || p.Exited() {
			r.runs[i] = r.Start(r.layout.runs[i]...)
		}
	}
}

// insist runs SQL on a new connection until that works, and returns its first value.
func (r *rig) insist(sql string, args ...any) (value string) {
	testenv.Patiently(r.t, sql, func() bool {
		ctx := context.Background()
		conn, err := pgx.Connect(ctx, r.URL)
		if err != nil {
			return false
		}
		defer conn.Close(ctx)
		return conn.QueryRow(ctx, sql, args...).Scan(&value) == nil
	})
	return value
}

// awaitCurrent waits until the running processes, unasked, have made a new commit visible.
func (r *rig) awaitCurrent() {
	tick := r.insist("UPDATE clock SET tick = tick + 1 RETURNING tick::text")
	began := time.Now()
	testenv.Patiently(r.t, "the archive to be current", func() bool {
		require.Less(r.t, time.Since(began), 90*time.Second, "the pipeline has not recovered")
		r.revive()
		seen, err := r.TryRead("SELECT tick FROM clock")
		if err == nil && seen == tick {
			return true
		}
		time.Sleep(200 * time.Millisecond) // asking all the time would take a core from the pipeline
		return false
	})
	r.note("current after %s", time.Since(began).Round(time.Millisecond))
}
