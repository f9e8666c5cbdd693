// Package toast stores the updates that the log gives without their unchanged
// TOASTed values. Each value is taken from the row's previous version in the archive.
// If that is missing or in doubt, nothing stands in for it: the update is a miss.
package toast

import (
	"cmp"
	"context"
	"slices"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Filler fills and stores rows.
type Filler struct {
	Archive *clickhouse.Archive
	// Misses gets the segments of the rows that it could not fill.
	Misses map[schema.SegmentID]sink.Miss
	// Filled counts the rows that it could.
	Filled uint64

	step int
}

const minStep, firstStep, maxStep = 1, 16, 20_000

// Step is how many rows to fill next. It adapts to the size of their values.
func (f *Filler) Step() int { return cmp.Or(f.step, firstStep) }

// Fill stores rows in the cut's open epoch, but for those of doubted segments.
func (f *Filler) Fill(ctx context.Context, cut clickhouse.Cut, rows []*change.Row, doubted map[schema.SegmentID]bool) error {
	// Shapes go in order of appearance: a segment never returns to an earlier one.
	var signatures []string
	known, byShape, size := map[*schema.Shape]string{}, map[string][]*change.Row{}, 0
	for _, row := range rows {
		if known[row.Shape] == "" {
			known[row.Shape] = row.Shape.Signature()
		}
		signature := known[row.Shape]
		if byShape[signature] == nil {
			signatures = append(signatures, signature)
		}
		byShape[signature] = append(byShape[signature], row)
	}
	for _, signature := range signatures {
		filled, err := f.fillShape(ctx, cut, byShape[signature], doubted)
		if size += filled; err != nil {
			return err
		}
	}
	f.step = min(max(len(rows)*(sink.MaxBatch/2)/(size+1), minStep), maxStep, 32*len(rows)+f.step)
	return nil
}

// base is a version that a later one can take values from.
type base struct {
	epoch  checkpoint.Epoch
	lsn    checkpoint.LSN
	seq    uint64
	values [][]byte
}

func (b base) compare(other base) int {
	return cmp.Or(cmp.Compare(b.epoch, other.epoch), cmp.Compare(b.lsn, other.lsn), cmp.Compare(b.seq, other.seq))
}

type baseKey struct {
	segment schema.SegmentID
	key     string
}

// fillShape fills and stores rows, and returns their size.
func (f *Filler) fillShape(ctx context.Context, cut clickhouse.Cut, rows []*change.Row, doubted map[schema.SegmentID]bool) (int, error) {
	shape, epoch := rows[0].Shape, cut.Bounds.Epoch()
	bases, err := f.bases(ctx, cut, rows)
	if err != nil {
		return 0, err
	}
	block, size := sink.NewBlock(shape), 0
	for _, row := range rows {
		version, earlier := base{epoch, row.LSN, row.Seq, row.Values}, bases[baseKey{row.Segment, string(row.Base)}]
		i, _ := slices.BinarySearchFunc(earlier, version, base.compare)
		if i == 0 || doubted[row.Segment] {
			f.Misses[row.Segment], doubted[row.Segment] = sink.Miss{LSN: row.LSN, Reason: "an update's unchanged TOAST value was not in the archive"}, true
			continue
		}
		f.Filled++
		filled := *row
		filled.Values = slices.Clone(row.Values) // the batch must not keep the large values alive
		for _, column := range row.Unchanged {
			filled.Values[column] = earlier[i-1].values[column]
		}
		key := baseKey{row.Segment, string(shape.AppendKey(nil, filled.Values))}
		version.values = filled.Values
		i, _ = slices.BinarySearchFunc(bases[key], version, base.compare)
		bases[key] = slices.Insert(bases[key], i, version)
		if size += block.Append(epoch, &filled); block.Size >= sink.MaxBatch {
			if err := f.Archive.Insert(ctx, block); err != nil {
				return 0, err
			}
			block.Reset()
		}
	}
	return size, f.Archive.Insert(ctx, block)
}

// bases looks up, in one query, the versions that rows can need.
func (f *Filler) bases(ctx context.Context, cut clickhouse.Cut, rows []*change.Row) (map[baseKey][]base, error) {
	shape := rows[0].Shape
	keys, wanted := sink.NewBlock(shape), change.Row{Values: make([][]byte, len(shape.Columns))}
	for _, row := range rows {
		if err := shape.SplitKey(row.Base, wanted.Values); err != nil {
			return nil, err
		}
		wanted.Segment = row.Segment
		keys.Append(0, &wanted)
	}
	versions, err := f.Archive.Bases(ctx, cut, keys, rows[0].Position, rows[len(rows)-1].Position)
	if err != nil {
		return nil, err
	}
	bases := map[baseKey][]base{}
	for _, v := range versions {
		values := make([][]byte, len(shape.Columns))
		if err := schema.SplitTuple(v.Tuple, values); err != nil {
			return nil, err
		}
		key := baseKey{v.Segment, string(shape.AppendKey(nil, values))}
		bases[key] = append(bases[key], base{v.Epoch, v.LSN, v.Seq, values})
	}
	return bases, nil
}
