package schema

import (
	"encoding/binary"
	"errors"
)

// A tuple is a row as binary COPY has it: a 16-bit count, then each value as a
// 32-bit length, -1 for NULL, and that many bytes.

// ErrTuple means that bytes do not hold the tuple that was expected.
var ErrTuple = errors.New("malformed tuple")

// SplitTuple points each of values into tuple, or sets it to nil for NULL.
func SplitTuple(tuple []byte, values [][]byte) error {
	if len(tuple) < 2 || int(binary.BigEndian.Uint16(tuple)) != len(values) {
		return ErrTuple
	}
	rest := tuple[2:]
	var ok bool
	for i := range values {
		if values[i], rest, ok = CutValue(rest); !ok {
			return ErrTuple
		}
	}
	if len(rest) != 0 {
		return ErrTuple
	}
	return nil
}

// CutValue takes one value, with its length, off the front of data.
func CutValue(data []byte) (value, rest []byte, ok bool) {
	if len(data) < 4 {
		return nil, nil, false
	}
	size, data := int(int32(binary.BigEndian.Uint32(data))), data[4:]
	if size == -1 {
		return nil, data, true
	}
	if size < 0 || size > len(data) {
		return nil, nil, false
	}
	return data[:size:size], data[size:], true
}

// AppendValue appends one value with its length.
func AppendValue(dst, value []byte) []byte {
	if value == nil {
		return append(dst, 0xff, 0xff, 0xff, 0xff)
	}
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(value))), value...)
}

// AppendTuple appends values as a tuple.
func AppendTuple(dst []byte, values [][]byte) []byte {
	dst = binary.BigEndian.AppendUint16(dst, uint16(len(values)))
	for _, value := range values {
		dst = AppendValue(dst, value)
	}
	return dst
}

// AppendKey appends the tuple that identifies a row: its key, or in a multiset all of it.
func (s *Shape) AppendKey(dst []byte, values [][]byte) []byte {
	if len(s.Key) == 0 {
		return AppendTuple(dst, values)
	}
	dst = binary.BigEndian.AppendUint16(dst, uint16(len(s.Key)))
	for _, i := range s.Key {
		dst = AppendValue(dst, values[i])
	}
	return dst
}

// SplitKey undoes AppendKey. It sets the other values to NULL.
func (s *Shape) SplitKey(key []byte, values [][]byte) error {
	if len(s.Key) == 0 {
		return SplitTuple(key, values)
	}
	if len(key) < 2 {
		return ErrTuple
	}
	clear(values)
	rest := key[2:]
	var ok bool
	for _, i := range s.Key {
		if values[i], rest, ok = CutValue(rest); !ok {
			return ErrTuple
		}
	}
	return nil
}
