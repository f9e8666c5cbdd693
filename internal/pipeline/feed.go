package pipeline

import (
	"context"
	"sync"

	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// feed passes the states that this process commits to those who wait for them.
type feed struct {
	mu      sync.Mutex
	state   *clickhouse.State
	changed chan struct{}
}

// set publishes a state, or with nil that this process no longer writes any.
func (f *feed) set(state *clickhouse.State) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.state = state; f.changed != nil {
		close(f.changed)
		f.changed = nil
	}
}

// watch returns the state, and a channel that is closed when there is another.
func (f *feed) watch() (*clickhouse.State, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.changed == nil {
		f.changed = make(chan struct{})
	}
	return f.state, f.changed
}

func (f *feed) latest() *clickhouse.State {
	state, _ := f.watch()
	return state
}

func (f *feed) await(ctx context.Context, ready func(*clickhouse.State) bool) (*clickhouse.State, error) {
	for {
		state, changed := f.watch()
		if state != nil && ready(state) {
			return state, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-changed:
		}
	}
}
