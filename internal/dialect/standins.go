package dialect

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// The views have a stand-in for a value that ClickHouse's type lacks: NULL for NaN, the last or first moment for an infinite date,
// and [NULL] for an array of several dimensions. A condition that would take the stand-in for the value is refused.

func (s *statement) checkStandIn(n *node) error {
	t, known := s.columns.SourceTypes[n.name]
	if n.kind != "COLUMN" || !known {
		return nil
	}
	function, _ := n.caller()
	if t.IsEnum && function.is([]string{"identity"}) { // it accepts that NULL reads as empty, and says nothing of old labels
		if function, _ = function.caller(); function.is([]string{"arrayexists"}) {
			return nil
		}
	}
	if function == nil || function.is([]string{"identity", "isnan", "empty", "notempty"}) {
		return nil
	}
	var cause string
	fix := fmt.Sprintf("choose the rows by other columns; or, to take them as the views show them, write identity(%s)", n.name)
	switch {
	case t.IsEnum && isArray(n):
		cause, fix = "has, in some rows, a label that has since been renamed, or an array that the views do not show as it is", bothNames(n)
	case t.IsEnum && !function.is(nullTests) && !function.is([]string{"tostring"}):
		cause, fix = "has, in some rows, a label that has since been renamed", bothNames(n)
	case isArray(n):
		cause = "has, in some rows, several dimensions, subscripts that do not start at 1, or an element that ClickHouse would not take as it is"
	case strings.Contains(n.typeName, "Decimal"):
		cause = "is NaN or infinite in some rows, which the archive's views show as NULL"
	case strings.Contains(n.typeName, "Float") && !function.is(nullTests):
		cause = "is NaN in some rows, which in ClickHouse is neither equal to itself nor greater than all numbers"
	case s.namesBound(n.typeName, function):
		cause = "is infinite, or outside the years 1 to 9999, in some rows, which the archive's views show as the nearest moment in those years"
	default:
		return nil
	}
	if found, err := s.columns.HasStandIn(n.name); !found {
		return err
	}
	return problem.Usage(fmt.Sprintf("%s %s, so the condition could take other rows than in PostgreSQL", n.name, cause), fix)
}

// namesBound reports whether a literal is at or beyond the first or the last value that a view shows of a type of dates or times.
// If the function does more than compare the value, it is enough to name the last year.
func (s *statement) namesBound(typeName string, function *node) bool {
	types := dateTypes(typeName)
	if types == nil {
		return false
	}
	if !function.is(comparisons) && slices.ContainsFunc(s.tokens, func(t token) bool { return t.kind != word && strings.HasPrefix(t.value, "9999") }) {
		return !function.is(nullTests)
	}
	var first time.Time
	last := time.Date(9999, time.December, 31, 0, 0, 0, 0, time.UTC)
	if types[0].hasClock {
		last = last.Add(24*time.Hour - time.Microsecond)
	}
	return slices.ContainsFunc(s.tokens, func(t token) bool {
		m, isMoment := parseMoment(t.value)
		return t.kind == text && isMoment && (!m.After(first) || !m.Before(last))
	})
}
