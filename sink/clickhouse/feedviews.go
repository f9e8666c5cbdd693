package clickhouse

import (
	"fmt"
	"strings"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/schema"
)

var windowByParameters = window{counts: countsUntil, micros: "{after:Int64}", floor: "{floor:UInt64}",
	from: "(bitShiftLeft(toUInt128({epoch:UInt32}), 104) + bitShiftLeft(toUInt128({floor:UInt64}), 40))"}

func touchedName(layout *schema.Layout) string { return fmt.Sprint(InnerPrefix, "touched_", layout.ID) }

// touchedView is the long part of both changesViews, which ClickHouse would be slow to parse twice.
func (a *Archive) touchedView(t *schema.Table, layout *schema.Layout) object {
	return a.inner(touchedName(layout), a.touched(t, layout, storedNames(layout)+lifetimeMarks, windowByParameters))
}

// changesView selects the table's changes, and among all changes the application's messages, in a window that is given by parameters.
func (a *Archive) changesView(t *schema.Table, net bool) string {
	w := windowByParameters
	const arguments = "(bounds = {bounds:Array(UInt64)}, void = {void:Array(UInt64)}, until = {until:Int64}, epoch = {epoch:UInt32}, floor = {floor:UInt64}, after = {after:Int64})"
	const marks = ", _at, _tie, _after, _kind, _by, _when"
	all := a.union(t, t.Layouts, refuse, func(layout *schema.Layout, columns string) string {
		return "SELECT " + columns + marks + ", '' AS _name, '' AS _content FROM (" + images(layout, storedNames(layout), "SELECT * FROM "+a.stored(touchedName(layout))+arguments, w, net) + ")"
	})
	columns, notes := viewColumns(t), fmt.Sprintf("%s WHERE %s AND %s", a.stored(notesTable), w.counts, w.has())
	_, types := viewTypes(t, t.Layouts)
	sides, more := make([]string, 2), ""
	if !net {
		none := join(columns, func(c viewColumn) string { return "defaultValueOfTypeName(" + literal(types[codec.Name(c.id)]) + ")" })
		all += fmt.Sprintf(" UNION ALL SELECT %s, %s, 0, 2, 0, _xid, toUnixTimestamp64Micro(_committed_at), name, content FROM %s AND _seq > 0", none, position, notes)
		more = ", if(op = 'message', _prefix, NULL) AS prefix, if(op = 'message', _text, NULL) AS content"
	}
	for side := range sides {
		sides[side] = join(columns, func(c viewColumn) string {
			return fmt.Sprintf("anyIf(CAST(v%d, %s), _after = %d) AS s%[3]d_%[1]d", c.id, literal(codec.Optional(types[codec.Name(c.id)])), side)
		})
	}
	named := func(side int, prefix string) string {
		return join(columns, func(c viewColumn) string { return fmt.Sprintf("s%d_%d AS %s", side, c.id, identifier(prefix+c.name)) })
	}
	changed := join(columns, func(c viewColumn) string {
		return fmt.Sprintf("if(op = 'update' AND toString(tuple(s0_%d)) != toString(tuple(s1_%[1]d)), %s, '')", c.id, literal(c.name))
	})
	return fmt.Sprintf(`SELECT multiIf(_sides = 4, 'message', _sides = 3, 'update', _sides = 2, 'insert', _how = %d, 'retire', 'delete') AS op,
			concat(%s, '/', %s) AS lsn, bitAnd(toUInt64(_at), 0xFFFFFFFFFF) AS seq, _xid AS xid, fromUnixTimestamp64Micro(_micros, 'UTC') AS time,
			nullIf(_origin, '') AS origin, %s, %s, arrayFilter(name -> name != '', [%s]) AS changed%s
		FROM (SELECT _at, _tie, groupBitOr(bitShiftLeft(1, _after)) AS _sides, any(_kind) AS _how, any(_by) AS _xid, any(_when) AS _micros,
			any(_name) AS _prefix, any(_content) AS _text, %s FROM (%s) GROUP BY _at, _tie) AS _changes
		LEFT ANY JOIN (SELECT %s AS _begin, name AS _origin FROM %s AND _seq = 0) AS _origins ON bitShiftLeft(bitShiftRight(_at, 40), 40) = _begin
		ORDER BY _at, _tie`, change.Retire, hexOf("toUInt32(bitShiftRight(_at, 72))"), hexOf("toUInt32(bitShiftRight(_at, 40))"),
		named(0, "before."), named(1, "after."), changed, more, strings.Join(sides, ", "), all, position, notes)
}

func hexOf(number string) string { return "replaceRegexpOne(hex(" + number + "), '^0(.)', '\\\\1')" }

// feedView calls a changesView between two LSNs or times, and refuses if it would give only a part of what happened between them.
func (a *Archive) feedView(t *schema.Table, inner string) string {
	const from, to = "{from:String}", "{to:String}"
	lsn := func(text, otherwise string) string {
		return lsnOf(fmt.Sprintf("if(%s, %s, '%s')", isLSN(text), text, otherwise))
	}
	micros := func(text, otherwise string) string {
		unnamed := isLSN(text) + " OR " + text + " = 'now'"
		return fmt.Sprintf("if(%s, %s, %s)", unnamed, otherwise, microsOf(fmt.Sprintf("if(%s, '2000-01-01', %s)", unnamed, text)))
	}
	floor, after, marks := fmt.Sprintf("if(%s, %s + 1, 0)", isLSN(from), lsn(from, "0")), micros(from, "0"), a.marks()
	epoch := fmt.Sprintf("if(%s, greatest(%s.3, arrayLastIndex(b -> b < %s, %[2]s.1) + 1), 0)", isLSN(from), marks, floor)
	resync := fmt.Sprintf("resync needed: the archive does not have every change to %s from there on; see `pgsilt position`", t.Name)
	guards := a.fromState(fmt.Sprintf(`throwIf(%s = 0 OR if(%s, %[1]s > %[3]s, %s > %s), %s) +
		throwIf(%s >= JSONExtractUInt(c, 'visible', -1) OR %s > %s, 'the archive has not reached that LSN or time; write to = \'now\' for all that it has') +
		throwIf(%[3]s > %[10]s + 1 OR %[5]s > %[11]s, 'from is later than to')`,
		wholeSince(t, "lsn"), isLSN(from), floor, wholeSince(t, "micros"), after, literal(resync),
		lsn(to, "0"), micros(to, "0"), microsOf("JSONExtractString(c, 'shown')"), lsn(to, forever), micros(to, forever)))
	blind := fmt.Sprintf("if(%s, _last.1 >= %s.3 AND (_first.1 < %[2]s.3 OR _first.2 < %[3]s) AND %[3]s <= _last.2, _first.3 <= %[4]s AND %[4]s < _last.3)",
		isLSN(from), marks, floor, after)
	return fmt.Sprintf("SELECT * FROM %s(%s, until = %s, epoch = %s, floor = %s, after = %s) WHERE %s = 0 AND %s",
		a.stored(inner), a.upTo(lsn(to, forever)), constant(micros(to, forever)), constant(epoch), constant(floor), constant(after), guards, a.unpurged(t, blind, resync))
}

var spanColumns = []codec.Definition{{Name: "_valid_from", Type: timeType}, {Name: "_valid_to", Type: codec.Optional(timeType)},
	{Name: "_retired_at", Type: codec.Optional(timeType)}, {Name: "_row_hash", Type: "String"}}

// spansView selects each version with the time in which the table's view had it. So a retired one stays valid until its row is back in PostgreSQL.
func (a *Archive) spansView(t *schema.Table) string {
	return a.union(t, t.Layouts, refuse, func(layout *schema.Layout, columns string) string {
		undoing := "_op = 'recall'"
		if len(layout.Key) > 0 {
			undoing = "_op IN ('recall', 'retire')"
		}
		recalls := fmt.Sprintf("SELECT (%s) AS _key, %s AS _next, if(_op = 'recall', toUnixTimestamp64Micro(_committed_at), 0) AS _recalled FROM %s WHERE _replaces AND %s AND %s",
			keyOf(layout), position, a.stored(rowsTable(layout.ID)), undoing+" AND "+a.keysOf(layout, "_replaces AND _op = 'recall'"), countsByParameter)
		return fmt.Sprintf(`WITH multiIf(NOT (%s), _end_at, _end_reason = '', ifNull(_recalled, 0), _closer_op = %d, _closed_at, _over.4) AS _until
			SELECT %s, fromUnixTimestamp64Micro(_born_at, 'UTC') AS _valid_from, fromUnixTimestamp64Micro(nullIf(_until, 0), 'UTC') AS _valid_to,
				fromUnixTimestamp64Micro(if(_end_op = %d, _end_at, NULL), 'UTC') AS _retired_at, hex(%s) AS _row_hash
			FROM (%s) AS _spans ASOF LEFT JOIN (%s) AS _recalls ON (%s) = _key AND _end < _next`,
			keptBy(t), change.Return, columns, change.Retire, hashOf(storedNames(layout)), a.allLifetimes(t, layout, countsByParameter, "true"), recalls, keyOf(layout))
	})
}
