package pipeline

import (
	"context"
	"time"

	"github.com/pgsilt/pgsilt/sink"
)

// A source that is put back from a backup soon has as much log as before, and
// nothing in its slot tells. So while changes flow, a count is raised there, and the archive keeps it.
const beatEvery, beatAtLeastEvery = time.Second, time.Minute

func (s *session) beat(ctx context.Context) error {
	t := s.tracker
	t.mu.Lock()
	floor := t.state.Beat
	t.mu.Unlock()
	beat, err := s.half.Beat(ctx, s.source.DB, s.source.Name, floor)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.state.Beat = max(t.state.Beat, beat)
	return err
}

func (s *session) keepBeat(ctx context.Context) error {
	for beaten, passed := time.Now(), s.tracker.Durable(); sleep(ctx, beatEvery) == nil; {
		// A follower's log can be full of changes that are not for it.
		if now := s.tracker.Durable(); s.applier.flowing.Swap(false) || time.Since(beaten) > beatAtLeastEvery || passed.Behind(now) > 1<<20 {
			if err := s.beat(ctx); err != nil {
				return err
			}
			if err := s.log.passed(ctx, false); err != nil {
				return err
			}
			beaten, passed = time.Now(), now
		}
	}
	return nil
}

// keepClock tells the batcher the source's time, every minute.
func (s *session) keepClock(ctx context.Context, batcher *sink.Batcher) error {
	for {
		now, err := s.source.Now(ctx)
		if err != nil {
			return err
		}
		batcher.SetClock(now)
		if err := sleep(ctx, time.Minute); err != nil {
			return err
		}
	}
}
