package clickhouse

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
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

// UpTo is the cut just after the transaction at a past position.
func UpTo(c *checkpoint.Checkpoint, epoch checkpoint.Epoch, lsn checkpoint.LSN) Cut {
	return Cut{Bounds: c.Durable[:epoch].At(lsn + 1), Void: c.Void}
}

func counts(bounds, void string) string {
	return fmt.Sprintf("_lsn < arrayElement(%s, _epoch) AND NOT has(%s, _lsn)", bounds, void)
}

func (c Cut) condition() string { return counts(array(c.Bounds), array(c.Void)) }

// all is condition, with the cut's time.
func (c Cut) all() string {
	if c.Until == 0 {
		return c.condition()
	}
	return fmt.Sprintf("%s AND toUnixTimestamp64Micro(_committed_at) <= %d", c.condition(), c.Until)
}

// unseen is true of the versions that the cut's snapshot does not see.
func (c Cut) unseen() string {
	s := c.Snapshot
	return fmt.Sprintf("_epoch >= %d AND (_xid >= %d OR has(%s, _xid) OR (_xid = 0 AND _lsn >= %d))", c.Since, s.Xmax, array(s.Running), s.LSN)
}

// of is the condition for some segments' versions.
func (c Cut) of(segments ...schema.SegmentID) string {
	where := fmt.Sprintf("_segment IN %s AND %s", array(segments), c.all())
	if c.Snapshot != nil {
		where += " AND NOT (" + c.unseen() + ")"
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

// Place is a position with its epoch.
type Place struct {
	Epoch checkpoint.Epoch `json:"epoch"`
	LSN   checkpoint.LSN   `json:"lsn"`
	Seq   uint64           `json:"seq"`
}

func placeOf(n proto.UInt128) Place {
	return Place{checkpoint.Epoch(n.High >> 40), checkpoint.LSN(n.High<<24 | n.Low>>40), n.Low & (1<<40 - 1)}
}

// Point is the point just before its transaction.
func (p Place) Point() checkpoint.Point { return checkpoint.Point{Epoch: p.Epoch, LSN: p.LSN} }

// Compare orders places.
func (p Place) Compare(other Place) int {
	return cmp.Or(p.Point().Compare(other.Point()), cmp.Compare(p.Seq, other.Seq))
}

func (p Place) sql() string {
	return strings.NewReplacer("_epoch", fmt.Sprint(p.Epoch), "_lsn", fmt.Sprint(uint64(p.LSN)), "_seq", fmt.Sprint(p.Seq)).Replace(position)
}

// Kept selects, instead of the rows that stand, versions that tombstones have
// kept: a retirement keeps the version before it, and so does a delete under on_delete: keep.
type Kept struct {
	// By is the tombstones' operation. If To is set, they lie between From and To.
	By       change.Op
	From, To Place
	// Latest takes only the one that a recall would cancel.
	Latest bool
	// Ever takes those that were recalled since, too.
	Ever bool
}

// reading says which rows a SELECT is to give. The zero value gives those that stand.
type reading struct {
	// keepDeleted makes a delete keep its version, as a retirement does.
	keepDeleted bool
	// kept asks for only these kept versions.
	kept *Kept
	// hidden, if set, asks for all kept versions as well as the rows that stand where it is false.
	hidden string
}

// wantedAlias is true, among the columns that newest selects, of the rows that it gives.
const wantedAlias = "_wanted_version"

// newest selects columns from the rows that the versions which satisfy where come to.
//
// Most rows never change, so instead of grouping all versions it joins them to
// the few keys that did, each with the first position that still stands. Those
// are quick to find because _replaces leads the sorting key.
func (a *Archive) newest(layout *schema.Layout, columns, where string, r reading) string {
	table, key, multiset := a.stored(rowsTable(layout.ID)), keyOf(layout), len(layout.Key) == 0
	if r.kept != nil && r.kept.Ever || r.kept == nil && r.hidden == "" {
		where += " AND _op != 'recall'"
	}
	trigger := "_replaces"
	if multiset {
		trigger += " AND NOT " + isRow
	}
	if r.hidden != "" { // a row that was only ever retired shows as it is, so the join need not grow with retention
		trigger += " AND (_op != 'retire' OR " + r.hidden + ")"
	}
	changed := fmt.Sprintf("(%s) IN (SELECT %[1]s FROM %s WHERE %s AND %s)", key, table, trigger, where)
	first, more := "max("+position+")", ""
	switch {
	case multiset:
		// Twins cannot be told apart, so as many of the latest stand as the
		// running count leaves. It stops at zero: a delete can find no row after a gap.
		more = fmt.Sprintf(`%s, arrayFilter(s -> s.2 < %d, _steps) AS _twins,
			arrayCumSumNonNegative(arrayMap(s -> multiIf(s.2 < %[2]d, 1, s.2 = %d, 0, -1), _steps))[-1] AS _left`, steps, change.Delete, change.Recall)
		first = "if(_left = 0, bitNot(toUInt128(0)), _twins[-_left].1)"
	case r.kept != nil || r.hidden != "":
		changed, more, first = "_replaces AND "+changed, steps, fmt.Sprintf("maxIf(%s, _op != 'recall')", position)
	default:
		changed = trigger
	}
	wanted := "(ifNull(_first, 0) = 0 OR " + position + " >= _first)" // the first test spares most rows the wide arithmetic
	isKept := "arrayExists(span -> span.1 <= " + position + " AND " + position + " < span.2, _spans)"
	if r.kept != nil {
		more, wanted = more+r.spans(multiset), isKept
	} else if r.hidden != "" {
		more, wanted = more+r.spans(multiset), fmt.Sprintf("(%s AND NOT (%s) OR %s)", wanted, r.hidden, isKept)
	}
	return fmt.Sprintf(`SELECT %s FROM (SELECT * FROM %s WHERE %s AND %s) AS version
		LEFT ANY JOIN (
			SELECT %s, %s AS _first%s
			FROM %[2]s WHERE %[8]s AND %[4]s GROUP BY %[5]s
		) AS changed USING (%[5]s) WHERE (%[9]s) AS `+wantedAlias,
		columns, table, isRow, where, key, first, more, changed, wanted)
}

// steps lists a key's changes in order, each as its position and its operation.
const steps = ", arraySort(groupArray((" + position + ", toInt8(_op)))) AS _steps"

// spans gives _spans, the stretches of positions in which a key's kept versions lie.
//
// A tombstone keeps what lies between it and the change before it. Going
// backwards, each recall cancels the next keeping tombstone that is met.
func (r reading) spans(multiset bool) string {
	keeping := []change.Op{change.Retire, change.Recall}
	if r.keepDeleted {
		keeping = append(keeping, change.Delete)
	}
	kept := fmt.Sprintf(`arrayFilter((s, recalls) -> s.3 != %d AND recalls = 0, _back,
		arrayShiftRight(arrayCumSumNonNegative(arrayMap(s -> if(s.3 = %[1]d, 1, -1), _back)), 1))`, change.Recall)
	if k := r.kept; k != nil {
		if k.Latest && !multiset {
			kept = "arraySlice(" + kept + ", 1, 1)"
		}
		pick := fmt.Sprintf("s.3 = %d", k.By)
		if k.To != (Place{}) {
			pick += fmt.Sprintf(" AND s.2 >= %s AND s.2 <= %s", k.From.sql(), k.To.sql())
		}
		kept = fmt.Sprintf("arrayFilter(s -> %s, %s)", pick, kept)
	}
	if multiset { // any twins will do, so it takes those just before the ones that stand
		kept = fmt.Sprintf("[(if((length(%s) AS _count) = 0, _first, _twins[-toInt64(_left + _count)].1), _first)]", kept)
	}
	return fmt.Sprintf(`, arrayReverse(arrayFilter(s -> s.3 IN (%s),
		arrayZip(arrayShiftRight(arrayFill((at, op) -> op != %d, _steps.1, _steps.2), 1), _steps.1, _steps.2))) AS _back, %s AS _spans`,
		join(keeping, func(op change.Op) string { return fmt.Sprint(op) }), change.Recall, kept)
}
