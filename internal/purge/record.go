package purge

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// The beginnings of the records' names. A release has the rest of its name from its hold, and takes that hold's place.
const (
	holdPrefix    = "hold-"
	releasePrefix = "release-"
	erasurePrefix = "erasure-"
)

// legalRecord is a hold, a release, or one table's share of an erasure, as it is kept outside the archive. It never changes.
// Its JSON form is stored.
type legalRecord struct {
	Table   tableRef         `json:"table,omitzero"`
	Hold    *clickhouse.Hold `json:"hold,omitempty"`
	Erasure *erasure         `json:"erasure,omitempty"`
}

// erasure says what was erased by position, so it has neither the values nor the condition.
type erasure struct {
	Purge clickhouse.Purge `json:"purge"`
	Runs  []clickhouse.Run `json:"runs"`
	// Receipts has, by key, the places of the receipts whose tombstones were erased. After a gap those are written elsewhere.
	Receipts map[string]clickhouse.Place `json:"receipts,omitempty"`
	// Cleared means that `history` had taken versions of the table, which an older copy of the archive may still have.
	Cleared bool `json:"cleared,omitempty"`
}

// tableRef finds a table in an older copy of the archive. That may lack it, or have given it another id.
type tableRef struct {
	ID   schema.TableID `json:"id"`
	OID  schema.OID     `json:"oid"`
	Name schema.Name    `json:"name"`
}

func refTo(t *schema.Table) tableRef { return tableRef{ID: t.ID, OID: t.OID, Name: t.Name} }

// in returns the table, or nil.
func (r tableRef) in(c *schema.Catalog) *schema.Table {
	if r.ID > 0 && int(r.ID) <= len(c.Tables) {
		t := c.Table(r.ID)
		if t.Name == r.Name || t.OID != 0 && t.OID == r.OID {
			return t
		}
	}
	return c.Named(r.Name)
}

func holdName(h clickhouse.Hold) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %s", h.Since.UnixNano(), h.Name))
	return fmt.Sprintf("%s%x", holdPrefix, sum[:12])
}

// releaseOf names the record that would end a hold. For any other name it returns "".
func releaseOf(name string) string {
	if id, isHold := strings.CutPrefix(name, holdPrefix); isHold {
		return releasePrefix + id
	}
	return ""
}

func erasureName(p clickhouse.Purge) string {
	if p.Reapplied != "" {
		return p.Reapplied
	}
	return fmt.Sprintf("%s%s-%d", erasurePrefix, p.ID, p.Table)
}

// encode compresses a record. That also gives it a checksum, without which a damaged one could erase other rows.
func (r legalRecord) encode() ([]byte, error) {
	text, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	packer, err := zstd.NewWriter(nil, zstd.WithEncoderCRC(true), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	return packer.EncodeAll(text, nil), packer.Close()
}

func decodeRecord(stored []byte) (r legalRecord, err error) {
	unpacker, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return r, err
	}
	defer unpacker.Close()
	text, err := unpacker.DecodeAll(stored, nil)
	if err != nil {
		return r, err
	}
	err = json.Unmarshal(text, &r)
	return r, err
}
