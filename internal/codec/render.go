package codec

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"net/netip"
	"strconv"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgsilt/pgsilt/internal/schema"
)

// renderer appends text that PostgreSQL would accept as the value. The text is
// only for people to read: restore and the proof use the wire bytes beside it.
type renderer func(dst, wire []byte) ([]byte, bool)

// Text is a value as a person would read it.
func Text(t schema.Type, wire []byte) string {
	if wire == nil {
		return "NULL"
	}
	if render := rendererFor(t); render != nil {
		if text, ok := render(nil, wire); ok {
			return string(text)
		}
	}
	return `\x` + hex.EncodeToString(wire)
}

// rendererFor returns nil for a type whose wire form is unknown.
func rendererFor(t schema.Type) renderer {
	parts := make([]renderer, len(t.Parts))
	for i, part := range t.Parts {
		if parts[i] = rendererFor(part); parts[i] == nil {
			return nil
		}
	}
	switch t.Kind {
	case schema.Array:
		return renderArray(parts[0])
	case schema.Range:
		return renderRange(parts[0])
	case schema.Multirange:
		return renderMultirange(renderRange(parts[0]))
	case schema.Composite:
		return renderComposite(parts)
	case schema.Enum, schema.TextOnly:
		return renderText(verbatim)
	case schema.Base:
	}
	return renderBase(t)
}

func renderBase(t schema.Type) renderer {
	switch name := baseName(t); name {
	case "bytea":
		return func(dst, wire []byte) ([]byte, bool) { return hex.AppendEncode(append(dst, `\x`...), wire), true }
	case "pg_lsn":
		return sized(8, func(dst, wire []byte) []byte {
			return fmt.Appendf(dst, "%X/%X", binary.BigEndian.Uint32(wire), binary.BigEndian.Uint32(wire[4:]))
		})
	case "timetz":
		return sized(12, appendTimeZoned)
	case "time":
		return sized(8, func(dst, wire []byte) []byte { return appendClock(dst, binary.BigEndian.Uint64(wire)) })
	case "interval":
		return sized(16, appendInterval)
	case "inet", "cidr":
		return renderAddress
	case "vector":
		return renderVector
	case "hstore":
		return renderHstore
	case "":
		return nil
	}
	if s, ok := natural(t); ok && s.width == 0 {
		return renderText(s)
	}
	if known, ok := pgtype.NewMap().TypeForOID(uint32(t.BaseOID)); ok && known.Codec.FormatSupported(pgtype.BinaryFormatCode) {
		return renderWith(known.Codec, t)
	}
	return nil
}

func renderText(s scalar) renderer {
	return func(dst, wire []byte) ([]byte, bool) {
		dst, result := s.encode(dst, wire)
		return dst, result == exact
	}
}

// renderWith has pgx read the value and write it as text.
func renderWith(codec pgtype.Codec, t schema.Type) renderer {
	oid, types := uint32(t.BaseOID), pgtype.NewMap()
	return func(dst, wire []byte) ([]byte, bool) {
		value, err := codec.DecodeValue(types, oid, pgtype.BinaryFormatCode, wire)
		if err != nil {
			return dst, false
		}
		text, err := types.Encode(oid, pgtype.TextFormatCode, value, []byte{})
		return append(dst, text...), err == nil
	}
}

func sized(size int, render func(dst, wire []byte) []byte) renderer {
	return func(dst, wire []byte) ([]byte, bool) {
		if len(wire) != size {
			return dst, false
		}
		return render(dst, wire), true
	}
}

// renderVector reads pgvector's form: a 16-bit count, 16 unused bits, and the floats.
func renderVector(dst, wire []byte) ([]byte, bool) {
	if len(wire) < 4 || len(wire) != 4+4*int(binary.BigEndian.Uint16(wire)) {
		return dst, false
	}
	dst = append(dst, '[')
	for i := 4; i < len(wire); i += 4 {
		if i > 4 {
			dst = append(dst, ',')
		}
		dst = strconv.AppendFloat(dst, float64(math.Float32frombits(binary.BigEndian.Uint32(wire[i:]))), 'g', -1, 32)
	}
	return append(dst, ']'), true
}

// renderAddress reads a family, a mask's length, a flag for cidr, and an address behind its length.
func renderAddress(dst, wire []byte) ([]byte, bool) {
	address, ok := netip.AddrFromSlice(wire[min(4, len(wire)):])
	if !ok {
		return dst, false
	}
	if dst = address.AppendTo(dst); wire[2] != 0 || int(wire[1]) != address.BitLen() {
		dst = strconv.AppendUint(append(dst, '/'), uint64(wire[1]), 10)
	}
	return dst, true
}
