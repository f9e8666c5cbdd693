package pipeline

import (
	"context"
	"errors"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// When ClickHouse refuses one table's rows, the stream goes on without them, and a repair fetches them from the source later.

// repairable reports whether a repair could make up for changes to a table that are left out now.
// It could not once rows have left the source: by a removal that the archive has yet to reach, or by a leader's at any time.
func (s *session) repairable(ctx context.Context, state *clickhouse.State, table *schema.Table) (bool, error) {
	if s.sides.Config.Follows() {
		return false, nil
	}
	saved, err := s.sides.Archive.Receipts(ctx, clickhouse.Durable(&state.Checkpoint))
	if err != nil {
		return false, err
	}
	repairable := true
	err = ledger.Receipts(ctx, s.source.DB, state.Catalog.Archive, func(r *change.Receipt) error {
		segment := state.Catalog.Relation(r.OID)
		if !saved(r) && (r.Table == table.Name.String() || segment != nil && segment.Table == table.ID) {
			repairable = false
		}
		return nil
	})
	return repairable, err
}

// forgo leaves the rows of some segments of one table to a repair, if the error in storing them allows that. Otherwise it returns an error.
func (a *applier) forgo(ctx context.Context, table schema.TableID, misses map[schema.SegmentID]sink.Miss, refusal error) error {
	if !clickhouse.Lasting(refusal) {
		return refusal
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	repairable, err := a.repairable(ctx, &a.state, a.state.Catalog.Table(table))
	if err != nil || !repairable {
		return errors.Join(refusal, err)
	}
	for id, miss := range misses {
		a.misses[id] = sink.Miss{LSN: miss.LSN, Reason: clickhouse.Cause(refusal)}
	}
	return nil
}

func missesIn(block *sink.Block) map[schema.SegmentID]sink.Miss {
	misses := map[schema.SegmentID]sink.Miss{}
	for row := range block.Rows() {
		misses[schema.SegmentID(block.Segment.Uint(row))] = sink.Miss{LSN: checkpoint.LSN(block.LSN.Uint(row))}
	}
	return misses
}

// forgoRows is forgo for rows of any tables.
func (a *applier) forgoRows(ctx context.Context, rows []*change.Row, refusal error) error {
	byTable := map[schema.TableID]map[schema.SegmentID]sink.Miss{}
	for _, row := range rows {
		if byTable[row.Shape.Table] == nil {
			byTable[row.Shape.Table] = map[schema.SegmentID]sink.Miss{}
		}
		byTable[row.Shape.Table][row.Segment] = sink.Miss{LSN: row.LSN}
	}
	for table, misses := range byTable {
		if err := a.forgo(ctx, table, misses, refusal); err != nil {
			return err
		}
	}
	return nil
}
