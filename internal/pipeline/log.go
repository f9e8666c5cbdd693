package pipeline

import (
	"cmp"
	"context"
	"fmt"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/preflight"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// log is where a session gets the source's changes: the slot, or the relay.
type log interface {
	// claim shuts out any former owner, before the archive's state is read.
	claim(ctx context.Context) error
	// resume says why the log does not go on from the checkpoint, or returns "".
	resume(ctx context.Context, now capture.Origin) (gap string, err error)
	// renew returns an LSN near the head from which it has everything.
	renew(ctx context.Context) (checkpoint.LSN, capture.Origin, error)
	// read feeds the decoder until ctx ends or it fails.
	read(ctx context.Context, decoder *capture.Decoder) error
	// passed is called now and then while it reads, and with last after that, to release what the archive has.
	passed(ctx context.Context, last bool) error
	close()
}

// slotLog reads the slot itself.
type slotLog struct{ *session }

func (l slotLog) claim(ctx context.Context) error {
	if got, err := l.owner.Take(ctx, ledger.Capture.Lock(l.source.Name)); !got {
		return cmp.Or[error](err, problem.New("another process moves this pipeline's log to a relay, and this config has none", "give both the same config"))
	}
	// A former owner that has lost the slot can confirm nothing more.
	if err := l.source.Evict(ctx, capture.ChunkSlots); err != nil {
		return err
	}
	return l.source.Free(ctx)
}

func (l slotLog) resume(ctx context.Context, now capture.Origin) (string, error) {
	l.tracker.state.Catalog.Relay = schema.Relay{}
	return preflight.Gap(ctx, l.source, &l.tracker.state, now, false)
}

func (l slotLog) renew(ctx context.Context) (lsn checkpoint.LSN, origin capture.Origin, err error) {
	l.tracker.state.Catalog.Relay = schema.Relay{}
	lsn, err = l.source.Renew(ctx, func() error {
		_, err := l.watcher.readPublished(ctx, false)
		return err
	})
	if err == nil {
		origin, err = l.source.Origin(ctx)
	}
	return lsn, origin, err
}

func (l slotLog) read(ctx context.Context, decoder *capture.Decoder) error {
	return (&capture.Reader{Source: l.source, Consumer: decoder, Durable: l.tracker.Durable, Progress: l.sides.Progress, Workers: l.sides.Config.Copy.Workers}).Run(ctx)
}

func (l slotLog) passed(ctx context.Context, last bool) error {
	if !last {
		return nil // the reader sees to it
	}
	if err := l.source.Advance(ctx, l.tracker.Durable()); err != nil {
		return fmt.Errorf("confirming the archive's position: %w", err)
	}
	return nil
}

func (slotLog) close() {}
