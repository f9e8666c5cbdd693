package pipeline

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/progress"
)

// Carrier moves the log from the slot to the relay, whenever nobody else does. It needs no archive.
type Carrier struct {
	worker
	config   *config.Config
	progress *progress.Display
	// confirmed is what the slot was told when a spell ended in good order.
	confirmed atomic.Uint64
}

// Carry starts a carrier. Close it.
func Carry(ctx context.Context, db *pg.DB, c *config.Config, display *progress.Display, options Options) *Carrier {
	options.Revive = nil
	carrier := &Carrier{worker: worker{source: capture.NewSource(db, c), half: ledger.Capture, options: options}, config: c, progress: display}
	carrier.start(ctx, func(ctx context.Context, spell *spell) error {
		return (&haul{spell: spell, carrier: carrier}).run(ctx)
	}, func(context.Context) error { return nil })
	return carrier
}

// CatchUp returns once the relay has all that the log has now, and says how far that is.
func (c *Carrier) CatchUp(ctx context.Context) (checkpoint.LSN, error) {
	marker, err := c.source.Mark(ctx, change.Request{})
	for moved, last := time.Now(), checkpoint.LSN(0); err == nil; err = sleep(ctx, 50*time.Millisecond) {
		slot, err := c.source.Slot(ctx)
		if err != nil || slot.Confirmed >= marker && !slot.Lost {
			return slot.Confirmed, err
		}
		if c.owning.Load() || slot.Confirmed != last {
			moved, last = time.Now(), slot.Confirmed
		}
		select {
		case <-c.done:
			return 0, cmp.Or(c.err, context.Canceled)
		default:
		}
		if time.Since(moved) > c.options.relayPatience() {
			return 0, silence(ctx, c.source, c.options.relayPatience())
		}
	}
	return 0, err
}
