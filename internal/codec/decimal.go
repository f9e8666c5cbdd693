package codec

import (
	"encoding/binary"
	"fmt"
	"math/bits"
)

// On the wire a numeric is four 16-bit fields (digit count, weight, sign,
// display scale) and then its digits in base 10000, the first of which counts
// 10000^weight. ClickHouse has an integer, scaled, in two's complement.
const (
	numericHeader = 8
	negative      = 0x4000
	notANumber    = 0xc000
	plusInfinity  = 0xd000
	minusInfinity = 0xf000
	maxPrecision  = 76
)

var powersOfTen = [...]uint64{1, 10, 100, 1000, 10000}

type decimal struct{ precision, scale int }

// unbounded holds a numeric with no declared precision, or one that Decimal cannot express.
var unbounded = decimal{maxPrecision, 20}

func decimalFor(mod int32) decimal {
	if mod < 4 {
		return unbounded
	}
	mod -= 4
	precision, scale := int(mod>>16), int((mod&0x7ff)^1024)-1024
	d := decimal{max(precision-min(scale, 0), scale), max(scale, 0)}
	if d.precision > maxPrecision {
		return unbounded
	}
	return d
}

func (d decimal) String() string { return fmt.Sprintf("Decimal(%d, %d)", d.precision, d.scale) }

func (d decimal) width() int {
	switch {
	case d.precision <= 9:
		return 4
	case d.precision <= 18:
		return 8
	case d.precision <= 38:
		return 16
	}
	return 32
}

func (d decimal) scalar() scalar {
	return scalar{name: d.String(), width: d.width(), scaled: true, encode: d.encode, decode: d.decode}
}

// wide is an unsigned integer, least significant word first.
type wide []uint64

func (w wide) mulAdd(factor, carry uint64) {
	for i := range w {
		hi, lo := bits.Mul64(w[i], factor)
		var overflow uint64
		w[i], overflow = bits.Add64(lo, carry, 0)
		carry = hi + overflow
	}
}

func (w wide) divide(divisor uint64) (remainder uint64) {
	for i := len(w) - 1; i >= 0; i-- {
		w[i], remainder = bits.Div64(remainder, w[i], divisor)
	}
	return remainder
}

func (w wide) negate() {
	for i := range w {
		w[i] = ^w[i]
	}
	w.mulAdd(1, 1)
}

func (w wide) zero() bool {
	for _, word := range w {
		if word != 0 {
			return false
		}
	}
	return true
}

func (d decimal) encode(dst, wire []byte) ([]byte, fit) {
	var words [4]uint64
	width := d.width()
	value, result := wide(words[:(width+7)/8]), unfit
	if len(wire) < numericHeader {
		return zeros(dst, width), unfit
	}
	sign := binary.BigEndian.Uint16(wire[4:])
	switch {
	case !d.magnitude(value, wire):
		clear(value)
		for range d.precision {
			value.mulAdd(10, 9)
		}
	case int(binary.BigEndian.Uint16(wire[6:])) == d.scale:
		result = exact
	default:
		result = rescaled
	}
	if sign == negative || sign == minusInfinity {
		value.negate()
	}
	end := len(dst) + width
	for _, word := range value {
		dst = binary.LittleEndian.AppendUint64(dst, word)
	}
	return dst[:end], result
}

// magnitude sets value to the scaled absolute value, if decode would give the
// same digits back.
func (d decimal) magnitude(value wide, wire []byte) bool {
	count, weight := int(binary.BigEndian.Uint16(wire)), int(int16(binary.BigEndian.Uint16(wire[2:])))
	sign, digits := binary.BigEndian.Uint16(wire[4:]), wire[numericHeader:]
	if len(digits) != 2*count || sign&^negative != 0 {
		return false
	}
	if count == 0 {
		return weight == 0 && sign == 0
	}
	first, length := uint64(binary.BigEndian.Uint16(digits)), 1
	for length < 4 && first >= powersOfTen[length] {
		length++
	}
	if first == 0 || binary.BigEndian.Uint16(digits[2*count-2:]) == 0 || 4*weight+length > d.precision-d.scale {
		return false
	}
	places := 4*(weight+1) + d.scale // how many decimal places are still to come
	for i := range count {
		digit, used := uint64(binary.BigEndian.Uint16(digits[2*i:])), min(places, 4)
		if used <= 0 || digit >= 10000 {
			return false
		}
		if used < 4 {
			if digit%powersOfTen[4-used] != 0 {
				return false
			}
			digit /= powersOfTen[4-used]
		}
		value.mulAdd(powersOfTen[used], digit)
		places -= used
	}
	for ; places > 0; places -= 4 {
		value.mulAdd(powersOfTen[min(places, 4)], 0)
	}
	return true
}

func (d decimal) decode(dst, stored []byte) []byte {
	var words [4]uint64
	value := wide(words[:(len(stored)+7)/8])
	if len(stored) == 4 {
		value[0] = uint64(int32(binary.LittleEndian.Uint32(stored)))
	} else {
		for i := range value {
			value[i] = binary.LittleEndian.Uint64(stored[8*i:])
		}
	}
	var sign uint16
	if int64(value[len(value)-1]) < 0 {
		sign = negative
		value.negate()
	}
	var digits [21]uint16 // least significant first
	count := 0
	for used := (d.scale+3)%4 + 1; !value.zero(); used = 4 {
		digits[count] = uint16(value.divide(powersOfTen[used]) * powersOfTen[4-used])
		count++
	}
	weight, last := 0, 0
	if count > 0 {
		weight = count - 1 - (d.scale+3)/4
	}
	for last < count && digits[last] == 0 {
		last++
	}
	for _, field := range [...]uint16{uint16(count - last), uint16(weight), sign, uint16(d.scale)} {
		dst = binary.BigEndian.AppendUint16(dst, field)
	}
	for i := count - 1; i >= last; i-- {
		dst = binary.BigEndian.AppendUint16(dst, digits[i])
	}
	return dst
}
