package sink

import (
	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// OpType is the ClickHouse type of a change.Op.
const OpType = "Enum8('copy' = 1, 'insert' = 2, 'update' = 3, 'delete' = 4, 'move' = 5, 'return' = 6, 'retire' = 7, 'recall' = 8)"

// Block holds versions of one shape in columns.
type Block struct {
	Shape  *schema.Shape
	Values *codec.Block
	// Size is about how many bytes the rows take.
	Size int

	Segment, Epoch, LSN, Seq, XID, Time, Op *codec.Vector
}

// NewBlock returns an empty block.
func NewBlock(shape *schema.Shape) *Block {
	return &Block{
		Shape: shape, Values: codec.NewBlock(shape),
		Segment: codec.Fixed("UInt32", 4), Epoch: codec.Fixed("UInt32", 4), LSN: codec.Fixed("UInt64", 8), Seq: codec.Fixed("UInt64", 8),
		XID: codec.Fixed("UInt64", 8), Time: codec.Fixed("DateTime64(6, 'UTC')", 8), Op: codec.Fixed(OpType, 1),
	}
}

// Positions lists the columns that place each version.
func (b *Block) Positions() []codec.Named {
	return []codec.Named{
		{Name: "_segment", Data: b.Segment}, {Name: "_epoch", Data: b.Epoch}, {Name: "_lsn", Data: b.LSN}, {Name: "_seq", Data: b.Seq},
		{Name: "_xid", Data: b.XID}, {Name: "_committed_at", Data: b.Time}, {Name: "_op", Data: b.Op},
	}
}

// Columns lists all the columns.
func (b *Block) Columns() []codec.Named { return append(b.Positions(), b.Values.Columns()...) }

// Append copies a row in, and returns about how many bytes it takes.
func (b *Block) Append(epoch checkpoint.Epoch, row *change.Row) int {
	b.Segment.AppendUint(uint64(row.Segment))
	b.Epoch.AppendUint(uint64(epoch))
	b.LSN.AppendUint(uint64(row.LSN))
	b.Seq.AppendUint(row.Seq)
	b.XID.AppendUint(row.XID)
	b.Time.AppendUint(uint64(row.Micros))
	b.Op.AppendUint(uint64(row.Op))
	size := 4 + 4 + 8 + 8 + 8 + 8 + 1 + b.Values.Append(row.Values)
	if row.Hash != nil {
		b.Values.SetHash(row.Hash)
	}
	b.Size += size
	return size
}

// Rows is the number of rows.
func (b *Block) Rows() int { return b.Values.Rows() }

// Reset empties the block and keeps its memory.
func (b *Block) Reset() {
	for _, column := range b.Columns() {
		column.Data.Reset()
	}
	b.Size = 0
}
