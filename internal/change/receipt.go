package change

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/pgsilt/pgsilt/internal/schema"
)

// Receipt is the record of a removal or a restore, written in its own transaction.
type Receipt struct {
	ID   int64     `json:"id"`
	Time time.Time `json:"time"`
	Mode Mode      `json:"mode"`
	// Segment is zero, and Digest empty, if the table is not archived.
	Segment schema.SegmentID `json:"segment"`
	OID     schema.OID       `json:"oid"`
	Table   string           `json:"table"`
	Name    string           `json:"name"`
	Bound   string           `json:"bound"`
	Rows    uint64           `json:"rows"`
	Bytes   int64            `json:"bytes"`
	Digest  string           `json:"digest"`
	// Form is the relation's columns at a removal. An archive that is behind may have them otherwise.
	Form schema.Signature `json:"form,omitempty"`
	// Echo marks the copy with which such an archive also keeps the rows that it has from before an alteration.
	Echo bool `json:"echo,omitempty"`
	// Chain is a removal's Link, and Previous that of the table's removal before it.
	Previous string `json:"previous"`
	Chain    string `json:"chain"`
	// Keys lists the rows, unless it took the whole segment: each one's key, as a value that holds a tuple.
	// A removal has a multiset's rows as their hashes instead.
	Keys []byte `json:"-"`
}

// Link is the SHA-256 of the receipt and so of all before it.
func (r *Receipt) Link() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s\n%d\n%s\n%s\n%s\n%s\n%d\n%s\n",
		r.Previous, r.Time.UnixMicro(), r.Mode, r.Table, r.Name, r.Bound, r.Rows, r.Digest)))
}

// Key identifies it. Ids alone would not do: they start over after a teardown, and go back with the source.
func (r *Receipt) Key() string { return fmt.Sprint(r.ID, " ", r.Time.UTC().Format(time.RFC3339Nano)) }

// Concerns reports whether it is about the segment's relation. A dump and restore keeps only name and bounds.
func (r *Receipt) Concerns(s *schema.Segment) bool {
	return r.OID == s.OID || r.Name == s.Name.String() && r.Bound == s.Bound
}

// Mode is a way to remove rows, or to put them back. The words are stored.
type Mode string

// The modes. Auto and Rebuild are only ever asked for: the receipts name what they come to.
const (
	Auto       Mode = "auto"
	Drop       Mode = "drop"
	Detach     Mode = "detach"
	Truncate   Mode = "truncate"
	DeleteRows Mode = "delete"
	Rebuild    Mode = "rebuild"
	// Restore puts back rows that stand in a segment, and RestoreKept rows that a tombstone kept.
	Restore     Mode = "restore"
	RestoreKept Mode = "restore kept"
	// RestoreUndone is the archive's own note that the source lost restored rows by going back in time.
	RestoreUndone Mode = "restore undone"
)

// Removes reports whether it takes rows out of PostgreSQL.
func (m Mode) Removes() bool { return m != Restore && m != RestoreKept && m != RestoreUndone }
