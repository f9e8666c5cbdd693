package dialect

import (
	"regexp"
	"slices"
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

// isBlank is true of space and comments.
func isBlank(t token) bool { return t.kind == other && blank.MatchString(t.source) }

var blank = regexp.MustCompile(`^(\s|--|//|/\*|#[ !])`)

// significant leaves out the blanks.
func significant(tokens []token) []token { return slices.DeleteFunc(slices.Clone(tokens), isBlank) }

// isName is true of a keyword, and of a name without quotes.
func isName(t token) bool { return t.kind == word && !strings.ContainsAny(t.source[:1], ")]0") }

// startsWith reports whether the first tokens are some words and signs, in any case.
func startsWith(tokens []token, sources ...string) bool {
	return len(tokens) >= len(sources) &&
		slices.EqualFunc(tokens[:len(sources)], sources, func(t token, source string) bool { return strings.EqualFold(t.source, source) })
}

// isFollowedBy reports whether some signs come next after a token, but for blanks.
func isFollowedBy(tokens []token, i int, signs string) bool {
	return startsWith(tokens[following(tokens, i):], strings.Split(signs, "")...)
}

// following returns the index of the first token after i that is no blank, or else the end.
func following(tokens []token, i int) int {
	i++
	for i < len(tokens) && isBlank(tokens[i]) {
		i++
	}
	return i
}

// preceding returns the index of the last token before i that is no blank. It is negative if there is none.
func preceding(tokens []token, i int) int {
	i--
	for i >= 0 && isBlank(tokens[i]) {
		i--
	}
	return i
}

// nesting is 1 for an opening round bracket, and -1 for a closing one.
func nesting(t token) int {
	switch {
	case t.source == "(":
		return 1
	case strings.HasPrefix(t.source, ")"):
		return -1
	}
	return 0
}

// opening returns the index of the nearest bracket that is open at a token, or -1.
func opening(tokens []token, i int) int {
	for depth := 0; i > 0; {
		i--
		if depth += nesting(tokens[i]); depth > 0 {
			return i
		}
	}
	return -1
}

// closing returns the index of the bracket that closes one, or else the end.
func closing(tokens []token, i int) int {
	for depth := 0; i < len(tokens); i++ {
		if depth += nesting(tokens[i]); depth == 0 {
			break
		}
	}
	return i
}
