package replay

import (
	"context"
	"slices"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/internal/toast"
	"github.com/pgsilt/pgsilt/sink"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// window is the change.Receiver of a replay. It gathers consecutive versions of one epoch, and stores those that the archive lacks.
type window struct {
	*Replayer
	ctx    context.Context
	past   *history
	result *Result
	filler toast.Filler
	// reconciled has each segment's latest reconcile. That has made up for whatever was missing before it.
	reconciled map[schema.SegmentID]checkpoint.LSN
	purges     []clickhouse.Purge

	epoch checkpoint.Epoch
	rows  []*change.Row
	size  int
	// unsure has the transactions whose versions may not be numbered as they were the first time.
	unsure map[checkpoint.LSN]bool
}

func (r *Replayer) newWindow(ctx context.Context, past *history, result *Result) (w *window, err error) {
	w = &window{Replayer: r, ctx: ctx, past: past, result: result, epoch: checkpoint.Epoch(r.State.Catalog.Relay.Epoch), unsure: map[checkpoint.LSN]bool{},
		filler: toast.Filler{Archive: r.Archive, Misses: map[schema.SegmentID]sink.Miss{}}}
	if w.purges, err = r.Archive.Purges(ctx); err != nil {
		return nil, err
	}
	w.reconciled, err = r.Archive.Reconciled(ctx, r.State.Catalog, clickhouse.Durable(&r.State.Checkpoint), w.epoch)
	return w, err
}

func (w *window) Row(row *change.Row) error {
	if row.LSN >= w.State.Durable.LSN() || row.Micros < w.Time.UnixMicro() {
		return nil
	}
	if row.LSN >= w.State.Durable[w.epoch-1] || w.size > sink.MaxBatch {
		if err := w.flush(); err != nil {
			return err
		}
		for row.LSN >= w.State.Durable[w.epoch-1] {
			w.epoch++
		}
	}
	kept, size := row.Clone()
	if kept.Segment = w.past.real(row.Segment); kept.Segment == 0 {
		w.unsure[row.LSN] = true
	}
	w.rows, w.size = append(w.rows, kept), w.size+size
	return nil
}

func (w *window) End(e change.Ending) {
	if e.Next != 0 {
		w.past.aliases[e.Next] = w.past.next[w.past.real(e.Segment.ID)]
	}
}

func (w *window) Miss(_ schema.SegmentID, lsn checkpoint.LSN, _ string) { w.unsure[lsn] = true }
func (*window) Note(change.Note) error                                  { return nil }
func (*window) Request(change.Request)                                  {}
func (w *window) Advance(lsn checkpoint.LSN, _ int64)                   { w.past.reach(lsn) }

func (w *window) flush() error {
	if len(w.rows) == 0 {
		return nil
	}
	absent, err := w.absent()
	if err != nil {
		return err
	}
	w.result.Read += uint64(len(w.rows))
	w.rows, w.size = nil, 0
	blocks, unfilled := map[*schema.Shape]*sink.Block{}, []*change.Row(nil)
	for _, row := range absent {
		switch {
		case row.LSN < w.reconciled[row.Segment]:
			w.result.Skipped++
			continue
		case w.unsure[row.LSN]:
			w.result.Skipped++
		case len(row.Unchanged) > 0:
			unfilled = append(unfilled, row)
		default:
			if blocks[row.Shape] == nil {
				blocks[row.Shape] = sink.NewBlock(row.Shape)
			}
			blocks[row.Shape].Append(w.epoch, row)
			w.result.Written++
		}
		if s := w.State.Catalog.Segment(row.Segment); s != nil && !slices.Contains(w.result.Touched, s.OID) {
			w.result.Touched = append(w.result.Touched, s.OID)
		}
	}
	for _, block := range blocks {
		if err := w.Archive.Insert(w.ctx, block); err != nil {
			return err
		}
	}
	return w.fill(unfilled)
}

func (w *window) fill(rows []*change.Row) error {
	cut := clickhouse.Cut{Bounds: w.State.Durable[:w.epoch], Void: w.State.Void}
	before, doubted := w.filler.Filled, map[schema.SegmentID]bool{}
	for id := range w.filler.Misses {
		doubted[id] = true
	}
	err := w.filler.Fill(w.ctx, cut, rows, doubted)
	filled := w.filler.Filled - before
	w.result.Written, w.result.Skipped = w.result.Written+filled, w.result.Skipped+uint64(len(rows))-filled
	return err
}

// absent returns the window's versions that the archive lacks. Where it has another in the place of one, the transaction is unsure.
func (w *window) absent() ([]*change.Row, error) {
	place := func(row *change.Row) clickhouse.Place {
		return clickhouse.Place{Epoch: w.epoch, LSN: row.LSN, Seq: row.Seq}
	}
	stored := make([]bool, len(w.rows))
	first, last := place(w.rows[0]), place(w.rows[len(w.rows)-1])
	search := func(at clickhouse.Place) (int, bool) {
		return slices.BinarySearchFunc(w.rows, at, func(row *change.Row, at clickhouse.Place) int { return place(row).Compare(at) })
	}
	err := w.Archive.Erased(w.ctx, first, last, func(at clickhouse.Place) {
		if i, found := search(at); found {
			stored[i] = true
		}
	})
	if err != nil {
		return nil, err
	}
	err = w.Archive.Streamed(w.ctx, w.State.Catalog, first, last, func(at clickhouse.Place, segment schema.SegmentID, op change.Op) {
		i, found := search(at)
		if found {
			stored[i] = true
		}
		if !found || w.rows[i].Segment != segment || w.rows[i].Op != op {
			w.unsure[at.LSN] = true
		}
	})
	var absent []*change.Row
	for i, row := range w.rows {
		aged := func(p clickhouse.Purge) bool { // such a purge keeps no list of what it took
			return p.Kind != clickhouse.Erasure && p.Table == row.Shape.Table && place(row).Point().Compare(p.Last.Point()) <= 0
		}
		if !stored[i] && !slices.ContainsFunc(w.purges, aged) {
			absent = append(absent, row)
		}
	}
	return absent, err
}
