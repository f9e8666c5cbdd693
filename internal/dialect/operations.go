package dialect

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// Some operations mean something else in ClickHouse than in PostgreSQL, whatever their literals. They are refused.

var (
	orderings = strings.Fields("less lessorequals greater greaterorequals")
	// spelledFreely lists PostgreSQL's types that have several texts for one value. orderedOtherwise lists more, which ClickHouse sorts in another order.
	spelledFreely    = strings.Fields("time timetz interval bpchar citext")
	orderedOtherwise = strings.Fields("uuid inet cidr pg_lsn tid")
)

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

// checkColumn refuses a condition's use of a column that the views have in a type which behaves otherwise than PostgreSQL's.
func (s *statement) checkColumn(n *node) error {
	sourceType, known := s.columns.SourceTypes[n.name]
	if n.kind != "COLUMN" || !known {
		return nil
	}
	function := useOf(n).function
	switch {
	case function.is([]string{"isnull", "isnotnull"}) && strings.HasPrefix(n.typeName, "Array"):
		return problem.Usage("the archive's views have an empty array where "+n.name+" is NULL", "to take both, write empty("+n.name+")")
	case function.is(comparisons) && slices.Contains(spelledFreely, sourceType), function.is(orderings) && slices.Contains(orderedOtherwise, sourceType):
		asText := "toString"
		if sourceType == "bpchar" {
			asText = "trimRight"
		}
		return problem.Usage(fmt.Sprintf("ClickHouse does not compare %s, of type %s, as PostgreSQL does", n.name, sourceType),
			fmt.Sprintf("to compare its text, as `pgsilt query` shows it, write %s(%s)", asText, n.name))
	}
	return nil
}

// escapes finds each backslash with the character after it, and captures those that ClickHouse reads as a control character or a byte.
var escapes = regexp.MustCompile(`(?s)\\(?:([abefnrtvx0N])|.)`)

// checkEscapes refuses a text such as 'C:\new', which has a backslash in PostgreSQL and a line break in ClickHouse.
func checkEscapes(tokens []token) error {
	for _, t := range tokens {
		if t.kind != text || !strings.HasPrefix(t.source, "'") {
			continue
		}
		for _, escape := range escapes.FindAllStringSubmatch(t.source, -1) {
			if escape[1] != "" {
				return problem.Usage(fmt.Sprintf("ClickHouse reads %s in %s as an escape, and PostgreSQL does not", escape[0], t.source),
					`write \\ for a backslash, or 'a' || char(10) || 'b' for a line break or another byte`)
			}
		}
	}
	return nil
}
