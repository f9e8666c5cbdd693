package reconcile

import (
	"context"
	"log/slog"
	"slices"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// A row that has left PostgreSQL stays in the archive. If it comes back
// unchanged, it is there twice until the old one is cancelled.

// withOwnRows is the transaction's cut with what it has written so far.
func (t *transaction) withOwnRows() clickhouse.Cut {
	return clickhouse.Cut{Bounds: t.cut.Bounds, Void: slices.DeleteFunc(slices.Clone(t.cut.Void), func(l checkpoint.LSN) bool { return l == t.lsn.Before() })}
}

// awaitsPairOff reports whether a retired relation is back because its removal is undone.
func (t *transaction) awaitsPairOff(s *schema.Segment) bool { return t.undoneSegments[s.Revives] }

// findUndone prepares for awaitsPairOff.
func (t *transaction) findUndone(ctx context.Context, state *clickhouse.State, due []*schema.Segment) error {
	gap := state.Catalog.OpenGap()
	if gap == nil || gap.Rewound == 0 || !slices.ContainsFunc(due, func(s *schema.Segment) bool { return s.Revives != 0 }) {
		return nil
	}
	undone, endings, err := t.undone(ctx, state)
	t.undoneSegments = map[schema.SegmentID]bool{}
	for _, e := range endings {
		if e.Reason == change.Retired && undone(e.Receipt) {
			t.undoneSegments[e.Segment.ID] = true
		}
	}
	return err
}

// revive does that for a retired relation that has come back.
func (t *transaction) revive(ctx context.Context, s *schema.Segment) error {
	shape, err := t.Owner.Shape(ctx, s.Revives)
	if err != nil || shape == nil || shape.Layout != s.Layout {
		return err
	}
	return t.Sides.Archive.Revive(ctx, clickhouse.Selection{Shape: shape, Segment: s.Revives, Cut: t.withOwnRows()}, clickhouse.Again{Segments: []schema.SegmentID{s.ID}}, t.reserve)
}

// Fold does that for partitions that someone else took out, and whose rows were written
// again: splitting, merging or rebuilding a partition by hand. It needs no snapshot.
func (r *Reconciler) Fold(ctx context.Context, state *clickhouse.State, unproven []*schema.Segment) error {
	lsn, err := r.Source.Mark(ctx, change.Request{})
	if err != nil {
		return err
	}
	t := &transaction{Reconciler: r, lsn: lsn, time: state.Time}
	return t.atomically(ctx, state, unproven, func(ctx context.Context) error {
		for _, s := range t.catalog.Where(func(s *schema.Segment) bool { return s.Fold && slices.Contains(t.segments, s.ID) }) {
			old := clickhouse.Selection{Shape: t.catalog.Shape(s), Segment: s.ID, Cut: t.cut}
			before := t.seq.Load()
			err := r.Sides.Archive.Revive(ctx, old, clickhouse.Again{Segments: t.open(s.Layout), From: checkpoint.LSN(s.Left)}, t.reserve)
			if clickhouse.Rejected(err) && t.seq.Load() == before { // such as for lack of memory; nothing is lost
				slog.Warn("cannot tell whether its rows were written again, so they may show twice", "table", s.Name, "cause", err)
			} else if err != nil {
				return err
			}
		}
		return nil
	}, func(state *clickhouse.State) {
		for _, s := range state.Catalog.Where(func(s *schema.Segment) bool { return slices.Contains(t.segments, s.ID) }) {
			s.Fold, s.Left, s.Checked = false, uint64(lsn), t.time // so that no new row cancels two
		}
	})
}

// open lists a layout's open segments.
func (t *transaction) open(layout schema.LayoutID) (ids []schema.SegmentID) {
	for _, s := range t.catalog.Where(func(s *schema.Segment) bool { return s.Layout == layout && s.Open() }) {
		ids = append(ids, s.ID)
	}
	return ids
}
