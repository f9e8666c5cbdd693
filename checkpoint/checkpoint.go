// Package checkpoint records how much of the log is durable downstream.
//
//	confirmed to PostgreSQL <= checkpoint <= on disk in the archive <= received
//
// Each moves only after the one to its right, so a crash repeats work and
// cannot skip any.
package checkpoint

import (
	"maps"
	"slices"
	"time"
)

// Epoch numbers the stretches of uninterrupted writing, from 1. Rows order by
// epoch first, so their order survives a source whose LSNs go back.
type Epoch uint32

// Bounds says which rows count: those of epoch e with an LSN below Bounds[e-1].
// All entries but the last are seals and never change.
type Bounds []LSN

// Epoch is the open epoch.
func (b Bounds) Epoch() Epoch { return Epoch(len(b)) }

// LSN is the bound of the open epoch.
func (b Bounds) LSN() LSN {
	if len(b) == 0 {
		return 0
	}
	return b[len(b)-1]
}

// At returns the bounds with the open epoch's set to lsn.
func (b Bounds) At(lsn LSN) Bounds { return append(slices.Clone(b[:len(b)-1]), lsn) }

// Moment is a place in the log with its time, in microseconds since 1970.
type Moment struct {
	LSN    LSN   `json:"lsn"`
	Micros int64 `json:"micros"`
}

// Checkpoint is the record that commits everything else in the archive. Its
// JSON form is stored, and the views read it.
type Checkpoint struct {
	// Term rises with each owner and Counter with each write. Only the highest
	// pair is read, so a former owner that wakes writes in vain.
	Term    uint32 `json:"term"`
	Counter uint32 `json:"counter"`
	// Durable is what the slot is told. Visible is what readers see; it stands
	// still while a repair is under way.
	Durable Bounds `json:"durable"`
	Visible Bounds `json:"visible"`
	// Since is the first epoch after the source's LSNs last went back. Those of earlier epochs cannot be compared with today's.
	Since Epoch `json:"since,omitempty"`
	// Void lists reconciles that have not finished, and never will if their
	// writer is gone. Their rows lie below the bounds but do not count.
	Void []LSN `json:"void"`
	// Whole says, by table id, since when the table's first copy is complete.
	Whole map[uint32]Moment `json:"whole"`
	// Settled is a position by which everything committed, also what the log
	// does not carry, is in the archive.
	Settled LSN `json:"settled"`
	// Time is the source's clock at Durable.
	Time time.Time `json:"time"`
	// Beat is a count that was raised in the source before this was written. A source that has less has gone back in time.
	Beat uint64 `json:"beat"`
	// Shown is the source's clock at Visible.
	Shown time.Time `json:"shown"`
	// Clean means that the writer stopped with no row beyond Durable.
	Clean bool `json:"clean"`
}

// Version orders checkpoints.
func (c *Checkpoint) Version() uint64 { return uint64(c.Term)<<32 | uint64(c.Counter) }

// TermOf is the term of a checkpoint's version.
func TermOf(version uint64) uint32 { return uint32(version >> 32) }

// Precedes reports whether a version is this checkpoint's, or a later one of the same term.
func (c *Checkpoint) Precedes(version uint64) bool {
	return version >= c.Version() && TermOf(version) == c.Term
}

// Resume hands the checkpoint to a new owner, who streams from lsn. Unless the
// last owner stopped cleanly right there, its epoch is sealed, which hides
// whatever it wrote or may yet write beyond its checkpoint.
func (c *Checkpoint) Resume(term uint32, lsn LSN) {
	if lsn < c.Durable.LSN() {
		c.Since = c.Durable.Epoch() + 1
		for table, whole := range c.Whole {
			c.Whole[table] = Moment{lsn, whole.Micros}
		}
	}
	if !c.Clean || lsn != c.Durable.LSN() {
		c.Durable = append(slices.Clone(c.Durable), lsn)
	}
	c.Term, c.Counter, c.Settled, c.Clean = term, 0, 0, false
}

// AsOf returns the visible bounds just after the transaction at lsn.
func (c *Checkpoint) AsOf(lsn LSN) Bounds {
	bounds := slices.Clone(c.Visible)
	for i := max(int(c.Since), 1) - 1; i < len(bounds); i++ {
		bounds[i] = min(bounds[i]-1, lsn) + 1
	}
	return bounds
}

// Clone returns a copy that shares nothing with c.
func (c *Checkpoint) Clone() Checkpoint {
	clone := *c
	clone.Durable, clone.Visible, clone.Void = slices.Clone(c.Durable), slices.Clone(c.Visible), slices.Clone(c.Void)
	clone.Whole = maps.Clone(c.Whole)
	return clone
}
