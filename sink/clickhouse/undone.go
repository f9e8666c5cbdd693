package clickhouse

import (
	"context"
	"fmt"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/codec"
)

// latestByReceipt selects, for each receipt within a cut, the last ending that has it, as latest, with its reason and position.
func (a *Archive) latestByReceipt(cut Cut) string {
	return fmt.Sprintf(`SELECT argMax(record, %[1]s) AS latest, argMax(reason, %[1]s) AS latest_reason, max(%[1]s) AS latest_position
		FROM %[2]s WHERE JSONHas(record, 'receipt') AND %[3]s
		GROUP BY JSONExtractRaw(record, 'receipt', 'id'), JSONExtractString(record, 'receipt', 'time')`, position, a.stored(endingsTable), cut.condition())
}

// StandingReceipts returns the newest of the source's receipts for archived rows, but for those that it has undone.
func (a *Archive) StandingReceipts(ctx context.Context, cut Cut, limit int) ([]*change.Receipt, error) {
	return decoded[*change.Receipt](ctx, a, fmt.Sprintf(`SELECT JSONExtractRaw(latest, 'receipt') FROM (%s)
		WHERE latest_reason NOT IN (%s) AND JSONExtractString(latest, 'receipt', 'mode') != '%s' ORDER BY latest_position DESC LIMIT %d`,
		a.latestByReceipt(cut), reasonList([]change.Reason{change.Undone, change.Discarded}), change.RestoreUndone, limit))
}

// LastEndings returns, by the key of their receipts, the endings that are the last word on a receipt and have the given reason.
func (a *Archive) LastEndings(ctx context.Context, cut Cut, reason change.Reason) (map[string]change.Ending, error) {
	endings, err := decoded[change.Ending](ctx, a, fmt.Sprintf("SELECT latest FROM (%s) WHERE latest_reason = '%s'", a.latestByReceipt(cut), reason))
	if err != nil {
		return nil, err
	}
	byKey := map[string]change.Ending{}
	for _, e := range endings {
		byKey[e.Receipt.Key()] = e
	}
	return byKey, nil
}

// Yield cancels those rows of old whose keys are among another selection's, in the same layout.
func (a *Archive) Yield(ctx context.Context, old, to Selection, reserve Reserve) error {
	key := names(codec.NewBlock(old.Shape).Key())
	old.keys = fmt.Sprintf("(%s) IN (%s)", key, a.selection(to, key))
	return a.bury(ctx, old, a.selection(old, keyOf(layoutOf(old.Shape))), old.cancellation(), reserve)
}

// cancellation is the tombstone that takes the selected rows out of the view.
func (s Selection) cancellation() change.Op {
	if s.Kept != nil {
		return change.Recall
	}
	return change.Return
}

// Reinstate makes the rows that a restore inserted at a place stand with the values that it gave them, whatever has happened to them since.
// Current selects what stands of them now. Those that have been deleted by retention since are recalled first.
func (a *Archive) Reinstate(ctx context.Context, current Selection, restored checkpoint.Point, reserve Reserve) error {
	block, table := codec.NewBlock(current.Shape), a.stored(rowsTable(current.Shape.Layout))
	columns := names(block.Columns())
	then := current
	then.Cut.Bounds = current.Cut.Bounds.UpTo(checkpoint.Point{Epoch: restored.Epoch, LSN: restored.LSN + 1})
	want, err := a.Sum(ctx, then, func() {})
	if err != nil {
		return err
	}
	got, err := a.Sum(ctx, current, func() {})
	if err != nil || got == want {
		return err
	}
	retiredAgain := fmt.Sprintf("SELECT %s FROM %s WHERE _replaces AND _op = 'retire' AND _segment = %d AND %s > %s AND %s AND %s",
		keyOf(layoutOf(current.Shape)), table, current.Segment, position, Place{restored.Epoch, restored.LSN + 1, 0}.sql(), current.Cut.condition(), current.keys)
	if err := a.bury(ctx, current, retiredAgain, change.Recall, reserve); err != nil {
		return err
	}
	if err := a.Vacate(ctx, current, reserve); err != nil {
		return err
	}
	at := reserve(want.Rows)
	return a.exec(ctx, fmt.Sprintf(`INSERT INTO %s (_segment, %s, _epoch, _lsn, _seq, _xid, _committed_at, _op)
		SELECT _segment, %[2]s, %d, %d, %d + rowNumberInAllBlocks(), 0, fromUnixTimestamp64Micro(toInt64(%d)), 'insert' FROM (%s)`,
		table, columns, current.Cut.Bounds.Epoch(), uint64(at.LSN), at.Seq, at.Micros, a.selection(then, "_segment, "+columns)))
}
