package reconcile

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// A source that goes back in time, by a failover or a recovery, undoes removals
// and restores. The archive then has receipts that the source lacks.

// undone returns a test for those receipts, and the archive's endings that have any receipt.
func (r *Reconciler) undone(ctx context.Context, state *clickhouse.State) (func(*change.Receipt) bool, []change.Ending, error) {
	entry, err := ledger.Read(ctx, r.Source.DB, r.Source.Log)
	if err != nil || entry == nil {
		return nil, nil, err
	}
	endings, err := r.Sides.Archive.Endings(ctx, clickhouse.Durable(&state.Checkpoint), change.Retired, change.Thinned, change.Returned, change.Restored)
	if err != nil {
		return nil, nil, err
	}
	held := map[string]bool{}
	err = ledger.Receipts(ctx, r.Source.DB, state.Catalog.Signer(), func(receipt *change.Receipt) error {
		held[receipt.Key()] = true
		return nil
	})
	return func(receipt *change.Receipt) bool { return !held[receipt.Key()] && receipt.Time.After(entry.Since) }, endings, err
}

// The transaction at the end of a gap has the receipts from the gap first, and from these ordinals on what a rewind calls for.
const redoneOrdinals, undoneOrdinals = 1 << 38, 1 << 39

// beforeStart adds to the transaction at the end of a gap. Its cut has its own rows, so that none is retired twice.
func (r *Reconciler) beforeStart(state *clickhouse.State, start checkpoint.LSN, ordinal uint64) *transaction {
	t := &transaction{Reconciler: r, lsn: start, time: time.Now().UTC().Truncate(time.Microsecond), catalog: state.Catalog}
	t.cut = clickhouse.Cut{Bounds: state.Durable.At(start), Void: state.Void}
	t.seq.Store(ordinal)
	return t
}

// KeepRestored retires again the rows whose restore is undone, or a repair would take them for deleted. It writes
// just before start, the first position after a gap, and calls thinned for each segment concerned. It reports whether any receipt is undone.
func (r *Reconciler) KeepRestored(ctx context.Context, state *clickhouse.State, start checkpoint.LSN, thinned func(schema.SegmentID)) (rewound bool, err error) {
	undone, endings, err := r.undone(ctx, state)
	if err != nil {
		return false, err
	}
	t := r.beforeStart(state, start, undoneOrdinals)
	saved, err := r.Sides.Archive.Receipts(ctx, t.cut)
	if err != nil {
		return false, err
	}
	var notes []change.Ending
	for i, e := range endings {
		if !undone(e.Receipt) {
			continue
		}
		if saved(e.Receipt) {
			notes = append(notes, change.Ending{Position: t.reserve(1), Reason: change.Undone, Receipt: e.Receipt, Reversible: e.Receipt.Mode.Removes()})
		}
		if rewound = true; e.Reason != change.Returned && e.Reason != change.Restored {
			continue
		}
		if saved(e.Receipt) {
			if err := t.reinstateRetired(ctx, e, endings[i+1:]); err != nil {
				return false, err
			}
		}
		for _, s := range t.catalog.Where(func(s *schema.Segment) bool { return s.Table == e.Segment.Table && s.Layout != 0 }) {
			if kept, err := t.keep(ctx, s, e, saved(e.Receipt)); err != nil {
				return false, err
			} else if kept {
				thinned(s.ID)
			}
		}
	}
	return rewound, r.Sides.Archive.End(ctx, t.cut.Bounds.Epoch(), notes)
}

// keep retires what a restore put into a segment, with a receipt of the archive's own.
// What the other server did to those rows afterwards is undone with the restore.
func (t *transaction) keep(ctx context.Context, s *schema.Segment, restore change.Ending, newlyUndone bool) (bool, error) {
	archive, table := t.Sides.Archive, t.catalog.Table(s.Table)
	rows := archive.InsertedAt(clickhouse.Selection{Shape: table.Shape(s), Segment: s.ID, Cut: t.cut}, restore.Epoch, restore.LSN)
	if newlyUndone {
		if err := archive.Reinstate(ctx, rows, checkpoint.Point{Epoch: restore.Epoch, LSN: restore.LSN}, t.reserve); err != nil {
			return false, err
		}
	}
	sum, err := archive.Sum(ctx, rows, func() {})
	if err != nil || sum.Rows == 0 {
		return false, err
	}
	slog.Warn("the source has lost rows that were restored, so the archive keeps them as retired", "table", s.Name, "rows", sum.Rows)
	ending := change.Ending{Position: t.reserve(1), Reason: change.Thinned, Receipt: &change.Receipt{
		ID: restore.Receipt.ID, Time: t.time, Mode: change.RestoreUndone, Segment: s.ID, OID: s.OID,
		Table: table.Name.String(), Name: s.Name.String(), Bound: s.Bound, Rows: sum.Rows, Digest: sum.String(),
	}}
	ending.Outline(table, s)
	if err := archive.Retire(ctx, rows, t.reserve); err != nil {
		return false, err
	}
	return true, archive.End(ctx, t.cut.Bounds.Epoch(), []change.Ending{ending})
}

// reinstateRetired gives back their restored values to the rows of partitions that were removed again after a restore.
func (t *transaction) reinstateRetired(ctx context.Context, restore change.Ending, later []change.Ending) error {
	archive := t.Sides.Archive
	for _, e := range later {
		if e.Reason != change.Retired || e.Segment.Table != restore.Segment.Table || e.Shape == nil {
			continue
		}
		rows := archive.InsertedAt(clickhouse.Selection{Shape: e.Shape, Segment: e.Segment.ID, Cut: t.cut}, restore.Epoch, restore.LSN)
		if err := archive.Reinstate(ctx, rows, checkpoint.Point{Epoch: restore.Epoch, LSN: restore.LSN}, t.reserve); err != nil {
			return err
		}
	}
	return nil
}

// PairOff cancels the retired rows whose removal is undone, and which the repairs after the gap have found again, unchanged.
func (r *Reconciler) PairOff(ctx context.Context, state *clickhouse.State) error {
	undone, all, err := r.undone(ctx, state)
	if err != nil {
		return err
	}
	again, err := r.Sides.Archive.LastEndings(ctx, clickhouse.Durable(&state.Checkpoint), change.Redone)
	if err != nil {
		return err
	}
	lsn, err := r.Source.Mark(ctx, change.Request{})
	if err != nil {
		return err
	}
	// A restore that fell into a gap may not have cancelled its rows.
	bridged := map[schema.SegmentID]bool{}
	for _, e := range all {
		bridged[e.Segment.ID] = bridged[e.Segment.ID] || e.Reason == change.Restored && e.LSN.Between()
	}
	endings := slices.DeleteFunc(slices.Clone(all), func(e change.Ending) bool { return !undone(e.Receipt) && !bridged[e.Segment.ID] })
	t := &transaction{Reconciler: r, lsn: lsn, time: state.Time}
	concerned := state.Catalog.Where(func(s *schema.Segment) bool {
		return s.Layout != 0 && slices.ContainsFunc(endings, func(e change.Ending) bool { return e.Segment.Table == s.Table })
	})
	replaced := takenBack(state.Catalog)
	write := func(ctx context.Context) error {
		t.cut.Void = slices.Concat(t.cut.Void, replaced)
		for _, table := range t.catalog.Tables {
			standing := redone(&state.Checkpoint, table, all, again)
			for _, old := range retiredBy(table, endings) {
				if err := t.cancel(ctx, old, slices.Concat(standing, t.removedBefore(old, all, undone))); err != nil {
					return err
				}
			}
		}
		return nil
	}
	return t.atomically(ctx, state, concerned, write, func(s *clickhouse.State) {
		c := s.Catalog
		s.Void = append(s.Void, replaced...)
		c.PairOffs = slices.DeleteFunc(slices.Clone(c.PairOffs), func(p schema.PairOff) bool { return p.Epoch >= c.OpenGap().Rewound })
		c.PairOffs = append(c.PairOffs, schema.PairOff{Epoch: uint32(t.cut.Bounds.Epoch()), LSN: uint64(lsn.Before())})
		c.OpenGap().Rewound = 0
	})
}

// removedBefore lists the source's own removals of a partition that another server had again, and removed too. They have only the rows that are still retired.
func (t *transaction) removedBefore(old clickhouse.Selection, all []change.Ending, undone func(*change.Receipt) bool) (own []clickhouse.Removal) {
	i := slices.IndexFunc(all, func(e change.Ending) bool {
		return e.Reason == change.Retired && e.Segment.ID == old.Segment && undone(e.Receipt)
	})
	if i < 0 {
		return nil
	}
	for _, e := range all {
		if e.Reason != change.Retired || e.Segment.ID == old.Segment || undone(e.Receipt) || !e.Receipt.Concerns(&all[i].Segment) {
			continue
		}
		returned := slices.ContainsFunc(all, func(later change.Ending) bool {
			return later.Reason == change.Returned && later.Segment.ID == e.Segment.ID
		})
		if !returned {
			own = append(own, clickhouse.Removal{Rows: clickhouse.Selection{Shape: e.Shape, Segment: e.Segment.ID, Table: old.Table, Cut: t.withOwnRows()}})
		}
	}
	return own
}

// retiredBy selects, but for the cut, the rows of a table that endings have retired and that nothing has cancelled.
func retiredBy(table *schema.Table, endings []change.Ending) (all []clickhouse.Selection) {
	for _, e := range endings {
		if e.Reason == change.Retired && e.Segment.Table == table.ID {
			all = append(all, clickhouse.Selection{Shape: e.Shape, Segment: e.Segment.ID, Table: table})
		}
	}
	for _, run := range clickhouse.Thinnings(table, endings) {
		run.Kept.Latest = true
		all = append(all, clickhouse.Selection{Shape: run.Shape, Segment: run.Segment.ID, Table: table, Kept: &run.Kept})
	}
	return all
}

// cancel takes an undone removal's rows out of the view, where the source has them again or a standing removal has their keys.
func (t *transaction) cancel(ctx context.Context, old clickhouse.Selection, standing []clickhouse.Removal) error {
	old.Cut = t.withOwnRows()
	for _, removal := range standing {
		if removal.Rows.Shape.Layout != old.Shape.Layout {
			continue
		}
		if err := t.Sides.Archive.Yield(ctx, old, removal.Rows, t.reserve); err != nil {
			return err
		}
	}
	again := clickhouse.Again{Segments: t.open(old.Shape.Layout), Since: checkpoint.Epoch(t.catalog.OpenGap().Rewound), Below: undoneOrdinals}
	// The source may have gone back to before a column was added.
	for _, column := range old.Shape.Columns {
		if old.Table.Column(column.ID).Dropped {
			again.Ignored = append(again.Ignored, column.ID)
		}
	}
	return t.Sides.Archive.Revive(ctx, old, again, t.reserve)
}
