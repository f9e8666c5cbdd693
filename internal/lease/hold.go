package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
)

// Hold runs work under a lease, renews it meanwhile, and releases it with the
// outcome. If the lease cannot be renewed, work's context ends before the lease does.
func Hold(ctx context.Context, db *pg.DB, r Request, work func(context.Context, *Lease) error) error {
	c := &Client{DB: db}
	defer c.Close()
	l, err := c.Acquire(ctx, r)
	if err != nil {
		return err
	}
	working, lose := context.WithCancelCause(ctx)
	defer lose(nil)
	// An interrupted job keeps its lease until it has wound down.
	renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
	var renewer sync.WaitGroup
	renewer.Go(func() { lose(l.keep(renewing)) })
	err = work(working, l)
	lost := context.Cause(working)
	stop()
	renewer.Wait()
	if lost != nil && ctx.Err() == nil {
		return lost
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*heartbeat)
	defer cancel()
	released := c.Release(last, l.Key, err == nil)
	if released != nil && !errors.Is(released, ErrGone) { // its session may have died unnoticed
		released = c.Release(last, l.Key, err == nil)
	}
	return cmp.Or(err, released)
}

// keep renews the lease until ctx ends. It gives up with a fifth of the TTL left, by this machine's clock.
func (l *Lease) keep(ctx context.Context) error {
	renewed, pause := time.Now(), l.ttl/3
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
		began := time.Now()
		attempt, cancel := context.WithDeadline(ctx, renewed.Add(l.ttl*4/5))
		_, err := l.client.Renew(attempt, l.Key, 0)
		late := attempt.Err() != nil
		cancel()
		switch {
		case err == nil:
			renewed, pause = began, l.ttl/3
		case ctx.Err() != nil: // the loop ends at its top
		case late || errors.Is(err, ErrGone):
			return problem.New("the lease was lost, so the work was stopped: "+err.Error(), "")
		default:
			pause = min(l.ttl/20, time.Second)
		}
	}
}

// Holder describes this process, doing something, to whoever lists the leases.
func Holder(doing string) string {
	host, _ := os.Hostname() // it is only a hint
	return fmt.Sprintf("%s (pid %d on %s)", doing, os.Getpid(), host)
}
