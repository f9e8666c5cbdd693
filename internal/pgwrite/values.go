package pgwrite

import (
	"fmt"

	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// isEmpty reports whether wire is the empty value of a type that RejectsEmpty.
func isEmpty(t schema.Type, wire []byte) bool {
	if t.Name == "tsquery" {
		return len(wire) == 4 // a count of no items
	}
	return wire != nil && len(wire) <= 20 // an array's header, and no elements
}

// staged is a column's value in the stage, as s.
func (l *Load) staged(i int) string {
	value, old, now := fmt.Sprint("s.c", i), l.Shape.Columns[i].Type, l.target(i).Type
	switch {
	case old.RejectsEmpty():
		return fmt.Sprintf("(CASE WHEN s.empties LIKE '%%(%d)%%' THEN ''::%s ELSE %s END)", i, old.BaseSQL, value)
	case old.Kind == schema.Enum && now.Kind == schema.Enum && !now.Reads(old): // a renamed member is still that member
		cases := ""
		for _, label := range old.Labels {
			cases += " WHEN " + pg.Literal(label) + " THEN " + pg.Literal(now.Relabel(old, label))
		}
		return "(CASE " + value + cases + " ELSE " + value + " END)"
	}
	return value
}

// checkTypes refuses values whose type has been altered so that they would be read as others.
func (l *Load) checkTypes() error {
	for i, c := range l.Shape.Columns {
		if a := l.target(i); a != nil && c.Type.Kind != schema.Enum && a.Type.BaseSQL == c.Type.BaseSQL && !a.Type.Reads(c.Type) {
			return problem.New(fmt.Sprintf("the type %s of %s.%s is not what it was when these rows were archived", c.Type.SQL, l.Into.Name, schema.Typed(a.Name)),
				"restore --to an empty database, which gets the type as it was, and convert the rows from there")
		}
	}
	return nil
}
