// Package pipeline keeps the archive current. One process at a time owns a
// pipeline; any other follows the owner's checkpoints, and takes over if it goes.
// With a relay the pipeline has two halves, each owned by itself: a Carrier and a Keeper.
package pipeline

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
	"github.com/pgsilt/pgsilt/sink/jetstream"
)

// Options says how a half is run.
type Options struct {
	// Forever makes it try again after any failure, instead of giving up after a few.
	Forever bool
	// Resumes lets it go on with a pipeline that was suspended.
	Resumes bool
	// ForReader keeps it from setting up again a pipeline that was torn down.
	ForReader bool
	// Patience is how long to wait for another process that makes no progress.
	Patience time.Duration
	// Revive, if set, restarts the archive's server if it has died.
	Revive func(context.Context) error
	// Relay is nil if the keeper reads the slot itself.
	Relay *jetstream.Relay
}

// relayPatience is how long the relay may be silent or full. It outlasts a standby's taking over.
func (o Options) relayPatience() time.Duration { return max(o.Patience, 3*capture.IdleFrameEvery) }

// Keeper writes the archive, whenever nobody else does.
type Keeper struct {
	worker
	carrier *Carrier
	sides   *proof.Sides
	feed    feed
	// polled is the latest state that was read from the archive.
	polled atomic.Pointer[clickhouse.State]
	// batcher is the latest session's.
	batcher atomic.Pointer[sink.Batcher]
	// failed is what ended the last session, if that was a write.
	failed *failedWrite
}

// failedWrite is a write of rows that lie beyond a checkpoint, and so will never count.
type failedWrite struct {
	repeat func(context.Context) error
	beyond checkpoint.Checkpoint
}

// awaitWrites fails for as long as the write that ended the last session does.
// Each session that is cut short leaves an epoch in every later checkpoint, so none begins until it can get further.
func (k *Keeper) awaitWrites(ctx context.Context) error {
	if k.failed == nil {
		return nil
	}
	current, err := k.sides.Archive.Current(ctx, &k.failed.beyond)
	if err == nil && current {
		err = k.failed.repeat(ctx)
	}
	if err == nil {
		k.failed = nil
	}
	return err
}

// Start starts a keeper, which shares its fate with a carrier unless that is nil. Close it.
func Start(ctx context.Context, sides *proof.Sides, carrier *Carrier, options Options) *Keeper {
	k := &Keeper{worker: worker{source: capture.NewSource(sides.DB, sides.Config), half: ledger.Apply, options: options}, carrier: carrier, sides: sides}
	k.start(ctx, func(ctx context.Context, spell *spell) error {
		defer k.feed.set(nil)
		s := newSession(k, spell)
		defer s.release()
		if err := s.rest(ctx); err != nil {
			return err
		}
		if err := k.awaitWrites(ctx); err != nil {
			return err
		}
		if err := s.open(ctx); err != nil {
			return err
		}
		err := s.run(ctx)
		if s.applier.unwritten != nil && s.tracker.failed == nil { // else the storage may not have been made for it
			k.failed = &failedWrite{s.applier.unwritten, s.tracker.state.Checkpoint}
		}
		return err
	}, k.abandon)
	if carrier != nil {
		go func() {
			if err := carrier.Wait(); err != nil {
				k.stop(&interruption{err})
			}
		}()
	}
	return k
}

// Streaming reports whether this process owns the pipeline and has set it up.
func (k *Keeper) Streaming() bool { return k.feed.latest() != nil }

// Drain stops its carrier, if this process runs both halves, and archives all that the slot has been told of. The relay can then go without a gap.
func (k *Keeper) Drain(ctx context.Context) error {
	batcher := k.batcher.Load()
	if k.carrier == nil || !k.carrier.owning.Load() || batcher == nil || !k.Streaming() {
		return nil
	}
	if err := k.carrier.Close(); err != nil {
		return err
	}
	confirmed := checkpoint.LSN(k.carrier.confirmed.Load())
	batcher.Await(confirmed)
	_, err := k.await(ctx, func(s *clickhouse.State) bool { return s.Durable.LSN() >= confirmed })
	return err
}

// Close stops the keeper, and then its carrier, in good order.
func (k *Keeper) Close() error {
	err := k.worker.Close()
	return cmp.Or(err, k.closeCarrier())
}

func (k *Keeper) closeCarrier() error {
	if k.carrier == nil {
		return nil
	}
	return k.carrier.Close()
}

// abandon drops the slot of a pipeline that has failed before archiving
// anything. It would hold the source's log for nothing.
func (k *Keeper) abandon(ctx context.Context) error {
	_ = k.closeCarrier() // Close tells of its failure
	state, err := k.sides.Archive.Load(ctx, nil)
	if err != nil || state == nil || k.sides.Config.Follows() || len(state.Whole) > 0 ||
		slices.ContainsFunc(state.Catalog.Segments, func(s *schema.Segment) bool { return s.Loaded }) {
		return nil // with the archive out of reach, the slot may be all that has the changes
	}
	entry, err := ledger.Read(ctx, k.source.DB, k.source.Name)
	if err != nil || entry == nil || entry.Archive != state.Catalog.Archive {
		return err
	}
	owner, err := ledger.OwnWhole(ctx, k.source.DB, k.source.Name)
	if owner == nil {
		return err
	}
	defer owner.Release(ctx)
	return k.source.DropSlot(ctx)
}
