// Package reconcile is the one operation for all that the log does not carry:
// the first copy, an attached partition, a rewrite, a gap, a repair.
//
// It takes a snapshot that matches an LSN exactly, and appends what makes the
// archive equal to it as one transaction at that LSN, while the stream goes on.
// That transaction is listed as void before its first row is written and until
// its last is durable, so one that fails, or whose writer freezes, never counts.
package reconcile

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Owner is the pipeline's owner, who alone may change the archive's state.
type Owner interface {
	// Update commits a change to the state.
	Update(ctx context.Context, edit func(*clickhouse.State)) error
	// Reach returns once the stream is durable up to lsn.
	Reach(ctx context.Context, lsn checkpoint.LSN) (*clickhouse.State, error)
	// Shape returns the shape of a segment, also of one that has ended, or nil.
	Shape(ctx context.Context, id schema.SegmentID) (*schema.Shape, error)
	// Announce tells the stream that segments are being reconciled at lsn, until
	// done is called: changes from there on may need the values that it writes.
	Announce(lsn checkpoint.LSN, segments []schema.SegmentID) (done func())
}

// Reconciler reconciles segments.
type Reconciler struct {
	Source capture.Source
	Sides  *proof.Sides
	Owner  Owner
}

// SegmentError is a failure to read one relation, or to store its rows.
type SegmentError struct {
	Segment schema.Segment
	Err     error
}

func (e *SegmentError) Error() string { return e.Segment.Name.String() + ": " + e.Err.Error() }
func (e *SegmentError) Unwrap() error { return e.Err }

// Small segments share a snapshot, up to these limits. A failure costs the group's work.
const (
	groupBytes    = 256 << 20
	groupSegments = 1000
)

// Next reconciles the first of the due segments, and as many more as fit in one group.
func (r *Reconciler) Next(ctx context.Context, state *clickhouse.State, due []*schema.Segment) error {
	due, err := r.group(ctx, due)
	if err != nil {
		return err
	}
	snapshot, lsn, due, err := r.snapshot(ctx, due)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	t := &transaction{Reconciler: r, snapshot: snapshot, lsn: lsn, time: snapshot.Taken}
	if err := t.findUndone(ctx, state, due); err != nil {
		return err
	}
	return t.atomically(ctx, state, due, t.run, t.commit)
}

// atomically has write append the transaction's rows, and then makes them count together with commit's change to the state.
func (t *transaction) atomically(ctx context.Context, state *clickhouse.State, segments []*schema.Segment, write func(context.Context) error, commit func(*clickhouse.State)) error {
	if abandoned := state.Catalog.Unfinished; abandoned != nil {
		for _, layout := range abandoned.Layouts {
			if err := t.Sides.Archive.Sweep(ctx, layout, checkpoint.LSN(abandoned.LSN)); err != nil {
				return err
			}
		}
	}
	at := t.lsn.Before()
	record := &schema.Reconcile{LSN: uint64(at)}
	for _, s := range segments {
		if t.segments = append(t.segments, s.ID); !slices.Contains(record.Layouts, s.Layout) {
			record.Layouts = append(record.Layouts, s.Layout)
		}
	}
	defer t.Owner.Announce(t.lsn, t.segments)()
	if err := t.Owner.Update(ctx, func(s *clickhouse.State) { s.Void, s.Catalog.Unfinished = append(s.Void, at), record }); err != nil {
		return err
	}
	state, err := t.Owner.Reach(ctx, t.lsn)
	if err != nil {
		return err
	}
	t.catalog, t.cut = state.Catalog, clickhouse.Cut{Bounds: state.Durable.At(t.lsn), Void: state.Void}
	if err = write(ctx); err != nil && (t.seq.Load() > 0 || ctx.Err() != nil) {
		return err
	}
	// It either finished, or failed without writing and so need not stay void.
	return errors.Join(err, t.Owner.Update(ctx, func(s *clickhouse.State) {
		s.Void, s.Catalog.Unfinished = slices.DeleteFunc(s.Void, func(l checkpoint.LSN) bool { return l == at }), nil
		if err == nil {
			commit(s)
		}
	}))
}

func (r *Reconciler) group(ctx context.Context, due []*schema.Segment) ([]*schema.Segment, error) {
	due = due[:min(len(due), groupSegments)]
	oids := make([]schema.OID, len(due))
	for i, s := range due {
		oids[i] = s.OID
	}
	var fit int
	err := r.Sides.DB.QueryRow(ctx, `
		SELECT count(*) FROM (
			SELECT sum(coalesce(pg_table_size(oid), 0)) OVER (ORDER BY n) AS total FROM unnest($1::oid[]) WITH ORDINALITY u(oid, n)
		) running WHERE total <= $2`, oids, groupBytes).Scan(&fit)
	return due[:max(fit, 1)], err
}

// run writes the transaction's rows.
func (t *transaction) run(ctx context.Context) error {
	// A segment may have been truncated, retired or superseded since it was picked.
	segments := t.catalog.Where(func(s *schema.Segment) bool { return s.Due() && slices.Contains(t.segments, s.ID) })
	var oids []schema.OID
	for _, s := range segments {
		oids = append(oids, s.OID)
	}
	relations, err := catalog.Relations(ctx, t.snapshot.Conn(), t.Source.Log, oids)
	if err != nil {
		return err
	}
	staying := slices.DeleteFunc(slices.Clone(segments), (*schema.Segment).Leaving)
	pairs, err := t.pairs(ctx, staying, relations)
	if err != nil {
		return err
	}
	for _, s := range segments { // in the feed, old rows go before those that take their place come
		if s.Leaving() {
			if err := t.dismiss(ctx, s); err != nil {
				return err
			}
		}
	}
	if err := t.clearWay(ctx, staying); err != nil {
		return err
	}
	sending, stop := context.WithCancel(ctx)
	defer stop()
	t.writers.ctx, t.done = sending, segments
	if err = t.reconcileAll(ctx, pairs); err != nil {
		stop()
	}
	unsent := t.writers.close()
	return cmp.Or(err, unsent)
}

// pairs prepares to read the segments.
func (t *transaction) pairs(ctx context.Context, segments []*schema.Segment, relations map[schema.OID]*catalog.Relation) ([]*proof.Pair, error) {
	pairs := make([]*proof.Pair, len(segments))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(t.Sides.Config.Copy.Workers)
	t.byID = map[schema.SegmentID]*schema.Segment{}
	for i, s := range segments {
		t.byID[s.ID] = s
		group.Go(func() (err error) {
			if !proof.Fits(relations[s.OID], t.catalog, s) {
				return &SegmentError{*s, pg.ErrChanged}
			}
			if pairs[i], err = t.Sides.Pair(ctx, t.snapshot, t.catalog, s, t.cut); err != nil {
				return &SegmentError{*s, err}
			}
			return nil
		})
	}
	return pairs, group.Wait()
}

// reconcileAll copies or repairs each pair's segment.
func (t *transaction) reconcileAll(ctx context.Context, pairs []*proof.Pair) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(t.Sides.Config.Copy.Workers)
	start := func(pair *proof.Pair, rows archived) {
		group.Go(func() error {
			if err := t.reconcile(ctx, pair, rows); err != nil {
				return t.blame(pair.Segment, err)
			}
			return nil
		})
	}
	var loaded []*proof.Pair
	for _, pair := range pairs {
		if t.byID[pair.Segment].Loaded {
			loaded = append(loaded, pair)
		} else {
			start(pair, nil)
		}
	}
	small, large := bulks(loaded)
	for _, bulk := range small {
		fetched, err := t.fetch(ctx, bulk)
		if err != nil {
			failed := group.Wait()
			return cmp.Or(failed, t.blame(bulk[0].Segment, err))
		}
		for _, pair := range bulk {
			start(pair, fetched[pair.Segment])
		}
	}
	for _, pair := range large {
		start(pair, nil)
	}
	return group.Wait()
}

// blame ties an error to a segment, unless it has been tied to another.
func (t *transaction) blame(id schema.SegmentID, err error) error {
	if blamed, ok := errors.AsType[*SegmentError](err); ok {
		return blamed
	}
	return &SegmentError{*t.byID[id], err}
}

// reconcile copies or repairs one segment. Fetched is its archive, or nil if that has not been fetched.
func (t *transaction) reconcile(ctx context.Context, pair *proof.Pair, fetched archived) (err error) {
	s, began, verb := t.byID[pair.Segment], time.Now(), "repaired"
	revives := s.Revives != 0 && !t.awaitsPairOff(s)
	var rows uint64
	switch {
	case !s.Loaded:
		verb = "copied"
		rows, err = t.load(ctx, pair, !revives)
	case fetched != nil && !revives:
		rows, err = t.mendSmall(ctx, pair, fetched)
	default:
		rows, err = t.mend(ctx, pair)
	}
	if err == nil && revives {
		err = t.revive(ctx, s)
	}
	if err == nil {
		slog.Info(verb, "table", s.Name, "rows", rows, "took", time.Since(began).Round(time.Millisecond))
	}
	return err
}

// dismiss takes a segment's rows out of the view, for its successor's to take their place.
func (t *transaction) dismiss(ctx context.Context, s *schema.Segment) error {
	table, reason := t.catalog.Table(s.Table), change.Superseded
	if s.State == schema.Replaced {
		reason = change.Truncated
	}
	ending := change.Ending{Position: t.reserve(1), Reason: reason}
	ending.Describe(table, s)
	return t.Sides.Archive.End(ctx, t.cut.Bounds.Epoch(), []change.Ending{ending})
}

// commit records in the catalog what the transaction achieved.
func (t *transaction) commit(state *clickhouse.State) {
	c := state.Catalog
	for _, done := range t.done {
		switch s := c.Segment(done.ID); {
		case s == nil:
		case done.Leaving():
			layout := c.Table(s.Table).Layout(s.Layout)
			layout.Keeps = layout.Keeps || c.Table(s.Table).KeepDeleted
			c.Remove(s.ID)
		default:
			s.Revives = 0
			for _, other := range c.Segments { // it may have brought back the rows of one that left lately
				other.Fold = other.Fold || other.Table == s.Table && other.State == schema.Unproven && other.Foldable() &&
					t.time.Sub(other.Checked) < 24*time.Hour
			}
			s.Clear(uint64(t.lsn), t.snapshot.Taken)
		}
	}
}
