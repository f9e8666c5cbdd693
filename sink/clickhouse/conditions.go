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
	return a.exactCondition(ctx, blankRow(t, types), a.conditionColumns(ctx, t), condition)
}

// ExactFilters returns a function that gives a condition as the Filter of a table's selections, by their shape. It asks the server nothing twice.
func (a *Archive) ExactFilters(ctx context.Context, t *schema.Table, condition string) func(*schema.Shape) (string, error) {
	columns, byRow := a.conditionColumns(ctx, t), map[string]string{}
	return func(shape *schema.Shape) (string, error) {
		types := map[string]string{}
		for _, c := range codec.NewBlock(shape).Columns() {
			types[c.Name] = string(c.Data.Type())
		}
		row := blankRow(t, types)
		if filter, known := byRow[row]; known {
			return filter, nil
		}
		filter, err := a.exactCondition(ctx, row, columns, condition)
		if err == nil {
			byRow[row] = filter
		}
		return filter, err
	}
}

// exactCondition takes a SELECT that gives the columns their types.
func (a *Archive) exactCondition(ctx context.Context, row string, columns dialect.Columns, condition string) (string, error) {
	if strings.TrimSpace(condition) == "" {
		return condition, nil
	}
	return dialect.Condition(condition, columns, func(condition string) (string, error) {
		return queryTree(ctx, a.t, satisfying(row, condition))
	})
}

// blankRow selects a table's columns, whose types it takes by their stored names. A column that has none is NULL.
func blankRow(t *schema.Table, types map[string]string) string {
	return "SELECT " + join(viewColumns(t), func(c viewColumn) string {
		value := "NULL"
		if stored := types[codec.Name(c.id)]; stored != "" {
			value = "defaultValueOfTypeName(" + literal(stored) + ")"
		}
		return "materialize(" + value + ") AS " + identifier(c.name)
	})
}

// conditionColumns makes each search of a column once at most.
func (a *Archive) conditionColumns(ctx context.Context, t *schema.Table) dialect.Columns {
	type answers map[string]func() (bool, error)
	sourceTypes, standIns, earlyFractions := map[string]dialect.SourceType{}, answers{}, answers{}
	for _, c := range viewColumns(t) {
		source := t.Column(c.id).Type
		if source.Kind == schema.Array {
			source = source.Parts[0]
		}
		sourceTypes[c.name] = dialect.SourceType{Name: source.Name, SQL: source.BaseSQL, IsEnum: source.Kind == schema.Enum, Labels: source.Labels}
		standIns[c.name] = a.searchOnce(ctx, t, func(layout *schema.Layout) []string { return a.standInSearches(layout, c.id, source) })
		earlyFractions[c.name] = a.searchOnce(ctx, t, func(layout *schema.Layout) []string {
			return a.valueSearch(layout, c.id, "DateTime64", "toUnixTimestamp64Micro(_x) % 1000000 < 0")
		})
	}
	return dialect.Columns{
		SourceTypes:      sourceTypes,
		HasStandIn:       func(name string) (bool, error) { return standIns[name]() },
		HasEarlyFraction: func(name string) (bool, error) { return earlyFractions[name]() },
	}
}

// searchOnce returns a function that reports whether any search of any of a table's layouts finds a row. Each selects that as n.
func (a *Archive) searchOnce(ctx context.Context, t *schema.Table, searches func(*schema.Layout) []string) func() (bool, error) {
	return sync.OnceValues(func() (bool, error) {
		for _, layout := range t.Layouts {
			for _, sql := range searches(layout) {
				if found, err := a.number(ctx, sql); found > 0 || err != nil {
					return found > 0, err
				}
			}
		}
		return false, nil
	})
}

// standInSearches look for the values that ClickHouse would take for others. The source type is the column's, or that of its elements.
func (a *Archive) standInSearches(layout *schema.Layout, id schema.ColumnID, source schema.Type) []string {
	searches := a.valueSearch(layout, id, "Float", "isNaN(_x)")
	if source.Kind == schema.Enum { // a tombstone can have ''
		searches = append(searches, a.valueSearch(layout, id, "String", "_x NOT IN ('', "+join(source.Labels, literal)+")")...)
	}
	if spill, starts := codec.StandIn(layout, id); starts != nil {
		searches = append(searches, numeric{Spill: spill, Table: a.stored(rowsTable(layout.ID)), Prefixes: byteStrings(starts)}.render("stand-ins"))
	}
	return searches
}

// valueSearch looks for a value or an element, _x, that passes a test. It is nil unless the layout stores the column in that family of types.
func (a *Archive) valueSearch(layout *schema.Layout, id schema.ColumnID, family, test string) []string {
	name := codec.Name(id)
	definitions, _ := codec.Storage(layout)
	if !slices.ContainsFunc(definitions, func(d codec.Definition) bool { return d.Name == name && strings.Contains(d.Type, family) }) {
		return nil
	}
	return []string{fmt.Sprintf("SELECT count() AS n FROM (SELECT 1 FROM %s WHERE arrayExists(_x -> ifNull(%s, 0), flatten([[%s]])) LIMIT 1)",
		a.stored(rowsTable(layout.ID)), test, name)}
}

// queryTree has the server resolve the names and types in a SELECT.
func queryTree(ctx context.Context, t transport, sql string) (string, error) {
	lines, err := texts(ctx, t, "EXPLAIN QUERY TREE passes = 1 "+sql+"\n")
	return strings.Join(lines, "\n"), err
}
