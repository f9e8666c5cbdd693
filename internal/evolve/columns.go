package evolve

import (
	"slices"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// assignColumns gives each leaf's attributes their column ids. An attribute
// that a segment already has keeps its id whatever its name, which tells a
// rename from a drop and an add. Any other goes by name.
func (w *table) assignColumns() {
	w.followRenames()
	leaves := w.found.Leaves
	if w.found.Root != nil { // first, to set the order of the columns
		leaves = append([]*catalog.Leaf{w.found.Root}, leaves...)
	}
	w.ids = map[*catalog.Leaf][]schema.ColumnID{}
	used := map[schema.ColumnID]bool{}
	for _, leaf := range leaves {
		for _, a := range leaf.Kept {
			i := slices.IndexFunc(w.t.Columns, func(c schema.Column) bool { return !c.Dropped && c.Name == a.Name })
			if i < 0 {
				i, w.t.Columns = len(w.t.Columns), append(w.t.Columns, schema.Column{})
			}
			if a.ID = schema.ColumnID(i + 1); !used[a.ID] {
				w.t.Columns[i], used[a.ID] = a.Column, true
			}
			w.ids[leaf] = append(w.ids[leaf], a.ID)
		}
	}
	if w.found.Root != nil {
		w.t.Attrs = w.attrs(w.found.Root)
	}
	if rootOID(w.found) != w.t.OID {
		for i := range w.t.Columns {
			w.t.Columns[i].Dropped = !used[w.t.Columns[i].ID]
		}
	}
}

// followRenames renames and drops columns as the known segments' attributes show.
func (w *table) followRenames() {
	names := map[schema.ColumnID][]string{} // what the attributes that survive are called now
	known := map[*catalog.Leaf][]schema.Attr{}
	for _, leaf := range w.found.Leaves {
		if s := w.segments[leaf.OID]; s != nil {
			known[leaf] = s.Attrs
		}
	}
	if root := w.found.Root; root != nil && root.Kind == catalog.Partitioned && root.OID == w.t.OID {
		known[root] = w.t.Attrs
	}
	for _, leaf := range append([]*catalog.Leaf{w.found.Root}, w.found.Leaves...) {
		for _, attr := range known[leaf] {
			now := names[attr.ID]
			i := slices.IndexFunc(leaf.Kept, func(a catalog.Attribute) bool { return a.Num == attr.Num })
			if i >= 0 && !slices.Contains(now, leaf.Kept[i].Name) {
				now = append(now, leaf.Kept[i].Name)
			}
			names[attr.ID] = now
		}
	}
	for id, now := range names {
		switch column := w.t.Column(id); {
		case len(now) == 0:
			column.Dropped = true
		case !slices.Contains(now, column.Name):
			column.Name = now[0]
		}
	}
}

// layoutFor finds or makes a layout that can store the leaf, and gives it the fields that it lacks.
func (w *table) layoutFor(leaf *catalog.Leaf) *schema.Layout {
	key, fields := w.storage(leaf)
	candidates := slices.Clone(w.t.Layouts)
	if s := w.segments[leaf.OID]; s != nil && s.Layout != 0 {
		candidates = append(candidates, w.t.Layout(s.Layout)) // its own is tried first
	}
	var layout *schema.Layout
	for _, l := range slices.Backward(candidates) {
		if slices.Equal(l.Key, key) && !slices.ContainsFunc(fields, func(f schema.Field) bool {
			old, stored := l.Field(f.ID)
			return stored && !codec.Alike(old.Type, f.Type)
		}) {
			layout = l
			break
		}
	}
	if layout == nil {
		w.c.LastLayout++
		layout = &schema.Layout{ID: w.c.LastLayout, Key: key}
		w.t.Layouts = append(w.t.Layouts, layout)
	}
	layout.Spent = false
	for _, f := range fields {
		i, stored := slices.BinarySearchFunc(layout.Fields, f.ID, func(f schema.Field, id schema.ColumnID) int { return int(f.ID) - int(id) })
		if !stored {
			layout.Fields = slices.Insert(layout.Fields, i, f)
		}
		if !f.Type.Reads(layout.Fields[i].Type) {
			w.reread = append(w.reread, f.ID)
		}
		layout.Fields[i] = f
	}
	return layout
}

// storage returns the key and the fields that the leaf needs.
func (w *table) storage(leaf *catalog.Leaf) (key []schema.ColumnID, fields []schema.Field) {
	byNumber := map[int16]schema.ColumnID{}
	for i, a := range leaf.Kept {
		if byNumber[a.Num] = w.ids[leaf][i]; a.Generated == "" {
			fields = append(fields, schema.Field{ID: byNumber[a.Num], Type: a.Type})
		}
	}
	for _, num := range leaf.Key {
		key = append(key, byNumber[num])
	}
	return key, fields
}
