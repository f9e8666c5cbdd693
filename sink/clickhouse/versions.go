package clickhouse

import (
	"fmt"
	"strings"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// This file is the one place that says which versions count and which is a
// row's newest. The views, the proof, repair and restore all go through it.

// Cut selects the versions that a read takes into account.
type Cut struct {
	Bounds checkpoint.Bounds
	Void   []checkpoint.LSN
	// Snapshot, if set, keeps only the transactions that it sees. Commit order
	// is not visibility order, so no LSN could stand in for it. Epochs before
	// Since are kept whole: their transaction ids may be from another history.
	Snapshot *pg.Visibility
	Since    uint32
	// Until, if set, keeps only what was committed by then, in microseconds.
	Until int64
}

// Durable is the cut at a checkpoint's durable position.
func Durable(c *checkpoint.Checkpoint) Cut { return Cut{Bounds: c.Durable, Void: c.Void} }

func counts(bounds, void string) string {
	return fmt.Sprintf("_lsn < arrayElement(%s, _epoch) AND NOT has(%s, _lsn)", bounds, void)
}

func (c Cut) condition() string { return counts(array(c.Bounds), array(c.Void)) }

// unseen is true of the versions that the cut's snapshot does not see.
func (c Cut) unseen() string {
	s := c.Snapshot
	return fmt.Sprintf("_epoch >= %d AND (_xid >= %d OR has(%s, _xid) OR (_xid = 0 AND _lsn >= %d))", c.Since, s.Xmax, array(s.Running), s.LSN)
}

// of is the condition for one segment's versions.
func (c Cut) of(segment schema.SegmentID) string {
	where := fmt.Sprintf("_segment = %d AND %s", segment, c.condition())
	if c.Snapshot != nil {
		where += " AND NOT (" + c.unseen() + ")"
	}
	if c.Until != 0 {
		where += fmt.Sprintf(" AND toUnixTimestamp64Micro(_committed_at) <= %d", c.Until)
	}
	return where
}

const (
	isRow = "_op IN ('copy', 'insert', 'update')"
	// position orders versions. It has 24 bits for the epoch and 40 for the ordinal.
	position = "bitShiftLeft(toUInt128(_epoch), 104) + bitShiftLeft(toUInt128(_lsn), 40) + _seq"
)

func rowsTable(id schema.LayoutID) string { return fmt.Sprint("rows_", id) }

func keyOf(layout *schema.Layout) string {
	_, key := codec.Storage(layout)
	return "_segment, " + strings.Join(key, ", ")
}

// newest selects columns from the rows that stand once the versions that
// satisfy where have been applied. With keepDeleted, a delete leaves its row.
//
// Most rows never change, so instead of grouping all versions it joins them to
// the few keys that did, each with the first position that still stands. Those
// are quick to find because _replaces leads the sorting key.
func (a *Archive) newest(layout *schema.Layout, columns, where string, keepDeleted bool) string {
	table, key := a.stored(rowsTable(layout.ID)), keyOf(layout)
	first, changed := "max("+position+")", "_replaces"
	stands := "(_epoch, _lsn, _seq) >= (ifNull(_first_epoch, 0), ifNull(_first_lsn, 0), ifNull(_first_seq, 0))"
	more := ""
	switch {
	case len(layout.Key) == 0:
		// Twins cannot be told apart, so as many of the latest stand as the
		// running count leaves. It stops at zero: a delete can find no row after a gap.
		removes := "NOT " + isRow
		if keepDeleted {
			removes, where = "_op IN ('move', 'return')", where+" AND _op != 'delete'"
		}
		changed = fmt.Sprintf("(%s) IN (SELECT %[1]s FROM %s WHERE _replaces AND %s AND %s)", key, table, removes, where)
		more = fmt.Sprintf(`, arraySort(groupArray((%s, if(%s, -1, 1)))) AS _steps, arrayCumSumNonNegative(_steps.2)[-1] AS _left`, position, removes)
		first = "if(_left = 0, bitNot(toUInt128(0)), arrayFilter(s -> s.2 > 0, _steps)[-_left].1)"
	case keepDeleted:
		// A delete spares the version between it and the change before it, unless restore took that row back.
		more = fmt.Sprintf(`, arraySort(groupArray((%s, toString(_op)))) AS _steps, arrayFilter((span, op, next) -> op = 'delete' AND next != 'return',
			arrayZip(arrayShiftRight(_steps.1, 1), _steps.1), _steps.2, arrayShiftLeft(_steps.2, 1)) AS _spared`, position)
		stands = "(" + stands + " OR arrayExists(span -> span.1 <= " + position + " AND " + position + " < span.2, _spared))"
	}
	return fmt.Sprintf(`SELECT %s FROM (SELECT * FROM %s WHERE %s AND %s) AS version
		LEFT ANY JOIN (
			SELECT %s, %s AS _first, toUInt32(bitShiftRight(_first, 104)) AS _first_epoch, toUInt64(bitShiftRight(_first, 40)) AS _first_lsn,
				bitAnd(toUInt64(_first), 0xFFFFFFFFFF) AS _first_seq%s
			FROM %[2]s WHERE %[8]s AND %[4]s GROUP BY %[5]s
		) AS changed USING (%[5]s) WHERE %[9]s`,
		columns, table, isRow, where, key, first, more, changed, stands)
}
