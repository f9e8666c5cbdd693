package codec

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/internal/schema"
)

// JSON appends a value, which is not NULL, as JSON. Numbers keep every digit. Whatever
// JSON has no exact form for is a string that PostgreSQL accepts as the value.
type JSON func(dst, wire []byte) []byte

// JSONFor returns the writer for a type.
func JSONFor(t schema.Type) JSON {
	switch baseName(t) {
	case "bool":
		return func(dst, wire []byte) []byte { return strconv.AppendBool(dst, wire[0] != 0) }
	case "int2", "int4", "int8":
		return func(dst, wire []byte) []byte { return strconv.AppendInt(dst, signed(wire), 10) }
	case "float4", "float8":
		return appendFloat
	case "numeric":
		return appendNumeric
	case "money":
		unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(t.BaseMod)), nil)
		return func(dst, wire []byte) []byte {
			return append(dst, new(big.Rat).SetFrac(big.NewInt(signed(wire)), unit).FloatString(int(t.BaseMod))...)
		}
	case "text", "varchar", "bpchar", "name", "json", "xml", "citext":
		return AppendString
	case "uuid":
		return appendUUID
	case "date":
		return moment(time.DateOnly, 86400, 1)
	case "timestamp":
		return moment("2006-01-02T15:04:05.999999", 1, 1e6)
	case "timestamptz":
		return moment(time.RFC3339Nano, 1, 1e6)
	}
	if s, ok := natural(t); ok && strings.HasPrefix(s.name, "UInt") {
		return func(dst, wire []byte) []byte {
			return strconv.AppendUint(dst, uint64(signed(wire))<<(64-8*len(wire))>>(64-8*len(wire)), 10)
		}
	}
	if t.Kind == schema.Array {
		return jsonArray(JSONFor(t.Parts[0]), jsonText(t))
	}
	return jsonText(t)
}

func jsonText(t schema.Type) JSON {
	render := rendererFor(t)
	return func(dst, wire []byte) []byte {
		if render != nil {
			if text, ok := render(nil, wire); ok {
				return AppendString(dst, text)
			}
		}
		return append(hex.AppendEncode(append(dst, `"\\x`...), wire), '"')
	}
}

// jsonArray falls back on text for an array that does not simply count from 1.
func jsonArray(element, text JSON) JSON {
	return func(dst, wire []byte) []byte {
		a, ok := parseArray(wire)
		if !ok || a.dimensions() > 1 || a.dimensions() == 1 && signed(a.bounds[4:]) != 1 {
			return text(dst, wire)
		}
		dst = append(dst, '[')
		for first := true; len(a.values) > 0; first = false {
			var value []byte
			if value, a.values, _ = schema.CutValue(a.values); !first {
				dst = append(dst, ',')
			}
			dst = element.Append(dst, value)
		}
		return append(dst, ']')
	}
}

// Append is the writer for a value that may be NULL.
func (j JSON) Append(dst, wire []byte) []byte {
	if wire == nil {
		return append(dst, "null"...)
	}
	return j(dst, wire)
}

// AppendString appends text as a JSON string.
func AppendString(dst, text []byte) []byte {
	for _, c := range text {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			quoted, _ := json.Marshal(string(text)) // a string always encodes
			return append(dst, quoted...)
		}
	}
	return append(append(append(dst, '"'), text...), '"')
}

func signed(wire []byte) int64 {
	n := int64(int8(wire[0]))
	for _, b := range wire[1:] {
		n = n<<8 | int64(b)
	}
	return n
}

func appendFloat(dst, wire []byte) []byte {
	f := math.Float64frombits(uint64(signed(wire)))
	if len(wire) == 4 {
		f = float64(math.Float32frombits(binary.BigEndian.Uint32(wire)))
	}
	switch {
	case math.IsNaN(f):
		return append(dst, `"NaN"`...)
	case math.IsInf(f, 1):
		return append(dst, `"Infinity"`...)
	case math.IsInf(f, -1):
		return append(dst, `"-Infinity"`...)
	}
	return strconv.AppendFloat(dst, f, 'g', -1, 8*len(wire))
}

func appendNumeric(dst, wire []byte) []byte {
	count, weight, scale := int(binary.BigEndian.Uint16(wire)), int(signed(wire[2:4])), int(binary.BigEndian.Uint16(wire[6:]))
	switch binary.BigEndian.Uint16(wire[4:]) {
	case 0:
	case negative:
		dst = append(dst, '-')
	case minusInfinity:
		return append(dst, `"-Infinity"`...)
	case plusInfinity:
		return append(dst, `"Infinity"`...)
	default:
		return append(dst, `"NaN"`...)
	}
	digit := func(i int) uint64 {
		if i < 0 || i >= count {
			return 0
		}
		return uint64(binary.BigEndian.Uint16(wire[numericHeader+2*i:]))
	}
	dst = strconv.AppendUint(dst, digit(min(weight, 0)), 10)
	for i := 1; i <= weight; i++ {
		dst = appendPadded(dst, digit(i), 1000)
	}
	if scale == 0 {
		return dst
	}
	dst = append(dst, '.')
	end := len(dst) + scale
	for i := weight + 1; len(dst) < end; i++ {
		dst = appendPadded(dst, digit(i), 1000)
	}
	return dst[:end]
}

func appendUUID(dst, wire []byte) []byte {
	dst = append(dst, '"')
	for _, size := range [...]int{4, 2, 2, 2} {
		dst, wire = append(hex.AppendEncode(dst, wire[:size]), '-'), wire[size:]
	}
	return append(hex.AppendEncode(dst, wire), '"')
}

// moment writes a count from the year 2000, of which each unit is seconds/per seconds.
func moment(layout string, seconds, per int64) JSON {
	return func(dst, wire []byte) []byte {
		n := signed(wire)
		switch limit := int64(math.MaxInt64) >> (64 - 8*len(wire)); n {
		case limit:
			return append(dst, `"infinity"`...)
		case -limit - 1:
			return append(dst, `"-infinity"`...)
		}
		t := time.Unix(n/per*seconds+epochDays*86400, n%per*1000).UTC()
		if t.Year() < 1 {
			return fmt.Appendf(dst, `"%04d%s BC"`, 1-t.Year(), t.Format(layout[4:]))
		}
		return append(t.AppendFormat(append(dst, '"'), layout), '"')
	}
}
