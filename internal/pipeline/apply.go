package pipeline

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/metrics"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// concurrentInserts is how many tables are written at once. A batch has an insert for each, and a distant server is slow to answer.
const concurrentInserts = 16

// applier is the sink.Sink that writes the stream to the archive.
type applier struct {
	*tracker
	epoch checkpoint.Epoch
	// alert tells the caretaker that there is work; settle, that someone waits for it.
	alert func(settle bool)
	// rest returns once mirroring is not paused.
	rest func(context.Context) error
	// notice takes in the relations whose changes the log may have left out.
	notice func(context.Context) error
	fills  filler

	// endings and misses wait here until their transaction is whole.
	endings []change.Ending
	misses  map[schema.SegmentID]sink.Miss
	// torn means that the archive may have rows beyond the checkpoint.
	torn bool
	// unwritten repeats the write that has failed, if one has.
	unwritten func(context.Context) error
	// flowing means that rows have come since the last beat.
	flowing atomic.Bool
}

// Write stores the rows first and the checkpoint last.
func (a *applier) Write(ctx context.Context, b *sink.Batch) error {
	a.torn = true
	if b.Rows() {
		defer a.flowing.Store(true)
	}
	a.endings = append(a.endings, b.Endings...)
	maps.Copy(a.misses, b.Misses)
	if err := a.store(ctx, b); err != nil {
		return err
	}
	if err := a.fill(ctx, b.Unfilled); err != nil {
		return err
	}
	if err := a.advance(ctx, b.Through, b.Micros, b.Requests); err != nil {
		return err
	}
	a.torn = b.Last >= b.Through
	a.count(b)
	if slices.ContainsFunc(b.Requests, func(r change.Request) bool { return r.Pause }) {
		return a.rest(ctx)
	}
	return nil
}

// store writes a batch's blocks and notes side by side.
func (a *applier) store(ctx context.Context, b *sink.Batch) error {
	patient, cancel := lingering(ctx)
	defer cancel()
	group, inserting := errgroup.WithContext(patient)
	group.SetLimit(concurrentInserts)
	if b.Rows() {
		group.Go(func() error { return a.notice(inserting) })
	}
	var first sync.Once
	failed := func(err error, insert func(context.Context) error) error {
		if err != nil {
			first.Do(func() { a.unwritten = insert })
		}
		return err
	}
	for _, block := range b.Blocks {
		insert := func(ctx context.Context) error { return a.archive.Insert(ctx, block) }
		group.Go(func() error {
			err := insert(inserting)
			if err != nil {
				err = a.forgo(inserting, block.Shape.Table, missesIn(block), err)
			}
			return failed(err, insert)
		})
	}
	note := func(ctx context.Context) error { return a.archive.Note(ctx, a.epoch, b.Notes) }
	group.Go(func() error { return failed(note(inserting), note) })
	return group.Wait()
}

func (a *applier) count(b *sink.Batch) {
	a.View(func(c *schema.Catalog) {
		for _, block := range b.Blocks {
			metrics.Stored(c.Table(block.Shape.Table).Name, metrics.Stream, block.Rows())
		}
		for _, row := range b.Unfilled {
			metrics.Stored(c.Table(row.Shape.Table).Name, metrics.Stream, 1)
		}
	})
}

// advance commits every transaction below lsn.
func (a *applier) advance(ctx context.Context, lsn checkpoint.LSN, micros int64, requests []change.Request) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.doubt() // before an ending gives the segment its successor's id, and again after
	whole := a.turns(lsn, micros)
	for ; len(a.endings) > 0 && a.endings[0].LSN < lsn; a.endings = a.endings[1:] {
		e := a.endings[0]
		if a.failed == nil {
			a.failed = a.checkReturn(ctx, &e)
		}
		if e.Epoch = a.epoch; a.end(&e) {
			whole = append(whole, e)
			a.doubt()
		}
	}
	if len(a.endings) == 0 {
		clear(a.misses) // what is left is about segments that have ended
	}
	for _, request := range requests {
		for _, oid := range request.Repair {
			if s := a.state.Catalog.Relation(oid); s != nil {
				s.Doubt(schema.Stale, uint64(lsn), "verify found that it differs")
				a.edited = true
			}
		}
	}
	if a.state.Durable = a.state.Durable.At(lsn); micros != 0 {
		a.state.Time = time.UnixMicro(micros).UTC()
	}
	if a.failed == nil {
		a.failed = a.archive.End(ctx, a.epoch, whole)
	}
	settle := slices.ContainsFunc(requests, func(r change.Request) bool { return r.Settle })
	if a.edited || settle {
		defer a.alert(settle)
	}
	return a.commit(ctx)
}

// turns gives the segments that have left or come back outside the log a place in it: the first that no reader has passed.
func (a *applier) turns(through checkpoint.LSN, micros int64) (endings []change.Ending) {
	c, at := a.state.Catalog, change.Position{LSN: a.state.Durable.LSN(), Micros: cmp.Or(micros, a.state.Time.UnixMicro())}
	for _, s := range c.Where(c.Turned) {
		if through <= at.LSN {
			break
		}
		e := change.Ending{Position: at, Reason: change.Back, Segment: schema.Segment{ID: s.ID, Table: s.Table, Layout: s.Layout, Name: s.Name, Bound: s.Bound}}
		if s.Away = !s.Away; s.Away {
			if e.Reason = change.Left; s.Foldable() {
				e.Segment.Left = s.Left
			}
		}
		endings, a.edited = append(endings, e), true
	}
	return endings
}

// checkReturn keeps a segment's rows in view if fewer went back than it has. Another copy of the archive made that restore.
func (a *applier) checkReturn(ctx context.Context, e *change.Ending) error {
	shape := a.ended[e.Segment.ID].Shape
	if e.Reason != change.Returned || shape == nil {
		return nil
	}
	rows, err := a.archive.Count(ctx, clickhouse.Selection{Shape: shape, Segment: e.Segment.ID, Cut: clickhouse.Durable(&a.state.Checkpoint)})
	if err == nil && rows > e.Receipt.Rows {
		slog.Warn("fewer rows were restored than the archive has, so it keeps them all beside the restored ones", "table", e.Receipt.Name)
		e.Reason = change.Restored
	}
	return err
}

// doubt marks for repair the segments that have missed a change.
func (a *applier) doubt() {
	for id, miss := range a.misses {
		if s := a.state.Catalog.Segment(id); s != nil {
			if s.Open() && s.State != schema.Blocked {
				s.Doubt(schema.Stale, uint64(miss.LSN), miss.Reason)
				a.edited = true
			}
			delete(a.misses, id)
		}
	}
}
