package pipeline

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/preflight"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// open takes over the archive, and sets up whatever is missing on either side.
// If gap is not "", the log cannot be read on from the checkpoint for that reason.
func (s *session) open(ctx context.Context, gap string) error {
	identity, err := s.source.Identify(ctx)
	if err != nil {
		return err
	}
	// A former owner that has lost the slot can confirm nothing more, so the state is read after that.
	if err := s.source.Free(ctx); err != nil {
		return err
	}
	state, err := s.load(ctx, identity)
	if err != nil {
		return err
	}
	term, err := ledger.Enlist(ctx, s.owner, state.Catalog.Archive, state.Term)
	if err != nil {
		return err
	}
	s.tracker.state, s.start = *state, state.Durable.LSN()
	if gap == "" {
		if gap, err = preflight.Gap(ctx, s.source, state, identity); err != nil {
			return err
		}
	}
	resume := s.start
	if gap != "" || len(state.Durable) == 0 {
		if err := s.restart(ctx, identity, gap); err != nil {
			return err
		}
		if resume = s.start; s.bridge {
			resume = s.start.Before() // leaves room for the receipts from the gap
		}
	}
	if err := s.beat(ctx); err != nil {
		return err
	}
	if err := s.tracker.Update(ctx, func(state *clickhouse.State) { state.Resume(term, resume) }); err != nil {
		return err
	}
	// Had the lock been lost before that write, a successor might be using the same epoch.
	return s.owner.Check(ctx)
}

// load reads the archive, or gives an empty one its identity.
func (s *session) load(ctx context.Context, identity schema.Source) (*clickhouse.State, error) {
	archive := s.sides.Archive
	state, err := archive.Load(ctx, nil)
	if err != nil {
		return nil, err
	}
	if err := preflight.Belongs(ctx, s.source, state, identity); err != nil {
		return nil, err
	}
	if state == nil {
		state = &clickhouse.State{Catalog: &schema.Catalog{Archive: rand.Text(), Source: identity}}
		state.Counter, state.Whole = 1, map[uint32]checkpoint.Moment{}
		if err := archive.Create(ctx); err != nil {
			return nil, err
		}
		return state, archive.Commit(ctx, &state.Checkpoint, state.Catalog.JSON())
	}
	endings, err := archive.Endings(ctx, clickhouse.Durable(&state.Checkpoint), change.Retired)
	for _, e := range endings {
		s.tracker.ended[e.Segment.ID] = e
	}
	return state, err
}

// restart begins at the head of the log with a new slot. The slot comes last:
// it must be younger than the publications, and it alone can fill the source's disk.
// A crash on the way leaves no slot, or one ahead of the archive, and so the same gap.
func (s *session) restart(ctx context.Context, identity schema.Source, gap string) error {
	state := &s.tracker.state
	c := state.Catalog
	if err := s.source.DropSlot(ctx); err != nil {
		return err
	}
	publications, err := s.source.Publications(ctx)
	if err != nil {
		return err
	}
	if publications == "" || publications != c.Publications {
		if err := cmp.Or(s.source.DropPublications(ctx), s.source.CreatePublications(ctx)); err != nil {
			return fmt.Errorf("creating the publication: %w", err)
		}
		if c.Publications, err = s.source.Publications(ctx); err != nil {
			return err
		}
	}
	if _, err := s.watcher.readPublished(ctx, false); err != nil {
		return err
	}
	if s.start, err = s.source.CreateSlot(ctx); err != nil {
		return fmt.Errorf("creating the replication slot: %w", err)
	}
	c.Source, state.Clean = identity, false
	for _, segment := range c.Segments {
		segment.Suspect = 0 // the log may have gone back
		segment.Doubt(schema.Stale, 0, "there was a gap in the log")
	}
	if s.bridge = len(s.tracker.ended) > 0 || slices.ContainsFunc(c.Segments, func(s *schema.Segment) bool { return s.Loaded }); s.bridge {
		slog.Warn("there is a gap in the log; retention is held until every table has been compared", "cause", gap)
		found := schema.Gap{Found: time.Now().UTC(), From: state.Durable.LSN().String(), Cause: gap}
		if open := c.OpenGap(); open != nil {
			found, c.Gaps = *open, c.Gaps[:len(c.Gaps)-1]
		}
		found.To, found.Epoch = s.start.String(), uint32(state.Durable.Epoch())+1
		c.Gaps = append(c.Gaps, found)
	}
	return nil
}
