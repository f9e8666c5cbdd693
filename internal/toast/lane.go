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

// lane fills rows of one shape, a step at a time.
type lane struct {
	archive *clickhouse.Archive
	cut     clickhouse.Cut
	doubted map[schema.SegmentID]bool
	block   *sink.Block
	step    int

	filled uint64
	missed map[schema.SegmentID]span
}

// span is from the first to the last of a segment's misses.
type span struct{ first, last checkpoint.LSN }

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

func (l *lane) run(ctx context.Context, rows []*change.Row) error {
	for len(rows) > 0 {
		end, keys := 0, 0
		for ; end < len(rows) && keys < l.step; keys++ {
			for first := rows[end]; end < len(rows) && byKey(first, rows[end]) == 0; {
				end++
			}
		}
		bases, size, err := l.bases(ctx, rows[:end])
		if err == nil {
			err = l.fill(ctx, rows[:end], bases)
		}
		if err != nil {
			return err
		}
		rows, l.step = rows[end:], min(max(keys*stepBytes/(size+1), 1), maxStep, 32*keys+l.step)
	}
	return nil
}

func (l *lane) fill(ctx context.Context, rows []*change.Row, bases map[baseKey][]base) error {
	epoch := l.cut.Bounds.Epoch()
	for _, row := range rows {
		version, earlier := base{epoch, row.LSN, row.Seq, row.Values}, bases[baseKey{row.Segment, string(row.Base)}]
		i, _ := slices.BinarySearchFunc(earlier, version, base.compare)
		// After a miss the version before a row may be one that was not stored.
		if missed, ever := l.missed[row.Segment]; i == 0 || l.doubted[row.Segment] || ever && row.LSN >= missed.first {
			l.missed[row.Segment] = span{min(cmp.Or(missed.first, row.LSN), row.LSN), max(missed.last, row.LSN)}
			continue
		}
		l.filled++
		filled := *row
		filled.Values = slices.Clone(row.Values) // the batch must not keep the large values alive
		for _, column := range row.Unchanged {
			filled.Values[column] = earlier[i-1].values[column]
		}
		key := baseKey{row.Segment, string(row.Shape.AppendKey(nil, filled.Values))}
		version.values = filled.Values
		i, _ = slices.BinarySearchFunc(bases[key], version, base.compare)
		bases[key] = slices.Insert(bases[key], i, version)
		if l.block.Append(epoch, &filled); l.block.Size >= blockBytes {
			if err := l.flush(ctx); err != nil {
				return err
			}
		}
	}
	return l.flush(ctx)
}

func (l *lane) flush(ctx context.Context) error {
	defer l.block.Reset()
	return l.archive.Insert(ctx, l.block)
}

// bases looks up, in one query, the versions that rows can need, and returns their size too.
func (l *lane) bases(ctx context.Context, rows []*change.Row) (bases map[baseKey][]base, size int, err error) {
	shape := rows[0].Shape
	keys, wanted := sink.NewBlock(shape), change.Row{Values: make([][]byte, len(shape.Columns))}
	for _, row := range slices.CompactFunc(slices.Clone(rows), func(a, b *change.Row) bool { return byKey(a, b) == 0 }) {
		if err := shape.SplitKey(row.Base, wanted.Values); err != nil {
			return nil, 0, err
		}
		wanted.Segment = row.Segment
		keys.Append(0, &wanted)
	}
	byPosition := func(a, b *change.Row) int { return cmp.Or(cmp.Compare(a.LSN, b.LSN), cmp.Compare(a.Seq, b.Seq)) }
	versions, err := l.archive.Bases(ctx, l.cut, keys, slices.MinFunc(rows, byPosition).Position, slices.MaxFunc(rows, byPosition).Position)
	if err != nil {
		return nil, 0, err
	}
	bases = map[baseKey][]base{}
	for _, v := range versions {
		values := make([][]byte, len(shape.Columns))
		if err := schema.SplitTuple(v.Tuple, values); err != nil {
			return nil, 0, err
		}
		key := baseKey{v.Segment, string(shape.AppendKey(nil, values))}
		bases[key], size = append(bases[key], base{v.Epoch, v.LSN, v.Seq, values}), size+len(v.Tuple)
	}
	return bases, size, nil
}
