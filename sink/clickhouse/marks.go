package clickhouse

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/digest"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Marks is a table in which a purge gathers positions, under tags, before it takes anything.
type Marks struct {
	*Archive
	ID  string
	cut Cut
}

// Tag names a set of versions.
type Tag string

// Doomed is what a purge takes.
const Doomed Tag = "doomed"

const marksPrefix = "marks_"

// NewMarks makes an empty one, for the versions within a cut. Drop it.
func (a *Archive) NewMarks(ctx context.Context, cut Cut) (*Marks, error) {
	return a.OpenMarks(ctx, fmt.Sprint(time.Now().UTC().Format("20060102T150405"), "_", strings.ToLower(rand.Text()[:6])), cut)
}

func (m *Marks) table() string { return m.stored(marksPrefix + m.ID) }

// Drop deletes it.
func (m *Marks) Drop(ctx context.Context) error {
	return m.exec(context.WithoutCancel(ctx), "DROP TABLE IF EXISTS "+m.table()+m.onCluster+" SYNC")
}

func (m *Marks) set(tag Tag, layout *schema.Layout) string {
	return fmt.Sprintf("(SELECT pos FROM %s WHERE tag = '%s' AND layout = %d)", m.table(), tag, layout.ID)
}

func (m *Marks) has(tag Tag, layout *schema.Layout) string {
	return position + " IN " + m.set(tag, layout)
}

// add marks the positions that a query gives as _marked.
func (m *Marks) add(ctx context.Context, tag Tag, layout *schema.Layout, sql string) error {
	return m.exec(ctx, fmt.Sprintf("INSERT INTO %s SELECT DISTINCT '%s', %d, _marked FROM (%s) WHERE _marked NOT IN %s", m.table(), tag, layout.ID, sql, m.set(tag, layout)))
}

// Count is how many of a table's versions have a tag.
func (m *Marks) Count(ctx context.Context, tag Tag, t *schema.Table) (uint64, error) {
	return m.number(ctx, fmt.Sprintf("SELECT count() AS n FROM %s WHERE tag = '%s' AND layout IN (0, %s)",
		m.table(), tag, cmp.Or(join(t.Layouts, func(l *schema.Layout) string { return fmt.Sprint(l.ID) }), "0")))
}

// versionsOf selects those of a table's rows that satisfy a condition on the storage, under the user's names.
func (m *Marks) versionsOf(t *schema.Table, where func(*schema.Layout) string) string {
	return named(t, m.union(t, t.Layouts, saturate, func(layout *schema.Layout, columns string) string {
		return fmt.Sprintf("SELECT %s, toUInt32(%d) AS _pgsilt_layout, %s AS _pgsilt_pos FROM %s WHERE %s AND %s AND %s",
			columns, layout.ID, position, m.stored(rowsTable(layout.ID)), isRow, m.cut.condition(), where(layout))
	}), "_pgsilt_layout", "_pgsilt_pos")
}

func everyVersion(*schema.Layout) string { return "true" }

// Match marks the versions that satisfy a condition. A user's must have been through ExactCondition.
func (m *Marks) Match(ctx context.Context, tag Tag, t *schema.Table, filter string) error {
	if len(t.Layouts) == 0 {
		return nil
	}
	return m.exec(ctx, fmt.Sprintf(`INSERT INTO %s SELECT '%s', _pgsilt_layout, _pgsilt_pos FROM (%s)
		WHERE (_pgsilt_layout, _pgsilt_pos) NOT IN (SELECT layout, pos FROM %[1]s WHERE tag = '%[2]s')`,
		m.table(), tag, satisfying(m.versionsOf(t, everyVersion), filter)))
}

// Referring is a condition for the rows whose columns match targets in a parent's versions that have any of the tags, or with marked false none.
func (m *Marks) Referring(columns []string, parent *schema.Table, targets []string, marked bool, tags ...Tag) string {
	parents := m.versionsOf(parent, func(layout *schema.Layout) string {
		var tests []string
		for _, tag := range tags {
			tests = append(tests, m.has(tag, layout))
		}
		return fmt.Sprintf("(%s) = %t", strings.Join(tests, " OR "), marked)
	})
	sql := fmt.Sprintf("SELECT %s FROM (%s)", join(targets, identifier), parents)
	if !marked { // of which only those with the same values matter
		sql += " WHERE " + m.Referring(targets, parent, targets, true, tags[0])
	}
	return fmt.Sprintf("ifNull((%s) IN (%s), false)", join(columns, identifier), sql)
}

// Orphans is a condition for a child's rows whose parent the archive has no version of. Theirs is one for those
// of them whose parent would satisfy a filter, or empty if that cannot be told from the targets alone.
func (m *Marks) Orphans(ctx context.Context, child *schema.Table, columns []string, parent *schema.Table, targets []string, filter string) (all, theirs string, err error) {
	var renamed []string
	for i, name := range columns {
		all += identifier(name) + " IS NOT NULL AND "
		renamed = append(renamed, "_pgsilt_child."+identifier(name)+" AS "+identifier(targets[i]))
	}
	own := join(columns, identifier)
	all += fmt.Sprintf("NOT ifNull((%s) IN (SELECT %s FROM (%s)), false)", own, join(targets, identifier), m.versionsOf(parent, everyVersion))
	keys := satisfying(fmt.Sprintf("SELECT %s FROM (%s) AS _pgsilt_child", strings.Join(renamed, ", "), m.versionsOf(child, everyVersion)), filter)
	if _, err = m.number(ctx, "SELECT count() AS n FROM (SELECT * FROM ("+keys+") LIMIT 0)"); Rejected(err) {
		return all, "", nil
	}
	return all, fmt.Sprintf("%s AND ifNull((%s) IN (%s), false)", all, own, keys), err
}

// Widen marks, under to, the whole life of each row that has a version in from: its other versions, its tombstones, and its past and future under other keys.
func (m *Marks) Widen(ctx context.Context, from, to Tag, t *schema.Table) error {
	for _, layout := range t.Layouts {
		if err := m.add(ctx, to, layout, "SELECT pos AS _marked FROM "+m.set(from, layout)); err != nil {
			return err
		}
	}
	for count := uint64(0); ; {
		now, err := m.Count(ctx, to, t)
		if err != nil || now == count {
			return err
		}
		count = now
		for _, layout := range t.Layouts {
			if err := m.add(ctx, to, layout, m.lives(to, layout)); err != nil {
				return err
			}
			if err := m.add(ctx, to, layout, m.moves(to, layout)); err != nil {
				return err
			}
		}
	}
}

// lives selects the versions that share a life with a marked one. A key that is used again starts another life; twins share one.
func (m *Marks) lives(tag Tag, layout *schema.Layout) string {
	key := keyOf(layout)
	steps := fmt.Sprintf("SELECT %s, _op, %s AS _marked FROM %s WHERE %s AND %s", key, position, m.stored(rowsTable(layout.ID)), m.cut.condition(), m.keysOf(layout, m.has(tag, layout)))
	if len(layout.Key) == 0 {
		return steps
	}
	const sofar = " OVER (PARTITION BY %[1]s ORDER BY _marked ROWS UNBOUNDED PRECEDING)"
	return fmt.Sprintf(`SELECT _marked FROM (SELECT _marked, max(_marked IN %[3]s) OVER (PARTITION BY %[1]s, _life) AS _wanted FROM (
		SELECT *, if(_op = 'recall', maxIf(_birth, _op = 'retire')`+sofar+`, _birth) AS _life FROM (
			SELECT *, maxIf(_marked, _op IN ('copy', 'insert') OR _op = 'update' AND _ended)`+sofar+` AS _birth FROM (
				SELECT *, lagInFrame(NOT %[4]s)`+sofar+` AS _ended FROM (%[2]s))))) WHERE _wanted`, key, steps, m.set(tag, layout), isRow)
}

// moves selects the other half of each marked change of key: the log has the old key's tombstone just before the new row.
func (m *Marks) moves(tag Tag, layout *schema.Layout) string {
	return fmt.Sprintf("SELECT arrayJoin([_move, _move + 1]) AS _marked FROM (SELECT %s AS _move FROM %s WHERE _replaces AND _op = 'move' AND _xid != 0 AND %s) WHERE _move IN %s OR _move + 1 IN %[4]s",
		position, m.stored(rowsTable(layout.ID)), m.cut.condition(), m.set(tag, layout))
}

func (m *Marks) lifetimesOf(tag Tag, t *schema.Table, layout *schema.Layout) string {
	return m.allLifetimes(t, layout, m.cut.condition(), m.keysOf(layout, m.has(tag, layout)))
}

// keptBy is true of the lifetimes that end with the row still in the table's view.
func keptBy(t *schema.Table) string {
	if t.KeepDeleted {
		return fmt.Sprintf("(_end_op = %d OR _end_op = %d AND _end_reason IN ('', 'truncated'))", change.Retire, change.Delete)
	}
	return fmt.Sprintf("(_end_op = %d)", change.Retire)
}

// unmatched is true of a kept row that, as it was last, is not in matched.
func (m *Marks) unmatched(matched Tag, t *schema.Table, layout *schema.Layout) string {
	return fmt.Sprintf("(%s AND _closer_op NOT IN (%d, %d) AND _pos NOT IN %s)", keptBy(t), change.Update, change.Move, m.set(matched, layout))
}

// Condemn marks, under to, all in lives but for the last versions of two kinds of row: those that
// PostgreSQL still has, and those that the view keeps and that matched only as they were earlier.
func (m *Marks) Condemn(ctx context.Context, matched, lives, to Tag, t *schema.Table) error {
	for _, layout := range t.Layouts {
		all, kept := m.lifetimesOf(lives, t, layout), m.unmatched(matched, t, layout)
		err := m.add(ctx, to, layout, fmt.Sprintf(`SELECT pos AS _marked FROM %s
			WHERE pos NOT IN (SELECT arrayJoin([_pos, _closer]) FROM (%s) WHERE _end = %s OR %s)
			AND pos NOT IN (SELECT %s FROM %s WHERE _replaces AND _op = 'recall' AND (%s) IN (SELECT %[7]s FROM (%[2]s) WHERE %[4]s))`,
			m.set(lives, layout), all, never, kept, position, m.stored(rowsTable(layout.ID)), keyOf(layout)))
		if err != nil {
			return err
		}
	}
	return nil
}

// Retired marks the rows of some segments that retention removed before a time.
func (m *Marks) Retired(ctx context.Context, tag Tag, t *schema.Table, segments []schema.SegmentID, before int64) error {
	for _, layout := range t.Layouts {
		err := m.add(ctx, tag, layout, fmt.Sprintf("SELECT _pos AS _marked FROM (%s) WHERE _end_op = %d AND _end_reason != 'left' AND _end_at < %d",
			m.allLifetimes(t, layout, m.cut.condition(), "_segment IN "+array(segments)), change.Retire, before))
		if err != nil {
			return err
		}
	}
	return nil
}

// Superseded marks the versions that had left the table's view by a point, and the tombstones that then hide nothing.
func (m *Marks) Superseded(ctx context.Context, tag Tag, t *schema.Table, by checkpoint.Point) error {
	ops, reasons := fmt.Sprint(change.Update, ", ", change.Move), "'superseded'"
	if !t.KeepDeleted {
		ops, reasons = fmt.Sprint(ops, ", ", change.Delete), reasons+", 'truncated'"
	}
	limit := Place{by.Epoch, by.LSN, 0}.sql()
	gone := fmt.Sprintf("(_closer < %s AND _closer_op IN (%s) OR _closer = %s AND _end < %[1]s AND _end_reason IN (%[4]s))", limit, ops, never, reasons)
	for _, layout := range t.Layouts {
		scope := fmt.Sprintf("(%s OR _segment IN (SELECT segment FROM %s AND reason IN (%s)))",
			m.keysOf(layout, fmt.Sprintf("_replaces AND _op != 'retire' AND %s < %s", position, limit)), m.turns(t), reasons)
		all, wanted := m.allLifetimes(t, layout, m.cut.condition(), scope), gone
		if len(layout.Key) == 0 { // twins are counted, so one with a survivor would be miscounted while its tombstone is still there
			wanted = fmt.Sprintf("(_segment, _row) IN (SELECT _segment, _row FROM (%s) GROUP BY _segment, _row HAVING min(%s))", all, gone)
		}
		err := m.add(ctx, tag, layout, fmt.Sprintf("SELECT arrayJoin(if(_closer_op > %d, [_pos, _closer], [_pos])) AS _marked FROM (%s) WHERE %s", change.Update, all, wanted))
		if err != nil {
			return err
		}
	}
	return nil
}

// Doom marks, as Doomed, what has one tag and not another.
func (m *Marks) Doom(ctx context.Context, condemned, spared Tag) error {
	return m.exec(ctx, fmt.Sprintf("INSERT INTO %s SELECT '%s', layout, pos FROM %[1]s WHERE tag = '%[3]s' AND (layout, pos) NOT IN (SELECT layout, pos FROM %[1]s WHERE tag = '%[4]s')",
		m.table(), Doomed, condemned, spared))
}

// Segments counts, by segment, a table's versions with a tag, or with "" all.
func (m *Marks) Segments(ctx context.Context, tag Tag, t *schema.Table) (map[schema.SegmentID]uint64, error) {
	counts := map[schema.SegmentID]uint64{}
	for _, layout := range t.Layouts {
		var (
			segment proto.ColUInt32
			count   proto.ColUInt64
		)
		where := m.cut.condition()
		if tag != "" {
			where = m.has(tag, layout)
		}
		sql := fmt.Sprintf("SELECT _segment, countIf(%s) FROM %s WHERE %s GROUP BY _segment", isRow, m.stored(rowsTable(layout.ID)), where)
		err := m.t.scan(ctx, sql, proto.Results{{Data: &segment}, {Data: &count}}, func() error {
			for i := range segment {
				counts[schema.SegmentID(segment[i])] = count[i]
			}
			return nil
		})
		if err != nil {
			return nil, plain(err)
		}
	}
	return counts, nil
}

// Tally is what becomes of a table's marked rows.
type Tally struct {
	// Rows counts those of which nothing is left, and Versions all that go. Held counts the versions that stay for a hold.
	Rows     uint64 `json:"rows"`
	Versions uint64 `json:"versions"`
	Held     uint64 `json:"held"`
	// Live rows are in PostgreSQL, and Unmatched ones matched only as they were earlier. Their last versions stay.
	Live      uint64 `json:"live"`
	Unmatched uint64 `json:"unmatched"`
	// First and Last span the lives of the versions that go.
	First Mark `json:"-"`
	Last  Mark `json:"-"`
}

// Tally sums up, after Doom.
func (m *Marks) Tally(ctx context.Context, matched, lives, condemned Tag, t *schema.Table) (tally Tally, err error) {
	var selects []string
	for _, layout := range t.Layouts {
		selects = append(selects, fmt.Sprintf(`SELECT _pos, _born, _born_at, _end, _end_at, _end_op, _end_reason, _closer_op,
			_pos IN %s AS _doomed, _pos IN %s AS _condemned, %s AS _unmatched FROM (%s) WHERE _pos IN %s`,
			m.set(Doomed, layout), m.set(condemned, layout), m.unmatched(matched, t, layout), m.lifetimesOf(lives, t, layout), m.set(lives, layout)))
	}
	var (
		counts [5]proto.ColUInt64
		places [2]proto.ColUInt128
		times  [2]proto.ColInt64
	)
	sql := fmt.Sprintf(`SELECT uniqExactIf(_pos, _doomed AND _closer_op NOT IN (%d, %d) AND _end_reason != 'superseded'), uniqExactIf(_pos, _doomed),
		uniqExactIf(_pos, _condemned AND NOT _doomed), countIf(_end = %s), uniqExactIf(_pos, _unmatched AND NOT _condemned),
		minIf(_born, _doomed), maxIf(_end, _doomed), minIf(_born_at, _doomed), maxIf(_end_at, _doomed) FROM (%s)`, change.Update, change.Move, never, strings.Join(selects, " UNION ALL "))
	err = m.t.scan(ctx, sql, proto.Results{{Data: &counts[0]}, {Data: &counts[1]}, {Data: &counts[2]}, {Data: &counts[3]}, {Data: &counts[4]},
		{Data: &places[0]}, {Data: &places[1]}, {Data: &times[0]}, {Data: &times[1]}}, func() error {
		tally = Tally{counts[0][0], counts[1][0], counts[2][0], counts[3][0], counts[4][0], Mark{placeOf(places[0][0]), times[0][0]}, Mark{placeOf(places[1][0]), times[1][0]}}
		return nil
	})
	return tally, plain(err)
}

// Loses is the digest of what a removal's rows would lose with the doomed versions.
func (m *Marks) Loses(ctx context.Context, t *schema.Table, r Removal) (digest.Sum, error) {
	layout, rows := t.Layout(r.Rows.Shape.Layout), r.Rows
	rows.keys = m.keysOf(layout, fmt.Sprintf("_segment = %d AND %s", rows.Segment, m.has(Doomed, layout)))
	before, err := m.Sum(ctx, rows, func() {})
	if err != nil {
		return before, err
	}
	rows.keys += " AND NOT " + m.has(Doomed, layout)
	after, err := m.Sum(ctx, rows, func() {})
	before.Subtract(after)
	return before, err
}
