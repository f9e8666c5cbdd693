package retention

import (
	"fmt"
	"slices"
	"strings"
)

// A table that is a child by several joins, or by a PERIOD, can have a row that belongs to two
// entities. While either has not expired, the row stays, and so both stay whole.

// spareShared narrows each start's condition to the entities that share no row with one that has not expired.
func (p *Policy) spareShared() {
	conditions := make([]string, len(p.starts))
	for i, n := range p.starts {
		conditions[i] = p.pinned(n, n.alias(), nil)
	}
	for i, n := range p.starts {
		if conditions[i] != "" {
			n.expired, p.shares = n.expired+" AND NOT ("+conditions[i]+")", true
		}
	}
}

// has is true if the node has a row, under an alias, that satisfies a condition.
func (n *node) has(alias, condition string) string {
	var tests []string
	for _, top := range n.tops() {
		tests = append(tests, fmt.Sprintf("EXISTS (SELECT FROM %s %s WHERE %s)", top, alias, condition))
	}
	return strings.Join(tests, " OR ")
}

// pinned is true of a row that has a descendant with another parent that has not expired. It is "" if there can be none.
func (p *Policy) pinned(n *node, alias string, path []*edge) string {
	var tests []string
	for _, e := range n.edges {
		if slices.Contains(path, e) {
			continue
		}
		child, below := fmt.Sprint("_child", len(path)), []string(nil)
		for _, other := range p.downward() {
			if other.child == e.child && (other != e || e.period.Column != "") {
				below = append(below, p.hasParent(other, child, "NOT ", []*edge{other}))
			}
		}
		if deeper := p.pinned(e.child, child, append(slices.Clip(path), e)); deeper != "" {
			below = append(below, deeper)
		}
		if len(below) > 0 {
			tests = append(tests, e.child.has(child, e.on(child, alias)+" AND ("+strings.Join(below, " OR ")+")"))
		}
	}
	return strings.Join(tests, " OR ")
}

// hasParent is true of a row that has, by an edge, a parent which is part of an expired entity; or, with not set to NOT, which is part of none.
func (p *Policy) hasParent(e *edge, child, not string, path []*edge) string {
	alias, expired := fmt.Sprint("_parent", len(path)), []string{"false"}
	if slices.Contains(p.starts, e.parent) {
		alias, expired = e.parent.alias(), []string{"(" + e.parent.expired + ") IS TRUE"}
	} else {
		for _, above := range p.downward() {
			if above.child == e.parent && !slices.Contains(path, above) {
				expired = append(expired, p.hasParent(above, alias, "", append(slices.Clip(path), above)))
			}
		}
	}
	return e.parent.has(alias, e.on(child, alias)+" AND "+not+"("+strings.Join(expired, " OR ")+")")
}
