package feed

import (
	"context"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// stride is how much of the log a consumer takes at a time.
const stride = 256 << 20

// Next is how far a consumer at a point goes in one step.
func (f *Feed) Next(from checkpoint.Point) checkpoint.Point {
	head := f.Head()
	if from.Epoch < f.State.Since || from.LSN.Behind(head.LSN) <= stride {
		return head
	}
	next := f.State.Point(from.LSN + stride)
	for _, g := range f.State.Catalog.Gaps {
		if to, _ := checkpoint.ParseLSN(g.To); f.inside(g, next) {
			next = f.State.Point(to)
		}
	}
	return next
}

// Follow is every consumer's loop. It calls step until that reports that it has reached the head, and again whenever the head has moved.
// With once it returns on reaching the head that the archive had when it began.
func Follow(ctx context.Context, archive *clickhouse.Archive, once bool, step func(*Feed) (done bool, err error)) error {
	var (
		state   *clickhouse.State
		reached checkpoint.Point
	)
	for moved := time.Now(); ; {
		var err error
		if state, err = archive.Load(ctx, state); err != nil {
			return err
		}
		if state != nil && len(state.Visible) > 0 && state.Visible.End() != reached {
			f, err := Open(ctx, archive, state)
			for done := false; !done && err == nil; {
				done, err = step(f)
			}
			if err != nil {
				return err
			}
			reached, moved = f.Head(), time.Now()
		}
		if once {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(max(time.Since(moved)/4, 25*time.Millisecond), 250*time.Millisecond)):
		}
	}
}
