package pgwrite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Load is rows on their way into a table.
type Load struct {
	Into *catalog.Relation
	// Shape is the rows' own. Names gives each of its columns' name in the table.
	Shape *schema.Shape
	Names []string
	Rows  Rows
	// Distinct means that no row can be in the table already.
	Distinct bool
	// Additional means that, in a table with no key, each is a row of its own beside any twin.
	Additional bool
	// Parents means that other rows are to refer to these, so none may be skipped for a different row with its key.
	Parents bool
	// Zone is the time zone in which a column whose type has changed is cast.
	Zone string
	// Keys, if set, is called with the keys of the rows that are about to be
	// written, a chunk at a time, each as a value that holds a tuple.
	Keys func(keys []byte, count uint64) error
}

// target returns the attribute that takes a column, or nil.
func (l *Load) target(i int) *catalog.Attribute {
	if a := l.Into.Named(l.Names[i]); a != nil && a.Generated == "" {
		return a
	}
	return nil
}

// fits reports whether the table reads a column's wire form as it is.
func (l *Load) fits(i int) bool {
	a, t := l.target(i), l.Shape.Columns[i].Type
	return a != nil && t.Kind != schema.TextOnly && a.Type.BaseSQL == t.BaseSQL && a.Type.Reads(t) && !t.RejectsEmpty()
}

// Write writes the rows that the table does not have, and returns how many.
func (l *Load) Write(ctx context.Context, tx pgx.Tx) (uint64, error) {
	direct := l.Distinct && l.Keys == nil
	for i := range l.Names {
		direct = direct && l.fits(i)
	}
	if direct {
		return copyIn(ctx, tx, l.Into.Name.SQL(), l.Names, l.Rows)
	}
	if err := l.checkTypes(); err != nil {
		return 0, err
	}
	if _, err := tx.Exec(ctx, "SET LOCAL timezone = "+pg.Literal(l.Zone)); err != nil {
		return 0, err
	}
	if err := l.stage(ctx, tx); err != nil {
		return 0, err
	}
	var names, values []string
	for i := range l.Names {
		if a := l.target(i); a != nil {
			if err := l.checkCast(ctx, tx, i); err != nil {
				return 0, err
			}
			names, values = append(names, a.Name), append(values, l.staged(i)+"::"+a.Type.SQL)
		}
	}
	if len(names) == 0 {
		return 0, problem.New(l.Into.Name.String()+" has none of the archived columns", "restore --into a new table")
	}
	if err := l.skipPresent(ctx, tx, names, values); err != nil {
		return 0, err
	}
	if err := l.passKeys(ctx, tx); err != nil {
		return 0, err
	}
	tag, err := tx.Exec(ctx, fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s s",
		l.Into.Name.SQL(), quoteAll(names), strings.Join(values, ", "), stageTable))
	if err == nil {
		_, err = tx.Exec(ctx, "DROP TABLE "+stageTable+"; RESET timezone")
	}
	return uint64(tag.RowsAffected()), err
}

const stageTable = "pg_temp.pgsilt_stage"

// stage copies the rows, in their own types and with their keys, to a temporary table.
func (l *Load) stage(ctx context.Context, tx pgx.Tx) error {
	var names, columns []string
	for i, c := range l.Shape.Columns {
		name := "bytea" // takes any wire form
		switch {
		case l.target(i) == nil:
		case c.Type.Kind == schema.TextOnly || c.Type.Kind == schema.Enum:
			name = "text"
		default:
			var err error
			if name, err = typeName(ctx, tx, c.Type); err != nil {
				return err
			}
		}
		names, columns = append(names, fmt.Sprint("c", i)), append(columns, fmt.Sprintf("c%d %s", i, name))
	}
	if _, err := tx.Exec(ctx, "CREATE TABLE "+stageTable+" ("+strings.Join(columns, ", ")+", key bytea, empties text)"); err != nil {
		return err
	}
	var fussy []int
	for i, c := range l.Shape.Columns {
		if c.Type.RejectsEmpty() {
			fussy = append(fussy, i)
		}
	}
	values := make([][]byte, len(names)+2)
	var key, empties, staged []byte
	_, err := copyIn(ctx, tx, stageTable, append(names, "key", "empties"), func(ctx context.Context, each func([]byte) error) error {
		return l.Rows(ctx, func(tuple []byte) error {
			if err := schema.SplitTuple(tuple, values[:len(names)]); err != nil {
				return err
			}
			if empties = empties[:0]; l.Keys != nil {
				key = l.Shape.AppendKey(key[:0], values[:len(names)])
			}
			for _, i := range fussy {
				if isEmpty(l.Shape.Columns[i].Type, values[i]) {
					values[i], empties = nil, fmt.Appendf(empties, "(%d)", i)
				}
			}
			values[len(names)], values[len(names)+1] = key, empties
			staged = schema.AppendTuple(staged[:0], values)
			return each(staged)
		})
	})
	if err == nil {
		_, err = tx.Exec(ctx, "ANALYZE "+stageTable+" (key)")
	}
	return err
}

// checkCast refuses a column whose type has changed, if any of its values would change with it.
func (l *Load) checkCast(ctx context.Context, tx pgx.Tx, i int) error {
	from, to := l.Shape.Columns[i].Type, l.target(i).Type
	if from.BaseSQL == to.BaseSQL {
		return nil
	}
	var err error
	back := "text"
	if from.Kind != schema.Enum {
		if back, err = typeName(ctx, tx, from); err != nil {
			return err
		}
	}
	var changed bool
	err = tx.QueryRow(ctx, fmt.Sprintf(`SELECT EXISTS (SELECT FROM %s s WHERE %s::%s::%s::text COLLATE "C" <> %[2]s::%[4]s::text)`,
		stageTable, l.staged(i), to.SQL, back), pgx.QueryExecModeExec).Scan(&changed)
	if changed || pg.Refused(err) {
		return problem.New(fmt.Sprintf("%s.%s is now %s, which cannot hold all its archived values of type %s exactly",
			l.Into.Name, schema.Typed(l.Names[i]), to.SQL, from.SQL), "restore one --partition at a time --into a new table")
	}
	return err
}

// skipPresent takes the rows that the table has out of the stage: by key if it has one, else by value.
func (l *Load) skipPresent(ctx context.Context, tx pgx.Tx, names, values []string) error {
	if l.Distinct {
		return nil
	}
	var key []string
	if err := tx.QueryRow(ctx, `
		SELECT (SELECT array(SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1]))
		        FROM pg_index WHERE indrelid = $1 AND (indisprimary OR indisreplident) ORDER BY indisprimary DESC LIMIT 1)`,
		l.Into.OID).Scan(&key); err != nil {
		return err
	}
	var own, staged []string
	for i, name := range names {
		if slices.Contains(key, name) {
			own, staged = append(own, "t."+schema.Quote(name)), append(staged, values[i])
		}
	}
	var sql string
	switch table := l.Into.Name.SQL(); {
	case len(key) > 0 && len(own) == len(key):
		if err := l.checkParents(ctx, tx, own, staged, names, values); err != nil {
			return err
		}
		sql = fmt.Sprintf(`DELETE FROM %s s WHERE EXISTS (SELECT FROM %s t WHERE (%s) = (%s))`,
			stageTable, table, strings.Join(own, ", "), strings.Join(staged, ", "))
	case l.Additional:
		return nil
	default:
		sql = fmt.Sprintf(`
			DELETE FROM %s WHERE ctid IN (
				SELECT ctid FROM (SELECT ctid, value, row_number() OVER (PARTITION BY value) AS nth FROM (SELECT ctid, ROW(%s)::text AS value FROM %[1]s s) v) s
				JOIN (SELECT ROW(%[3]s)::text AS value, count(*) AS present FROM %s GROUP BY 1) t USING (value) WHERE nth <= present)`,
			stageTable, strings.Join(values, ", "), quoteAll(names), table)
	}
	_, err := tx.Exec(ctx, sql)
	return err
}

func (l *Load) checkParents(ctx context.Context, tx pgx.Tx, own, staged, names, values []string) error {
	if !l.Parents {
		return nil
	}
	var key string
	err := tx.QueryRow(ctx, fmt.Sprintf(`SELECT ROW(%s)::text FROM %s s JOIN (SELECT %s FROM %s) t ON (%s) = (%[1]s) WHERE ROW(t.*)::text <> ROW(%[6]s)::text LIMIT 1`,
		strings.Join(staged, ", "), stageTable, quoteAll(names), l.Into.Name.SQL(), strings.Join(own, ", "), strings.Join(values, ", ")), pgx.QueryExecModeExec).Scan(&key)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	return cmp.Or[error](err, problem.New(fmt.Sprintf("%s has another row with the key %s, which would get the retired row's children", l.Into.Name, key),
		"leave that row out with --where, or restore --to another database"))
}

func (l *Load) passKeys(ctx context.Context, tx pgx.Tx) error {
	if l.Keys == nil {
		return nil
	}
	_, err := tx.Exec(ctx, `DECLARE pgsilt_keys NO SCROLL CURSOR FOR
		SELECT string_agg(int4send(length(key)) || key, ''), count(*)
		FROM (SELECT key, sum(length(key)) OVER (ROWS UNBOUNDED PRECEDING) / 4000000 AS chunk FROM `+stageTable+`) s GROUP BY chunk`)
	for err == nil {
		var keys []byte
		var count uint64
		if err = tx.QueryRow(ctx, `FETCH pgsilt_keys`, pgx.QueryExecModeDescribeExec).Scan(&keys, &count); err == nil {
			err = l.Keys(keys, count)
		}
	}
	if errors.Is(err, pgx.ErrNoRows) {
		_, err = tx.Exec(ctx, `CLOSE pgsilt_keys`)
	}
	return err
}
