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

// SegmentError is a failure to read one relation.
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
	snapshot, lsn, err := r.Source.Snapshot(ctx)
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
	for _, s := range segments { // in the feed, old rows go before those that take their place come
		if s.Leaving() {
			if err := t.dismiss(ctx, s); err != nil {
				return err
			}
		}
	}
	if t.occupied, err = t.Sides.Archive.Occupied(ctx, slices.DeleteFunc(slices.Clone(segments), func(s *schema.Segment) bool { return s.Loaded || s.Layout == 0 })); err != nil {
		return err
	}
	sending, stop := context.WithCancel(ctx)
	defer stop()
	t.writers.ctx = sending
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(t.Sides.Config.Copy.Workers)
	for _, s := range slices.DeleteFunc(slices.Clone(segments), (*schema.Segment).Leaving) {
		group.Go(func() error {
			if err := t.reconcile(ctx, s, relations[s.OID]); err != nil {
				return &SegmentError{*s, err}
			}
			return nil
		})
	}
	t.done = segments
	if err = group.Wait(); err != nil {
		stop()
	}
	return cmp.Or(err, t.writers.close())
}

func (t *transaction) reconcile(ctx context.Context, s *schema.Segment, relation *catalog.Relation) error {
	if !proof.Fits(relation, t.catalog, s) {
		return pg.ErrChanged
	}
	pair, err := t.Sides.Pair(ctx, t.snapshot, t.catalog, s, t.cut)
	if err != nil {
		return err
	}
	began, verb, work := time.Now(), "repaired", t.mend
	if !s.Loaded {
		verb, work = "copied", func(ctx context.Context, pair *proof.Pair) (uint64, error) { return t.load(ctx, pair, s.Revives == 0) }
	}
	rows, err := work(ctx, pair)
	if err == nil && s.Revives != 0 && !t.awaitsPairOff(s) {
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
