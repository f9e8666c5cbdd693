package feed

import (
	"context"
	"math"
	"slices"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Query asks for changes.
type Query struct {
	// From has the tables, each with its start.
	From map[*schema.Table]Moment
	To   Moment
	// Net gives one change for each key, and no messages.
	Net bool
}

// reading gathers runs, and then merges them.
type reading struct {
	spool
	runs []*run
}

func (r *reading) gather(form *Form, query func(add func(*clickhouse.Image) error) error) error {
	from := r.size()
	err := query(r.add)
	if r.size() > from {
		r.runs = append(r.runs, &run{form: form, from: from, to: r.size()})
	}
	return err
}

func (f *Feed) checkAll(q Query) error {
	for t, from := range q.From {
		if err := f.Check(t, from, true); err != nil {
			return err
		}
		if err := f.Check(t, q.To, false); err != nil {
			return err
		}
		if from.Micros > q.To.Micros && q.To.Micros != 0 || from.Micros == 0 && q.To.Micros == 0 && from.Compare(q.To.Point) > 0 && from.LSN > q.To.LSN {
			return problem.Usage("the start is later than the end", "swap --from and --to")
		}
	}
	return nil
}

// Read passes the changes to each, in commit order. It passes none unless it has them all.
func (f *Feed) Read(ctx context.Context, q Query, each func(*Change) error) (err error) {
	if err := f.checkAll(q); err != nil || len(q.From) == 0 {
		return err
	}
	ranges, widest := map[*schema.Table]clickhouse.Range{}, clickhouse.Range{From: f.Head(), After: math.MaxInt64, Floor: math.MaxUint64, To: f.Cut(q.To)}
	for t, from := range q.From {
		r := clickhouse.Range{From: from.Point, After: from.Micros, To: widest.To}
		if from.Epoch >= f.State.Since {
			r.Floor = from.LSN
		}
		if ranges[t], widest.After, widest.Floor = r, min(widest.After, r.After), min(widest.Floor, r.Floor); r.From.Compare(widest.From) < 0 {
			widest.From = r.From
		}
	}
	r := &reading{}
	defer r.close()
	if err := f.gatherRows(ctx, r, ranges, widest, q.Net); err != nil {
		return err
	}
	err = r.gather(nil, func(add func(*clickhouse.Image) error) error {
		return f.Archive.Notes(ctx, widest, func(note *clickhouse.Image) error {
			if q.Net && note.At.Seq > 0 {
				return nil
			}
			return add(note)
		})
	})
	if err != nil {
		return err
	}
	// A purge records itself before it takes anything, so one that has raced with the queries is found now.
	if f.purges, err = f.Archive.Purges(ctx); err == nil {
		err = f.checkAll(q)
	}
	if err != nil {
		return err
	}
	return r.merge(ctx, each)
}

func (f *Feed) gatherRows(ctx context.Context, r *reading, ranges map[*schema.Table]clickhouse.Range, widest clickhouse.Range, net bool) error {
	active, err := f.Archive.Active(ctx, ranges)
	if err != nil {
		return err
	}
	endings, err := f.Archive.EndingsIn(ctx, widest,
		change.Retired, change.Truncated, change.Superseded, change.Left, change.Back, change.Thinned, change.Returned, change.Restored)
	if err != nil {
		return err
	}
	for t, within := range ranges {
		own := slices.DeleteFunc(slices.Clone(endings), func(e change.Ending) bool {
			return e.Segment.Table != t.ID || e.Segment.Layout == 0 || e.Micros <= within.After || within.From.Compare(checkpoint.Point{Epoch: e.Epoch, LSN: e.LSN}) > 0
		})
		for _, layout := range t.Layouts {
			activity := active[layout.ID]
			activity.Turns = slices.ContainsFunc(own, func(e change.Ending) bool {
				return e.Segment.Layout == layout.ID && (e.Receipt == nil || e.Reason == change.Retired)
			})
			if !activity.New && !activity.Turns {
				continue
			}
			err := r.gather(newForm(t, layout), func(add func(*clickhouse.Image) error) error {
				return f.Archive.Images(ctx, t, layout, within, activity, net, add)
			})
			if err != nil {
				return err
			}
		}
		if own = slices.DeleteFunc(own, func(e change.Ending) bool { return e.Receipt == nil || e.Receipt.Echo || net }); len(own) > 0 {
			if err := r.gatherReceipts(t, own); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reading) gatherReceipts(t *schema.Table, endings []change.Ending) error {
	var receipts []*change.Receipt
	err := r.gather(newForm(t, t.Layouts[0]), func(add func(*clickhouse.Image) error) (err error) {
		for i := 0; i < len(endings) && err == nil; i++ {
			e := endings[i]
			receipts, err = append(receipts, e.Receipt), add(&clickhouse.Image{At: clickhouse.Place{Epoch: e.Epoch, LSN: e.LSN, Seq: e.Seq}, XID: e.XID, Micros: e.Micros, After: true})
		}
		return err
	})
	r.runs[len(r.runs)-1].receipts = receipts
	return err
}

// Snapshot passes to each the rows that PostgreSQL had at a moment, always in the same order.
func (f *Feed) Snapshot(ctx context.Context, t *schema.Table, at Moment, each func(*Change) error) (err error) {
	if err := f.Check(t, at, false); err != nil {
		return err
	}
	r := &reading{}
	defer r.close()
	for _, layout := range t.Layouts {
		err := r.gather(newForm(t, layout), func(add func(*clickhouse.Image) error) error {
			return f.Archive.Standing(ctx, t, layout, f.Cut(at), add)
		})
		if err != nil {
			return err
		}
	}
	if f.purges, err = f.Archive.Purges(ctx); err == nil {
		err = f.Check(t, at, false)
	}
	if err != nil {
		return err
	}
	return r.merge(ctx, func(c *Change) error {
		c.Op = Snapshot
		return each(c)
	})
}
