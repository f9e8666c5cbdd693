package purge

import (
	"context"
	"slices"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Exchange gives the archive and another shelf each other's holds and erasures, and applies those that are new to the archive.
func (p *Purger) Exchange(ctx context.Context, other Shelf) error {
	if err := p.Share(ctx, other); err != nil {
		return err
	}
	if err := Copy(ctx, other, p.Archive.LegalRecords()); err != nil {
		return err
	}
	return p.Reapply(ctx)
}

// Share gives a shelf the archive's holds and erasures.
func (p *Purger) Share(ctx context.Context, to Shelf) error {
	own := p.Archive.LegalRecords()
	recorded, err := namesOn(ctx, own)
	if err != nil {
		return err
	}
	if err := p.recordHolds(ctx, recorded); err != nil {
		return err
	}
	if err := p.recordErasures(ctx, recorded); err != nil {
		return err
	}
	return Copy(ctx, own, to)
}

// Release ends a hold. The record comes first, or the hold's own record would put it in force again.
func (p *Purger) Release(ctx context.Context, hold clickhouse.Hold) error {
	own, name := p.Archive.LegalRecords(), holdName(hold)
	if err := writeRecord(ctx, own, releaseOf(name), legalRecord{}); err != nil {
		return err
	}
	if err := own.Remove(ctx, name); err != nil {
		return err
	}
	return p.Archive.DropHold(ctx, hold)
}

func (p *Purger) recordHolds(ctx context.Context, recorded nameSet) error {
	holds, err := p.Archive.Holds(ctx)
	if err != nil {
		return err
	}
	for _, hold := range holds {
		name := holdName(hold)
		if recorded[name] || recorded[releaseOf(name)] || !p.knows(hold.Table) {
			continue
		}
		record := legalRecord{Table: refTo(p.State.Catalog.Table(hold.Table)), Hold: &hold}
		if err := writeRecord(ctx, p.Archive.LegalRecords(), name, record); err != nil {
			return err
		}
	}
	return nil
}

func (p *Purger) recordErasures(ctx context.Context, recorded nameSet) error {
	purges, err := p.Archive.Purges(ctx)
	if err != nil {
		return err
	}
	for i, purge := range purges {
		if purge.Kind != clickhouse.Erasure || recorded[erasureName(purge)] || !p.knows(purge.Table) {
			continue
		}
		e, err := p.describeErasure(ctx, purge, purges[:i], purges[i+1:])
		if err != nil {
			return err
		}
		record := legalRecord{Table: refTo(p.State.Catalog.Table(purge.Table)), Erasure: e}
		if err := writeRecord(ctx, p.Archive.LegalRecords(), erasureName(purge), record); err != nil {
			return err
		}
	}
	return nil
}

func (p *Purger) describeErasure(ctx context.Context, purge clickhouse.Purge, earlier, later []clickhouse.Purge) (e *erasure, err error) {
	t := p.State.Catalog.Table(purge.Table)
	e = &erasure{Purge: purge}
	e.Purge.Condition = "" // a hash would confirm a guess at it
	e.Cleared = slices.ContainsFunc(earlier, func(other clickhouse.Purge) bool {
		return other.Table == t.ID && other.Kind == clickhouse.Clearing
	})
	superseded := slices.ContainsFunc(later, func(other clickhouse.Purge) bool {
		return other.Table == t.ID && other.Kind == clickhouse.Erasure && other.Done && other.Reapplied == ""
	})
	switch {
	case !purge.Done:
		e.Runs, err = p.Archive.DoomedRuns(ctx, purge.ID, t)
	case !superseded:
		// Format 1 kept one list for all of a table's erasures. The last gets it, as a copy that lacks any of them lacks that one.
		e.Runs, err = p.Archive.ErasedRuns(ctx, t)
	}
	if err != nil {
		return nil, err
	}
	e.Receipts, err = p.receiptsAmong(ctx, e.Runs)
	return e, err
}

// receiptsAmong returns the places of the receipts that are in one transaction with any of the runs.
func (p *Purger) receiptsAmong(ctx context.Context, runs []clickhouse.Run) (map[string]clickhouse.Place, error) {
	transactions := map[checkpoint.Point]bool{}
	for _, run := range runs {
		transactions[run.Point()] = true
	}
	endings, err := p.Archive.Endings(ctx, clickhouse.Durable(&p.State.Checkpoint), change.Thinned, change.Restored)
	places := map[string]clickhouse.Place{}
	for _, e := range endings {
		at := clickhouse.Place{Epoch: e.Epoch, LSN: e.LSN, Seq: e.Seq}
		if e.Receipt != nil && !e.Receipt.Echo && transactions[at.Point()] {
			places[e.Receipt.Key()] = at
		}
	}
	return places, err
}
