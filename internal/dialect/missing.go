package dialect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// Some functions treat a missing row or a NULL otherwise than PostgreSQL does, and no setting changes that. They are refused.

var (
	// neighbours give their type's zero for a row that is not there, unless the type is Nullable.
	neighbours = strings.Fields("lag lead nth_value")
	// ends pass over NULLs. The server may show them under the names of the functions that they stand for.
	ends         = strings.Fields("first_value last_value")
	resolvedEnds = append(strings.Fields("any anylast anyornull anylastornull"), ends...)
	counts       = strings.Fields("count countif countdistinct uniq uniqexact")
	// nullTolerant can give a value for NULL.
	nullTolerant = slices.Concat(nullTests, choices, strings.Fields("isdistinctfrom isnotdistinctfrom casewithexpression and or"))
)

func (s *statement) checkWindow(n *node) error {
	isNullable := strings.Contains(n.typeName, "Nullable(")
	switch {
	case n.is(neighbours) && !isNullable && len(n.arguments()) < 3:
		return problem.Usage(fmt.Sprintf("ClickHouse's %s gives a zero, not NULL, where there is no such row", n.name),
			fmt.Sprintf("put toNullable round its first argument, as in %s(toNullable(id))", n.name))
	case n.is(resolvedEnds) && s.names(ends) && n.child("WINDOW") != nil && strings.Contains(n.arguments()[0].typeName, "Nullable("):
		return problem.Usage("ClickHouse's first_value and last_value pass over NULLs", "write RESPECT NULLS before OVER; or any and anyLast, to pass over them")
	}
	return nil
}

// checkCorrelated refuses a correlated subquery that aggregates, unless it is NULL for no rows. ClickHouse gives NULL then, whatever it selects.
func checkCorrelated(query *node) error {
	if query.kind != "QUERY" || query.child("CORRELATED") == nil || query.child("GROUP") != nil {
		return nil
	}
	around, _ := query.caller()
	selected := query.selected()
	if selected == nil || around.is([]string{"exists"}) {
		return nil
	}
	aggregates := selected.contains(func(n *node) bool { return n.isAggregate })
	mayHaveValue := selected.contains(func(n *node) bool { return n.is(counts) || n.is(nullTolerant) })
	isBareCount := selected.children[0].is(counts)
	if aggregates && mayHaveValue && (!isBareCount || !isZeroIfNull(around)) {
		return problem.Usage("ClickHouse gives NULL when a correlated subquery aggregates no rows",
			"select only the aggregate there, and do the rest outside, as in coalesce((SELECT count(*) ...), 0) + 1")
	}
	return nil
}

func isZeroIfNull(function *node) bool {
	return function.is([]string{"coalesce", "ifnull"}) && function.arguments()[len(function.arguments())-1].value == "UInt64_0"
}

// mayMiss is false of a statement that has none of those.
func (s *statement) mayMiss() bool {
	selects := s.find(func(t token) bool { return strings.EqualFold(t.source, "select") })
	return len(selects) > 1 || s.names(neighbours) || s.names(ends)
}

func (s *statement) names(functions []string) bool {
	return slices.ContainsFunc(s.tokens, func(t token) bool { return slices.Contains(functions, strings.ToLower(t.source)) })
}
