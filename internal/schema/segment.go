package schema

import (
	"fmt"
	"slices"
	"time"
)

// State says how far a segment's archive can be trusted.
type State string

// The states of a segment.
const (
	// Live: the log carries all that happens to it.
	Live State = "live"
	// Copying: its rows have not been loaded yet.
	Copying State = "copying"
	// Unchecked: something may have changed it outside the log. It will be compared.
	Unchecked State = "unchecked"
	// Stale: it differs from the source, or missed changes. It will be repaired.
	Stale State = "stale"
	// Blocked: it cannot be mirrored until someone acts on Reason.
	Blocked State = "blocked"
	// Superseded: another segment takes over its rows, in another layout.
	Superseded State = "superseded"
	// Replaced: another table took its name. It counts as truncated.
	Replaced State = "replaced"
	// Unproven: someone else dropped or detached it. Its rows stay in the archive.
	Unproven State = "unproven"
)

// Attr ties one of a relation's attributes to a column.
type Attr struct {
	Num int16    `json:"n"`
	ID  ColumnID `json:"id"`
	// Name, Type and Mod are as the log has them.
	Name string `json:"name,omitempty"`
	Type OID    `json:"t"`
	Mod  int32  `json:"m"`
}

// Form is a relation's columns as they were, before an alteration that lies below Until in the log.
type Form struct {
	Attrs   []Attr   `json:"attrs"`
	Ignored []string `json:"ignored,omitempty"`
	Until   uint64   `json:"until"`
}

// Segment is one physical PostgreSQL table in one lifetime. A TRUNCATE ends a lifetime.
type Segment struct {
	ID     SegmentID `json:"id"`
	Table  TableID   `json:"table"`
	Layout LayoutID  `json:"layout"`
	OID    OID       `json:"oid"`
	Name   Name      `json:"name"`
	Owner  string    `json:"owner"`
	Parent Name      `json:"parent,omitzero"` // by partitioning or inheritance
	Bound  string    `json:"bound,omitempty"` // FOR VALUES ..., or DEFAULT
	Attrs  []Attr    `json:"attrs"`
	// Ignored names the attributes that the log carries and the archive does not store.
	Ignored []string `json:"ignored,omitempty"`
	// Former holds the forms that the stream may still meet. It is replaced, never changed in place.
	Former []Form `json:"former,omitempty"`

	State  State  `json:"state"`
	Reason string `json:"reason,omitempty"`
	// Left is, for an unproven segment, a position from before it left its table.
	// Fold asks for its rows that have been written again since, elsewhere in the table, to be shown once.
	// Dropped means that its relation no longer exists.
	Left    uint64 `json:"left,omitempty"`
	Fold    bool   `json:"fold,omitempty"`
	Dropped bool   `json:"dropped,omitempty"`
	// Away means that the feed has been told of its leaving.
	Away bool `json:"away,omitempty"`
	// Revives is the retired segment of the same relation, whose unchanged rows it is to take over.
	Revives SegmentID `json:"revives,omitempty"`
	// Unheard means that it has joined its table with rows or changes that the log may not have carried. Readers wait until it has been compared.
	Unheard bool `json:"unheard,omitempty"`
	// Loaded means that it has been copied once.
	Loaded bool `json:"loaded,omitempty"`
	// Print changes whenever its rows may have changed outside the log.
	Print string `json:"print"`
	// Suspect is the latest LSN at which it is known to have gone wrong. Only a
	// later snapshot can clear it.
	Suspect uint64    `json:"suspect,omitempty"`
	Checked time.Time `json:"checked,omitzero"`
}

// Open reports whether the segment stands for a relation that is still part of its table.
func (s *Segment) Open() bool { return !s.Leaving() && s.State != Unproven }

// Leaving reports whether its rows are about to leave the table's view.
func (s *Segment) Leaving() bool { return s.State == Superseded || s.State == Replaced }

// Trusted reports whether no difference from the source is known.
func (s *Segment) Trusted() bool { return s.State == Live || s.State == Unchecked }

// Due reports whether it waits for a reconcile.
func (s *Segment) Due() bool { return s.State == Copying || s.State == Stale || s.Leaving() }

// Foldable reports whether a row like one of its own, elsewhere in the table, must be that same row.
// Partitions cannot share a row, but inheritance children and the members of a mask can.
func (s *Segment) Foldable() bool { return s.Layout != 0 && s.Bound != "" }

// Doubt records that the segment needs a comparison (Unchecked) or a repair
// (Stale) at a snapshot later than lsn. It never lessens an earlier doubt.
func (s *Segment) Doubt(state State, lsn uint64, reason string) {
	s.Suspect = max(s.Suspect, lsn)
	if s.State == Live || s.State == Unchecked {
		s.State, s.Reason = state, reason
	}
}

// Clear marks it as equal to the source at a snapshot at lsn, unless it was doubted since.
func (s *Segment) Clear(lsn uint64, now time.Time) {
	if !s.Open() || s.State == Blocked {
		return
	}
	if s.Loaded = true; s.State == Copying {
		s.State, s.Reason = Stale, "it changed outside the log while it was being copied"
	}
	if s.Suspect < lsn {
		s.State, s.Reason, s.Checked, s.Unheard = Live, "", now, false
	}
}

// Shape is the form in which a segment's rows are read and written: its stored
// columns, each with the type that the layout holds it in.
type Shape struct {
	Table   TableID  `json:"table"`
	Layout  LayoutID `json:"layout"`
	Columns []Column `json:"columns"`
	Key     []int    `json:"key"` // indexes into Columns; empty for a multiset
}

// Signature is equal for shapes whose rows can share a block.
func (s *Shape) Signature() string {
	signature := fmt.Appendf(nil, "%d", s.Layout)
	for _, c := range s.Columns {
		signature = fmt.Appendf(signature, ",%d", c.ID)
	}
	return string(signature)
}

// Shape returns the segment's shape, with its columns in order of id.
func (t *Table) Shape(segment *Segment) *Shape { return t.shape(t.Layout(segment.Layout), segment.Has) }

// Form returns the shape in which all of a layout's rows can be read: with its key, and the columns that the table still has.
func (t *Table) Form(layout *Layout) *Shape {
	return t.shape(layout, func(id ColumnID) bool { return !t.Column(id).Dropped || slices.Contains(layout.Key, id) })
}

func (t *Table) shape(layout *Layout, has func(ColumnID) bool) *Shape {
	shape := &Shape{Table: t.ID, Layout: layout.ID}
	for _, column := range t.Columns {
		field, stored := layout.Field(column.ID)
		if stored && column.Generated == "" && has(column.ID) {
			column.Type = field.Type
			shape.Columns = append(shape.Columns, column)
		}
	}
	for _, id := range layout.Key {
		shape.Key = append(shape.Key, slices.IndexFunc(shape.Columns, func(c Column) bool { return c.ID == id }))
	}
	return shape
}

// Has reports whether the segment's relation has the column.
func (s *Segment) Has(id ColumnID) bool {
	return slices.ContainsFunc(s.Attrs, func(a Attr) bool { return a.ID == id })
}
