package clickhouse

import (
	"bytes"
	"context"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/zeebo/xxh3"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/digest"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// A query costs far more than the rows of a small segment do, so these take many segments of one shape at once.

// SegmentRow is a row with the segment that it stands in.
type SegmentRow struct {
	Segment schema.SegmentID
	Tuple   []byte
	// Damaged marks a multiset's row whose values are not those that its key was made from.
	Damaged bool
}

// RowsOf passes the rows that stand in the segments to each, in no order. One is valid only during the call.
func (a *Archive) RowsOf(ctx context.Context, shape *schema.Shape, segments []schema.SegmentID, cut Cut, each func(SegmentRow) error) error {
	var (
		owners proto.ColUInt32
		hash   []byte
	)
	block, values := codec.NewBlock(shape), make([][]byte, len(shape.Columns))
	sql := a.newest(layoutOf(shape), "_segment, "+names(block.Columns()), cut.of(segments...), reading{})
	return a.numbered(ctx, proto.Results{{Data: &owners}}, block, sql, func(i int, tuple []byte) error {
		row := SegmentRow{Segment: schema.SegmentID(owners[i]), Tuple: tuple}
		if len(shape.Key) == 0 {
			if err := schema.SplitTuple(tuple, values); err != nil {
				return err
			}
			hash = block.Hash(hash[:0], values)
			row.Damaged = !bytes.Equal(hash, block.StoredHash(i))
		}
		return each(row)
	})
}

// Sums is Sum for each of the segments.
func (a *Archive) Sums(ctx context.Context, shape *schema.Shape, segments []schema.SegmentID, cut Cut) (map[schema.SegmentID]digest.Sum, error) {
	sums := map[schema.SegmentID]digest.Sum{}
	return sums, a.RowsOf(ctx, shape, segments, cut, func(row SegmentRow) error {
		sum := sums[row.Segment]
		sum.Add(digest.Of(xxh3.Hash128(row.Tuple)))
		sums[row.Segment] = sum
		return nil
	})
}

// VacateAll appends a tombstone for every row that stands in the segments.
func (a *Archive) VacateAll(ctx context.Context, shape *schema.Shape, segments []schema.SegmentID, cut Cut, reserve Reserve) error {
	layout := layoutOf(shape)
	return a.bury(ctx, Selection{Shape: shape, Cut: cut}, a.newest(layout, keyOf(layout), cut.of(segments...), reading{}), change.Move, reserve)
}
