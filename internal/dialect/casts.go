package dialect

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pgsilt/pgsilt/internal/problem"
)

const microsecondType = "DateTime64(6, 'UTC')"

// ownTypes has ClickHouse's types for those of PostgreSQL's that it lacks, or takes for narrower ones.
var ownTypes = map[string]string{
	"int2": "Int16", "int4": "Int32", "int8": "Int64", "float4": "Float32", "float8": "Float64", "float": "Float64",
	"numeric": roundedType, "decimal": roundedType, "timestamp": microsecondType, "timestamptz": microsecondType, "uuid": "UUID",
}

// sizeIgnored are the types whose length or precision ClickHouse does not apply as PostgreSQL does.
var sizeIgnored = strings.Fields("varchar char character float timestamp timestamptz")

// useOwnTypes has each cast name the type that holds what PostgreSQL's does.
func (s *statement) useOwnTypes() error {
	tokens := s.tokens
	for i, t := range tokens {
		if !isName(t) || t.source == "Int8" || !isCastTarget(tokens, i) { // Int8 is ClickHouse's own, of one byte
			continue
		}
		name, hasSize := strings.ToLower(t.source), isFollowedBy(tokens, i, "(")
		switch {
		case name == "time":
			return problem.Usage("ClickHouse reads a time of day such as '09:00' as minutes and seconds", "compare extract(hour FROM x) * 60 + extract(minute FROM x) with the minutes since midnight")
		case hasSize && slices.Contains(sizeIgnored, name):
			return problem.Usage(fmt.Sprintf("ClickHouse does not apply the size in a cast to %s", t.source), "leave the size out; leftUTF8(x, 3) cuts a text short")
		case name == "date" && s.isCondition:
			tokens[i] = token{kind: other, source: "Date32"}
		case !hasSize && ownTypes[name] != "":
			tokens[i] = token{kind: other, source: ownTypes[name]}
		}
	}
	return nil
}

// isCastTarget reports whether a word follows :: or the AS of a CAST.
func isCastTarget(tokens []token, i int) bool {
	before := preceding(tokens, i)
	if before < 1 {
		return false
	}
	if startsWith(tokens[before-1:], ":", ":") {
		return true
	}
	if !startsWith(tokens[before:], "as") {
		return false
	}
	function := preceding(tokens, opening(tokens, before))
	return function >= 0 && startsWith(tokens[function:], "cast")
}

// checkConditionCast refuses a condition's cast that wraps a number round, or spells a value otherwise than PostgreSQL.
func (s *statement) checkConditionCast(n *node) error {
	if !s.isCondition || !n.is([]string{"cast"}) || n.arguments()[0].kind == "CONSTANT" {
		return nil
	}
	from := n.arguments()[0]
	switch {
	case isText(n):
		return checkSpelling(from)
	case bitsOf(n) > 0 && bitsOf(n) < bitsOf(from):
		return problem.Usage(fmt.Sprintf("ClickHouse wraps a %s round that is too large for a %s", from.typeName, n.typeName), "leave out the cast")
	}
	return nil
}

// checkSpelling refuses to make text of values that PostgreSQL would spell otherwise.
func checkSpelling(values ...*node) error {
	for _, n := range values {
		if isText(n) || !isArray(n) && (bitsOf(n) > 0 || strings.Contains(n.typeName, "UUID") || strings.Contains(n.typeName, "Date32")) {
			continue
		}
		return problem.Usage(fmt.Sprintf("ClickHouse spells a %s otherwise than PostgreSQL", n.typeName), "compare the value itself; or, for ClickHouse's spelling, write toString(x)")
	}
	return nil
}

// bitsOf is the width of an integer, and zero for any other value.
func bitsOf(n *node) int {
	match := integerType.FindStringSubmatch(n.typeName)
	if match == nil {
		return 0
	}
	bits, _ := strconv.Atoi(match[2]) // it is digits
	return bits
}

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
	asked, isKnown := n.arguments()[1].integer()
	return max(int(asked), 0), isKnown
}

// placesOf returns how many digits an integer or a decimal has after the point.
func placesOf(typeName string) (places int, isExact bool) {
	if scales := decimalScales(typeName); scales != nil {
		return scales[0], true
	}
	return 0, integerType.MatchString(typeName)
}
