// Package digest sums up a set of rows, whatever their order.
//
// Each row's tuple is hashed to 128 bits with XXH3, and the hashes are added.
// Unlike XOR, addition does not let identical rows cancel. It guards against
// faults, not against someone who crafts rows to collide.
package digest

import (
	"fmt"
	"math/bits"

	"github.com/zeebo/xxh3"

	"github.com/pgsilt/pgsilt/internal/schema"
)

// Hash is the hash of one row.
type Hash = xxh3.Uint128

// Sum is the digest of a set of rows.
type Sum struct {
	Rows uint64 `json:"rows"`
	Hi   uint64 `json:"hi"`
	Lo   uint64 `json:"lo"`
}

// Add counts all the rows of other.
func (s *Sum) Add(other Sum) {
	var carry uint64
	s.Lo, carry = bits.Add64(s.Lo, other.Lo, 0)
	s.Hi += other.Hi + carry
	s.Rows += other.Rows
}

// Subtract undoes Add.
func (s *Sum) Subtract(other Sum) {
	var borrow uint64
	s.Lo, borrow = bits.Sub64(s.Lo, other.Lo, 0)
	s.Hi -= other.Hi + borrow
	s.Rows -= other.Rows
}

func (s Sum) String() string { return fmt.Sprintf("%016x%016x", s.Hi, s.Lo) }

// Of is the digest of one row.
func Of(hash Hash) Sum { return Sum{1, hash.Hi, hash.Lo} }

// Parse undoes String.
func Parse(text string, rows uint64) (Sum, error) {
	s := Sum{Rows: rows}
	_, err := fmt.Sscanf(text, "%16x%16x", &s.Hi, &s.Lo)
	return s, err
}

// Buckets splits a digest by key, so that a difference can be narrowed to rows.
type Buckets [4096]Sum

// Add counts a row.
func (b *Buckets) Add(row Row) { b[row.Bucket()].Add(Of(row.Hash)) }

// Merge adds all of other.
func (b *Buckets) Merge(other *Buckets) {
	for i := range b {
		b[i].Add(other[i])
	}
}

// Row is a hashed row.
type Row struct {
	Hash    Hash
	Key     []byte // valid until the hasher's next call
	KeyHash uint64
}

// Bucket is the row's index in Buckets.
func (r Row) Bucket() int { return int(r.KeyHash % uint64(len(Buckets{}))) }

// Hasher hashes the tuples of one shape. It is not for concurrent use.
type Hasher struct {
	shape  *schema.Shape
	values [][]byte
	key    []byte
}

// NewHasher returns a hasher for shape.
func NewHasher(shape *schema.Shape) *Hasher {
	return &Hasher{shape: shape, values: make([][]byte, len(shape.Columns))}
}

// Hash hashes a tuple and its key.
func (h *Hasher) Hash(tuple []byte) (Row, error) {
	hash := xxh3.Hash128(tuple)
	if len(h.shape.Key) == 0 {
		return Row{hash, tuple, hash.Lo}, nil
	}
	if err := schema.SplitTuple(tuple, h.values); err != nil {
		return Row{}, err
	}
	h.key = h.shape.AppendKey(h.key[:0], h.values)
	return Row{hash, h.key, xxh3.Hash(h.key)}, nil
}
