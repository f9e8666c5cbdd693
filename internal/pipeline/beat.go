package pipeline

import (
	"context"
	"time"

	"github.com/pgsilt/pgsilt/internal/ledger"
)

// A source that is put back from a backup soon has as much log as before, and
// nothing in its slot tells. So while changes flow, a count is raised there, and the archive keeps it.
const beatEvery = time.Second

func (s *session) beat(ctx context.Context) error {
	t := s.tracker
	t.mu.Lock()
	floor := t.state.Beat
	t.mu.Unlock()
	beat, err := ledger.Beat(ctx, s.source.DB, s.source.Name, floor)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.state.Beat = max(t.state.Beat, beat)
	return err
}

func (s *session) keepBeat(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(beatEvery):
		}
		if s.applier.flowing.Swap(false) {
			if err := s.beat(ctx); err != nil {
				return err
			}
		}
	}
}
