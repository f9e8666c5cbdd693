package pipeline

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// An update leaves a TOASTed value out of the log if it did not change. The
// value is taken from the row's previous version in the archive. If that is
// missing or in doubt, nothing stands in for it: the segment is repaired.

// filler sizes the look-ups, and knows of the reconcile that is under way.
type filler struct {
	// step is how many rows are filled at a time. It adapts to the size of their values.
	step        int
	reconciling atomic.Pointer[announcement]
}

const minStep, firstStep, maxStep = 1, 16, 20_000

type announcement struct {
	lsn      checkpoint.LSN
	segments []schema.SegmentID
	done     chan struct{}
}

func (f *filler) Announce(lsn checkpoint.LSN, segments []schema.SegmentID) (done func()) {
	a := &announcement{lsn, segments, make(chan struct{})}
	f.reconciling.Store(a)
	return func() {
		f.reconciling.Store(nil)
		close(a.done)
	}
}

func (a *applier) fill(ctx context.Context, rows []*change.Row) error {
	for len(rows) > 0 {
		slice := rows[:min(len(rows), cmp.Or(a.fills.step, firstStep))]
		// A row that follows a reconcile waits for it. Were it a miss instead, a
		// busy table would need another reconcile, and another, for ever.
		if r := a.fills.reconciling.Load(); r != nil {
			i := slices.IndexFunc(slice, func(row *change.Row) bool { return row.LSN >= r.lsn && slices.Contains(r.segments, row.Segment) })
			if i == 0 {
				if err := a.await(ctx, r, rows[0]); err != nil {
					return err
				}
				continue
			}
			if i > 0 {
				slice = slice[:i]
			}
		}
		if err := a.fillSlice(ctx, slice); err != nil {
			return err
		}
		rows = rows[len(slice):]
	}
	return nil
}

// await commits up to row, which is as far as the reconcile needs, and waits for it.
func (a *applier) await(ctx context.Context, r *announcement, row *change.Row) error {
	if err := a.advance(ctx, row.LSN, row.Micros, nil); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-r.done:
		return nil
	}
}

func (a *applier) fillSlice(ctx context.Context, rows []*change.Row) error {
	a.mu.Lock()
	a.doubt()
	cut, doubted := clickhouse.Cut{Bounds: a.state.Durable, Void: slices.Clone(a.state.Void)}, map[schema.SegmentID]bool{}
	for _, s := range a.state.Catalog.Segments {
		doubted[s.ID] = !s.Trusted() && s.State != schema.Unproven
	}
	a.mu.Unlock()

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
		filled, err := a.fillShape(ctx, cut, byShape[signature], doubted)
		if size += filled; err != nil {
			return err
		}
	}
	a.fills.step = min(max(len(rows)*(sink.MaxBatch/2)/(size+1), minStep), maxStep, 32*len(rows)+a.fills.step)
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
func (a *applier) fillShape(ctx context.Context, cut clickhouse.Cut, rows []*change.Row, doubted map[schema.SegmentID]bool) (int, error) {
	shape := rows[0].Shape
	bases, err := a.bases(ctx, cut, rows)
	if err != nil {
		return 0, err
	}
	block, size := sink.NewBlock(shape), 0
	for _, row := range rows {
		version, earlier := base{a.epoch, row.LSN, row.Seq, row.Values}, bases[baseKey{row.Segment, string(row.Base)}]
		i, _ := slices.BinarySearchFunc(earlier, version, base.compare)
		if i == 0 || doubted[row.Segment] {
			a.misses[row.Segment], doubted[row.Segment] = sink.Miss{LSN: row.LSN, Reason: "an update's unchanged TOAST value was not in the archive"}, true
			continue
		}
		filled := *row
		filled.Values = slices.Clone(row.Values) // the batch must not keep the large values alive
		for _, column := range row.Unchanged {
			filled.Values[column] = earlier[i-1].values[column]
		}
		key := baseKey{row.Segment, string(shape.AppendKey(nil, filled.Values))}
		version.values = filled.Values
		i, _ = slices.BinarySearchFunc(bases[key], version, base.compare)
		bases[key] = slices.Insert(bases[key], i, version)
		if size += block.Append(a.epoch, &filled); block.Size >= sink.MaxBatch {
			if err := a.archive.Insert(ctx, block); err != nil {
				return 0, err
			}
			block.Reset()
		}
	}
	return size, a.archive.Insert(ctx, block)
}

// bases looks up, in one query, the versions that rows can need.
func (a *applier) bases(ctx context.Context, cut clickhouse.Cut, rows []*change.Row) (map[baseKey][]base, error) {
	shape := rows[0].Shape
	keys, wanted := sink.NewBlock(shape), change.Row{Values: make([][]byte, len(shape.Columns))}
	for _, row := range rows {
		if err := shape.SplitKey(row.Base, wanted.Values); err != nil {
			return nil, err
		}
		wanted.Segment = row.Segment
		keys.Append(0, &wanted)
	}
	versions, err := a.archive.Bases(ctx, cut, keys, rows[0].Position, rows[len(rows)-1].Position)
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
