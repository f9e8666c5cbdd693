package dialect

import (
	"fmt"
	"slices"
	"strconv"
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

func isNoInteger(n *node) bool { return !integerType.MatchString(n.typeName) }

// checkCast refuses a cast that cuts a fraction short, where PostgreSQL's would round it or keep it.
func checkCast(n *node) error {
	if !n.is([]string{"cast"}) {
		return nil
	}
	from := n.arguments()[0]
	places, isExact := placesOf(n.typeName)
	has, wasExact := placesOf(from.typeName)
	isFloat := strings.Contains(from.typeName, "Float")
	if !isExact || !isFloat && (!wasExact || has <= places) {
		return nil
	}
	if from.isLiteral() && strings.Contains(n.typeName, "Decimal") { // ruleOnFloat makes it exact
		return nil
	}
	// A float that is rounded to 19.99 is a little less than that, so only a whole number is safe.
	if kept, isRounded := roundedTo(from.unfolded()); isRounded && (kept == 0 || !isFloat && kept <= places) {
		return nil
	}
	fix := "leave out the cast; or round first, as in round(x)::bigint or round(x, 2)::numeric(18, 2)"
	if isFloat {
		fix = "leave out the cast; or round first to a whole number, as in round(x)::bigint or round(x * 100)::bigint"
	}
	return problem.Usage(fmt.Sprintf("ClickHouse cuts the fraction short in a cast from %s to %s", from.typeName, n.typeName), fix)
}

var roundings = strings.Fields("round roundbankers floor ceil ceiling trunc truncate")

// roundedTo returns the most places that a rounding leaves.
func roundedTo(n *node) (places int, isRounded bool) {
	if !n.is(roundings) {
		return 0, false
	}
	if len(n.arguments()) == 1 {
		return 0, true
	}
	_, digits, _ := strings.Cut(n.arguments()[1].value, "_")
	places, err := strconv.Atoi(digits)
	return max(places, 0), err == nil
}

// placesOf returns how many digits an integer or a decimal has after the point.
func placesOf(typeName string) (places int, isExact bool) {
	if scales := decimalScales(typeName); scales != nil {
		return scales[0], true
	}
	return 0, integerType.MatchString(typeName)
}
