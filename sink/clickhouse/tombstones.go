package clickhouse

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Reserve gives the first of a run of positions in a reconcile.
type Reserve func(count uint64) change.Position

// Vacate appends a tombstone for every selected row.
func (a *Archive) Vacate(ctx context.Context, s Selection, reserve Reserve) error {
	return a.bury(ctx, s, a.selection(s, keyOf(layoutOf(s.Shape))), change.Move, reserve)
}

// VacateDamaged does so for the rows of a multiset whose values are not those that their key was made from, and for their twins.
// No delete could name them, as its key is made from the values.
func (a *Archive) VacateDamaged(ctx context.Context, s Selection, reserve Reserve) error {
	block, values, damaged := codec.NewBlock(s.Shape), make([][]byte, len(s.Shape.Columns)), map[string]bool{}
	var hash []byte
	err := a.numbered(ctx, nil, block, a.selection(s, names(block.Columns())), func(row int, tuple []byte) error {
		err := schema.SplitTuple(tuple, values)
		if hash = block.Hash(hash[:0], values); !bytes.Equal(hash, block.StoredHash(row)) {
			damaged[string(block.StoredHash(row))] = true
		}
		return err
	})
	if err != nil {
		return err
	}
	for some := range slices.Chunk(slices.Collect(maps.Keys(damaged)), 100_000) {
		s.keys = fmt.Sprintf("%s IN (SELECT reinterpretAsUInt128(unhex(arrayJoin([%s]))))", names(block.Key()), join(some, func(hash string) string { return fmt.Sprintf("'%x'", hash) }))
		if err := a.Vacate(ctx, s, reserve); err != nil {
			return err
		}
	}
	return nil
}

// Again says which rows may be old ones that were written again.
type Again struct {
	Segments []schema.SegmentID
	// From, if set, takes only those from that LSN on. Since, if set, takes only those that reconciles wrote from that epoch on.
	From  checkpoint.LSN
	Since checkpoint.Epoch
	// Ignored lists columns in which they may differ.
	Ignored []schema.ColumnID
	Below   uint64 // with Since, the ordinal from which rows were reinstated, not found in the source
}

// Revive cancels those rows of old that were written again, unchanged, in the same layout.
func (a *Archive) Revive(ctx context.Context, old Selection, among Again, reserve Reserve) error {
	block := codec.NewBlock(old.Shape)
	// The hash that is a multiset's key covers the ignored columns too.
	byKey := len(old.Shape.Key) > 0 || among.Ignored == nil
	compared := slices.DeleteFunc(block.Columns(), func(c codec.Named) bool {
		return !byKey && c == block.Key()[0] || slices.ContainsFunc(among.Ignored, func(id schema.ColumnID) bool { return c.Name == codec.Name(id) })
	})
	key, value := names(block.Key()), hashOf(names(compared))+" AS _value"
	again := fmt.Sprintf(" FROM %s WHERE _segment IN %s AND NOT _replaces AND _lsn >= %d AND %s",
		a.stored(rowsTable(old.Shape.Layout)), array(among.Segments), among.From, old.Cut.condition())
	if among.Since != 0 {
		again += fmt.Sprint(" AND _xid = 0 AND _epoch >= ", among.Since, " AND _seq < ", among.Below)
	}
	if byKey {
		old.keys = fmt.Sprintf("(%s) IN (SELECT %[1]s%s)", key, again)
	}
	const numbered = "SELECT *, row_number() OVER (PARTITION BY _value) AS _nth FROM (%s)" // so that twins pair off
	return a.bury(ctx, old, fmt.Sprintf("SELECT * FROM ("+numbered+") WHERE (_value, _nth) IN ("+numbered+")",
		a.selection(old, "_segment, "+key+", "+value), "SELECT "+value+again), old.cancellation(), reserve)
}

// InsertedAt narrows the selection to the keys that one transaction inserted.
func (a *Archive) InsertedAt(s Selection, epoch checkpoint.Epoch, lsn checkpoint.LSN) Selection {
	s.keys = fmt.Sprintf("(%s) IN (SELECT %[1]s FROM %s WHERE _segment = %d AND NOT _replaces AND _epoch = %d AND _lsn = %d)",
		names(codec.NewBlock(s.Shape).Key()), a.stored(rowsTable(s.Shape.Layout)), s.Segment, epoch, lsn)
	return s
}

// Retire appends a tombstone that keeps each selected row.
func (a *Archive) Retire(ctx context.Context, s Selection, reserve Reserve) error {
	return a.bury(ctx, s, a.selection(s, keyOf(layoutOf(s.Shape))), change.Retire, reserve)
}

// bury appends, in the open epoch, a tombstone for each key that a query gives.
func (a *Archive) bury(ctx context.Context, s Selection, keys string, op change.Op, reserve Reserve) error {
	count, err := a.number(ctx, "SELECT count() AS n FROM ("+keys+")")
	if err != nil || count == 0 {
		return err
	}
	at := reserve(count)
	return a.exec(ctx, fmt.Sprintf(`
		INSERT INTO %s (%s, _epoch, _lsn, _seq, _xid, _committed_at, _op)
		SELECT %[2]s, %d, %d, %d + rowNumberInAllBlocks(), 0, fromUnixTimestamp64Micro(toInt64(%d)), %d FROM (%s)`,
		a.stored(rowsTable(s.Shape.Layout)), keyOf(layoutOf(s.Shape)), s.Cut.Bounds.Epoch(), uint64(at.LSN), at.Seq, at.Micros, op, keys))
}

// Sweep has the server delete, in its own time, the rows of a reconcile that is void.
func (a *Archive) Sweep(ctx context.Context, layout schema.LayoutID, void checkpoint.LSN) error {
	return a.exec(ctx, fmt.Sprintf("ALTER TABLE %s DELETE WHERE _lsn = %d AND _xid = 0", a.stored(rowsTable(layout)), void))
}
