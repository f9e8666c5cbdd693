package codec

import (
	"bytes"
	"testing"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/schema"
)

func base(name string, oid schema.OID, mod int32) schema.Type {
	return schema.Type{Kind: schema.Base, Name: name, OID: oid, BaseOID: oid, BaseMod: mod}
}

func numeric(precision, scale int32) schema.Type { return base("numeric", 1700, precision<<16|scale+4) }

var scalars = []schema.Type{
	base("int8", 20, -1), base("text", 25, -1), base("numeric", 1700, -1), numeric(8, 2), numeric(18, 3), numeric(38, 37), base("date", 1082, -1),
	base("timestamptz", 1184, -1), base("uuid", 2950, -1), base("jsonb", 3802, -1), base("bool", 16, -1), base("time", 1083, -1),
	base("timetz", 1266, -1), base("interval", 1186, -1), base("inet", 869, -1), base("pg_lsn", 3220, -1), base("hstore", 1, -1), base("vector", 2, -1),
}

func of(kind schema.Kind, parts ...schema.Type) schema.Type {
	return schema.Type{Kind: kind, Parts: parts}
}

// received is the block as it comes back from ClickHouse, which stores Native columns unchanged.
func received(t *testing.T, shape *schema.Shape, sent *Block) *Block {
	back := NewBlock(shape)
	for i, column := range sent.Columns() {
		var buffer proto.Buffer
		column.Data.EncodeColumn(&buffer)
		require.NoError(t, back.Columns()[i].Data.DecodeColumn(proto.NewReader(bytes.NewReader(buffer.Buf)), sent.Rows()))
	}
	return back
}

// FuzzAnyBytesComeBack runs the parsers of numerics, arrays, ranges, composites and the rest.
func FuzzAnyBytesComeBack(f *testing.F) {
	for _, wire := range []string{
		"", "\x00\x00\x00\x00\x00\x00\x00\x07", "\x00\x02\x00\x00\x40\x00\x00\x02\x00\x0c\x0d\x48", "\x00\x00\x00\x00\xc0\x00\x00\x00", "\x7f\xff\xff\xff",
		"\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x19\x00\x00\x00\x01\x00\x00\x00\x01\x00\x00\x00\x01a", "\x12\x00\x00\x00\x01a",
	} {
		for i := range scalars {
			for container := range 5 {
				f.Add(uint8(i), uint8(container), []byte(wire))
			}
		}
	}
	f.Fuzz(func(t *testing.T, scalar, container uint8, wire []byte) {
		s := scalars[int(scalar)%len(scalars)]
		typ := []schema.Type{s, of(schema.Array, s), of(schema.Range, s), of(schema.Multirange, s), of(schema.Composite, s, of(schema.Array, s))}[container%5]
		shape := &schema.Shape{Columns: []schema.Column{{ID: 1, Type: typ}, {ID: 2, Type: typ}, {ID: 300, Type: typ}}, Key: []int{1}}
		wire = append([]byte{}, wire...)
		if len(wire) == 2 {
			t.Skip("no numeric has two bytes, which in the overflow stand for a display scale")
		}
		rows := [][][]byte{{wire, wire, nil}, {nil, wire, wire}}
		sent := NewBlock(shape)
		for _, values := range rows {
			sent.Append(values)
		}
		back := received(t, shape, sent)
		for i, values := range rows {
			tuple, err := back.AppendTuple(nil, i)
			require.NoError(t, err)
			require.Equal(t, schema.AppendTuple(nil, values), tuple)
		}
	})
}

func FuzzDamagedOverflow(f *testing.F) {
	f.Add([]byte("\x01\x02ab\x02\x01c"))
	f.Add([]byte("\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Fuzz(func(t *testing.T, stored []byte) {
		shape := &schema.Shape{Columns: []schema.Column{{ID: 1, Type: numeric(8, 2)}, {ID: 2, Type: scalars[1]}}}
		sent := NewBlock(shape)
		sent.overflow.row = stored
		sent.Append([][]byte{nil, []byte("text")})
		if tuple, err := received(t, shape, sent).AppendTuple(nil, 0); err == nil {
			require.NoError(t, schema.SplitTuple(tuple, make([][]byte, 2)))
		}
	})
}

func TestCommonTypesTakeNoAllocation(t *testing.T) {
	shape, eight := &schema.Shape{Key: []int{0}}, make([]byte, 8)
	wires := [][]byte{eight, []byte("text"), eight, eight, eight, eight, eight[:4], eight, make([]byte, 16), []byte("\x01{}"), {1}, eight}
	for i := range wires {
		shape.Columns = append(shape.Columns, schema.Column{ID: schema.ColumnID(i + 1), Type: scalars[i]})
	}
	block := NewBlock(shape)
	require.Zero(t, testing.AllocsPerRun(10_000, func() { block.Append(wires) }))
}
