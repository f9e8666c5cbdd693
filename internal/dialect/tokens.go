package dialect

import (
	"regexp"
	"strings"
)

type tokenKind uint8

const (
	// other is what pgsilt never looks into: space, comments, quoted names and signs.
	other tokenKind = iota
	word
	number
	text
)

// token is a piece of a statement. Together they are all of it.
type token struct {
	kind   tokenKind
	source string
	// value is a number's or a string's, without underscores or quotes.
	value string
}

// lexemes is tried in order, at the start of what is left.
var lexemes = []struct {
	kind    tokenKind
	pattern *regexp.Regexp
}{
	{other, regexp.MustCompile(`^(\s+|(--|//|#[ !]).*)`)},
	{other, regexp.MustCompile("^(?s:\"(\\\\.|\"\"|[^\"\\\\])*\"|`(\\\\.|``|[^`\\\\])*`|“[^”]*”)")},
	{text, regexp.MustCompile(`^(?s:'(\\.|''|[^'\\])*'|‘[^’]*’)`)},
	{word, regexp.MustCompile(`^(?i:0x[0-9a-f_.p]+|0b[01_]+)`)},
	{number, regexp.MustCompile(`^(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?`)},
	// The digits in t.1 are no number.
	{word, regexp.MustCompile(`^([\pL_][\pL\w$]*|[)\]])(\.\d+)*`)},
}

var heredocStart = regexp.MustCompile(`^\$\w*\$`)

func tokenize(sql string) (tokens []token) {
	for sql != "" {
		next := firstToken(sql)
		tokens = append(tokens, next)
		sql = sql[len(next.source):]
	}
	return tokens
}

func firstToken(sql string) token {
	if strings.HasPrefix(sql, "/*") {
		return token{kind: other, source: sql[:commentLength(sql)]}
	}
	if tag := heredocStart.FindString(sql); tag != "" {
		if body, _, closed := strings.Cut(sql[len(tag):], tag); closed {
			return token{kind: text, source: tag + body + tag, value: body}
		}
	}
	for _, lexeme := range lexemes {
		source := lexeme.pattern.FindString(sql)
		switch {
		case source == "":
		case lexeme.kind == text:
			return token{kind: text, source: source, value: unquote(source)}
		default:
			return token{kind: lexeme.kind, source: source, value: strings.ReplaceAll(source, "_", "")}
		}
	}
	return token{kind: other, source: sql[:1]}
}

// commentLength is that of the comment that sql starts with. Comments nest.
func commentLength(sql string) int {
	depth := 0
	for i := 0; i+1 < len(sql); i++ {
		switch sql[i : i+2] {
		case "/*":
			depth++
			i++
		case "*/":
			depth--
			i++
		}
		if depth == 0 {
			return i + 1
		}
	}
	return len(sql)
}

// unquote leaves escapes as they are. No date or number has one.
func unquote(quoted string) string {
	runes := []rune(quoted)
	return string(runes[1 : len(runes)-1])
}

func untokenize(tokens []token) string {
	var sql strings.Builder
	for _, t := range tokens {
		sql.WriteString(t.source)
	}
	return sql.String()
}

// isFollowedBy reports whether some signs come next after a token, but for space.
func isFollowedBy(tokens []token, i int, signs string) bool {
	next := tokens[i+1 : min(i+2+len(signs), len(tokens))]
	return strings.HasPrefix(strings.TrimSpace(untokenize(next)), signs)
}
