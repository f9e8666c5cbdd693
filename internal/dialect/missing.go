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
)

func (s *statement) checkWindow(n *node) error {
	isNullable := strings.Contains(n.typeName, "Nullable(")
	switch {
	case n.is(neighbours) && !isNullable && len(n.arguments()) < 3:
		return problem.Usage(fmt.Sprintf("ClickHouse's %s gives a zero, not NULL, where there is no such row", n.name),
			fmt.Sprintf("put toNullable round its first argument, as in %s(toNullable(id))", n.name))
	case n.is(resolvedEnds) && s.names(ends) && n.child("WINDOW") != nil && strings.Contains(n.arguments()[0].typeName, "Nullable("):
		return problem.Usage("ClickHouse's first_value and last_value pass over NULLs", "write last_value(...) RESPECT NULLS OVER ...; or anyLast, to pass over them")
	}
	return nil
}

// checkCount refuses a count in a correlated subquery, which gives NULL where it should give 0.
func checkCount(n *node) error {
	if !n.is(counts) {
		return nil
	}
	query := n
	for query.kind != "QUERY" && query.parent != nil {
		query = query.parent
	}
	if query.child("CORRELATED") == nil || query.child("GROUP") != nil {
		return nil
	}
	if function, _ := query.caller(); function.is([]string{"coalesce", "ifnull", "exists"}) {
		return nil
	}
	return problem.Usage("ClickHouse gives NULL, not 0, when a correlated subquery counts no rows", "write coalesce((SELECT count(*) ...), 0)")
}

// mayMiss is false of a statement that has none of those.
func (s *statement) mayMiss() bool {
	selects := s.find(func(t token) bool { return strings.EqualFold(t.source, "select") })
	return len(selects) > 1 || s.names(neighbours) || s.names(ends)
}

func (s *statement) names(functions []string) bool {
	return slices.ContainsFunc(s.tokens, func(t token) bool { return slices.Contains(functions, strings.ToLower(t.source)) })
}
