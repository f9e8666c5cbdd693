package pipeline

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/internal/toast"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// filler knows of the reconcile that is under way.
type filler struct {
	toast.Filler
	reconciling atomic.Pointer[announcement]
}

type announcement struct {
	lsn      checkpoint.LSN
	segments []schema.SegmentID
	done     chan struct{}
}

func (f *filler) Announce(lsn checkpoint.LSN, segments []schema.SegmentID) (done func()) {
	a := &announcement{lsn, segments, make(chan struct{})}
	f.reconciling.Store(a)
	return func() {
		f.reconciling.Store(nil)
		close(a.done)
	}
}

func (a *applier) fill(ctx context.Context, rows []*change.Row) error {
	for len(rows) > 0 {
		slice := rows
		// A row that follows a reconcile waits for it. Were it a miss instead, a
		// busy table would need another reconcile, and another, for ever.
		if r := a.fills.reconciling.Load(); r != nil {
			i := slices.IndexFunc(slice, func(row *change.Row) bool { return row.LSN >= r.lsn && slices.Contains(r.segments, row.Segment) })
			if i == 0 {
				if err := a.await(ctx, r, rows[0]); err != nil {
					return err
				}
				continue
			}
			if i > 0 {
				slice = slice[:i]
			}
		}
		if err := a.fillSlice(ctx, slice); err != nil {
			return err
		}
		rows = rows[len(slice):]
	}
	return nil
}

// await commits up to row, which is as far as the reconcile needs, and waits for it.
func (a *applier) await(ctx context.Context, r *announcement, row *change.Row) error {
	if err := a.advance(ctx, row.LSN, row.Micros, nil); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-r.done:
		return nil
	}
}

func (a *applier) fillSlice(ctx context.Context, rows []*change.Row) error {
	a.mu.Lock()
	a.doubt()
	cut, doubted := clickhouse.Cut{Bounds: a.state.Durable, Void: slices.Clone(a.state.Void)}, map[schema.SegmentID]bool{}
	for _, s := range a.state.Catalog.Segments {
		doubted[s.ID] = !s.Trusted() && s.State != schema.Unproven
	}
	a.mu.Unlock()

	if err := a.fills.Fill(ctx, cut, rows, doubted); err != nil {
		return a.forgoRows(ctx, rows, err)
	}
	return nil
}
