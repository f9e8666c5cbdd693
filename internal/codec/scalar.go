// Package codec turns PostgreSQL's wire form into ClickHouse columns and back.
//
// Each type has a natural ClickHouse type. Whatever that cannot hold is kept,
// byte for byte, in the row's overflow column, so the way back is always exact.
package codec

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/pgsilt/pgsilt/internal/schema"
)

// fit says how well the natural type holds a value.
type fit uint8

const (
	exact    fit = iota
	rescaled     // a numeric that needs only its display scale in the overflow
	nearest      // the natural value is for reading; the overflow has the value
	unfit        // it reads as NULL; the overflow has the value
)

// scalar maps one type. Its functions append to dst and allocate nothing.
type scalar struct {
	name  string // the ClickHouse type
	width int    // bytes per value; 0 for a String
	// scaled marks a numeric, whose overflow may be just its display scale.
	scaled bool
	// rendered marks text that is only for reading: the overflow has every value.
	rendered bool
	// encode always appends a value, the nearest if it has none that is exact.
	encode func(dst, wire []byte) ([]byte, fit)
	decode func(dst, stored []byte) []byte
}

// firstUserOID is where the OIDs of built-in objects end.
const firstUserOID = 16384

// baseName is the name of a type that PostgreSQL or an extension defines in C, else "".
func baseName(t schema.Type) string {
	if t.Kind == schema.Base && (t.BaseOID < firstUserOID || t.Extension != "") {
		return t.Name
	}
	return ""
}

// natural returns the mapping of a type that converts both ways.
func natural(t schema.Type) (scalar, bool) {
	if t.Kind == schema.Enum || t.Kind == schema.TextOnly {
		return verbatim, true
	}
	switch baseName(t) {
	case "bool":
		return number("Bool", 1), true
	case "int2":
		return number("Int16", 2), true
	case "int4":
		return number("Int32", 4), true
	case "int8":
		return number("Int64", 8), true
	case "money": // both are a count of the smallest unit
		return number(decimal{18, int(t.BaseMod)}.String(), 8), true
	case "oid", "xid", "cid", "regclass", "regcollation", "regconfig", "regdictionary", "regnamespace",
		"regoper", "regoperator", "regproc", "regprocedure", "regrole", "regtype":
		return number("UInt32", 4), true
	case "xid8":
		return number("UInt64", 8), true
	case "float4":
		return number("Float32", 4), true
	case "float8":
		return number("Float64", 8), true
	case "numeric":
		return decimalFor(t.BaseMod).scalar(), true
	case "text", "varchar", "bpchar", "name", "char", "json", "xml", "bytea", "refcursor", "citext":
		return verbatim, true
	case "jsonb", "jsonpath", "ltree", "lquery", "ltxtquery":
		return versioned, true
	case "uuid":
		return uuid, true
	case "date":
		return date, true
	case "timestamp", "timestamptz":
		return timestamp, true
	}
	return scalar{}, false
}

// scalarFor maps any type: naturally, else as readable text beside the wire
// bytes, else as the wire bytes alone.
func scalarFor(t schema.Type) scalar {
	if s, ok := natural(t); ok {
		return s
	}
	render := rendererFor(t)
	if render == nil {
		return verbatim
	}
	return scalar{name: "String", rendered: true, decode: verbatim.decode, encode: func(dst, wire []byte) ([]byte, fit) {
		if text, ok := render(dst, wire); ok {
			return text, nearest
		}
		return dst, unfit
	}}
}

var verbatim = scalar{
	name:   "String",
	encode: func(dst, wire []byte) ([]byte, fit) { return append(dst, wire...), exact },
	decode: func(dst, stored []byte) []byte { return append(dst, stored...) },
}

// versioned is text behind a format byte of 1.
var versioned = scalar{
	name: "String",
	encode: func(dst, wire []byte) ([]byte, fit) {
		if len(wire) == 0 || wire[0] != 1 {
			return dst, unfit
		}
		return append(dst, wire[1:]...), exact
	},
	decode: func(dst, stored []byte) []byte { return append(append(dst, 1), stored...) },
}

// swap appends a number in the opposite byte order.
func swap(dst, value []byte) []byte {
	switch len(value) {
	case 8:
		return binary.LittleEndian.AppendUint64(dst, binary.BigEndian.Uint64(value))
	case 4:
		return binary.LittleEndian.AppendUint32(dst, binary.BigEndian.Uint32(value))
	case 2:
		return append(dst, value[1], value[0])
	}
	return append(dst, value...)
}

func zeros(dst []byte, n int) []byte {
	dst = slices.Grow(dst, n)[:len(dst)+n]
	clear(dst[len(dst)-n:])
	return dst
}

// fixed builds the mapping of a type whose two forms have the same size.
func fixed(name string, width int, encode func(dst, wire []byte) ([]byte, fit), decode func(dst, stored []byte) []byte) scalar {
	return scalar{name: name, width: width, decode: decode, encode: func(dst, wire []byte) ([]byte, fit) {
		if len(wire) != width {
			return zeros(dst, width), unfit
		}
		return encode(dst, wire)
	}}
}

func number(name string, width int) scalar {
	return fixed(name, width, func(dst, wire []byte) ([]byte, fit) { return swap(dst, wire), exact }, swap)
}

func swapHalves(dst, value []byte) []byte { return swap(swap(dst, value[:8]), value[8:]) }

var uuid = fixed("UUID", 16, func(dst, wire []byte) ([]byte, fit) { return swapHalves(dst, wire), exact }, swapHalves)

// PostgreSQL counts from 2000 and ClickHouse from 1970. ClickHouse shows the years 1 to 9999.
const (
	epochDays   = 10957
	firstDay    = -719162
	lastDay     = 2932896
	microsInDay = 86400_000_000
	// EpochMicros is the start of 2000 in microseconds since 1970.
	EpochMicros = epochDays * microsInDay
)

func clamp(value, low, high int64) (int64, fit) {
	if value < low || value > high {
		return min(max(value, low), high), nearest
	}
	return value, exact
}

var date = fixed("Date32", 4,
	func(dst, wire []byte) ([]byte, fit) {
		days, f := clamp(int64(int32(binary.BigEndian.Uint32(wire)))+epochDays, firstDay, lastDay)
		return binary.LittleEndian.AppendUint32(dst, uint32(days)), f
	},
	func(dst, stored []byte) []byte {
		return binary.BigEndian.AppendUint32(dst, binary.LittleEndian.Uint32(stored)-epochDays)
	})

var timestamp = fixed("DateTime64(6, 'UTC')", 8,
	func(dst, wire []byte) ([]byte, fit) {
		micros := min(int64(binary.BigEndian.Uint64(wire)), math.MaxInt64-EpochMicros) + EpochMicros
		micros, f := clamp(micros, firstDay*microsInDay, (lastDay+1)*microsInDay-1)
		return binary.LittleEndian.AppendUint64(dst, uint64(micros)), f
	},
	func(dst, stored []byte) []byte {
		return binary.BigEndian.AppendUint64(dst, binary.LittleEndian.Uint64(stored)-EpochMicros)
	})
