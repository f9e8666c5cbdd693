package pipeline

import (
	"context"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/internal/toast"
	"github.com/pgsilt/pgsilt/sink"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// session is one spell of writing the archive.
type session struct {
	*spell
	sides *proof.Sides
	feed  *feed
	log   log
	// batching tells the keeper of the batcher.
	batching func(*sink.Batcher)

	tracker *tracker
	watcher *watcher
	applier *applier
	// start is where its stream begins. If a gap lies before that, bridge is a snapshot there.
	start  checkpoint.LSN
	bridge *pg.Snapshot
	// draining is the cause of a gap that lies ahead. The session reads up to it, and does nothing else.
	draining string

	alerts chan struct{}
	settle atomic.Bool
}

func newSession(k *Keeper, spell *spell) *session {
	s := &session{spell: spell, sides: k.sides, feed: &k.feed, batching: k.batcher.Store, alerts: make(chan struct{}, 1)}
	s.tracker = &tracker{archive: k.sides.Archive, publish: k.feed.set, repairable: s.repairable, ended: map[schema.SegmentID]change.Ending{}, suspected: map[string]uint32{}}
	s.watcher = &watcher{session: s, unreadable: map[schema.OID]setback{}}
	s.applier = &applier{tracker: s.tracker, alert: s.alert, rest: s.rest, notice: s.watcher.notice, misses: map[schema.SegmentID]sink.Miss{}}
	s.applier.fills.Filler = toast.Filler{Archive: k.sides.Archive, Misses: s.applier.misses}
	if s.log = (slotLog{s}); k.options.Relay != nil {
		s.log = &relayLog{session: s, keeper: k}
	}
	return s
}

// rest waits for as long as mirroring is paused. Meanwhile the slot or the relay holds the changes.
func (s *session) rest(ctx context.Context) error {
	for waited := false; ; waited = true {
		paused, err := ledger.Paused(ctx, s.source.DB, s.source.Name)
		if paused != ledger.PauseMirroring || err != nil {
			return err
		}
		if !waited {
			slog.Warn("mirroring is paused, and the log grows until `pgsilt resume`")
		}
		if err := sleep(ctx, 250*time.Millisecond); err != nil {
			return err
		}
	}
}

// release frees what open has taken.
func (s *session) release() {
	if s.log.close(); s.bridge != nil {
		s.bridge.Close()
	}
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
	watcher *watcher
}

func (c decoderCatalog) Refresh(ctx context.Context) error { return c.watcher.Refresh(ctx) }

// Stray takes a relation that is still there for one of the leader's other tables.
func (c decoderCatalog) Stray(ctx context.Context, oid schema.OID) (stray bool, err error) {
	err = c.watcher.source.DB.QueryRow(ctx, `SELECT NOT ($2 AND EXISTS (SELECT FROM pg_class WHERE oid = $1))`, oid, c.watcher.sides.Config.Follows()).Scan(&stray)
	return stray, err
}

// run streams until stop ends, and returns nil if it then stopped in good order.
func (s *session) run(stop context.Context) error {
	xid, err := s.source.XID(stop)
	if err != nil {
		return err
	}
	state := s.feed.latest()
	s.applier.epoch = state.Durable.Epoch()
	batcher := sink.NewBatcher(s.applier.epoch, state.Durable.LSN())
	receiver, err := s.withoutErased(stop, batcher)
	if err != nil {
		return err
	}
	decoder := capture.NewDecoder(capture.Start{Pipeline: s.source.Name, Archive: state.Catalog.Signer(), LSN: s.start, XID: xid},
		decoderCatalog{s.tracker, s.watcher}, receiver)
	s.batching(batcher)
	slog.Info("streaming", "from", s.start)

	group, ctx := errgroup.WithContext(stop)
	group.Go(func() error { return batcher.Run(ctx, s.applier) })
	group.Go(func() error { return s.keepBeat(ctx) })
	group.Go(func() error { return s.keepClock(ctx, batcher) })
	group.Go(func() error {
		if s.bridge != nil {
			if err := s.cross(ctx, decoder); err != nil {
				return err
			}
		}
		if s.draining == "" {
			group.Go(func() error { return s.care(ctx) })
		}
		return s.log.read(ctx, decoder)
	})
	err = group.Wait()
	switch {
	case stopped(stop):
		return s.close(context.WithoutCancel(stop))
	case stop.Err() == nil:
		brief, cancel := context.WithTimeout(stop, 2*time.Second)
		defer cancel()
		_ = s.keepEpoch(brief) // if it fails, the next session only opens another epoch
	}
	return err
}

// close stops in good order, and releases the log that is archived.
func (s *session) close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := s.keepEpoch(ctx); err != nil {
		return err
	}
	return s.log.passed(ctx, true)
}

// keepEpoch lets the next session go on in the same epoch, if no row lies beyond the checkpoint.
func (s *session) keepEpoch(ctx context.Context) error {
	if s.applier.torn || s.tracker.failed != nil || s.bridge != nil {
		return nil //nolint:nilerr // the session has already reported the tracker's failure
	}
	if err := s.beat(ctx); err != nil {
		return err
	}
	return s.tracker.Update(ctx, func(state *clickhouse.State) { state.Clean = true })
}
