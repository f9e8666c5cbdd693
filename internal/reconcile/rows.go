package reconcile

import (
	"cmp"
	"context"
	"math/big"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// transaction is one reconcile.
type transaction struct {
	*Reconciler
	snapshot *pg.Snapshot
	lsn      checkpoint.LSN
	time     time.Time
	segments []schema.SegmentID

	catalog *schema.Catalog
	cut     clickhouse.Cut
	seq     atomic.Uint64
	done    []*schema.Segment
	// byID has the segments that it copies or repairs.
	byID map[schema.SegmentID]*schema.Segment
	// undoneSegments has the retired segments whose removal the source lacks.
	undoneSegments map[schema.SegmentID]bool
	writers        pool
}

// reserve returns the first of count positions in the transaction.
func (t *transaction) reserve(count uint64) change.Position {
	return change.Position{LSN: t.lsn.Before(), Seq: t.seq.Add(count) - count + 1, Micros: t.time.UnixMicro()}
}

// clearWay cancels the few rows that the stream has brought to segments that have never been copied. They are copied like the rest.
func (t *transaction) clearWay(ctx context.Context, segments []*schema.Segment) error {
	segments = slices.DeleteFunc(slices.Clone(segments), func(s *schema.Segment) bool { return s.Loaded })
	occupied, err := t.Sides.Archive.Occupied(ctx, segments)
	if err != nil {
		return err
	}
	byLayout := map[schema.LayoutID][]schema.SegmentID{}
	for _, s := range segments {
		if occupied[s.ID] {
			byLayout[s.Layout] = append(byLayout[s.Layout], s.ID)
		}
	}
	for _, ids := range byLayout {
		if err := t.Sides.Archive.VacateAll(ctx, t.catalog.Shape(t.byID[ids[0]]), ids, t.cut, t.reserve); err != nil {
			return t.blame(ids[0], err)
		}
	}
	return nil
}

// load copies a segment that has never been copied, in one pass. With share, a small one's rows may wait to be sent with others'.
func (t *transaction) load(ctx context.Context, pair *proof.Pair, share bool) (uint64, error) {
	var rows atomic.Uint64
	copying := func(uint64) change.Op { return change.Copy }
	err := pair.ReadSource(ctx, "copying", func(int) proof.Rows {
		if share && pair.Scan.Small() {
			return t.writers.take(t, pair, &rows, copying)
		}
		return t.writer(ctx, pair, &rows, copying)
	})
	return rows.Load(), err
}

// marks says, by ordinal, which rows of a range are to be written.
type marks struct{ missing, changed big.Int }

func (m *marks) op(ordinal uint64) change.Op {
	switch {
	case m.missing.Bit(int(ordinal)) == 1:
		return change.Insert
	case m.changed.Bit(int(ordinal)) == 1:
		return change.Update
	}
	return 0
}

// mend appends only the difference.
func (t *transaction) mend(ctx context.Context, pair *proof.Pair) (uint64, error) {
	digests, err := pair.Digest(ctx)
	if err != nil || digests.Equal() {
		return 0, err
	}
	if len(pair.Shape.Key) == 0 {
		if err := t.Sides.Archive.VacateDamaged(ctx, pair.Selection, t.reserve); err != nil {
			return 0, err
		}
		pair.Cut = t.withOwnRows()
	}
	var rows atomic.Uint64
	wanted, deletes := map[int]*marks{}, t.writer(ctx, pair, &rows, nil)
	err = pair.Diff(ctx, func(d *proof.Difference) error {
		if d.Kind == proof.Extra {
			key, err := d.Key()
			if err != nil {
				return err
			}
			return deletes.add(change.Delete, key)
		}
		if wanted[d.Part] == nil {
			wanted[d.Part] = &marks{}
		}
		set := &wanted[d.Part].missing
		if d.Kind == proof.Changed {
			set = &wanted[d.Part].changed
		}
		set.SetBit(set, int(d.Ordinal), 1)
		return nil
	})
	unsent := deletes.Close()
	if err != nil || unsent != nil {
		return 0, cmp.Or(err, unsent)
	}
	err = pair.ReadSource(ctx, "repairing", func(part int) proof.Rows {
		if wanted[part] == nil {
			return nil
		}
		return t.writer(ctx, pair, &rows, wanted[part].op)
	})
	return rows.Load(), err
}
