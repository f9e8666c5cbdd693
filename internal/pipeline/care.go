package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/reconcile"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

const (
	// The catalog is read at these intervals, or as rarely as keeps it to a 200th of the time.
	lookEvery, lookAtLeastEvery = 2 * time.Second, time.Minute
	// strayCheckEvery is how often an append-only table is compared, for updates and deletes that the log left out.
	strayCheckEvery = 24 * time.Hour
)

// care does all that the stream does not: it watches the catalog, compares and reconciles.
func (s *session) care(ctx context.Context) error {
	s.settle.Store(true)
	for first, prepared := true, time.Now(); ; first = false {
		settle, from, began := s.settle.Swap(false), s.tracker.Durable(), time.Now()
		if err := s.watcher.look(ctx); err != nil {
			return err
		}
		pause := min(max(200*time.Since(began), lookEvery), lookAtLeastEvery)
		if settle {
			pause = lookEvery // that look included a wait for the stream
		}
		if first {
			if err := s.recovered(ctx); err != nil {
				return err
			}
		}
		if err := s.work(ctx); err != nil {
			return err
		}
		if err := s.findLosses(ctx); err != nil {
			return err
		}
		if time.Since(prepared) > lookAtLeastEvery { // a former owner that woke may have put older views back, or a refusal may be over
			if err := s.tracker.Update(ctx, func(*clickhouse.State) { s.tracker.prepared = nil }); err != nil {
				return err
			}
			prepared = time.Now()
		}
		if settle {
			if err := s.tracker.Update(ctx, func(state *clickhouse.State) { state.Settled = from }); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.alerts:
		case <-time.After(pause):
		}
	}
}

func (s *session) alert(settle bool) {
	if settle {
		s.settle.Store(true)
	}
	select {
	case s.alerts <- struct{}{}:
	default:
	}
}

// work goes on until no segment is due or unchecked.
func (s *session) work(ctx context.Context) error {
	reconciler := s.reconciler()
	failures := map[schema.OID]int{}
	for nextLook := time.Now().Add(lookEvery); ; {
		state := s.feed.latest()
		var err error
		copying := false
		if slices.ContainsFunc(state.Catalog.Segments, state.Catalog.Turned) { // the stream sees to it, and a reconcile must come after
			_, err = s.CatchUp(ctx)
		} else if due := dueSegments(state, failures); len(due) > 0 {
			err = reconciler.Next(ctx, state, due)
			copying = err == nil && slices.ContainsFunc(s.feed.latest().Catalog.Segments, func(s *schema.Segment) bool { return s.State == schema.Copying })
		} else if gap := state.Catalog.OpenGap(); gap != nil && gap.Rewound != 0 {
			err = reconciler.PairOff(ctx, state)
		} else if unchecked := state.Catalog.Where(needsCheck(state.Catalog)); len(unchecked) > 0 {
			err = s.check(ctx)
		} else if folds := state.Catalog.Where(func(s *schema.Segment) bool { return s.Fold }); len(folds) > 0 {
			err = reconciler.Fold(ctx, state, folds)
		} else {
			return nil
		}
		if err := s.recover(ctx, err, failures); err != nil {
			return err
		}
		// A long copy does not keep the catalog from being watched, nor does a large catalog take more than a 20th of its time.
		if began := time.Now(); !copying || began.After(nextLook) {
			if err := s.watcher.look(ctx); err != nil {
				return err
			}
			nextLook = time.Now().Add(min(20*time.Since(began), lookAtLeastEvery))
		}
	}
}

// dueSegments orders the work. Repairs come first, as readers wait for them,
// and then the oldest segments, which can retire soonest. A segment that has
// failed goes last and alone, so that it costs the others nothing.
func dueSegments(state *clickhouse.State, failures map[schema.OID]int) []*schema.Segment {
	due := state.Catalog.Where((*schema.Segment).Due)
	rank := func(s *schema.Segment) int {
		if state.IsWhole(s.Table) {
			return 2 * failures[s.OID]
		}
		return 2*failures[s.OID] + 1
	}
	slices.SortStableFunc(due, func(a, b *schema.Segment) int { return rank(a) - rank(b) })
	if i := slices.IndexFunc(due, func(s *schema.Segment) bool { return failures[s.OID] > 0 }); i >= 0 {
		due = due[:max(i, 1)]
	}
	return due
}

func needsCheck(c *schema.Catalog) func(*schema.Segment) bool {
	return func(s *schema.Segment) bool {
		return s.State == schema.Unchecked || s.State == schema.Live && c.Table(s.Table).AppendOnly && time.Since(s.Checked) > strayCheckEvery
	}
}

// maxFailures is how often in a row a relation may get away before it is set aside for a while.
const maxFailures = 10

// recover keeps one relation's trouble from the others.
func (s *session) recover(ctx context.Context, err error, failures map[schema.OID]int) error {
	var failed *reconcile.SegmentError
	if !errors.As(err, &failed) {
		return err
	}
	segment, transient := failed.Segment, errors.Is(err, pg.ErrChanged) || pg.Busy(err)
	verb := "read"
	if clickhouse.Lasting(err) {
		verb = "store"
	} else if !transient && !pg.Refused(err) {
		return err
	}
	if failures[segment.OID]++; transient && failures[segment.OID] < maxFailures {
		slog.Info("starting over", "table", segment.Name, "cause", failed.Err)
		return s.source.DB.Breathe(ctx)
	}
	s.watcher.setBack(segment.OID, problem.New(fmt.Sprintf("cannot %s %s: %s", verb, segment.Name, pg.Message(failed.Err)),
		"pgsilt tries again every minute"))
	return nil
}

// check compares the unchecked segments at one snapshot. Most turn out equal,
// and then readers have not had to wait as they do for a repair.
func (s *session) check(ctx context.Context) error {
	moment, err := s.sides.Moment(ctx, s.CatchUp)
	if err != nil {
		return err
	}
	defer moment.Close()
	equal, unchecked := map[schema.SegmentID]bool{}, moment.State.Catalog.Where(needsCheck(moment.State.Catalog))
	agreeing, err := moment.Agreeing(ctx, unchecked)
	if err != nil && !clickhouse.Lasting(err) { // one by one, they show which table it is about
		return err
	}
	err = nil
	for _, segment := range unchecked {
		if _, agrees := agreeing[segment.OID]; agrees {
			equal[segment.ID] = true
		}
	}
	for _, segment := range slices.DeleteFunc(unchecked, func(s *schema.Segment) bool { return equal[s.ID] }) {
		comparison, failure := moment.Compare(ctx, segment)
		if failure != nil {
			err = &reconcile.SegmentError{Segment: *segment, Err: failure}
			break
		}
		if equal[segment.ID] = comparison.Equal(); moment.Old() {
			break
		}
	}
	unrecorded := s.tracker.Update(ctx, func(state *clickhouse.State) {
		for _, segment := range state.Catalog.Segments {
			switch same, compared := equal[segment.ID]; {
			case !compared || !segment.Trusted():
			case !same:
				segment.Doubt(schema.Stale, 0, "it differs from the source: "+cmp.Or(segment.Reason, "a row of it was updated or deleted"))
			default:
				segment.Clear(moment.Snapshot.LSN, moment.Snapshot.Taken)
			}
		}
	})
	return cmp.Or(unrecorded, err)
}
