package codec

import (
	"encoding/binary"

	"github.com/pgsilt/pgsilt/internal/schema"
)

// wireArray is an array in wire form: three 32-bit fields (dimensions, a flag
// for NULLs, the element's type), a length and lower bound per dimension, and the values.
type wireArray struct {
	hasNulls uint32
	element  uint32
	bounds   []byte
	values   []byte
}

const maxDimensions = 6

func parseArray(wire []byte) (a wireArray, ok bool) {
	if len(wire) < 12 {
		return a, false
	}
	dimensions := int(binary.BigEndian.Uint32(wire))
	if dimensions > maxDimensions || len(wire) < 12+8*dimensions {
		return a, false
	}
	end := 12 + 8*dimensions
	return wireArray{binary.BigEndian.Uint32(wire[4:]), binary.BigEndian.Uint32(wire[8:]), wire[12:end], wire[end:]}, true
}

func (a wireArray) dimensions() int { return len(a.bounds) / 8 }

func (a wireArray) dimension(i int) (length, lower int) {
	return int(binary.BigEndian.Uint32(a.bounds[8*i:])), int(int32(binary.BigEndian.Uint32(a.bounds[8*i+4:])))
}

// putArray adds a row. An empty row stands for NULL, so that an array column
// added later reads as NULL in earlier rows; '{}' is told apart by its overflow.
func (v *Vector) putArray(wire []byte, element schema.OID) fit {
	result := exact
	if wire != nil && !v.putElements(wire, element) {
		result = nearest
	}
	v.offsets = binary.LittleEndian.AppendUint64(v.offsets, uint64(v.count))
	return result
}

// putElements reports whether getArray would give wire back.
func (v *Vector) putElements(wire []byte, element schema.OID) bool {
	a, ok := parseArray(wire)
	if !ok || a.dimensions() > 1 {
		v.put(nil) // [NULL] is not mistaken for the value, as a flattened array would be
		return false
	}
	if a.dimensions() == 0 {
		return false
	}
	length, lower := a.dimension(0)
	same, hasNulls := length > 0 && lower == 1 && a.element == uint32(element), false
	for range length {
		var value []byte
		if value, a.values, ok = schema.CutValue(a.values); !ok {
			return false
		}
		same = v.put(value) == exact && same
		hasNulls = hasNulls || value == nil
	}
	return same && len(a.values) == 0 && a.hasNulls == uint32(flag(hasNulls))
}

// offset is how many scalars the first n rows hold.
func (v *Vector) offset(n int) int {
	if n == 0 {
		return 0
	}
	return int(binary.LittleEndian.Uint64(v.offsets[8*(n-1):]))
}

// getArray appends one row in wire form, behind its length.
func (v *Vector) getArray(dst []byte, row int, element schema.OID) []byte {
	from, to := v.offset(row), v.offset(row+1)
	if from == to {
		return schema.AppendValue(dst, nil)
	}
	start := len(dst)
	for _, field := range [...]uint32{0, 1, 0, uint32(element), uint32(to - from), 1} {
		dst = binary.BigEndian.AppendUint32(dst, field)
	}
	for i := from; i < to; i++ {
		dst[start+11] |= v.nulls[i]
		dst = v.get(dst, i)
	}
	return setLength(dst, start)
}
