package pipeline

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/evolve"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/preflight"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// open takes over the archive, and sets up whatever is missing on either side.
func (s *session) open(ctx context.Context) error {
	origin, err := s.source.Origin(ctx)
	if err != nil {
		return err
	}
	if err := s.source.Evict(ctx, capture.SnapshotSlots); err != nil {
		return err
	}
	if err := s.log.claim(ctx); err != nil {
		return err
	}
	admitted, found, err := s.load(ctx, origin)
	if err != nil {
		return err
	}
	state, term, err := s.takeOver(ctx, admitted, origin.Source)
	if err != nil {
		return err
	}
	if err := s.loadRetired(ctx, state); err != nil {
		return err
	}
	address := state.Catalog.Source
	capture.Reached(&address, origin.Source, s.sides.Config.IsRun)
	s.tracker.state, s.start = *state, state.Durable.LSN()
	if err := s.tracker.prepare(ctx); err != nil { // before an epoch is opened, in case it fails every time
		return err
	}
	gap := s.gap
	if open := state.Catalog.OpenGap(); open != nil && s.start.Between() { // the receipts from it were never stored
		gap = open.Cause
	}
	if gap == "" && len(state.Durable) > 0 {
		if gap, err = s.log.resume(ctx, origin); err != nil {
			return err
		}
	}
	if gap == "" && s.draining == "" { // enlisting has covered up some evidence since
		gap = found
	}
	resume := s.start
	if gap != "" || len(state.Durable) == 0 {
		if resume, err = s.restart(ctx, origin, gap); err != nil {
			return err
		}
	} else if s.draining != "" {
		s.record(s.draining, "")
	}
	s.tracker.state.Catalog.Source.Address, s.tracker.state.Catalog.Source.Started = address.Address, address.Started
	if err := s.beat(ctx); err != nil {
		return err
	}
	if s.tracker.began, err = s.source.Now(ctx); err != nil {
		return err
	}
	if err := s.tracker.Update(ctx, func(state *clickhouse.State) { state.Resume(term, resume) }); err != nil {
		return err
	}
	// Had the lock been lost before that write, a successor might be using the same epoch.
	return s.owner.Check()
}

// load reads the archive, or gives an empty one its identity. It also says why the source does not go on from it, if it does not.
func (s *session) load(ctx context.Context, origin capture.Origin) (*clickhouse.State, string, error) {
	archive := s.sides.Archive
	state, err := archive.Load(ctx, nil)
	if err != nil {
		return nil, "", err
	}
	gap, err := preflight.Admit(ctx, s.source, s.sides.Config, archive, state, origin)
	if err != nil {
		return nil, "", err
	}
	if state == nil {
		state = &clickhouse.State{Catalog: &schema.Catalog{Archive: rand.Text(), Source: origin.Source}}
		state.Counter, state.Whole = 1, map[uint32]checkpoint.Moment{}
		if err := archive.Create(ctx); err != nil {
			return nil, "", err
		}
		return state, "", archive.Commit(ctx, &state.Checkpoint, state.Catalog.JSON())
	}
	if len(state.Durable) > 0 && s.options.ForReader {
		entry, err := ledger.Read(ctx, s.source.DB, s.source.Name)
		if entry == nil {
			return nil, "", cmp.Or[error](err, problem.New("the pipeline was torn down", "set it up again with `pgsilt run`"))
		}
	}
	return state, gap, nil
}

var errOvertaken = errors.New("another process took the archive while this one was starting")

// takeOver takes a new term, and returns the last state that a former owner can have relied on.
func (s *session) takeOver(ctx context.Context, admitted *clickhouse.State, server schema.Source) (*clickhouse.State, uint32, error) {
	archive := s.sides.Archive
	newest, err := archive.Newest(ctx)
	if err != nil {
		return nil, 0, err
	}
	term, err := ledger.Enlist(ctx, s.owner, admitted.Catalog.Archive, s.source.Log, checkpoint.TermOf(newest))
	if err != nil {
		return nil, 0, err
	}
	claimed, err := archive.Claim(ctx, server, term)
	if err != nil {
		return nil, 0, err
	}
	state, err := archive.Load(ctx, admitted)
	if err != nil {
		return nil, 0, err
	}
	if !claimed || state == nil || state.Term != admitted.Term {
		return nil, 0, errOvertaken
	}
	return state, term, nil
}

func (s *session) loadRetired(ctx context.Context, state *clickhouse.State) error {
	endings, err := s.sides.Archive.Endings(ctx, clickhouse.Durable(&state.Checkpoint), change.Retired)
	for _, e := range endings {
		s.tracker.ended[e.Segment.ID] = e
	}
	return err
}

// restart begins at the head of the log, and returns the checkpoint to do that from. Nothing of it is stored yet.
func (s *session) restart(ctx context.Context, now capture.Origin, gap string) (_ checkpoint.LSN, err error) {
	state, c := &s.tracker.state, s.tracker.state.Catalog
	if !now.Source.SameDatabase(c.Source) {
		if err := evolve.Adopt(ctx, s.source.DB, s.source.Log, c); err != nil {
			return 0, err
		}
	}
	if s.start, now, err = s.log.renew(ctx); err != nil {
		return 0, err
	}
	if err := s.findLeader(ctx); err != nil {
		return 0, err
	}
	c.Source, c.Publications, state.Clean = now.Source, now.Publications, false
	for _, segment := range c.Segments {
		segment.Suspect, segment.Left, segment.Former = 0, min(segment.Left, uint64(s.start)), nil // the log may have gone back
		segment.Doubt(schema.Stale, 0, "there was a gap in the log")
	}
	if len(s.tracker.ended) == 0 && len(state.Whole) == 0 && !slices.ContainsFunc(c.Segments, func(s *schema.Segment) bool { return s.Loaded }) {
		c.Gaps = slices.DeleteFunc(c.Gaps, func(g schema.Gap) bool { return g.Mended.IsZero() })
		return s.start, nil
	}
	slog.Warn("there is a gap in the log; retention is held until every table has been compared", "cause", gap)
	if s.bridge, s.start, err = s.source.Snapshot(ctx); err != nil {
		return 0, err
	}
	if s.record(gap, s.start.String()); c.Relay.ID != "" {
		c.Relay.LSN = uint64(s.start)
	}
	return s.start.Before(), nil // which leaves room for the receipts from the gap
}

// record opens a gap, or widens the one that is open. To is "" until it is known where it ends.
func (s *session) record(cause, to string) {
	state, c := &s.tracker.state, s.tracker.state.Catalog
	if c.OpenGap() == nil {
		c.Gaps = append(c.Gaps, schema.Gap{Found: time.Now().UTC(), Cause: cause})
	}
	gap := c.OpenGap()
	if gap.To == "" {
		gap.From = state.Durable.LSN().String()
	}
	gap.To, gap.Epoch = to, uint32(state.Durable.Epoch())+1
}

// findLeader has a follower go by the receipts of the pipeline that it follows.
func (s *session) findLeader(ctx context.Context) error {
	c := s.tracker.state.Catalog
	if !s.sides.Config.Follows() {
		c.Leader = schema.Leader{}
		return nil
	}
	entry, err := ledger.Read(ctx, s.source.DB, s.source.Log)
	if err != nil || entry == nil || entry.Archive == c.Leader.Archive {
		return err
	}
	c.Leader.Archive = entry.Archive
	c.Leader.Since, err = s.source.Now(ctx)
	return err
}
