package dialect

import (
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// ClickHouse's Date and DateTime begin in 1970, and arithmetic that leaves their range is clamped or wraps round.
// So a condition's moments are made a Date32 or a DateTime64. A query's are left, as some of ClickHouse's idioms need the narrow types.

var (
	// present has the wide forms of the words for the present, and typedLiterals those of a word before a string.
	present       = map[string]string{"now": "now64(6)", "current_timestamp": "now64(6)", "today": "toDate32(now())", "current_date": "toDate32(now())"}
	typedLiterals = map[string][2]string{
		"date":        {"toDate32(", ")"},
		"timestamp":   {"toDateTime64(", ", 6, 'UTC')"},
		"timestamptz": {"toDateTime64(", ", 6, 'UTC')"},
	}
)

// withWideMoments rewrites those.
func withWideMoments(tokens []token) []token {
	for i := 0; i < len(tokens); i++ {
		name, next := strings.ToLower(tokens[i].source), following(tokens, i)
		around, isTyped := typedLiterals[name]
		switch {
		case !isName(tokens[i]) || i > 0 && tokens[i-1].source == ".":
		case isTyped && next < len(tokens) && tokens[next].kind == text:
			tokens = slices.Replace(tokens, i, next+1, token{source: around[0]}, tokens[next], token{source: around[1]})
		case present[name] != "" && isFollowedBy(tokens, i, "(") && isFollowedBy(tokens, next, ")"):
			tokens = slices.Replace(tokens, i, following(tokens, next)+1, token{source: present[name]})
		case present[name] != "" && strings.HasPrefix(name, "current_") && !isFollowedBy(tokens, i, "("):
			tokens[i] = token{source: present[name]}
		}
	}
	return tokens
}

// withPresentCalled puts brackets after a current_date or current_timestamp in a sum. Only then does the server work the sum out for hasLeftRange.
func withPresentCalled(tokens []token) []token {
	for i, t := range tokens {
		name := strings.ToLower(t.source)
		if present[name] != "" && strings.HasPrefix(name, "current_") && (isFollowedBy(tokens, i, "-") || isFollowedBy(tokens, i, "+")) {
			tokens[i] = token{source: t.source + "()"}
		}
	}
	return tokens
}

// checkNarrowMoment refuses arithmetic on the narrow types: any in a condition, and in a query where it has left their range.
func (s *statement) checkNarrowMoment(n *node) error {
	moves := n.is([]string{"plus", "minus", "dateadd", "datesub"}) || n.kind == "FUNCTION" && (strings.HasPrefix(n.name, "add") || strings.HasPrefix(n.name, "subtract"))
	isNarrow := func(t dateType) bool { return t.name == "Date" || t.name == "DateTime" }
	if moves && slices.ContainsFunc(dateTypes(n.typeName), isNarrow) && (s.isCondition || hasLeftRange(n)) {
		return problem.Usage("ClickHouse's "+n.typeName+" begins in 1970, and arithmetic on it stops there or wraps round", "first widen the value, with toDate32(x) or toDateTime64(x, 6)")
	}
	return nil
}

// hasLeftRange reports whether the server has worked out a step from a moment, and arrived at the start of 1970 or on the wrong side.
func hasLeftRange(step *node) bool {
	_, result := step.caller()
	arguments := step.arguments()
	from, isKnown := arguments[0].integer()
	by, isBy := arguments[len(arguments)-1].integer()
	to, isWorkedOut := result.integer()
	if !isKnown || !isBy || !isWorkedOut || dateTypes(arguments[0].typeName) == nil || arguments[0].typeName != step.typeName {
		return false
	}
	if step.is([]string{"minus"}) || strings.HasPrefix(step.name, "subtract") {
		by = -by
	}
	return to == 0 && from != 0 || by < 0 && to > from || by > 0 && to < from
}

// checkTruncation refuses date_trunc of a column that has a time before 1970 with a fraction of a second, which ClickHouse rounds up.
func (s *statement) checkTruncation(n *node) error {
	if _, known := s.columns.SourceTypes[n.name]; !known || n.kind != "COLUMN" || !strings.Contains(n.typeName, "DateTime64") {
		return nil
	}
	if function, _ := n.caller(); !function.is([]string{"datetrunc", "date_trunc"}) {
		return nil
	}
	if found, err := s.columns.HasEarlyFraction(n.name); !found {
		return err
	}
	return problem.Usage(n.name+" has times before 1970 with a fraction of a second, which ClickHouse's date_trunc rounds up",
		"compare it with the start and the end of the period")
}
