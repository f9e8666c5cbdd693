package dialect

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// ClickHouse reads 19.99 as a float, and converts a string to the type that it meets, clamping or truncating it without a word.
// So the server is asked what each literal meets. One that would change is written again in an exact type, or refused.

// Explain returns the server's EXPLAIN QUERY TREE for a statement or a condition, with names and types resolved.
type Explain func(sql string) (string, error)

// Query returns a statement with literals that mean what they say.
func Query(sql string, explain Explain) (string, error) {
	tokens := tokenize(sql)
	first := slices.IndexFunc(tokens, func(t token) bool { return t.kind == word })
	if first < 0 || !slices.Contains([]string{"SELECT", "WITH", "FROM"}, strings.ToUpper(tokens[first].source)) {
		return sql, nil
	}
	return (&statement{tokens: withPresentCalled(tokens)}).exact(explain)
}

// Condition is Query for a condition, which decides what is erased or held. It also refuses what ClickHouse would work out otherwise
// than PostgreSQL.
func Condition(sql string, columns Columns, explain Explain) (string, error) {
	tokens := withWideMoments(withUnicodeCase(tokenize(sql)))
	return (&statement{tokens: tokens, isCondition: true, columns: columns}).exact(explain)
}

type statement struct {
	tokens      []token
	isCondition bool
	columns     Columns
	// divides means that it has a division anywhere.
	divides bool
}

// ruling is what one use asks of a literal. Uses are matched to tokens by value, so all that are equal get the same treatment.
type ruling struct {
	// exact, if set, is SQL that must take the literal's place.
	exact string
	// fixed means that this use needs the literal as it is written.
	fixed bool
}

func (s *statement) exact(explain Explain) (string, error) {
	if err := s.useOwnTypes(); err != nil {
		return "", err
	}
	if err := s.checkWords(); err != nil {
		return "", err
	}
	// An exact literal changes the type of the expression around it, and so what the next one meets.
	for changed := len(s.columns.SourceTypes) > 0 || slices.ContainsFunc(s.tokens, mayChange) || s.mayMiss(); changed; {
		tree, err := explain(untokenize(s.tokens))
		if err != nil {
			return "", err
		}
		changed, err = s.rewrite(parseTree(tree))
		if err != nil {
			return "", err
		}
	}
	return untokenize(s.tokens), nil
}

// checkWords makes the checks that need no types.
func (s *statement) checkWords() error {
	if err := cmp.Or(checkIntervals(s.tokens), checkOuterNames(s.tokens)); err != nil || !s.isCondition {
		return err
	}
	return cmp.Or(s.checkEscapes(), checkNames(s.tokens))
}

// mayChange is false of the tokens that mean the same wherever they stand.
func mayChange(t token) bool {
	switch t.kind {
	case number:
		_, err := strconv.ParseInt(t.value, 10, 8)
		return err != nil
	case text:
		return strings.ContainsAny(t.value, "0123456789")
	}
	return slices.Contains([]string{"NULL", "INTERVAL", "%", "MOD", "MODULO", ":", "CAST"}, strings.ToUpper(t.source))
}

func (s *statement) rewrite(nodes []*node) (changed bool, err error) {
	if !slices.ContainsFunc(nodes, func(n *node) bool { return n.kind == "QUERY" }) {
		return false, problem.New("this ClickHouse's EXPLAIN QUERY TREE cannot be read, so literals cannot be checked", "upgrade pgsilt")
	}
	s.divides = slices.ContainsFunc(nodes, func(n *node) bool { return n.is(divisions) })
	rulings := map[int]ruling{}
	checks := []func(*node) error{s.checkTextColumn, s.checkColumn, s.checkStandIn, s.checkOperation, s.checkList,
		s.checkNarrowMoment, s.checkTruncation, checkCast, s.checkConditionCast, s.checkTextFunction, s.checkWindow, checkCorrelated}
	for _, n := range nodes {
		for _, check := range checks {
			if err := check(n); err != nil {
				return false, err
			}
		}
		for _, value := range scalars.FindAllString(n.value, -1) {
			if err := s.rule(value, n, rulings); err != nil {
				return false, err
			}
		}
	}
	for i, r := range rulings {
		switch {
		case r.exact == "":
		case r.fixed:
			return false, problem.Usage(fmt.Sprintf("%s stands for values of two types", s.tokens[i].source),
				fmt.Sprintf("write %s where it meets a date or a decimal", r.exact))
		default:
			s.tokens[i] = token{kind: other, source: r.exact}
			changed = true
		}
	}
	return changed, nil
}

// scalars finds the values in a constant as the server prints it, such as Tuple_(Float64_19.99, 'a', NULL).
// Those of other types, such as Decimal64_'1.5', are found only to be passed over.
var scalars = regexp.MustCompile(`(\w+_)?'(\\.|[^'\\])*'|\b(Float64|U?Int\d+)_[-+.\de]+|\bNULL\b`)

// rule adds what one use of a value asks to the rulings, which are by token.
func (s *statement) rule(value string, constant *node, rulings map[int]ruling) error {
	u := useOf(constant)
	add := func(i int, r ruling) {
		// Any exact form will do in a comparison, but a choice needs its own.
		if r.exact == "" || rulings[i].exact != "" && !u.chosen {
			r.exact = rulings[i].exact
		}
		rulings[i] = ruling{exact: r.exact, fixed: r.fixed || rulings[i].fixed}
	}
	switch kind, digits, _ := strings.Cut(value, "_"); {
	case value == "NULL" && constant.isLiteral():
		return checkNull(u)
	case strings.HasPrefix(value, "'"):
		r, err := ruleOnText(unquote(value), u)
		if err != nil {
			return err
		}
		written := s.find(func(t token) bool { return t.kind == text && t.value == unquote(value) })
		if written == nil && r.exact != "" {
			return problem.Usage(value+" would not keep its value", "write it as "+r.exact)
		}
		for _, i := range written {
			add(i, r)
		}
	case kind == "Float64":
		for _, i := range s.find(func(t token) bool { return isFloat(t, digits) }) {
			r, err := s.ruleOnFloat(s.tokens[i].value, u)
			if err != nil {
				return err
			}
			add(i, r)
		}
	case constant.isLiteral() && u.converted("Int"):
		return checkInteger(digits, u.function.typeName)
	}
	return nil
}

// find returns the indexes of the tokens that match. It leaves out one before ::, which ClickHouse converts from its text.
func (s *statement) find(matches func(token) bool) (indexes []int) {
	for i, t := range s.tokens {
		if matches(t) && !isFollowedBy(s.tokens, i, "::") {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// checkTextColumn refuses to compare a date with a column of text, if that may be a subquery's literal that a date would clamp.
func (s *statement) checkTextColumn(n *node) error {
	if n.kind != "COLUMN" || n.typeName != "String" {
		return nil
	}
	u := useOf(n)
	if !u.function.is(comparisons) || u.meets("String") {
		return nil
	}
	for _, t := range s.tokens {
		if t.kind != text || !u.meets("Date") || !looksLikeDate.MatchString(t.value) {
			continue
		}
		r, err := ruleOnDate(t.value, u)
		if err != nil || r.exact != "" {
			return problem.Usage(t.source+" may reach a date as text, and change its value", fmt.Sprintf("write toDateTime64(%s, 6)", t.source))
		}
	}
	return nil
}

// checkNull refuses what gives no row in PostgreSQL, and nearly all in ClickHouse.
func checkNull(u use) error {
	if u.function.is(memberships) && isNegated(u.function) {
		return problem.Usage("NOT IN has a NULL in its list, which ClickHouse would ignore", "take it out, and write IS NOT NULL")
	}
	return nil
}

func ruleOnText(value string, u use) (ruling, error) {
	switch {
	case u.converted("Date"):
		return ruling{}, checkDateConversion(value, u.function.typeName)
	case u.converted("Decimal"):
		return ruling{}, checkDecimalConversion(value, u.function.typeName)
	case u.converted("Int"):
		return ruling{}, checkInteger(value, u.function.typeName)
	case !u.compared():
		return ruling{fixed: true}, checkDateArgument(value, u)
	}
	// In a row of several columns, a string that is no date or number is for one of the others.
	mixed := u.meets("Tuple") || u.function.name == "caseWithExpression" || u.function.name == "transform"
	_, isMoment := parseMoment(value)
	_, isNumber := parseDecimal(value)
	r, err := ruling{fixed: true}, error(nil)
	switch {
	case u.meets("Date") && (!mixed || isMoment || looksLikeDate.MatchString(value)):
		r, err = ruleOnDate(value, u)
	case u.meets("Decimal") && (!mixed || isNumber):
		r, err = ruleOnDecimalText(value, u)
	case u.meets("Int") && !mixed && !u.chosen:
		err = checkInteger(value, u.peers)
	}
	r.fixed = r.fixed || u.meets("String") && !u.meets("Variant")
	return r, err
}
