package restore

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pgsilt/pgsilt/internal/pgwrite"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// definition is a table that can hold all the parts: each column in its newest type.
func (j *job) definition() *pgwrite.Definition {
	d := &pgwrite.Definition{Name: j.into, Owner: j.table.Owner, Renames: map[string]string{}}
	var newest *Part
	for _, column := range j.table.Columns {
		holders := 0
		for _, part := range j.parts {
			if i := slices.IndexFunc(part.Columns, func(c schema.Column) bool { return c.ID == column.ID }); i >= 0 {
				notNull := part.Columns[i].NotNull && (holders == 0 || column.NotNull)
				column, holders, newest = part.Columns[i], holders+1, part
				column.NotNull = notNull
			}
		}
		if holders > 0 || len(j.parts) == 0 && !column.Dropped {
			name := j.table.ViewName(column.ID)
			if generates := len(j.parts) > 0 && newest == j.parts[len(j.parts)-1] && slices.ContainsFunc(newest.Columns, generated); generates && holders > 0 && name != column.Name {
				d.Renames[column.Name], name = name, column.Name
			}
			column.Name, column.NotNull = name, column.NotNull && holders == len(j.parts)
			d.Columns = append(d.Columns, column)
		}
	}
	if newest != nil {
		newest = j.parts[len(j.parts)-1]
		d.Owner = cmp.Or(d.Owner, newest.Segment.Owner)
		for _, i := range newest.Shape.Key {
			d.Key = append(d.Key, j.table.ViewName(newest.Shape.Columns[i].ID))
		}
	}
	return d
}

func generated(c schema.Column) bool { return c.Generated != "" }

// checkColumns names the load's columns. It refuses a table that would lose a value, and notes where one reads otherwise.
func (p *Plan) checkColumns(j *job, part *Part, load *pgwrite.Load) error {
	for _, c := range part.Shape.Columns {
		name := j.table.ViewName(c.ID)
		load.Names = append(load.Names, name)
		switch target := load.Into.Named(name); {
		case target == nil && !j.table.Column(c.ID).Dropped:
			return problem.New(fmt.Sprintf("%s has no column %s", load.Into.Name, schema.Typed(name)), "add it, or restore --into a new table")
		case target == nil:
			p.note("%s no longer has the column %s; its values stay in the history", part.From, schema.Typed(name))
		case target.Type.BaseSQL != c.Type.BaseSQL:
			p.note("%s was %s in %s, and was cast to %s (in time zone %s)", schema.Typed(name), c.Type.SQL, part.From, target.Type.SQL, load.Zone)
		}
	}
	for _, c := range part.Columns {
		switch target := load.Into.Named(j.table.ViewName(c.ID)); {
		case !generated(c) || target == nil:
		case target.Generated == "":
			return problem.New(fmt.Sprintf("%s was generated in %s, so its values are not stored, and %s would not compute them",
				schema.Typed(target.Name), part.From, load.Into.Name), "restore --into a new table, which does, and insert from that")
		case target.Generated != c.Generated:
			p.note("%s was generated as %s in %s, and is now computed as %s", schema.Typed(target.Name), c.Generated, part.From, target.Generated)
		}
	}
	return nil
}

func (p *Plan) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(p.Notes, text) {
		p.Notes = append(p.Notes, text)
	}
}
