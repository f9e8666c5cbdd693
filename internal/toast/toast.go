// Package toast stores the updates that the log gives without their unchanged
// TOASTed values. Each value is taken from the row's previous version in the archive.
// If that is missing or in doubt, nothing stands in for it: the update is a miss.
package toast

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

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

	// step is how many keys to look up at once. It adapts to the size of their values.
	step int
}

const (
	firstStep, maxStep = 16, 20_000
	// stepBytes is about how much a lane reads at once, and blockBytes how much it writes.
	stepBytes, blockBytes = sink.MaxBatch / 4, sink.MaxBatch / 2
	// Fewer rows than manyRows are not worth a second lane.
	manyRows = 256
)

// Fill stores rows in the cut's open epoch, but for those of doubted segments. It adds to those the ones that miss a row.
func (f *Filler) Fill(ctx context.Context, cut clickhouse.Cut, rows []*change.Row, doubted map[schema.SegmentID]bool) error {
	// Shapes go in order of appearance: a segment never returns to an earlier one.
	var signatures []string
	known, byShape := map[*schema.Shape]string{}, map[string][]*change.Row{}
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
		if err := f.fillShape(ctx, cut, byShape[signature], doubted); err != nil {
			return err
		}
	}
	return nil
}

func (f *Filler) fillShape(ctx context.Context, cut clickhouse.Cut, rows []*change.Row, doubted map[schema.SegmentID]bool) error {
	var lanes []*lane
	group, ctx := errgroup.WithContext(ctx)
	for _, share := range deal(rows) {
		l := &lane{archive: f.Archive, cut: cut, doubted: doubted, step: cmp.Or(f.step, firstStep), block: sink.NewBlock(rows[0].Shape), missed: map[schema.SegmentID]span{}}
		lanes = append(lanes, l)
		group.Go(func() error { return l.run(ctx, share) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, l := range lanes {
		f.step, f.Filled = l.step, f.Filled+l.filled
		for segment, missed := range l.missed {
			doubted[segment] = true
			f.Misses[segment] = sink.Miss{LSN: max(missed.last, f.Misses[segment].LSN), Reason: "an update's unchanged TOAST value was not in the archive"}
		}
	}
	return nil
}

func byKey(a, b *change.Row) int {
	return cmp.Or(cmp.Compare(a.Segment, b.Segment), bytes.Compare(a.Base, b.Base))
}

// deal brings each key's rows together, so that its values are read once, and splits them into shares that
// can be filled side by side. If a row changes its key, one key's rows need another's, and all stay in the log's order.
func deal(rows []*change.Row) [][]*change.Row {
	var key []byte
	for _, row := range rows {
		if key = row.Shape.AppendKey(key[:0], row.Values); !bytes.Equal(key, row.Base) {
			return [][]*change.Row{rows}
		}
	}
	slices.SortStableFunc(rows, byKey)
	if len(rows) < manyRows {
		return [][]*change.Row{rows}
	}
	half, _ := slices.BinarySearchFunc(rows, rows[len(rows)/2], byKey)
	return [][]*change.Row{rows[:half], rows[half:]}
}
