package dialect

import (
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// Some operations mean something else in ClickHouse than in PostgreSQL, whatever their literals. They are refused.

// checkOperation refuses arithmetic that would give another result than in PostgreSQL.
func (s *statement) checkOperation(n *node) error {
	isDecimal := strings.Contains(n.typeName, "Decimal")
	switch {
	case isDecimal && n.is([]string{"modulo"}):
		return problem.Usage("ClickHouse takes the remainder of a decimal wrongly", "scale it to a whole number first, as in toInt64(amount * 100) % 100")
	case !s.isCondition:
		return nil
	case isDecimal && n.is([]string{"divide"}):
		return problem.Usage("ClickHouse cuts a quotient of decimals short, so the condition could take other rows", "multiply the other side instead")
	case n.is([]string{"divide"}) && !slices.ContainsFunc(n.arguments(), isNoInteger):
		return problem.Usage("ClickHouse divides integers as floats, and PostgreSQL drops the remainder", "write intDiv(a, b) for PostgreSQL's result, or toFloat64(a) / b")
	case n.is([]string{"multiply"}) && strings.Contains(n.typeName, "Decimal(76, 40)"):
		return problem.Usage("a product of two numerics without a declared precision can overflow in ClickHouse", "if an approximate product will do, write toFloat64(a) * toFloat64(b)")
	}
	return nil
}

func isNoInteger(n *node) bool { return bitsOf(n) == 0 }

// checkList refuses a condition's IN where it names a table, or ClickHouse treats a NULL or a real otherwise.
func (s *statement) checkList(n *node) error {
	if !s.isCondition || !n.is(memberships) && !n.is([]string{"has"}) {
		return nil
	}
	value, list := n.arguments()[0], n.arguments()[1]
	if n.is([]string{"has"}) { // the server makes this of a list that has a column
		value, list = list, value
	}
	switch {
	case slices.Contains([]string{"TABLE", "TABLE_FUNCTION", "QUERY", "UNION"}, list.kind):
		return errSubquery
	case isNegated(n) && list.is([]string{"array"}) && strings.Contains(list.typeName, "Nullable("):
		return problem.Usage("ClickHouse's NOT IN takes the rows in which a column in its list is NULL", "write a <> b AND a <> c")
	case strings.Contains(value.typeName, "Float32") && strings.Contains(list.value, "Float64_") && list.isLiteral():
		return problem.Usage("PostgreSQL rounds the numbers in a list to a real, and ClickHouse does not", "write toFloat32(19.99) for each")
	case isNegated(n) && strings.HasPrefix(value.typeName, "Tuple") && strings.Contains(value.typeName, "Nullable("):
		return problem.Usage("ClickHouse's NOT IN takes the rows in which one of several columns is NULL", "write NOT (a = 1 AND b = 2 OR a = 3 AND b = 4)")
	}
	return nil
}

// isNegated reports whether a membership is NOT IN, or stands under a NOT.
func isNegated(membership *node) bool {
	return strings.Contains(strings.ToLower(membership.name), "not") || use{function: membership}.within([]string{"not"}) != nil
}
