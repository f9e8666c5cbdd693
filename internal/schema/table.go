// Package schema describes what the archive holds: tables, the segments they
// are made of, and the layouts that store them. Its JSON form is stored.
package schema

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// OID is PostgreSQL's identifier of a relation or a type.
type OID uint32

// The archive's own identifiers, which are never reused.
type (
	// TableID identifies a table.
	TableID uint32
	// LayoutID identifies a layout.
	LayoutID uint32
	// SegmentID identifies a segment.
	SegmentID uint32
	// ColumnID identifies a column within its table.
	ColumnID uint32
)

// Name is a relation's name, unquoted.
type Name struct {
	Schema string `json:"schema"`
	Table  string `json:"table"`
}

// Quote makes text an identifier in PostgreSQL.
func Quote(text string) string { return `"` + strings.ReplaceAll(text, `"`, `""`) + `"` }

// SQL is the name for use in a statement.
func (n Name) SQL() string { return Quote(n.Schema) + "." + Quote(n.Table) }

var plainName = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)

// Typed is an identifier as a person would type it.
func Typed(text string) string {
	if plainName.MatchString(text) {
		return text
	}
	return Quote(text)
}

func (n Name) String() string { return Typed(n.Schema) + "." + Typed(n.Table) }

// Is reports whether the parts of a typed name, with or without a schema, stand for n.
func (n Name) Is(parts []string) bool {
	return slices.Equal(parts, []string{n.Table}) || slices.Equal(parts, []string{n.Schema, n.Table})
}

var namePart = regexp.MustCompile(`^\s*(?:"((?:[^"]|"")+)"|([^".\s]+))\s*(\.|$)`)

// Split returns the parts of a typed name, or nil. It is for when there is no PostgreSQL to read the name.
func Split(text string) (parts []string) {
	for more := true; more; {
		match := namePart.FindStringSubmatch(text)
		if match == nil {
			return nil
		}
		unquoted := strings.Map(func(r rune) rune {
			if r < utf8.RuneSelf { // PostgreSQL folds no others
				return unicode.ToLower(r)
			}
			return r
		}, match[2])
		parts, text, more = append(parts, strings.ReplaceAll(match[1], `""`, `"`)+unquoted), text[len(match[0]):], match[3] != ""
	}
	return parts
}

// View is the table's name in the archive.
func (n Name) View() string {
	if n.Schema == "public" {
		return n.Table
	}
	return n.Schema + "." + n.Table
}

// The views that stand beside each table's own.
const (
	HistorySuffix  = "__history"
	AsOfSuffix     = "__as_of"
	AtSuffix       = "__at"
	ChangesSuffix  = "__changes"
	NetSuffix      = "__net_changes"
	VersionsSuffix = "__versions"
)

// Views lists every name that the table takes in the archive.
func (n Name) Views() []string {
	// ClickHouse takes a dot in the name of a view with parameters for the end of a database's name.
	v, undotted := n.View(), strings.ReplaceAll(n.View(), ".", "__")
	return []string{v, v + HistorySuffix, undotted + AsOfSuffix, undotted + AtSuffix, undotted + ChangesSuffix, undotted + NetSuffix, v + VersionsSuffix}
}

// Column keeps its id through renames and changes of type.
type Column struct {
	ID        ColumnID `json:"id"`
	Name      string   `json:"name"`
	Type      Type     `json:"type"`
	NotNull   bool     `json:"not_null,omitempty"`
	Collation string   `json:"collation,omitempty"`
	// Generated is the expression of a generated column. Its values are not stored.
	Generated string `json:"generated,omitempty"`
	Dropped   bool   `json:"dropped,omitempty"`
}

// Field is a column as one layout stores it.
type Field struct {
	ID   ColumnID `json:"id"`
	Type Type     `json:"type"`
}

// Layout is one storage table. It can gain fields; another key, or another
// type for a field, needs another layout.
type Layout struct {
	ID     LayoutID   `json:"id"`
	Key    []ColumnID `json:"key"` // empty: the rows are a multiset
	Fields []Field    `json:"fields"`
	// Created means that its table has been made, so if that is missing, rows are.
	Created bool `json:"created,omitempty"`
	// Keeps means that it holds rows that are no longer in PostgreSQL.
	Keeps bool `json:"keeps,omitempty"`
	// Thinned means that retention has deleted some of its rows, one by one.
	Thinned bool `json:"thinned,omitempty"`
	// Spent means that only the history has a use for it.
	Spent bool `json:"spent,omitempty"`
}

// Sight is a checkpoint's visible position and time.
type Sight struct {
	Epoch  uint32 `json:"epoch"`
	LSN    uint64 `json:"lsn"`
	Micros int64  `json:"micros"`
}

// Field finds a column's field.
func (l *Layout) Field(id ColumnID) (Field, bool) {
	i := slices.IndexFunc(l.Fields, func(f Field) bool { return f.ID == id })
	if i < 0 {
		return Field{}, false
	}
	return l.Fields[i], true
}

// Shape has all its fields, with no names.
func (l *Layout) Shape() *Shape {
	shape := &Shape{Layout: l.ID}
	for _, field := range l.Fields {
		shape.Columns = append(shape.Columns, Column{ID: field.ID, Type: field.Type})
	}
	for _, id := range l.Key {
		shape.Key = append(shape.Key, slices.IndexFunc(l.Fields, func(f Field) bool { return f.ID == id }))
	}
	return shape
}

// Reference is a foreign key, by the names of its columns.
type Reference struct {
	Columns []string `json:"columns"`
	To      Name     `json:"to"`
	Targets []string `json:"targets"`
	// Period is set if it ends in a PERIOD. Those two columns are not among the others, as they need only overlap.
	Period Period `json:"period,omitzero"`
}

// Period is a temporal foreign key's range column, and its target.
type Period struct {
	Column string `json:"column"`
	Target string `json:"target"`
}

// Tie is a foreign key by ids, which outlast renames.
type Tie struct {
	Columns []ColumnID `json:"columns"`
	To      TableID    `json:"to"`
	Targets []ColumnID `json:"targets"`
}

// Table is what users see as one table, however many relations make it up.
type Table struct {
	ID      TableID   `json:"id"`
	Name    Name      `json:"name"`
	Listed  string    `json:"listed"` // the config's entry for it
	OID     OID       `json:"oid"`    // zero if it is only a name mask
	Owner   string    `json:"owner"`
	Columns []Column  `json:"columns"`
	Layouts []*Layout `json:"layouts"`
	// Shed is how far readers saw when one of its layouts was last spent.
	Shed Sight `json:"shed,omitzero"`
	// Attrs are the root's, by which its columns are followed while it has no partition.
	Attrs []Attr `json:"attrs,omitempty"`
	// References lists its foreign keys, and those of its partitions.
	References []Reference `json:"references,omitempty"`
	// Ties lists every one to another of the archive's tables that it has ever had. It is replaced, never changed in place.
	Ties []Tie `json:"ties,omitempty"`
	// Original is how many columns it had at first. Retired rows can be older than the others.
	Original int `json:"original,omitempty"`

	// Renamed is its name in the source, while the config and the views have an older one.
	Renamed Name `json:"renamed,omitzero"`

	KeepDeleted bool `json:"keep_deleted,omitempty"`
	AppendOnly  bool `json:"append_only,omitempty"`
	// Readers lists the only ClickHouse roles that may read it, and Indexes the columns by which it is looked up.
	Readers []string `json:"readers,omitempty"`
	Indexes []string `json:"indexes,omitempty"`
	// Trouble says why none of it is being mirrored.
	Trouble string `json:"trouble,omitempty"`
	// Refused says why ClickHouse would not make its storage or its views. It then has no views.
	Refused string `json:"refused,omitempty"`
	// Unlisted means that the config no longer names it. Its archive stays.
	Unlisted bool `json:"unlisted,omitempty"`
}

// InSource is the name that the source has for it.
func (t *Table) InSource() Name { return cmp.Or(t.Renamed, t.Name) }

// Column finds a column by id. Ids count from 1, in order.
func (t *Table) Column(id ColumnID) *Column { return &t.Columns[id-1] }

// ViewName is a column's name in the archive. A dropped column whose name has
// been taken again gets its id as a suffix.
func (t *Table) ViewName(id ColumnID) string {
	name, holder := t.Column(id).Name, ColumnID(0)
	for _, c := range t.Columns {
		if c.Name == name && (holder == 0 || t.Column(holder).Dropped) {
			holder = c.ID
		}
	}
	if holder != id {
		return fmt.Sprintf("%s__dropped_%d", name, id)
	}
	return name
}

// ViewNames is ViewName for several.
func (t *Table) ViewNames(ids []ColumnID) (names []string) {
	for _, id := range ids {
		names = append(names, t.ViewName(id))
	}
	return names
}

// IDs finds columns by the names that they have now. It returns nil if any is missing.
func (t *Table) IDs(names []string) (ids []ColumnID) {
	for _, name := range names {
		i := slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == name && !c.Dropped })
		if i < 0 {
			return nil
		}
		ids = append(ids, t.Columns[i].ID)
	}
	return ids
}

// Stores reports whether the archive has values of a column, by its name in the views.
func (t *Table) Stores(name string) bool {
	return slices.ContainsFunc(t.Columns, func(c Column) bool { return t.ViewName(c.ID) == name && t.Has(c.ID) })
}

// Has reports whether any layout stores a column.
func (t *Table) Has(id ColumnID) bool {
	return slices.ContainsFunc(t.Layouts, func(l *Layout) bool { _, stored := l.Field(id); return stored })
}

// Layout finds one of the table's layouts.
func (t *Table) Layout(id LayoutID) *Layout {
	return t.Layouts[slices.IndexFunc(t.Layouts, func(l *Layout) bool { return l.ID == id })]
}
