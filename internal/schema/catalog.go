package schema

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"
)

// Source identifies a PostgreSQL database.
type Source struct {
	System   string `json:"system"`
	Database OID    `json:"database"`
	Timeline int32  `json:"timeline"`
	// Address is where the server was reached, and Started when it was started, in microseconds. Only these tell it from a physical copy.
	Address string `json:"address,omitempty"`
	Started int64  `json:"started,omitempty"`
}

// SameDatabase reports whether the two are one database, or physical copies of one.
func (s Source) SameDatabase(other Source) bool {
	return s.System == other.System && s.Database == other.Database
}

// Relay says which stretch of a relay the archive follows, and from where on.
type Relay struct {
	Seq   uint64 `json:"seq"`
	ID    string `json:"id"`
	Epoch uint32 `json:"epoch"`
	LSN   uint64 `json:"lsn"`
}

// Leader is the archive whose receipts a follower goes by, from a time on.
type Leader struct {
	Archive string    `json:"archive"`
	Since   time.Time `json:"since"`
}

// Gap is a stretch of the log that the archive never received.
type Gap struct {
	Found  time.Time `json:"found"`
	Mended time.Time `json:"mended,omitzero"`
	// Epoch is the first epoch after it. Transaction ids from earlier epochs
	// may belong to another history of the source.
	Epoch uint32 `json:"epoch"`
	From  string `json:"from"`
	To    string `json:"to"`
	Cause string `json:"cause"`
	// Rewound is set while retired rows may show twice, because the source has them again. It is the epoch from which repairs can have found them.
	Rewound uint32 `json:"rewound,omitempty"`
}

// PairOff is the place of a reconcile that cancelled retired rows, because the source had them again.
type PairOff struct {
	Epoch uint32 `json:"epoch"`
	LSN   uint64 `json:"lsn"`
}

// Loss is a finding that the archive does not have a table's retired rows as they were removed.
type Loss struct {
	Found time.Time `json:"found"`
	Table string    `json:"table"`
	Cause string    `json:"cause"`
}

// Reconcile says where a reconcile writes.
type Reconcile struct {
	LSN     uint64     `json:"lsn"`
	Layouts []LayoutID `json:"layouts"`
}

// Catalog is the archive's record of its contents. Retired and truncated
// segments are not in it: each has an ending, stored at its place in the log.
type Catalog struct {
	Archive string `json:"archive"` // a random identity, also kept in the source
	Source  Source `json:"source"`
	Relay   Relay  `json:"relay,omitzero"`
	Leader  Leader `json:"leader,omitzero"`
	// Publications changes if the pipeline's publications are recreated or altered.
	Publications string     `json:"publications"`
	Tables       []*Table   `json:"tables"`
	Segments     []*Segment `json:"segments"`
	Gaps         []Gap      `json:"gaps,omitempty"`
	// PairOffs lists those that count. It is replaced, never changed in place.
	PairOffs []PairOff `json:"pair_offs,omitempty"`
	// Unaudited has, by table, the time of the oldest removal whose rows the archive may lack, until they have been read back.
	// Losses is what that has found. Both are replaced, never changed in place.
	Unaudited map[string]time.Time `json:"unaudited,omitempty"`
	Losses    []Loss               `json:"losses,omitempty"`
	// Unfinished is the reconcile that is under way, or was abandoned and is still to be swept up.
	Unfinished  *Reconcile `json:"unfinished,omitempty"`
	LastLayout  LayoutID   `json:"last_layout"`
	LastSegment SegmentID  `json:"last_segment"`
}

// Signer is the identity that the receipts for this archive's tables carry.
func (c *Catalog) Signer() string { return cmp.Or(c.Leader.Archive, c.Archive) }

// Table finds a table by id. Ids count from 1, in order.
func (c *Catalog) Table(id TableID) *Table { return c.Tables[id-1] }

// Named finds a table by name, or returns nil.
func (c *Catalog) Named(name Name) *Table {
	return find(c.Tables, func(t *Table) bool { return t.Name == name })
}

// Segment finds a segment by id, or returns nil.
func (c *Catalog) Segment(id SegmentID) *Segment {
	return find(c.Segments, func(s *Segment) bool { return s.ID == id })
}

// Relation finds the open segment of a relation, or returns nil.
func (c *Catalog) Relation(oid OID) *Segment {
	return find(c.Segments, func(s *Segment) bool { return s.OID == oid && s.Open() })
}

// Where lists the segments that match.
func (c *Catalog) Where(match func(*Segment) bool) []*Segment {
	var found []*Segment
	for _, s := range c.Segments {
		if match(s) {
			found = append(found, s)
		}
	}
	return found
}

// Turned reports whether the feed is still to be told that a segment has left, or is back. A table that is only no longer mirrored has not left.
func (c *Catalog) Turned(s *Segment) bool {
	if s.Away {
		return s.Open()
	}
	return s.State == Unproven && s.Layout != 0 && (s.Dropped || s.Left != 0 && !c.Table(s.Table).Unlisted && c.Table(s.Table).Trouble == "")
}

// Shape returns a segment's shape.
func (c *Catalog) Shape(s *Segment) *Shape { return c.Table(s.Table).Shape(s) }

// NewSegmentID allots an id.
func (c *Catalog) NewSegmentID() SegmentID {
	c.LastSegment++
	return c.LastSegment
}

// Remove takes a segment out of the catalog.
func (c *Catalog) Remove(id SegmentID) {
	c.Segments = slices.DeleteFunc(c.Segments, func(s *Segment) bool { return s.ID == id })
}

// OpenGap returns the gap that is not mended yet, or nil.
func (c *Catalog) OpenGap() *Gap {
	if n := len(c.Gaps); n > 0 && c.Gaps[n-1].Mended.IsZero() {
		return &c.Gaps[n-1]
	}
	return nil
}

// SinceEpoch is the first epoch of the unbroken log that leads to the present.
func (c *Catalog) SinceEpoch() uint32 {
	if n := len(c.Gaps); n > 0 {
		return c.Gaps[n-1].Epoch
	}
	return 1
}

// JSON is the stored form.
func (c *Catalog) JSON() []byte {
	encoded, err := json.Marshal(c)
	if err != nil {
		panic(err) // it holds only strings, numbers and times
	}
	return encoded
}

// Clone returns a copy that shares nothing mutable with c.
func (c *Catalog) Clone() *Catalog {
	clone := *c
	clone.Gaps = slices.Clone(c.Gaps)
	clone.Segments = cloneAll(c.Segments)
	clone.Tables = cloneAll(c.Tables)
	for _, t := range clone.Tables {
		t.Columns, t.Layouts = slices.Clone(t.Columns), cloneAll(t.Layouts)
		for _, l := range t.Layouts {
			l.Fields = slices.Clone(l.Fields)
		}
	}
	return &clone
}

func cloneAll[T any](items []*T) []*T {
	clones := slices.Clone(items)
	for i, item := range items {
		clones[i] = new(*item)
	}
	return clones
}

func find[T any](items []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i]
	}
	return nil
}

// Find finds the one table that a typed name stands for, or returns nil.
func (c *Catalog) Find(text string) *Table {
	parts := Split(text)
	if parts == nil {
		return nil
	}
	if t := c.Named(Name{"public", parts[0]}); t != nil && len(parts) == 1 {
		return t
	}
	if found := slices.DeleteFunc(slices.Clone(c.Tables), func(t *Table) bool { return !t.Name.Is(parts) }); len(found) == 1 {
		return found[0]
	}
	return nil
}
