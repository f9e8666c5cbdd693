package dialect

import (
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// ClickHouse's Date and DateTime begin in 1970, and arithmetic that leaves their range is clamped or wraps round.
// So what PostgreSQL's words for a moment give is made a Date32 or a DateTime64.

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

// checkNarrowMoment refuses a condition's arithmetic on the narrow types that are left.
func (s *statement) checkNarrowMoment(n *node) error {
	moves := n.is([]string{"plus", "minus", "dateadd", "datesub"}) || n.kind == "FUNCTION" && (strings.HasPrefix(n.name, "add") || strings.HasPrefix(n.name, "subtract"))
	isNarrow := func(t dateType) bool { return t.name == "Date" || t.name == "DateTime" }
	if s.isCondition && moves && slices.ContainsFunc(dateTypes(n.typeName), isNarrow) {
		return problem.Usage("ClickHouse's "+n.typeName+" begins in 1970, and arithmetic on it can wrap round", "first widen the value, with toDate32(x) or toDateTime64(x, 6)")
	}
	return nil
}
