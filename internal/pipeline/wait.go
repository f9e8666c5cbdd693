package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// BehindError means that the archive cannot catch up.
type BehindError struct{ Cause error }

func (e *BehindError) Error() string { return "the archive cannot catch up: " + e.Cause.Error() }
func (e *BehindError) Unwrap() error { return e.Cause }

// CatchUp returns once all that the log has now is durable in the archive.
func (k *Keeper) CatchUp(ctx context.Context) (*clickhouse.State, error) {
	marker, err := k.source.Mark(ctx, change.Request{})
	if err != nil {
		return nil, err
	}
	return k.await(ctx, func(s *clickhouse.State) bool { return s.Durable.LSN() >= marker })
}

// Settle returns once all that the source has now is in the archive, also what
// takes a copy or a repair. It has the given relations repaired first.
func (k *Keeper) Settle(ctx context.Context, repair ...schema.OID) (*clickhouse.State, error) {
	return k.settle(ctx, repair, func(*clickhouse.State) bool { return false })
}

// SettleBriefly is Settle, but does not wait for a first copy that another process is making.
func (k *Keeper) SettleBriefly(ctx context.Context) (*clickhouse.State, error) {
	return k.settle(ctx, nil, func(s *clickhouse.State) bool {
		return !k.owning.Load() && len(s.Catalog.Where(func(s *schema.Segment) bool { return s.State == schema.Copying })) > 0
	})
}

func (k *Keeper) settle(ctx context.Context, repair []schema.OID, enough func(*clickhouse.State) bool) (*clickhouse.State, error) {
	if len(repair) > 0 {
		if _, err := k.source.Mark(ctx, change.Request{Repair: repair}); err != nil {
			return nil, err
		}
	}
	marker, err := k.source.Mark(ctx, change.Request{Settle: true})
	if err != nil {
		return nil, err
	}
	return k.await(ctx, func(s *clickhouse.State) bool { return s.Durable.LSN() >= marker && (s.Settled >= marker || enough(s)) })
}

// await returns the first state that is ready. It waits for this process's own
// work for as long as that takes, and for another's as long as that moves.
func (k *Keeper) await(ctx context.Context, ready func(*clickhouse.State) bool) (*clickhouse.State, error) {
	began := time.Now()
	moved, last := began, (*clickhouse.State)(nil)
	for {
		state, changed := k.feed.watch()
		var poll <-chan time.Time
		var failure error
		if state == nil {
			poll = time.After(min(max(time.Since(began)/8, 2*time.Millisecond), 250*time.Millisecond))
			if !k.owning.Load() {
				state, failure = k.poll(ctx)
			}
		}
		if state != nil && ready(state) {
			return state, nil
		}
		if k.owning.Load() || state != nil && last != nil && (state.Durable.LSN() > last.Durable.LSN() || state.Term == last.Term && state.Counter > last.Counter+1) {
			moved, last = time.Now(), state
		}
		if last = cmp.Or(last, state); time.Since(moved) > k.options.Patience {
			return nil, &BehindError{cmp.Or(failure, k.stalled(ctx))}
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-k.done:
			return nil, &BehindError{cmp.Or(k.err, context.Canceled)}
		case <-changed:
		case <-poll:
		}
	}
}

// poll reads another owner's checkpoint. One from before a gap says nothing of
// the present log, whose LSNs may have gone back.
func (k *Keeper) poll(ctx context.Context) (*clickhouse.State, error) {
	ctx, cancel := context.WithTimeout(ctx, k.options.Patience)
	defer cancel()
	state, err := k.sides.Archive.Load(ctx, k.polled.Load())
	if err != nil || state == nil {
		return nil, err
	}
	k.polled.Store(state)
	if head, err := k.source.Head(ctx); err != nil || state.Durable.LSN() > head {
		return nil, err
	}
	return state, nil
}

func (k *Keeper) stalled(ctx context.Context) error {
	err := fmt.Errorf("the process that runs the pipeline has made no progress for %s", k.options.Patience)
	if entry, _ := ledger.Read(ctx, k.source.DB, k.source.Name); entry != nil && cmp.Or(entry.Apply.Error, entry.Capture.Error) != "" {
		return fmt.Errorf("%w; its last error: %s", err, cmp.Or(entry.Apply.Error, entry.Capture.Error))
	}
	if writer := k.source.OldestWriter(ctx); writer != "" {
		return fmt.Errorf("%w; it may be waiting for %s", err, writer)
	}
	return fmt.Errorf("%w; see whether `pgsilt run` is stopped or stuck", err)
}
