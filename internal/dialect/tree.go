package dialect

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// node is a line of EXPLAIN QUERY TREE, with the lines that are indented under it.
type node struct {
	// kind is the line's first word, such as FUNCTION, CONSTANT or ARGUMENTS.
	kind string
	// name is a function's or a column's, and value a constant's as the server prints it.
	name, value, typeName string
	isAggregate           bool
	indent                int
	parent                *node
	children              []*node
}

var (
	functionLine = regexp.MustCompile(`function_name: (\w+),.* result_type: (.*)`)
	constantLine = regexp.MustCompile(`constant_value: (.*), constant_value_type: (.*)`)
	columnLine   = regexp.MustCompile(`column_name: (.*), result_type: (.*?)(, source_id: \d+)?$`)
)

// parseTree returns all the nodes.
func parseTree(tree string) (nodes []*node) {
	last := &node{indent: -1}
	for line := range strings.SplitSeq(tree, "\n") {
		content := strings.TrimLeft(line, " ")
		n := parseLine(content)
		n.indent = len(line) - len(content)
		n.parent = last
		for n.parent.indent >= n.indent {
			n.parent = n.parent.parent
		}
		n.parent.children = append(n.parent.children, n)
		nodes = append(nodes, n)
		last = n
	}
	return nodes
}

func parseLine(line string) *node {
	kind, _, _ := strings.Cut(line, " ")
	n := &node{kind: kind}
	if match := functionLine.FindStringSubmatch(line); kind == "FUNCTION" && match != nil {
		n.name, n.typeName = match[1], match[2]
		n.isAggregate = strings.Contains(line, "function_type: aggregate")
	}
	if match := constantLine.FindStringSubmatch(line); kind == "CONSTANT" && match != nil {
		n.value, n.typeName = match[1], match[2]
	}
	if match := columnLine.FindStringSubmatch(line); kind == "COLUMN" && match != nil {
		n.name, n.typeName = match[1], match[2]
	}
	return n
}

// isLiteral is false of a constant that the server has worked out, which has its expression under it.
func (n *node) isLiteral() bool { return n.kind == "CONSTANT" && len(n.children) == 0 }

// integer returns a constant's value, if the server prints it as a whole number.
func (n *node) integer() (value int64, ok bool) {
	_, digits, _ := strings.Cut(n.value, "_")
	value, err := strconv.ParseInt(digits, 10, 64)
	return value, err == nil
}

// selected returns the list of what a query selects, or nil.
func (n *node) selected() *node {
	for _, c := range n.children {
		if list := c.child("LIST"); c.kind == "PROJECTION" && list != nil {
			return list
		}
	}
	return nil
}

// unfolded returns the expression that a constant was worked out from, or else n.
func (n *node) unfolded() *node {
	if expression := n.child("EXPRESSION"); n.kind == "CONSTANT" && expression != nil {
		return expression.children[0]
	}
	return n
}

// child returns the first of a kind, or nil.
func (n *node) child(kind string) *node {
	if i := slices.IndexFunc(n.children, func(c *node) bool { return c.kind == kind }); i >= 0 {
		return n.children[i]
	}
	return nil
}

// contains reports whether n or any node under it matches.
func (n *node) contains(matches func(*node) bool) bool {
	return matches(n) || slices.ContainsFunc(n.children, func(c *node) bool { return c.contains(matches) })
}

// arguments returns a function's, or else one of no type.
func (n *node) arguments() []*node {
	if all := n.child("ARGUMENTS"); all != nil {
		return all.child("LIST").children
	}
	return []*node{{}}
}

// caller returns the function that n is an argument of, or nil, and that argument: n, or the constant that it was folded into.
func (n *node) caller() (function, argument *node) {
	for n.parent.kind == "EXPRESSION" && n.parent.parent.kind == "CONSTANT" {
		n = n.parent.parent
	}
	if n.parent.kind == "LIST" && n.parent.parent.kind == "ARGUMENTS" && n.parent.parent.parent.kind == "FUNCTION" {
		return n.parent.parent.parent, n
	}
	return nil, n
}

// The functions that matter to a literal, by their names in lower case.
var (
	memberships = strings.Fields("in notin globalin globalnotin nullin notnullin")
	comparisons = append(strings.Fields(`equals notequals less lessorequals greater greaterorequals isdistinctfrom isnotdistinctfrom
		has hasany hasall hassubstr indexof countequal nullif casewithexpression transform`), memberships...)
	choices    = strings.Fields("if multiif coalesce ifnull greatest least")
	nullTests  = strings.Fields("isnull isnotnull")
	arithmetic = strings.Fields("plus minus multiply")
	divisions  = strings.Fields("divide intdiv modulo")
	// wrappers pass a value on as it is, or with another sign.
	wrappers = strings.Fields("tuple array negate tonullable materialize identity")
)

func (n *node) is(functions []string) bool {
	return n != nil && n.kind == "FUNCTION" && slices.Contains(functions, strings.ToLower(n.name))
}

// use is a place where a literal meets other values.
type use struct {
	// function is the one that it is given to, or nil.
	function *node
	// first means that it is that function's first argument.
	first bool
	// peers lists the types of the other arguments that are not literals.
	peers string
	// chosen means that it is one of the values that a function such as coalesce picks from.
	chosen bool
}

// useOf looks past the lists that a literal is in, and past the choices whose other values are literals too.
func useOf(literal *node) (u use) {
	for at := literal; ; at = u.function {
		var argument *node
		u.function, argument = at.caller()
		if u.function == nil {
			return u
		}
		arguments := argument.parent.children
		u.first = arguments[0] == argument
		if u.function.is(wrappers) {
			continue
		}
		for _, peer := range arguments {
			isCondition := u.function.is(choices) && conditionType.MatchString(peer.typeName)
			if peer != argument && !peer.isLiteral() && !isCondition {
				u.peers += " " + peer.typeName
			}
		}
		u.chosen = u.chosen || u.function.is(choices)
		if !u.function.is(choices) || u.peers != "" {
			return u
		}
	}
}

var conditionType = regexp.MustCompile(`^(Nullable\()?(UInt8|Bool)\)?$`)

func (u use) meets(family string) bool { return strings.Contains(u.peers, family) }

// compared reports whether the literal is to be of one type with its peers.
func (u use) compared() bool { return u.function.is(comparisons) || u.function.is(choices) }

// converted reports whether the function makes a value of a family of types from the literal.
func (u use) converted(family string) bool {
	if u.function == nil || !u.first || !strings.Contains(u.function.typeName, family) {
		return false
	}
	return conversion.MatchString(u.function.name)
}

var conversion = regexp.MustCompile(`(?i)^(_?cast|accurateCast|to(Date|Decimal|U?Int\d)|date$|timestamp$)`)

// within returns the nearest of some functions around the literal, or nil.
func (u use) within(functions []string) *node {
	for n := u.function; n != nil; n = n.parent {
		if n.is(functions) {
			return n
		}
	}
	return nil
}
