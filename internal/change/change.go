// Package change is what flows from the source to the archive: versions of rows
// in PostgreSQL's wire form, and the endings of segments.
package change

import (
	"slices"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Op is what a version did to its row. The numbers are stored.
type Op uint8

// The operations.
const (
	Copy   Op = 1 // found by a first copy
	Insert Op = 2
	Update Op = 3
	Delete Op = 4
	// Move: the row lives on under another key or in another segment.
	Move Op = 5
	// Return: restore put the row back in PostgreSQL, where it is a new row.
	Return Op = 6
	// Retire: retention deleted the row. Its last version is kept, whatever becomes of its key or its segment.
	Retire Op = 7
	// Recall is Return for the latest kept version of a key. It leaves a live row alone.
	Recall Op = 8
)

// Position places a change within an epoch, and names its transaction.
type Position struct {
	LSN    checkpoint.LSN `json:"lsn"`
	Seq    uint64         `json:"seq"`    // the ordinal in the transaction
	XID    uint64         `json:"xid"`    // zero for a reconcile
	Micros int64          `json:"micros"` // the commit time, since 1970
}

// Row is one version of a row.
type Row struct {
	Position
	Segment schema.SegmentID
	Op      Op
	Shape   *schema.Shape
	// Values has one entry per column of Shape; nil is NULL. A tombstone has
	// only its key, or in a multiset the whole row.
	Values [][]byte
	// Hash, if set, stands for the values of a multiset's row in a tombstone.
	Hash []byte
	// Unchanged lists the TOASTed columns that the log left out. They have the
	// values of the row that Base, a tuple, gives the key of.
	Unchanged []int
	Base      []byte
}

// Clone returns a copy that shares only its shape with r, and about how many bytes that takes.
func (r *Row) Clone() (*Row, int) {
	clone, size := *r, 200
	clone.Hash, clone.Unchanged, clone.Base, clone.Values = slices.Clone(r.Hash), slices.Clone(r.Unchanged), slices.Clone(r.Base), slices.Clone(r.Values)
	for i, value := range clone.Values {
		clone.Values[i] = slices.Clone(value)
		size += len(value) + 32
	}
	return &clone, size
}

// Reason is why a segment ended. The words are stored.
type Reason string

// The reasons. Only a retired segment's rows stay in the table's view.
const (
	Retired    Reason = "retired"
	Truncated  Reason = "truncated"
	Superseded Reason = "superseded"
	// Returned follows Retired when restore puts all the rows back.
	Returned Reason = "returned"
	// Restored ends nothing. It records the receipt of a restore of some rows.
	Restored Reason = "restored"
	// Thinned ends nothing. It records the receipt of a deletion of some rows, whose tombstones follow it.
	Thinned Reason = "thinned"
	// Undone ends nothing. It records that the source, having gone back in time, lacks a receipt. Redone records that it has it again.
	Undone Reason = "undone"
	Redone Reason = "redone"
	// Left ends nothing. It gives the feed a place at which someone else's drop or detach was noticed, and Back one for the relation's return.
	Left Reason = "left"
	Back Reason = "back"
	// Discarded records the receipt of a removal from a table that is not archived, or a relation that this archive never had.
	Discarded Reason = "discarded"
)

// Hiding lists the reasons that take a segment's rows out of the table's view.
func Hiding(t *schema.Table) []Reason {
	if t.KeepDeleted {
		return []Reason{Superseded, Returned}
	}
	return []Reason{Superseded, Returned, Truncated}
}

// Ending is the end of a segment's lifetime. Its JSON form is stored.
type Ending struct {
	Position
	Epoch  checkpoint.Epoch `json:"epoch"`
	Reason Reason           `json:"reason"`
	// Segment has only its id, and Shape and Columns are empty, until Describe.
	Segment schema.Segment  `json:"segment"`
	Shape   *schema.Shape   `json:"shape"`
	Columns []schema.Column `json:"columns"`
	// Next is the relation's next segment, if the relation lives on.
	Next    schema.SegmentID `json:"next,omitempty"`
	Receipt *Receipt         `json:"receipt,omitempty"`
	// Added counts the columns that the relation had gained, unknown to the archive, by its removal. They are taken to be NULL.
	Added int `json:"added,omitempty"`
	// Reversible marks an undone removal whose rows only a listed pair-off cancels. In format 1 none is.
	Reversible bool `json:"reversible,omitempty"`
}

// Describe fills in the segment, as restore will need to know it.
func (e *Ending) Describe(table *schema.Table, s *schema.Segment) {
	if e.Segment = *s; s.Layout == 0 {
		return
	}
	e.Shape = table.Shape(s)
	for _, attr := range s.Attrs {
		column := *table.Column(attr.ID)
		if field, stored := table.Layout(s.Layout).Field(attr.ID); stored && column.Generated == "" {
			column.Type = field.Type // another member of the table may have another
		}
		e.Columns = append(e.Columns, column)
	}
}

// Outline is Describe for one of the many receipts of deleted rows. It keeps the ids of the
// stored columns, and in full only the columns whose meaning can change without a new layout.
func (e *Ending) Outline(table *schema.Table, s *schema.Segment) {
	e.Segment = schema.Segment{ID: s.ID, Table: s.Table, Layout: s.Layout, OID: s.OID, Name: s.Name, Owner: s.Owner, Parent: s.Parent, Bound: s.Bound}
	for _, column := range table.Shape(s).Columns {
		e.Segment.Attrs = append(e.Segment.Attrs, schema.Attr{ID: column.ID})
		if column.Type.Alterable() {
			e.Columns = append(e.Columns, column)
		}
	}
	for _, column := range table.Columns {
		if column.Generated != "" && s.Has(column.ID) {
			e.Columns = append(e.Columns, column)
		}
	}
}

// Note is what a transaction has beside its rows: its replication origin, at ordinal zero, or one of the application's messages.
type Note struct {
	Position
	// Name is the origin's name, or the message's prefix.
	Name    string
	Content []byte
}

// Receiver takes changes in commit order. It keeps none of the memory that it is passed.
type Receiver interface {
	Row(*Row) error
	End(Ending)
	Note(Note) error
	// Miss reports a change to the segment that could not be stored.
	Miss(schema.SegmentID, checkpoint.LSN, string)
	// Request passes on a command's request.
	Request(Request)
	// Advance says that every transaction below lsn has been passed, whole.
	Advance(lsn checkpoint.LSN, micros int64)
}

// Request is what a command asks of the pipeline's owner, through the log. The
// zero request asks only for a prompt checkpoint.
type Request struct {
	// Settle asks for a look at the catalog, and all the work that follows.
	Settle bool `json:"settle,omitempty"`
	// Pause asks it to see whether mirroring has been paused.
	Pause bool `json:"pause,omitempty"`
	// Repair names relations to reconcile.
	Repair []schema.OID `json:"repair,omitempty"`
}
