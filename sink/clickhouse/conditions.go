package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/dialect"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// A user's condition goes through one of these before it is applied, and so does a stored one each
// time, as the types of its columns may have changed. Each returns it with literals that mean what they say.

// ExactCondition is for the versions of a table in any of its layouts.
func (a *Archive) ExactCondition(ctx context.Context, t *schema.Table, condition string) (string, error) {
	if len(t.Layouts) == 0 {
		return condition, nil
	}
	_, types := viewTypes(t, t.Layouts)
	return a.exactCondition(ctx, t, types, condition)
}

// ExactFilter is for the Filter of a selection.
func (a *Archive) ExactFilter(ctx context.Context, s Selection) (string, error) {
	types := map[string]string{}
	for _, c := range codec.NewBlock(s.Shape).Columns() {
		types[c.Name] = string(c.Data.Type())
	}
	return a.exactCondition(ctx, s.Table, types, s.Filter)
}

// exactCondition takes the types of the columns by their stored names. A column that has none is NULL.
func (a *Archive) exactCondition(ctx context.Context, t *schema.Table, types map[string]string, condition string) (string, error) {
	row := "SELECT " + join(viewColumns(t), func(c viewColumn) string {
		value := "NULL"
		if stored := types[codec.Name(c.id)]; stored != "" {
			value = "defaultValueOfTypeName(" + literal(stored) + ")"
		}
		return "materialize(" + value + ") AS " + identifier(c.name)
	})
	sourceTypes, hasStandIn := map[string]dialect.SourceType{}, map[string]func() (bool, error){}
	for _, c := range viewColumns(t) {
		source := t.Column(c.id).Type
		sourceTypes[c.name] = dialect.SourceType{Name: source.Name, SQL: source.BaseSQL, IsEnum: source.Kind == schema.Enum}
		hasStandIn[c.name] = sync.OnceValues(func() (bool, error) { return a.hasStandIn(ctx, t, c.id) })
	}
	columns := dialect.Columns{SourceTypes: sourceTypes, HasStandIn: func(name string) (bool, error) { return hasStandIn[name]() }}
	if strings.TrimSpace(condition) == "" {
		return condition, nil
	}
	return dialect.Condition(condition, columns, func(condition string) (string, error) {
		return queryTree(ctx, a.t, satisfying(row, condition))
	})
}

// hasStandIn reports whether any version of a table's rows has NaN in a column, an infinite numeric, or a moment outside the years 1 to 9999.
func (a *Archive) hasStandIn(ctx context.Context, t *schema.Table, id schema.ColumnID) (bool, error) {
	for _, layout := range t.Layouts {
		sql := a.countStandIns(layout, id)
		if sql == "" {
			continue
		}
		if found, err := a.number(ctx, sql); found > 0 || err != nil {
			return found > 0, err
		}
	}
	return false, nil
}

// countStandIns selects, as n, whether a layout has such a value. It is "" if the layout cannot.
func (a *Archive) countStandIns(layout *schema.Layout, id schema.ColumnID) string {
	table := a.stored(rowsTable(layout.ID))
	definitions, _ := codec.Storage(layout)
	if slices.ContainsFunc(definitions, func(d codec.Definition) bool {
		return d.Name == codec.Name(id) && strings.HasPrefix(strings.TrimPrefix(d.Type, "Nullable("), "Float")
	}) {
		return fmt.Sprintf("SELECT count() AS n FROM (SELECT 1 FROM %s WHERE isNaN(%s) LIMIT 1)", table, codec.Name(id))
	}
	spill, starts := codec.StandIn(layout, id)
	if starts == nil {
		return ""
	}
	return numeric{Spill: spill, Table: table, Prefixes: byteStrings(starts)}.render("stand-ins")
}

// queryTree has the server resolve the names and types in a SELECT.
func queryTree(ctx context.Context, t transport, sql string) (string, error) {
	lines, err := texts(ctx, t, "EXPLAIN QUERY TREE passes = 1 "+sql+"\n")
	return strings.Join(lines, "\n"), err
}
