// Package pipeline keeps the archive current. One process at a time owns a
// pipeline; any other follows the owner's checkpoints, and takes over if it goes.
package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Options says how a Keeper bears trouble.
type Options struct {
	// Forever makes it try again after any failure, instead of giving up after a few.
	Forever bool
	// Patience is how long to wait for another process that makes no progress.
	Patience time.Duration
	// Revive, if set, restarts the archive's server if it has died.
	Revive func(context.Context) error
}

// Keeper runs the pipeline in the background whenever nobody else does.
type Keeper struct {
	source  capture.Source
	sides   *proof.Sides
	options Options
	feed    feed
	owning  atomic.Bool
	// polled is the latest state that was read from the archive.
	polled atomic.Pointer[clickhouse.State]

	stop context.CancelFunc
	done chan struct{}
	err  error
}

// Start starts a keeper. Close it.
func Start(ctx context.Context, sides *proof.Sides, options Options) *Keeper {
	k := &Keeper{source: capture.Source{DB: sides.DB, Name: sides.Config.Name}, sides: sides, options: options, done: make(chan struct{})}
	ctx, k.stop = context.WithCancel(ctx)
	go func() {
		defer close(k.done)
		k.err = k.supervise(ctx)
	}()
	return k
}

// Streaming reports whether this process owns the pipeline and has set it up.
func (k *Keeper) Streaming() bool { return k.feed.latest() != nil }

// Wait returns when the keeper's context has ended, or it has given up.
func (k *Keeper) Wait() error {
	<-k.done
	return k.err
}

// Close stops the keeper in good order.
func (k *Keeper) Close() error {
	k.stop()
	return k.Wait()
}

// maxAttempts is how many sessions in a row may fail, unless Forever is set.
const maxAttempts = 3

func (k *Keeper) supervise(ctx context.Context) error {
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval, pause.MaxInterval = 200*time.Millisecond, 15*time.Second
	var gap string
	for failures := 0; ; {
		healthy, err := k.take(ctx, gap)
		if ctx.Err() != nil {
			if errors.Is(err, context.Canceled) {
				return nil
			}
			return err
		}
		if healthy && k.options.Forever {
			pause.Reset()
		}
		gap = ""
		var undecodable *capture.UndecodableError
		if errors.As(err, &undecodable) {
			gap = undecodable.Error()
		}
		if failures++; !k.options.Forever && (failures == maxAttempts || problem.Is(err)) {
			return errors.Join(err, k.abandon(ctx))
		}
		wait := pause.NextBackOff()
		slog.Error("the pipeline stopped", "cause", err, "retry_in", wait.Round(time.Millisecond))
		select {
		case <-ctx.Done():
		case <-time.After(wait):
		}
		if k.options.Revive != nil && ctx.Err() == nil {
			if err := k.options.Revive(ctx); err != nil {
				slog.Error("cannot restart the embedded ClickHouse", "cause", err)
			}
		}
	}
}

// take waits for the pipeline to be free, and runs one session.
func (k *Keeper) take(ctx context.Context, gap string) (healthy bool, err error) {
	var owner *ledger.Owner
	for waited := false; ; waited = true {
		if owner, err = ledger.Own(ctx, k.source.DB, k.source.Name); err != nil {
			return false, err
		}
		if owner != nil {
			break
		}
		if !waited && k.options.Forever {
			slog.Info("another process runs this pipeline; standing by")
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(500 * time.Millisecond):
		}
	}
	k.owning.Store(true)
	s := newSession(k.source, k.sides, &k.feed, owner)
	if err = s.open(ctx, gap); err == nil {
		err = s.run(ctx)
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err != nil && ctx.Err() == nil {
		_ = ledger.SetError(last, k.source.DB, k.source.Name, err.Error()) // the source may be what failed
	}
	k.feed.set(nil)
	k.owning.Store(false)
	owner.Release(last)
	return s.healthy, err
}

// abandon drops the slot of a pipeline that has failed before archiving
// anything. It would hold the source's log for nothing.
func (k *Keeper) abandon(ctx context.Context) error {
	state, err := k.sides.Archive.Load(ctx, nil)
	if err != nil || state == nil || len(state.Whole) > 0 || slices.ContainsFunc(state.Catalog.Segments, func(s *schema.Segment) bool { return s.Loaded }) {
		return nil // with the archive out of reach, the slot may be all that has the changes
	}
	entry, err := ledger.Read(ctx, k.source.DB, k.source.Name)
	if err != nil || entry == nil || entry.Archive != state.Catalog.Archive {
		return err
	}
	owner, err := ledger.Own(ctx, k.source.DB, k.source.Name)
	if owner == nil {
		return err
	}
	defer owner.Release(ctx)
	return k.source.DropSlot(ctx)
}
