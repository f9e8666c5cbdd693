package purge

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Reapply carries out the legal records that the archive has and does not reflect, as when it is a backup from before them.
// One for a table that the archive does not have waits until it does.
func (p *Purger) Reapply(ctx context.Context) error {
	if err := p.ReapplyHolds(ctx); err != nil {
		return err
	}
	names, err := namesOn(ctx, p.Archive.LegalRecords())
	if err != nil || len(names) == 0 {
		return err
	}
	purges, err := p.Archive.Purges(ctx)
	if err != nil {
		return err
	}
	for _, purge := range purges {
		delete(names, erasureName(purge))
	}
	for _, name := range names.sorted() {
		if !strings.HasPrefix(name, erasurePrefix) {
			continue
		}
		if err := p.reapplyErasure(ctx, name); err != nil {
			return err
		}
	}
	// Any other unfinished purge may be under way in the process that has the lease.
	return p.finish(ctx, func(purge clickhouse.Purge) bool { return purge.Reapplied != "" })
}

// ReapplyHolds is Reapply for holds and releases only. It takes nothing out of the archive.
func (p *Purger) ReapplyHolds(ctx context.Context) error {
	own := p.Archive.LegalRecords()
	names, err := namesOn(ctx, own)
	if err != nil || len(names) == 0 {
		return err
	}
	holds, err := p.Archive.Holds(ctx)
	if err != nil {
		return err
	}
	var inForce []clickhouse.Hold
	for _, hold := range holds {
		name := holdName(hold)
		delete(names, name)
		if !names[releaseOf(name)] {
			inForce = append(inForce, hold)
		} else if err := p.Archive.DropHold(ctx, hold); err != nil {
			return err
		}
	}
	for _, name := range names.sorted() {
		if !strings.HasPrefix(name, holdPrefix) || names[releaseOf(name)] {
			continue
		}
		record, _, err := readRecord(ctx, own, name)
		if err != nil {
			return err
		}
		t, hold := record.Table.in(p.State.Catalog), *record.Hold
		if t == nil {
			continue
		}
		hold.Table = t.ID
		if slices.ContainsFunc(inForce, func(other clickhouse.Hold) bool { return other.Table == t.ID && other.Name == hold.Name }) {
			continue // it follows when that one is released
		}
		if err := p.Archive.SaveHold(ctx, hold); err != nil {
			return err
		}
		inForce = append(inForce, hold)
	}
	return nil
}

// Holds returns those in force. One that is newer than the archive can name columns that are still to come.
// Those are left out, and as its condition then fails, nothing is taken.
func (j *job) Holds(ctx context.Context) ([]clickhouse.Hold, error) {
	holds, err := j.Purger.Archive.Holds(ctx)
	for _, hold := range holds {
		known := len(j.State.Catalog.Table(hold.Table).Columns)
		maps.DeleteFunc(hold.Columns, func(id schema.ColumnID, _ string) bool { return int(id) > known })
	}
	return holds, err
}

// reapplyErasure marks what an erasure took and records it as unfinished, just as the erasure itself did.
func (p *Purger) reapplyErasure(ctx context.Context, name string) error {
	record, _, err := readRecord(ctx, p.Archive.LegalRecords(), name)
	if err != nil {
		return err
	}
	t := record.Table.in(p.State.Catalog)
	if t == nil {
		return nil
	}
	purge := record.Erasure.Purge
	slog.Info("applying an erasure that is newer than this copy of the archive", "record", purge.ID, "table", t.Name)
	marks, err := p.Archive.OpenMarks(ctx, purge.ID, clickhouse.Durable(&p.State.Checkpoint))
	if err != nil {
		return err
	}
	if err := marks.MarkErased(ctx, record.Erasure.Runs); err != nil {
		return err
	}
	if record.Erasure.Cleared {
		// The same rows can have earlier versions here, which `history` had taken before the erasure could name them.
		if err := marks.Widen(ctx, clickhouse.Doomed, lives, t); err != nil {
			return err
		}
		if err := marks.Condemn(ctx, clickhouse.Doomed, lives, clickhouse.Doomed, t); err != nil {
			return err
		}
	}
	purge.Table, purge.Reapplied, purge.Done = t.ID, name, false
	purge.First, purge.Last = p.notBeyondEnd(purge.First), p.notBeyondEnd(purge.Last)
	return p.Archive.SavePurges(ctx, purge.ID, map[schema.TableID]*clickhouse.Purge{t.ID: &purge})
}

// notBeyondEnd keeps a mark within this copy's feed. The epochs that follow its checkpoint will not be those of the copy that made the mark.
func (p *Purger) notBeyondEnd(mark clickhouse.Mark) clickhouse.Mark {
	end := p.State.Durable.End()
	if mark.Point().Compare(end) > 0 {
		mark.Place = clickhouse.Place{Epoch: end.Epoch, LSN: end.LSN}
	}
	return mark
}
