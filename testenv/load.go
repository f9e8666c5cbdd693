package testenv

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
)

// Writer returns an application session's next transaction. Two writers must not touch the same row.
type Writer func(random *rand.Rand) string

// Load is an application at work.
type Load struct {
	t     T
	group errgroup.Group
	stop  context.CancelFunc

	mu   sync.Mutex
	took []time.Duration
}

// Write runs the writers against the source, at perSecond transactions between them, until Stop.
func (e *Env) Write(perSecond int, writers ...Writer) *Load {
	return write(e.Database, nil, perSecond, writers)
}

// Write is Env.Write, and repeats each transaction on the twin.
func (w *Twin) Write(perSecond int, writers ...Writer) *Load {
	return write(w.env.Database, w.Database, perSecond, writers)
}

func write(source, twin *Database, perSecond int, writers []Writer) *Load {
	ctx, stop := context.WithCancel(context.Background())
	l := &Load{t: source.t, stop: stop}
	pace := rate.NewLimiter(rate.Limit(perSecond), perSecond/10+1)
	for i, next := range writers {
		session := source.Connect()
		var twinSession *Session
		if twin != nil {
			twinSession = twin.Connect()
		}
		random := rand.New(rand.NewPCG(1, uint64(i)))
		l.group.Go(func() (err error) {
			for err == nil && pace.Wait(ctx) == nil {
				err = l.transact(session, twinSession, next(random))
			}
			return err
		})
	}
	source.t.Cleanup(func() {
		stop()
		_ = l.group.Wait() // Stop reports it, unless the test has failed already
	})
	return l
}

func (l *Load) transact(source, twin *Session, sql string) error {
	began := time.Now()
	if err := source.Try(sql); err != nil {
		return fmt.Errorf("%s: %w", sql, err)
	}
	took := time.Since(began)
	l.mu.Lock()
	l.took = append(l.took, took)
	l.mu.Unlock()
	if twin == nil {
		return nil
	}
	return twin.Try(sql)
}

// Commits is how many transactions it has made so far.
func (l *Load) Commits() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.took)
}

// Await waits until it has made some more.
func (l *Load) Await(more int) {
	l.t.Helper()
	wanted := l.Commits() + more
	Eventually(l.t, "the application to commit", func() bool { return l.Commits() >= wanted })
}

// Stop requires that no transaction has failed, and returns how long each took, the slowest last.
func (l *Load) Stop() []time.Duration {
	l.t.Helper()
	l.stop()
	require.NoError(l.t, l.group.Wait(), "the application was harmed")
	return slices.Sorted(slices.Values(l.took))
}
