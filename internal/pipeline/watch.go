package pipeline

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/evolve"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// watcher takes the source's catalog into the archive's.
type watcher struct {
	*session

	// reading serialises readings, and guards the rest.
	reading sync.Mutex
	// count numbers the readings, so that an older never undoes a newer.
	count int
	// previous is where the stream was before the last whole reading. Only the caretaker sets it.
	previous atomic.Uint64
	// unreadable holds the relations that a reconcile or a comparison failed on, for a while.
	unreadable map[schema.OID]setback
	// arrivals is only for notice.
	arrivals capture.Arrivals
}

type setback struct {
	problem *problem.Problem
	until   time.Time
}

// Refresh takes in what is new, for the decoder, which has met something that it does not know.
func (w *watcher) Refresh(ctx context.Context) error {
	w.reading.Lock()
	defer w.reading.Unlock()
	look, err := w.read(ctx)
	if err == nil && w.changes(look) {
		w.count++
		err = w.apply(ctx, look)
	}
	return err
}

// notice takes in the relations that have joined a table, for the applier. The log may give no sign of them.
func (w *watcher) notice(ctx context.Context) error {
	masks := slices.ContainsFunc(w.sides.Config.Tables, func(t config.Table) bool { return t.PartitionNames != nil })
	if arrived, err := w.arrivals.Since(ctx, w.source.DB, masks); !arrived {
		return err
	}
	return w.Refresh(ctx)
}

// look publishes what should be published and takes in the whole catalog.
func (w *watcher) look(ctx context.Context) error {
	defer w.previous.Store(uint64(w.tracker.Durable()))
	for {
		w.reading.Lock()
		look, err := w.readPublished(ctx, true)
		count := w.count
		w.reading.Unlock()
		if look.Drained = true; err != nil || !w.changes(look) && w.hasLooked() {
			return err
		}
		if _, err := w.CatchUp(ctx); err != nil {
			return err
		}
		w.reading.Lock()
		current := count == w.count
		if current {
			err = w.apply(ctx, look)
		}
		w.reading.Unlock()
		if current {
			return err
		}
	}
}

func (w *watcher) hasLooked() bool {
	w.tracker.mu.Lock()
	defer w.tracker.mu.Unlock()
	return w.tracker.looked
}

func (w *watcher) read(ctx context.Context) (look evolve.Look, err error) {
	var known *schema.Catalog
	var unproven []schema.OID
	var unstorable map[schema.Name]*problem.Problem
	w.tracker.View(func(c *schema.Catalog) {
		unstorable = w.tracker.unstorable
		known = (&schema.Catalog{Tables: c.Tables}).Clone()
		for _, s := range c.Where(func(s *schema.Segment) bool { return s.State == schema.Unproven && !s.Dropped }) {
			unproven = append(unproven, s.OID)
		}
	})
	look.MissesAttached = w.source.MissesAttached()
	look.Previous = cmp.Or(w.previous.Load(), uint64(w.start))
	if look.Tables, err = catalog.Describe(ctx, w.source.DB, w.sides.Config, known); err != nil {
		return look, err
	}
	look.Tables = catalog.Archived(look.Tables)
	err = w.source.DB.QueryRow(ctx, `SELECT (pg_current_wal_insert_lsn() - '0/0')::int8, array(SELECT unnest($1::oid[]) EXCEPT SELECT oid FROM pg_class WHERE oid = ANY ($1))`,
		unproven).Scan(&look.LSN, &look.Dropped)
	if err != nil {
		return look, err
	}
	maps.DeleteFunc(w.unreadable, func(_ schema.OID, s setback) bool { return time.Now().After(s.until) })
	for _, t := range look.Tables {
		for _, leaf := range t.Leaves {
			if s, ok := w.unreadable[leaf.OID]; ok && leaf.Problem == nil {
				leaf.Problem = s.problem
			}
			leaf.Problem = cmp.Or(leaf.Problem, unstorable[t.Name])
		}
	}
	return look, nil
}

// readPublished is read, after making the changes to the source that it calls for.
func (w *watcher) readPublished(ctx context.Context, streaming bool) (look evolve.Look, err error) {
	if streaming {
		if err := w.source.Unaltered(ctx, w.feed.latest().Catalog.Publications); err != nil {
			return look, err
		}
	}
	for changed := true; changed; {
		if look, err = w.read(ctx); err != nil || w.sides.Config.Follows() {
			return look, err
		}
		if changed, err = w.source.ApplyIdentities(ctx, look.Tables); err == nil && !changed {
			changed, err = w.source.Publish(ctx, look.Tables, streaming)
		}
		if err != nil {
			return look, err
		}
	}
	return look, nil
}

// evolve applies a reading to c. The tracker must be locked.
func (w *watcher) evolve(c *schema.Catalog, look evolve.Look) {
	t := w.tracker
	gone := map[schema.OID]change.Ending{}
	for _, e := range t.ended {
		if e.Reason == change.Retired && e.Next == 0 && e.Segment.ID > gone[e.Segment.OID].Segment.ID {
			gone[e.Segment.OID] = e
		}
	}
	look.Whole, look.Later = t.state.IsWhole, t.looked
	look.Retired = func(leaf *catalog.Leaf) (schema.SegmentID, bool) {
		e, ok := gone[leaf.OID]
		if !ok || e.Receipt.Mode == change.Drop && e.Segment.Name != leaf.Name { // OIDs are used again
			return 0, false
		}
		// It was attached again, or the source was recovered to an earlier moment.
		return e.Segment.ID, e.Segment.Print != leaf.Print() || uint32(e.Epoch) < c.SinceEpoch()
	}
	evolve.Apply(c, look)
}

// changes reports whether the reading would change the catalog.
func (w *watcher) changes(look evolve.Look) (changed bool) {
	w.tracker.View(func(c *schema.Catalog) {
		trial := c.Clone()
		w.evolve(trial, look)
		changed = !reflect.DeepEqual(trial, c)
	})
	return changed
}

func (w *watcher) apply(ctx context.Context, look evolve.Look) error {
	defer w.alert(false)
	if w.source.MissesAttached() { // before any snapshot that could clear a new segment
		if err := w.source.Republish(ctx); err != nil {
			return err
		}
	}
	return w.tracker.Update(ctx, func(s *clickhouse.State) {
		before := s.Catalog.Clone()
		w.evolve(s.Catalog, look)
		w.tracker.looked = w.tracker.looked || look.Drained
		w.tracker.version.Add(1)
		report(before, s.Catalog)
	})
}

// report logs the changes that an operator would want to know of.
func report(before, after *schema.Catalog) {
	was := map[schema.SegmentID]schema.State{}
	for _, s := range before.Segments {
		was[s.ID] = s.State
	}
	for _, s := range after.Segments {
		switch {
		case was[s.ID] == s.State:
		case s.State == schema.Blocked:
			slog.Warn("not mirrored", "table", s.Name, "cause", s.Reason)
		case slices.Contains([]schema.State{schema.Unproven, schema.Superseded, schema.Replaced}, s.State):
			slog.Info(string(s.State), "table", s.Name, "cause", s.Reason)
		}
	}
}

// setBack stops mirroring a relation for a minute.
func (w *watcher) setBack(oid schema.OID, p *problem.Problem) {
	w.reading.Lock()
	defer w.reading.Unlock()
	w.unreadable[oid] = setback{p, time.Now().Add(time.Minute)}
}
