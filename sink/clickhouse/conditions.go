package clickhouse

import (
	"context"
	"strings"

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
	sourceTypes := map[string]string{}
	for _, c := range viewColumns(t) {
		sourceTypes[c.name] = t.Column(c.id).Type.Name
	}
	if strings.TrimSpace(condition) == "" {
		return condition, nil
	}
	return dialect.Condition(condition, sourceTypes, func(condition string) (string, error) {
		return queryTree(ctx, a.t, satisfying(row, condition))
	})
}

// queryTree has the server resolve the names and types in a SELECT.
func queryTree(ctx context.Context, t transport, sql string) (string, error) {
	lines, err := texts(ctx, t, "EXPLAIN QUERY TREE passes = 1 "+sql+"\n")
	return strings.Join(lines, "\n"), err
}
