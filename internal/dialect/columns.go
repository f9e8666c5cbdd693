package dialect

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// The views have many of PostgreSQL's types as text, which compares and sorts otherwise than the type. A condition may use such a column only where the two agree.

// Columns is what a condition's table knows of them, by name.
type Columns struct {
	SourceTypes map[string]SourceType
	// HasStandIn reports whether any version of a row has a value in a column that ClickHouse would take for another.
	HasStandIn func(name string) (bool, error)
	// HasEarlyFraction reports whether any has a time before 1970 with a fraction of a second.
	HasEarlyFraction func(name string) (bool, error)
}

// SourceType is a column's type in PostgreSQL, beneath any domains. For an array it is the type of the elements.
type SourceType struct {
	// Name is the catalog's, such as bpchar, and SQL is how people write it.
	Name, SQL string
	IsEnum    bool
	Labels    []string
}

var (
	orderings = strings.Fields("less lessorequals greater greaterorequals greatest least min max")
	// unpadded are the functions of text that PostgreSQL gives a char(n) without its padding.
	unpadded = strings.Fields(`cast concat lowerutf8 upperutf8 lengthutf8 substringutf8 positionutf8 leftutf8 rightutf8 reverseutf8
		leftpadutf8 rightpadutf8 trimleft replaceall translate md5 endswith`)
	// spelledOneWay lists the types, but for enums, whose values are equal only if their texts are.
	spelledOneWay = strings.Fields("text varchar name char refcursor bytea uuid ltree")
)

// checkColumn refuses a condition's use of a column that the views have in a type which behaves otherwise than PostgreSQL's.
func (s *statement) checkColumn(n *node) error {
	t, known := s.columns.SourceTypes[n.name]
	if n.kind != "COLUMN" || !known {
		return nil
	}
	if err := checkNullArray(n); err != nil {
		return err
	}
	if !strings.Contains(n.typeName, "String") && t.Name != "uuid" {
		return nil
	}
	// A choice or a list passes the value on to the function around it.
	for function, _ := n.caller(); function != nil; function, _ = function.caller() {
		if label, found := unknownLabel(t, function); found {
			return problem.Usage(fmt.Sprintf("%s is no label of %s, which has %s", label, t.SQL, strings.Join(t.Labels, ", ")),
				"correct it; or, if the label was renamed, "+bothNames(n))
		}
		if fix := s.mismatch(n, t, function); fix != "" {
			return problem.Usage(fmt.Sprintf("ClickHouse does not compare %s, of type %s, as PostgreSQL does", n.name, t.SQL), fix)
		}
		if !function.is(choices) && !function.is(wrappers) && !function.is([]string{"nullif", "arrayelement"}) {
			break
		}
	}
	return nil
}

// bothNames is the advice for a column of an enum that has a renamed label.
func bothNames(column *node) string {
	if isArray(column) {
		return fmt.Sprintf("give both of its names, as in notEmpty(%s) AND arrayExists(x -> x IN ('old', 'new'), identity(%[1]s))", column.name)
	}
	return fmt.Sprintf("give both of its names, as in toString(%s) IN ('old', 'new')", column.name)
}

var equalities = append(strings.Fields("equals notequals isdistinctfrom isnotdistinctfrom nullif has hasany hasall"), memberships...)

// unknownLabel finds a text that an enum is compared with and cannot be.
func unknownLabel(t SourceType, function *node) (quoted string, found bool) {
	if !t.IsEnum || !function.is(equalities) || strings.HasPrefix(function.arguments()[0].typeName, "Tuple") {
		return "", false
	}
	unescape := strings.NewReplacer(`\\`, `\`, `\'`, "'")
	for _, argument := range function.arguments() {
		for _, value := range scalars.FindAllString(argument.value, -1) {
			if strings.HasPrefix(value, "'") && !slices.Contains(t.Labels, unescape.Replace(unquote(value))) {
				return value, true
			}
		}
	}
	return "", false
}

// mismatch says what to write instead, if a function would treat a column otherwise than PostgreSQL does.
func (s *statement) mismatch(column *node, t SourceType, function *node) (fix string) {
	name := column.name
	orders, compares := function.is(orderings), function.is(comparisons)
	switch {
	case t.Name == "bpchar" && (orders || compares || function.is(unpadded)):
		return fmt.Sprintf("write trimRight(%s) to leave out its padding", name)
	case t.Name == "citext" && compares && isArray(column):
		return fmt.Sprintf("to ignore case, write arrayExists(x -> lower(x) = 'a', %s)", name)
	case t.Name == "citext" && (compares || function.is([]string{"like", "notlike", "replaceall"})):
		return fmt.Sprintf("to ignore case, write lower(%s) and the text in lower case", name)
	case t.Name == "inet" && function.is([]string{"cast"}):
		return fmt.Sprintf("for its text without /32 or /128, write toString(%s)", name)
	case !orders && !compares:
		return ""
	case t.Name == "bytea" && s.hasText(func(value string) bool { return strings.HasPrefix(value, `\\x`) }):
		return "write its bytes as unhex('00ff')"
	case t.Name == "bytea":
		return ""
	case t.IsEnum && orders:
		return fmt.Sprintf("list the labels that you mean, as in %s IN ('a', 'b')", name)
	case orders && slices.Contains(spelledOneWay, t.Name):
		return fmt.Sprintf("to order it by the bytes of its text, write toString(%s)", name)
	case t.IsEnum, slices.Contains(spelledOneWay, t.Name):
		return ""
	case t.Name == "inet" && !orders && !s.hasText(isAddressSpelledOtherwise):
		return ""
	}
	return fmt.Sprintf("see with `pgsilt query` how the archive spells its values, and compare toString(%s) with exactly that text", name)
}

func (s *statement) hasText(matches func(value string) bool) bool {
	return slices.ContainsFunc(s.tokens, func(t token) bool { return t.kind == text && matches(t.value) })
}

// isAddressSpelledOtherwise is true of an address that PostgreSQL would print in another way.
func isAddressSpelledOtherwise(value string) bool {
	if prefix, err := netip.ParsePrefix(value); err == nil {
		return prefix.IsSingleIP() || prefix.String() != value
	}
	address, err := netip.ParseAddr(value)
	return err == nil && address.String() != value
}
