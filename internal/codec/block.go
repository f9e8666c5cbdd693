package codec

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/pgsilt/pgsilt/internal/schema"
)

// Named is a vector with its column's name.
type Named struct {
	Name string
	Data *Vector
}

// Block holds rows of one shape in columns. It is not for concurrent use.
type Block struct {
	shape   *schema.Shape
	columns []column
	// The key's overflow is stored only if the key's types can need it, and the hash only for a multiset.
	overflow, keyOverflow *overflow
	hash                  *Vector
	hasher                *xxh3.Hasher
}

type column struct {
	*Vector
	id       schema.ColumnID
	element  schema.OID
	overflow *overflow
	// identifies means that it is part of the stored key. Text that is only for
	// reading never is, so that it may be worded otherwise in a later release.
	identifies bool
}

// overflow is a stored column, with the part of the current row that is being built or is left to read.
type overflow struct {
	Vector
	row []byte
}

// NewBlock returns an empty block.
func NewBlock(shape *schema.Shape) *Block {
	b := &Block{shape: shape, overflow: &overflow{Vector: Vector{scalar: verbatim}}}
	if len(shape.Key) == 0 {
		b.hash, b.hasher = Fixed("UInt128", 16), xxh3.New()
	}
	for i, c := range shape.Columns {
		key := slices.Contains(shape.Key, i)
		col := column{Vector: vectorFor(c.Type, key), id: c.ID, overflow: b.overflow}
		if col.identifies = key && !col.rendered; col.array {
			col.element = c.Type.Parts[0].OID
		}
		if key && !total(c.Type) {
			if b.keyOverflow == nil {
				b.keyOverflow = &overflow{Vector: Vector{scalar: verbatim}}
			}
			col.overflow = b.keyOverflow
		}
		b.columns = append(b.columns, col)
	}
	return b
}

// Key lists the vectors that identify a row.
func (b *Block) Key() []Named {
	if b.hash != nil {
		return []Named{{hashName, b.hash}}
	}
	var key []Named
	for _, i := range b.shape.Key {
		if c := b.columns[i]; c.identifies {
			key = append(key, Named{Name(c.id), c.Vector})
		}
	}
	if b.keyOverflow != nil {
		key = append(key, Named{keyOverflowName, &b.keyOverflow.Vector})
	}
	return key
}

// Columns lists all the vectors.
func (b *Block) Columns() []Named {
	all := b.Key()
	for _, c := range b.columns {
		if !c.identifies {
			all = append(all, Named{Name(c.id), c.Vector})
		}
	}
	return append(all, Named{overflowName, &b.overflow.Vector})
}

// Rows is the number of rows.
func (b *Block) Rows() int { return b.overflow.rows }

// Append adds a row, and returns about how many bytes it takes. It copies the values.
func (b *Block) Append(values [][]byte) (size int) {
	for i, wire := range values {
		c := &b.columns[i]
		before := c.size()
		var result fit
		if c.array {
			result = c.putArray(wire, c.element)
		} else {
			result = c.put(wire)
		}
		c.rows++
		size += c.size() - before
		if result == rescaled {
			wire = wire[numericHeader-2 : numericHeader]
		}
		if result != exact {
			c.overflow.add(c.id, wire)
		}
	}
	if b.hash != nil {
		b.hash.data = b.Hash(b.hash.data, values)
		b.hash.rows++
		size += b.hash.width
	}
	return size + b.overflow.finish() + b.keyOverflow.finish()
}

// Hash appends the key of a multiset's row. It leaves out NULLs, so that adding a column keeps the hashes of earlier rows.
func (b *Block) Hash(dst []byte, values [][]byte) []byte {
	b.hasher.Reset()
	for i, wire := range values {
		if wire != nil {
			var header [8]byte
			binary.BigEndian.PutUint64(header[:], uint64(b.columns[i].id)<<32|uint64(len(wire)))
			_, _ = b.hasher.Write(header[:]) // a hash's Write cannot fail
			_, _ = b.hasher.Write(wire)
		}
	}
	sum := b.hasher.Sum128().Bytes()
	return append(dst, sum[:]...)
}

// StoredHash is the key that a received row of a multiset is stored under.
func (b *Block) StoredHash(row int) []byte { return b.hash.at(row) }

// SetHash replaces the key of a multiset's last row.
func (b *Block) SetHash(hash []byte) { copy(b.hash.data[len(b.hash.data)-b.hash.width:], hash) }

func (o *overflow) add(id schema.ColumnID, wire []byte) {
	o.row = append(binary.AppendUvarint(binary.AppendUvarint(o.row, uint64(id)), uint64(len(wire))), wire...)
}

func (o *overflow) finish() (size int) {
	if o == nil {
		return 0
	}
	size = len(o.row) + 1
	o.put(o.row)
	o.rows++
	o.row = o.row[:0]
	return size
}

var errOverflow = errors.New("a row's overflow column is damaged")

// take returns the entry for a column, or nil. Entries are in order of id, and
// may include columns that were dropped since.
func (o *overflow) take(id schema.ColumnID) ([]byte, error) {
	for len(o.row) > 0 {
		next, n := binary.Uvarint(o.row)
		if n <= 0 {
			return nil, errOverflow
		}
		if next > uint64(id) {
			break
		}
		size, m := binary.Uvarint(o.row[n:])
		if m <= 0 || size > uint64(len(o.row)-n-m) {
			return nil, errOverflow
		}
		entry := o.row[n+m:][:size]
		if o.row = o.row[n+m+int(size):]; next == uint64(id) {
			return entry, nil
		}
	}
	return nil, nil
}

// AppendTuple appends a received row as binary COPY would write it.
func (b *Block) AppendTuple(dst []byte, row int) ([]byte, error) {
	b.overflow.row = b.overflow.at(row)
	if b.keyOverflow != nil {
		b.keyOverflow.row = b.keyOverflow.at(row)
	}
	dst = binary.BigEndian.AppendUint16(dst, uint16(len(b.columns)))
	for i := range b.columns {
		c := &b.columns[i]
		entry, err := c.overflow.take(c.id)
		switch start := len(dst); {
		case err != nil:
			return nil, err
		case len(entry) == 2 && c.scaled && !c.array:
			if dst = c.get(dst, row); len(dst) >= start+4+numericHeader {
				copy(dst[start+4+numericHeader-2:], entry)
			}
		case entry != nil:
			dst = schema.AppendValue(dst, entry)
		case c.array:
			dst = c.getArray(dst, row, c.element)
		default:
			dst = c.get(dst, row)
		}
	}
	return dst, nil
}
