package replica

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/feed"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/pgwrite"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/progress"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// columns lists those that a table has now and that the archive can fill.
func columns(t *schema.Table) []schema.Column {
	return slices.DeleteFunc(slices.Clone(t.Columns), func(c schema.Column) bool {
		return c.Dropped || c.Generated == "" && !t.Has(c.ID)
	})
}

// target returns a table at the target, and the names that a shape's columns have there.
func (s *step) target(ctx context.Context, t *state, shape *schema.Shape) (into *catalog.Relation, names []string, err error) {
	if into, err = catalog.Named(ctx, s.tx, "", t.Name); err != nil {
		return nil, nil, err
	}
	for _, c := range shape.Columns {
		name := t.Columns[c.ID]
		if names = append(names, name); name != "" && into.Named(name) == nil {
			return nil, nil, problem.New(fmt.Sprintf("%s has no column %s at the target", t.Name, schema.Typed(name)), "add it there, or drop the table for replicate to make again")
		}
	}
	return into, names, nil
}

// alter follows the columns that were added, renamed and dropped. A dropped one keeps its values, as the archive's does.
func (s *step) alter(ctx context.Context, t *schema.Table, own *state) error {
	renames := map[string]string{}
	for id, name := range own.Columns {
		if now := t.ViewName(id); now != name {
			renames[name], own.Columns[id] = now, now
		}
	}
	if len(renames) > 0 {
		into, err := catalog.Named(ctx, s.tx, "", own.Name)
		if err != nil {
			return err
		}
		maps.DeleteFunc(renames, func(name, _ string) bool { return into.Named(name) == nil }) // someone has seen to it
		if _, err := s.tx.Exec(ctx, pgwrite.Renaming(own.Name, renames)); err != nil {
			return err
		}
	}
	for _, c := range columns(t) {
		if own.Columns[c.ID] == "" {
			if err := pgwrite.AddColumn(ctx, s.tx, own.Name, c); err != nil {
				return err
			}
			own.Columns[c.ID] = c.Name
		}
	}
	return nil
}

// extendEnums adds the labels that the target's enums lack. A label cannot be used in the transaction that adds it.
func extendEnums(ctx context.Context, conn *pgx.Conn, tables []*schema.Table) error {
	var types []schema.Type
	for _, t := range tables {
		for _, c := range columns(t) {
			types = append(types, c.Type)
		}
	}
	for seen := map[string]bool{}; len(types) > 0; types = append(types[1:], types[0].Parts...) {
		t := types[0]
		if t.Kind != schema.Enum || seen[t.BaseSQL] {
			continue
		}
		seen[t.BaseSQL] = true
		var labels []string
		if err := conn.QueryRow(ctx, `SELECT array_agg(enumlabel::text) FROM pg_enum WHERE enumtypid = to_regtype($1)`, t.BaseSQL).Scan(&labels); err != nil {
			return err
		}
		for i, label := range t.Labels {
			if labels == nil || slices.Contains(labels, label) {
				continue
			}
			place := " BEFORE " + pg.Literal(labels[0])
			if i > 0 {
				place = " AFTER " + pg.Literal(t.Labels[i-1])
			}
			if _, err := conn.Exec(ctx, "ALTER TYPE "+t.BaseSQL+" ADD VALUE "+pg.Literal(label)+place); err != nil {
				return err
			}
		}
	}
	return nil
}

// load gives a table at the target the archive's rows, retired ones too. Known is what was noted of it, or nil.
func (s *step) load(ctx context.Context, t *schema.Table, known *state) error {
	own := &table{state: state{Name: t.Name, Columns: map[schema.ColumnID]string{}, Layouts: len(t.Layouts)}}
	if known != nil {
		own.Name = known.Name
	}
	existing, err := catalog.Named(ctx, s.tx, "", own.Name)
	if err != nil {
		return err
	}
	d := &pgwrite.Definition{Name: own.Name, Columns: columns(t)}
	for i, c := range d.Columns {
		own.Columns[c.ID], d.Columns[i].NotNull = c.Name, false // a retired row may be older than the column
	}
	for _, id := range t.Layouts[len(t.Layouts)-1].Key {
		d.Key = append(d.Key, t.Column(id).Name)
	}
	// Only partitions cannot share a key.
	if slices.ContainsFunc(s.feed.State.Catalog.Segments, func(s *schema.Segment) bool { return s.Table == t.ID && s.Open() && s.Bound == "" && s.OID != t.OID }) {
		d.Key = nil
	}
	switch own.Created = existing == nil || known != nil && known.Created && known.Layouts != len(t.Layouts); {
	case existing == nil:
		err = d.Create(ctx, s.tx)
	case own.Created:
		if _, err = s.tx.Exec(ctx, "DROP TABLE "+own.Name.SQL()); err == nil {
			err = d.Create(ctx, s.tx)
		}
	default:
		if d = nil; known != nil {
			own.Created, own.Columns, err = known.Created, known.Columns, s.alter(ctx, t, known)
		}
		if err == nil {
			_, err = s.tx.Exec(ctx, "DELETE FROM "+own.Name.SQL())
		}
	}
	if err == nil {
		err = s.fill(ctx, t, &own.state, false)
	}
	if err == nil && d != nil {
		_, err = d.Finish(ctx, s.tx)
	}
	if s.tables[t] = own; err != nil {
		return err
	}
	return s.fill(ctx, t, &own.state, true)
}

// fill writes the live rows, or the retired ones whose key is free.
func (s *step) fill(ctx context.Context, t *schema.Table, own *state, retired bool) error {
	task := s.Progress.Start("loading "+t.Name.String(), progress.Rows, 0)
	defer task.Done()
	for _, layout := range slices.Backward(t.Layouts) {
		if layout.Spent || retired && !layout.Keeps {
			continue
		}
		load := &pgwrite.Load{Shape: t.Form(layout), Distinct: !retired, Additional: true, Zone: "UTC"}
		load.Rows = func(ctx context.Context, each func([]byte) error) error {
			return s.feed.Archive.Contents(ctx, t, layout, s.feed.Cut(feed.Moment{Point: s.to}), retired, func(tuple []byte) error {
				task.Add(1)
				return each(tuple)
			})
		}
		var rows uint64
		var err error
		if load.Into, load.Names, err = s.target(ctx, own, load.Shape); err == nil {
			rows, err = load.Write(ctx, s.tx)
		}
		if s.result.Loaded += rows; err != nil {
			return err
		}
	}
	return nil
}
