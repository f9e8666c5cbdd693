package pipeline

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// session is one unbroken spell of owning the pipeline. Any error ends it, and
// the next starts from what the archive has, exactly as after a crash.
type session struct {
	source capture.Source
	sides  *proof.Sides
	feed   *feed
	owner  *ledger.Owner

	tracker *tracker
	watcher *watcher
	applier *applier
	// start is where its stream begins, and bridge that a gap lies before it.
	start  checkpoint.LSN
	bridge bool

	alerts chan struct{}
	settle atomic.Bool
	// healthy means that the stream has reached the head at least once.
	healthy bool
}

func newSession(source capture.Source, sides *proof.Sides, f *feed, owner *ledger.Owner) *session {
	s := &session{source: source, sides: sides, feed: f, owner: owner, alerts: make(chan struct{}, 1)}
	s.tracker = &tracker{archive: sides.Archive, publish: f.set, ended: map[schema.SegmentID]change.Ending{}}
	s.watcher = &watcher{session: s, unreadable: map[schema.OID]setback{}}
	s.applier = &applier{tracker: s.tracker, alert: s.alert, misses: map[schema.SegmentID]sink.Miss{}}
	return s
}

// Update, Shape, Announce and Reach make the session a reconcile.Owner.

func (s *session) Update(ctx context.Context, edit func(*clickhouse.State)) error {
	return s.tracker.Update(ctx, edit)
}

func (s *session) Shape(ctx context.Context, id schema.SegmentID) (*schema.Shape, error) {
	return s.tracker.Shape(ctx, id)
}

func (s *session) Announce(lsn checkpoint.LSN, segments []schema.SegmentID) func() {
	return s.applier.fills.Announce(lsn, segments)
}

func (s *session) Reach(ctx context.Context, lsn checkpoint.LSN) (*clickhouse.State, error) {
	marker, err := s.source.Mark(ctx, change.Request{})
	if err != nil {
		return nil, err
	}
	return s.feed.await(ctx, func(state *clickhouse.State) bool { return state.Durable.LSN() >= min(lsn, marker) })
}

func (s *session) CatchUp(ctx context.Context) (*clickhouse.State, error) {
	return s.Reach(ctx, math.MaxUint64)
}

// decoderCatalog is the catalog as the decoder uses it.
type decoderCatalog struct {
	*tracker
	refresh func(context.Context) error
}

func (c decoderCatalog) Refresh(ctx context.Context) error { return c.refresh(ctx) }

// run streams until stop ends, and returns nil if it then stopped in good order.
func (s *session) run(stop context.Context) error {
	var xid uint64
	if err := s.source.DB.QueryRow(stop, `SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int8`).Scan(&xid); err != nil {
		return err
	}
	state := s.feed.latest()
	s.applier.epoch = state.Durable.Epoch()
	batcher := sink.NewBatcher(s.applier.epoch, state.Durable.LSN())
	reader := capture.Reader{
		Source: s.source, Progress: s.sides.Progress,
		Durable: func() checkpoint.LSN { return max(s.tracker.Durable(), s.start) },
		Decoder: capture.NewDecoder(capture.Start{Pipeline: s.source.Name, Archive: state.Catalog.Archive, LSN: s.start, XID: xid},
			decoderCatalog{s.tracker, s.watcher.Refresh}, batcher),
	}
	slog.Info("streaming", "from", s.start)

	group, ctx := errgroup.WithContext(stop)
	group.Go(func() error { return s.owner.Watch(ctx) })
	group.Go(func() error { return batcher.Run(ctx, s.applier) })
	group.Go(func() error { return s.care(ctx) })
	group.Go(func() error { return s.keepBeat(ctx) })
	group.Go(func() error {
		if s.bridge {
			if err := reader.Decoder.Bridge(ctx, func(each func(*change.Receipt) error) error { return s.missedReceipts(ctx, each) }); err != nil {
				return err
			}
		}
		return reader.Run(ctx)
	})
	if err := group.Wait(); stop.Err() == nil {
		return err
	}
	return s.close(context.WithoutCancel(stop))
}

func (s *session) missedReceipts(ctx context.Context, each func(*change.Receipt) error) error {
	state := s.feed.latest()
	saved, err := s.sides.Archive.Receipts(ctx, clickhouse.Durable(&state.Checkpoint))
	if err != nil {
		return err
	}
	return ledger.Receipts(ctx, s.source.DB, state.Catalog.Archive, func(r *change.Receipt) error {
		if saved(r) {
			return nil
		}
		slog.Warn("a receipt fell into the gap; `pgsilt audit` shows whether the archive has its rows", "table", r.Name, "mode", r.Mode, "rows", r.Rows)
		return each(r)
	})
}

// close lets the next session go on in the same epoch, and releases the log that is archived.
func (s *session) close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if !s.applier.torn && s.tracker.failed == nil {
		if err := s.beat(ctx); err != nil {
			return err
		}
		if err := s.tracker.Update(ctx, func(state *clickhouse.State) { state.Clean = true }); err != nil {
			return err
		}
	}
	if err := s.source.Advance(ctx, s.tracker.Durable()); err != nil {
		return fmt.Errorf("confirming the archive's position: %w", err)
	}
	return nil
}
