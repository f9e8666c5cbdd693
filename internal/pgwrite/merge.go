package pgwrite

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Merge is changes on their way into a table that others may have written to.
// Each row's changes are folded into one, so their order among rows does not matter.
type Merge struct {
	Into  *catalog.Relation
	Shape *schema.Shape
	Names []string
	// Keyed means that the table has one row for each key. Otherwise rows are matched by all their values.
	Keyed bool
	// Original is the last of the columns that every kept row has a value for.
	Original schema.ColumnID

	rows map[string]*folded
	size int
}

// folded is what a row was and is now, as tuples or nil. Without a key, count is how many more there are.
type folded struct {
	before, after []byte
	count, again  int
}

// Size is about how many bytes it holds.
func (m *Merge) Size() int { return m.size }

func (m *Merge) row(id []byte) (row *folded, first bool) {
	if m.rows == nil {
		m.rows = map[string]*folded{}
	}
	if row = m.rows[string(id)]; row == nil {
		row, first, m.size = &folded{}, true, m.size+len(id)+150
		m.rows[string(id)] = row
	}
	return row, first
}

func tupleOf(values [][]byte) []byte {
	if values == nil {
		return nil
	}
	return schema.AppendTuple(nil, values)
}

// Add copies a change in. Again marks an insert of a row that the table may have kept.
func (m *Merge) Add(before, after [][]byte, again bool) {
	old, now := tupleOf(before), tupleOf(after)
	if m.size += len(old) + len(now); m.Keyed {
		if after == nil {
			after = before
		}
		row, first := m.row(m.Shape.AppendKey(nil, after))
		if row.after = now; first {
			row.before = old
		}
		if first && again {
			row.again = 1
		}
		return
	}
	if old != nil {
		row, _ := m.row(old)
		row.count--
	}
	if now != nil {
		if row, _ := m.row(now); again {
			row.again++
		} else {
			row.count++
		}
	}
}

// each passes on the stage's tuples: the row before, the row after, and a letter for what to do.
func (m *Merge) each(_ context.Context, pass func([]byte) error) (err error) {
	n := len(m.Names)
	values := make([][]byte, 2*n+1)
	var tuple []byte
	send := func(before, after []byte, op string, times int) {
		if err != nil || times <= 0 {
			return
		}
		err, values[2*n] = cmp.Or(schema.SplitTuple(before, values[:n]), schema.SplitTuple(after, values[n:2*n])), []byte(op)
		for tuple = schema.AppendTuple(tuple[:0], values); times > 0 && err == nil; times-- {
			err = pass(tuple)
		}
	}
	none := schema.AppendTuple(nil, make([][]byte, n))
	for id, row := range m.rows {
		switch {
		case !m.Keyed:
			send(none, []byte(id), "a", row.again)
			send(none, []byte(id), "i", row.count)
			send(none, []byte(id), "d", -row.count)
		case row.before != nil && row.after != nil:
			send(row.before, row.after, "u", 1)
		case row.before != nil:
			send(row.before, row.before, "d", 1)
		case row.after != nil:
			send(none, row.after, "a", row.again)
			send(none, row.after, "i", 1-row.again)
		}
	}
	return err
}

// Conflict is a row that the table does not have as the source had it.
type Conflict struct {
	// Change is insert, update or delete. Source is the row as the source has it, or last had it; Target as the table has it, if it does.
	Change         string
	Source, Target json.RawMessage
}

// merging is the SQL of one Apply.
type merging struct {
	table, op string
	// names are the table's columns; the rest have their values in the table, as t, and in the stage, as s.
	names, own, old, now []string
	// matches is true of the row with the key, and sets gives the other columns their new values.
	matches, sets []string
	// late is true of the columns that a kept row may be older than.
	late []bool
}

func text(values []string) string {
	return "(ROW(" + strings.Join(values, ", ") + `)::text COLLATE "C")`
}

func (q *merging) source() string {
	named := make([]string, len(q.names))
	for i, name := range q.names {
		named[i] = q.now[i] + " AS " + schema.Quote(name)
	}
	return "(SELECT to_json(r.*) FROM (SELECT " + strings.Join(named, ", ") + ") r)"
}

func (q *merging) insert(where string) string {
	return fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s s WHERE %s; ", q.table, quoteAll(q.names), strings.Join(q.now, ", "), stageTable, where)
}

// Apply writes the changes, empties the merge, and returns the conflicts. Their rows are left alone unless overwrite is set.
func (m *Merge) Apply(ctx context.Context, tx pgx.Tx, overwrite bool) ([]Conflict, error) {
	if len(m.rows) == 0 {
		return nil, nil
	}
	n := len(m.Names)
	l := &Load{Into: m.Into, Names: slices.Concat(m.Names, m.Names, []string{""}), Rows: m.each,
		Shape: &schema.Shape{Columns: slices.Concat(m.Shape.Columns, m.Shape.Columns, []schema.Column{{}})}}
	if err := l.checkTypes(); err != nil {
		return nil, err
	}
	if err := l.stage(ctx, tx); err != nil {
		return nil, err
	}
	m.rows, m.size = nil, 0
	q := &merging{table: m.Into.Name.SQL(), op: fmt.Sprint("s.c", 2*n)}
	for i := range n {
		a := l.target(i)
		if a == nil {
			continue
		}
		own, now := "t."+schema.Quote(a.Name), l.staged(n+i)+"::"+a.Type.SQL
		q.names, q.own, q.old, q.now = append(q.names, a.Name), append(q.own, own), append(q.old, l.staged(i)+"::"+a.Type.SQL), append(q.now, now)
		if q.late = append(q.late, m.Shape.Columns[i].ID > m.Original); slices.Contains(m.Shape.Key, i) {
			q.matches = append(q.matches, own+" = "+now)
		} else {
			q.sets = append(q.sets, schema.Quote(a.Name)+" = "+now)
		}
	}
	before, find, after := q.keyless()
	if m.Keyed {
		before, find, after = q.keyed(overwrite)
	}
	if _, err := tx.Exec(ctx, q.complete()+before); err != nil {
		return nil, err
	}
	rows, _ := tx.Query(ctx, find, pgx.QueryExecModeExec)
	conflicts, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Conflict])
	if err == nil {
		_, err = tx.Exec(ctx, after+"DROP TABLE "+stageTable)
	}
	return conflicts, err
}

// complete gives the kept rows that come back the values which restore has put into columns that they are older than.
func (q *merging) complete() string {
	var sets, own, now []string
	tests := slices.Clone(q.matches)
	for i, name := range q.names {
		if !q.late[i] {
			own, now = append(own, q.own[i]), append(now, q.now[i])
			continue
		}
		sets, tests = append(sets, schema.Quote(name)+" = "+q.now[i]), append(tests, fmt.Sprintf("(%s IS NULL OR %s = %s)", q.own[i], text(q.own[i:i+1]), text(q.now[i:i+1])))
	}
	if len(sets) == 0 {
		return ""
	}
	return fmt.Sprintf("UPDATE %s t SET %s FROM %s s WHERE %s = 'a' AND %s = %s AND %s; ", q.table, strings.Join(sets, ", "), stageTable, q.op, text(own), text(now), strings.Join(tests, " AND "))
}

// keyed gives the statements that come before the search for conflicts, that search, and those that come after.
// A row that is already as it should become is no conflict.
func (q *merging) keyed(overwrite bool) (before, find, after string) {
	matches := strings.Join(q.matches, " AND ")
	conflicting := fmt.Sprintf(`FROM %s s LEFT JOIN %s t ON %s WHERE CASE WHEN t.ctid IS NULL THEN %s <> 'i'
		ELSE (%[4]s = 'i' OR %s <> %s) AND (%[4]s = 'd' OR %[5]s <> %[7]s) END`, stageTable, q.table, matches, q.op, text(q.own), text(q.old), text(q.now))
	find = fmt.Sprintf("SELECT CASE %s WHEN 'i' THEN 'insert' WHEN 'u' THEN 'update' ELSE 'delete' END, %s, CASE WHEN t.ctid IS NOT NULL THEN to_json(t.*) END %s", q.op, q.source(), conflicting)
	if !overwrite {
		after = fmt.Sprintf("DELETE FROM %s WHERE ctid IN (SELECT s.ctid %s); ", stageTable, conflicting)
	}
	after += fmt.Sprintf("DELETE FROM %s t USING %s s WHERE %s = 'd' AND %s; ", q.table, stageTable, q.op, matches)
	if len(q.sets) > 0 {
		after += fmt.Sprintf("UPDATE %s t SET %s FROM %s s WHERE %s <> 'd' AND %s; ", q.table, strings.Join(q.sets, ", "), stageTable, q.op, matches)
	}
	before = fmt.Sprintf("UPDATE %s s SET %s = 'i' WHERE %[2]s = 'a'; ANALYZE %[1]s (%[2]s)", stageTable, q.op[2:])
	return before, find, after + q.insert(fmt.Sprintf("%s <> 'd' AND NOT EXISTS (SELECT FROM %s t WHERE %s)", q.op, q.table, matches))
}

// keyless is keyed for a multiset, whose only conflict is a delete that finds no row.
func (q *merging) keyless() (before, find, after string) {
	before = q.insert(fmt.Sprintf("%s = 'a' AND NOT EXISTS (SELECT FROM %s t WHERE %s = %s)", q.op, q.table, text(q.own), text(q.now))) + q.insert(q.op+" = 'i'")
	return before, fmt.Sprintf(`
		WITH wanted AS (SELECT %s AS value, %s AS source, row_number() OVER (PARTITION BY %[1]s) AS nth FROM %[3]s s WHERE %[4]s = 'd'),
		found AS (SELECT t.tableoid AS relation, t.ctid AS place, %[5]s AS value, row_number() OVER (PARTITION BY %[5]s) AS nth FROM %[6]s t
			WHERE EXISTS (SELECT FROM wanted) AND %[5]s IN (SELECT value FROM wanted)),
		gone AS (DELETE FROM %[6]s t USING found JOIN wanted USING (value, nth) WHERE t.tableoid = found.relation AND t.ctid = found.place)
		SELECT 'delete', source, NULL::json FROM wanted LEFT JOIN found USING (value, nth) WHERE place IS NULL`,
		text(q.now), q.source(), stageTable, q.op, text(q.own), q.table), ""
}
