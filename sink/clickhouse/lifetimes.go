package clickhouse

import (
	"fmt"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// This file is the one place that says when each version began and ceased to be
// what PostgreSQL had. The feed, the __versions view and purges all go through it.

// never is the position of what has not happened.
const never = "bitNot(toUInt128(0))"

// stays selects, for each of a table's segments that has ended or left, the stretches of positions in which it was part of the table.
func (a *Archive) stays(t *schema.Table, counts string) string {
	return fmt.Sprintf(`SELECT _stay_segment, _turns[_i] AS _open, _turns[_i + 1] AS _close, _turns[_i + 2] AS _over FROM (
		SELECT segment AS _stay_segment, arrayConcat([(toUInt128(0), 'back', toUInt64(0), toInt64(0))],
			arraySort(groupArray((%s, reason, JSONExtractUInt(record, 'xid'), micros)))) AS _turns
		FROM %s AND %s GROUP BY segment
	) ARRAY JOIN arrayEnumerate(_turns) AS _i WHERE _turns[_i].2 = 'back'`, position, a.turns(t, change.Returned), counts)
}

// turns is the endings at which all of a segment's rows leave or enter the table, with the names that rows have for a place.
func (a *Archive) turns(t *schema.Table, more ...change.Reason) string {
	return fmt.Sprintf("(SELECT *, fromUnixTimestamp64Micro(micros, 'UTC') AS _committed_at FROM %s) WHERE table_id = %d AND reason IN (%s)",
		a.stored(endingsTable), t.ID, reasonList(append(more, change.Retired, change.Truncated, change.Superseded, change.Left, change.Back)))
}

// closers selects the changes that can end a version. Those of a multiset end its oldest twin, if it has any, so all of a key must be in scope.
func (a *Archive) closers(layout *schema.Layout, where string) (sql, on string) {
	_, key := codec.Storage(layout)
	columns, on := "_segment AS _k", "_segment = _k"
	for _, name := range key {
		columns, on = fmt.Sprintf("%s, %s AS _k%[2]s", columns, name), fmt.Sprintf("%s AND %s = _k%[2]s", on, name)
	}
	columns += ", " + position + " AS _closed, toInt8(_op) AS _closed_op, _xid AS _closed_xid, toUnixTimestamp64Micro(_committed_at) AS _closed_at"
	from := a.stored(rowsTable(layout.ID)) + " WHERE _op != 'recall' AND " + where
	if len(layout.Key) > 0 {
		return "ASOF LEFT JOIN (SELECT " + columns + " FROM " + from + " AND _replaces)", on + " AND _pos < _closed"
	}
	return fmt.Sprintf(`LEFT ANY JOIN (SELECT * FROM (
		SELECT *, least(min(_count) OVER (PARTITION BY _k, _k_row ORDER BY _closed ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0) AS _low FROM (
			SELECT %s, sum(if(%s, 1, -1)) OVER _steps AS _count, countIf(NOT %[2]s) OVER _steps AS _ends
			FROM %s WINDOW _steps AS (PARTITION BY _segment, _row ORDER BY _epoch, _lsn, _seq ROWS UNBOUNDED PRECEDING))
		) WHERE _closed_op >= %d AND _count >= _low)`, columns, isRow, from, change.Delete), on + " AND _nth = toInt64(_ends) + _low"
}

// lifetimes selects columns from the versions that count and satisfy a condition, once for each stretch in which PostgreSQL had
// them. They are ended by the changes that satisfy closers, or if that is "" only with their segment. It has these beside the stored columns:
//
//	_pos                           the version's own position
//	_born, _born_xid, _born_at     where the stretch begins, by which transaction, and when
//	_end, _end_xid, _end_at        the same for its end, which may be never
//	_end_op                        the change.Op that ended it; a segment's end is a delete or a retirement
//	_end_reason                    the change.Reason, if it ended with its segment
//	_closer, _closer_op            the next change to the row itself
func (a *Archive) lifetimes(t *schema.Table, layout *schema.Layout, columns, counts, versions, closers string) string {
	extra, joined := "", ""
	if closers == "" {
		extra = ", toUInt128(0) AS _closed, toInt8(0) AS _closed_op, toUInt64(0) AS _closed_xid, toInt64(0) AS _closed_at"
	} else {
		sql, on := a.closers(layout, counts+" AND "+closers)
		if joined = sql + " AS _closers ON " + on; len(layout.Key) == 0 {
			extra = ", toInt64(row_number() OVER (PARTITION BY _segment, _row ORDER BY _epoch, _lsn, _seq)) AS _nth"
		}
	}
	return fmt.Sprintf(`SELECT %s FROM (
		WITH ifNull(_closed, 0) AS _found, if(_close.1 = 0, %s, _close.1) AS _last, _open.1 > _pos AS _back, _last < _closer AS _together
		SELECT *, if(_found = 0, %[2]s, _found) AS _closer, ifNull(_closed_op, 0) AS _closer_op,
			if(_back, _open.1, _pos) AS _born, if(_back, _open.3, _xid) AS _born_xid, if(_back, _open.4, toUnixTimestamp64Micro(_committed_at)) AS _born_at,
			if(_together, _last, _closer) AS _end, if(_together, _close.3, ifNull(_closed_xid, 0)) AS _end_xid, if(_together, _close.4, ifNull(_closed_at, 0)) AS _end_at,
			if(_together, _close.2, '') AS _end_reason, toInt8(multiIf(NOT _together, _closer_op, _close.2 IN ('retired', 'left'), %d, %d)) AS _end_op
		FROM (SELECT * FROM (SELECT *, %s AS _pos%s FROM %s WHERE %s AND %s AND %s) AS _versions %s) AS _closed_versions
		LEFT JOIN (%s) AS _stays ON _segment = _stay_segment
	) WHERE _born < _end`, columns, never, change.Retire, change.Delete, position, extra, a.stored(rowsTable(layout.ID)), isRow, counts, versions, joined, a.stays(t, counts))
}

// keysOf is true of the versions whose key has one that satisfies a condition.
func (a *Archive) keysOf(layout *schema.Layout, where string) string {
	return fmt.Sprintf("(%s) IN (SELECT %[1]s FROM %s WHERE %s)", keyOf(layout), a.stored(rowsTable(layout.ID)), where)
}

// storedNames lists all of a layout's stored columns.
func storedNames(layout *schema.Layout) string {
	definitions, _ := codec.Storage(layout)
	return join(definitions, func(d codec.Definition) string { return d.Name })
}

func hashOf(columns string) string { return "sipHash128(toString(tuple(" + columns + ")))" }

// allLifetimes is lifetimes for every version.
func (a *Archive) allLifetimes(t *schema.Table, layout *schema.Layout, counts, scope string) string {
	closers := scope
	if len(layout.Key) == 0 {
		closers += " AND " + a.keysOf(layout, "_replaces AND NOT "+isRow)
	}
	return a.lifetimes(t, layout, "*", counts, scope, closers)
}
