package codec

import (
	"encoding/binary"
	"slices"

	"github.com/ClickHouse/ch-go/proto"
)

// Vector is a column in ClickHouse's Native layout: optionally an array of,
// optionally nullable, scalars. It is either appended to and sent, or received and read.
type Vector struct {
	scalar
	array, nullable bool

	rows    int
	count   int    // scalars; more or fewer than rows in an array
	offsets []byte // per row of an array, where its scalars end
	nulls   []byte // per scalar
	data    []byte // a String is sent behind its length, and kept without it when received
	ends    []int  // per String received
}

var _ proto.Column = (*Vector)(nil)

// Fixed returns a vector of a fixed-width ClickHouse type.
func Fixed(name string, width int) *Vector { return &Vector{scalar: scalar{name: name, width: width}} }

// AppendUint adds a number to a vector of at most 8 bytes a value.
func (v *Vector) AppendUint(n uint64) {
	v.data = binary.LittleEndian.AppendUint64(v.data, n)[:len(v.data)+v.width]
	v.rows++
}

// Uint reads a number from a vector of at most 8 bytes a value.
func (v *Vector) Uint(row int) uint64 {
	var word [8]byte
	copy(word[:], v.at(row))
	return binary.LittleEndian.Uint64(word[:])
}

// put adds one scalar; nil is NULL.
func (v *Vector) put(wire []byte) fit {
	if cap(v.data)-len(v.data) < len(wire)+32 { // append alone grows by a quarter, and so copies five times as much
		v.data = slices.Grow(v.data, len(wire)+32+min(len(v.data), 8<<20))
	}
	result := exact
	switch start := len(v.data); {
	case wire == nil:
		v.data = zeros(v.data, max(v.width, 1))
	case v.width > 0:
		v.data, result = v.encode(v.data, wire)
	default:
		// The length comes first but is known last. The guess is seldom off.
		v.data = binary.AppendUvarint(v.data, uint64(len(wire)))
		body := len(v.data)
		if v.data, result = v.encode(v.data, wire); len(v.data)-body != len(wire) {
			var length [binary.MaxVarintLen64]byte
			v.data = slices.Replace(v.data, start, body, binary.AppendUvarint(length[:0], uint64(len(v.data)-body))...)
		}
	}
	if v.nullable {
		v.nulls = append(v.nulls, flag(wire == nil || result == unfit))
	}
	v.count++
	return result
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

func (v *Vector) at(i int) []byte {
	if v.width > 0 {
		return v.data[i*v.width : (i+1)*v.width]
	}
	if i == 0 {
		return v.data[:v.ends[0]]
	}
	return v.data[v.ends[i-1]:v.ends[i]]
}

// get appends one scalar in wire form, behind its length.
func (v *Vector) get(dst []byte, i int) []byte {
	if v.nullable && v.nulls[i] != 0 {
		return append(dst, 0xff, 0xff, 0xff, 0xff)
	}
	start := len(dst)
	return setLength(v.decode(append(dst, 0, 0, 0, 0), v.at(i)), start)
}

func setLength(dst []byte, start int) []byte {
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-4))
	return dst
}

func (v *Vector) size() int { return len(v.offsets) + len(v.nulls) + len(v.data) }

// Type is the ClickHouse type.
func (v *Vector) Type() proto.ColumnType {
	t := proto.ColumnType(v.name)
	if v.nullable {
		t = proto.ColumnTypeNullable.Sub(t)
	}
	if v.array {
		t = t.Array()
	}
	return t
}

// Rows is the number of rows.
func (v *Vector) Rows() int { return v.rows }

// Reset empties the vector and keeps its memory.
func (v *Vector) Reset() {
	v.rows, v.count = 0, 0
	v.offsets, v.nulls, v.data, v.ends = v.offsets[:0], v.nulls[:0], v.data[:0], v.ends[:0]
}

// Resend makes a vector that was received ready to be sent.
func (v *Vector) Resend() {
	if len(v.ends) == 0 {
		return
	}
	data := make([]byte, 0, len(v.data)+2*len(v.ends))
	for i := range v.ends {
		data = append(binary.AppendUvarint(data, uint64(len(v.at(i)))), v.at(i)...)
	}
	v.data, v.ends = data, v.ends[:0]
}

// EncodeColumn copies the column to b.
func (v *Vector) EncodeColumn(b *proto.Buffer) {
	b.Buf = append(append(append(b.Buf, v.offsets...), v.nulls...), v.data...)
}

// WriteColumn sends the column without copying it.
func (v *Vector) WriteColumn(w *proto.Writer) {
	for _, part := range [][]byte{v.offsets, v.nulls, v.data} {
		if len(part) > 0 {
			w.ChainWrite(part)
		}
	}
}

// DecodeColumn receives the column.
func (v *Vector) DecodeColumn(r *proto.Reader, rows int) (err error) {
	v.Reset()
	v.rows, v.count = rows, rows
	if v.array && rows > 0 {
		if v.offsets, err = receive(r, v.offsets, 8*rows); err != nil {
			return err
		}
		v.count = v.offset(rows)
	}
	if v.nullable {
		if v.nulls, err = receive(r, v.nulls, v.count); err != nil {
			return err
		}
	}
	if v.width > 0 {
		v.data, err = receive(r, v.data, v.count*v.width)
		return err
	}
	for range v.count {
		size, err := r.StrLen()
		if err != nil {
			return err
		}
		if v.data, err = receive(r, v.data, size); err != nil {
			return err
		}
		v.ends = append(v.ends, len(v.data))
	}
	return nil
}

func receive(r *proto.Reader, dst []byte, n int) ([]byte, error) {
	if n == 0 {
		return dst, nil
	}
	dst = slices.Grow(dst, n)[:len(dst)+n]
	return dst, r.ReadFull(dst[len(dst)-n:])
}
