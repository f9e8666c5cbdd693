package dialect

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// ClickHouse's text is bytes, and its strings have escapes. A condition for which that matters is rewritten or refused.

// caseChanges change only ASCII letters, unless their names end in UTF8.
var caseChanges = []string{"lower", "upper"}

// withUnicodeCase has those change every letter.
func withUnicodeCase(tokens []token) []token {
	for i, t := range tokens {
		name := strings.ToLower(t.source)
		if t.kind == word && slices.Contains(caseChanges, name) && isFollowedBy(tokens, i, "(") {
			tokens[i].source = name + "UTF8"
		}
	}
	return tokens
}

// byteCounters count bytes, and have a form that counts characters.
var byteCounters = strings.Fields("length substring position left right reverse leftpad rightpad")

func (s *statement) checkTextFunction(n *node) error {
	if !s.isCondition || n.kind != "FUNCTION" {
		return nil
	}
	first := n.arguments()[0]
	switch {
	case n.is(byteCounters) && isText(first) && s.columns.SourceTypes[first.name].Name != "bytea":
		return problem.Usage(fmt.Sprintf("ClickHouse's %s counts bytes, and PostgreSQL's counts characters", n.name), "write "+n.name+"UTF8(text, ...), with the text first and commas between the arguments")
	case n.is(orderings) && slices.ContainsFunc(n.arguments(), isComputedText):
		return problem.Usage("ClickHouse orders text by its bytes, and PostgreSQL by a collation", "to order by bytes, put toString round the text")
	case n.is([]string{"concat"}) && s.names([]string{"concat"}) && strings.HasPrefix(n.typeName, "Nullable("):
		return problem.Usage("ClickHouse's concat gives NULL if any part is NULL", "join the parts with ||, as in coalesce(a, '') || 'b'")
	case n.is([]string{"concat"}) && isText(n):
		return checkSpelling(n.arguments()...)
	}
	return nil
}

// isComputedText is false of toString, with which a condition asks for ClickHouse's order, and of a column, which has its own check.
func isComputedText(n *node) bool {
	if n.is(choices) || n.is(wrappers) {
		return slices.ContainsFunc(n.arguments(), isComputedText)
	}
	return n.kind == "FUNCTION" && isText(n) && !n.is([]string{"tostring"})
}

func isText(n *node) bool { return n.typeName == "String" || n.typeName == "Nullable(String)" }

// escapes finds each backslash with the character after it, and captures those that ClickHouse reads as a control character or a byte.
var escapes = regexp.MustCompile(`(?s)\\(?:([abefnrtvx0N])|.)`)

// checkEscapes refuses a text such as 'C:\new', which has a backslash in PostgreSQL and a line break in ClickHouse; and #, which is an operator there and a comment here.
func (s *statement) checkEscapes() error {
	if s.names([]string{"like", "ilike"}) && s.hasText(func(value string) bool { return strings.Contains(value, `\\`) }) {
		return problem.Usage("a backslash in a pattern is read twice by ClickHouse, and once by PostgreSQL",
			`write char(92, 92) for a backslash, as in LIKE 'C:' || char(92, 92) || '%'`)
	}
	for _, t := range s.tokens {
		if t.kind == other && strings.HasPrefix(t.source, "#") {
			return problem.Usage("ClickHouse takes # for the start of a comment", "write bitXor(a, b), or -- for a comment")
		}
		if t.kind != text || !strings.HasPrefix(t.source, "'") {
			continue
		}
		for _, escape := range escapes.FindAllStringSubmatch(t.source, -1) {
			if escape[1] != "" {
				return problem.Usage(fmt.Sprintf("ClickHouse reads %s in %s as an escape, and PostgreSQL does not", escape[0], t.source),
					`write \\ for a backslash, 'a' || char(10) || 'b' for a line break, or unhex('00ff') for a bytea`)
			}
		}
	}
	return nil
}
