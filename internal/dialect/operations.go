package dialect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// Some operations mean something else in ClickHouse than in PostgreSQL, whatever their literals. They are refused.

// checkOperation refuses a function of decimals that would give another result than in PostgreSQL.
func (s *statement) checkOperation(n *node) error {
	if n.kind != "FUNCTION" || !strings.Contains(n.typeName, "Decimal") {
		return nil
	}
	switch {
	case n.is([]string{"modulo"}):
		return problem.Usage("ClickHouse takes the remainder of a decimal wrongly", "scale it to a whole number first, as in toInt64(amount * 100) % 100")
	case s.isCondition && n.is([]string{"divide"}):
		return problem.Usage("ClickHouse cuts a quotient of decimals short, so the condition could take other rows", "multiply the other side instead")
	case s.isCondition && n.is([]string{"multiply"}) && strings.Contains(n.typeName, "Decimal(76, 40)"):
		return problem.Usage("a product of two numerics without a declared precision can overflow in ClickHouse", "if an approximate product will do, write toFloat64(a) * toFloat64(b)")
	}
	return nil
}

// checkQuotient refuses a condition's division of integers, whose remainder PostgreSQL drops.
func (s *statement) checkQuotient(n *node) error {
	if !s.isCondition || !n.is([]string{"divide"}) {
		return nil
	}
	if slices.ContainsFunc(n.arguments(), func(argument *node) bool { return !integerType.MatchString(argument.typeName) }) {
		return nil
	}
	return problem.Usage("ClickHouse divides integers as floats, and PostgreSQL drops the remainder", "write intDiv(a, b) for PostgreSQL's result, or toFloat64(a) / b")
}

var roundings = strings.Fields("round roundbankers floor ceil ceiling trunc truncate")

// checkCast refuses a cast that cuts a fraction short, where PostgreSQL's would round it or keep it.
func checkCast(n *node) error {
	if !n.is([]string{"cast"}) {
		return nil
	}
	from := n.arguments()[0]
	if from.kind == "CONSTANT" || from.is(roundings) && !strings.Contains(n.typeName, bareNumeric) {
		return nil
	}
	places, isExact := placesOf(n.typeName)
	has, wasExact := placesOf(from.typeName)
	if !isExact || wasExact && has <= places || !wasExact && !strings.Contains(from.typeName, "Float") {
		return nil
	}
	return problem.Usage(fmt.Sprintf("ClickHouse cuts the fraction short in a cast from %s to %s", from.typeName, n.typeName),
		"leave out the cast; or round first, as in round(x)::bigint or round(x, 2)::numeric(18, 2)")
}

// bareNumeric is what ClickHouse takes a numeric with no precision for.
const bareNumeric = "Decimal(10, 0)"

// placesOf returns how many digits an integer or a decimal has after the point.
func placesOf(typeName string) (places int, isExact bool) {
	if scales := decimalScales(typeName); scales != nil {
		return scales[0], true
	}
	return 0, integerType.MatchString(typeName)
}
