package api

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/danielgtaylor/huma/v2/sse"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/metrics"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/task"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

const (
	sampleEvery = 2 * time.Second
	keptSamples = 1800
	maxStreams  = 100
)

// Sample is one reading for the charts.
type Sample struct {
	app.Pulse
	// Rows is how many versions this process has stored each second since the last one.
	Rows  float64 `json:"rows_per_second"`
	Error string  `json:"error,omitempty"`
}

// watch has the last hour's samples, and the latest tasks.
type watch struct {
	capturing bool
	streams   atomic.Int32

	mu      sync.Mutex
	samples []Sample
	tasks   []*task.Task
	changed chan struct{}
}

// look returns what it has, and a channel that is closed when there is more.
func (w *watch) look() ([]Sample, []*task.Task, <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.changed == nil {
		w.changed = make(chan struct{})
	}
	return w.samples, w.tasks, w.changed
}

func (w *watch) add(sample Sample, tasks []*task.Task) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.samples = append(w.samples[max(len(w.samples)-keptSamples+1, 0):], sample); tasks != nil {
		w.tasks = tasks
	}
	if w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
}

func (w *watch) ready() bool {
	samples, _, _ := w.look()
	return len(samples) > 0 && samples[len(samples)-1].Ready && time.Since(samples[len(samples)-1].Time) < 10*sampleEvery
}

// sample takes readings until ctx ends.
func (s *Server) sample(ctx context.Context) {
	a, stored, last := &app.App{}, metrics.Total(), time.Now()
	defer func() { a.Close() }()
	var state *clickhouse.State
	for {
		if c := s.config.Load(); c != a.Config {
			a.Close()
			a, state = &app.App{Config: c}, nil
		}
		timed, cancel := context.WithTimeout(ctx, 5*sampleEvery)
		var (
			sample Sample
			tasks  []*task.Task
			err    error
		)
		if s.watch.capturing {
			sample.Pulse, err = a.CapturePulse(timed)
		} else if sample.Pulse, state, err = a.Pulse(timed, state); err == nil {
			tasks, err = a.Tasks(timed, 20)
		}
		if cancel(); err != nil {
			sample.Error = problem.Text(err)
		}
		now := metrics.Total()
		sample.Rows, stored, last = float64(now-stored)/max(time.Since(last), sampleEvery).Seconds(), now, time.Now()
		s.watch.add(sample, tasks)
		pause := sampleEvery
		if !sample.Ready && err == nil && !s.watch.settled() {
			pause /= 10
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// settled reports whether the first moments, in which the pipeline starts, are over.
func (w *watch) settled() bool {
	samples, _, _ := w.look()
	return len(samples) > 20
}

func (r router) events() {
	w := &r.server.watch
	add(r, "GET /samples", "Lag and throughput over the last hour", func(context.Context, *app.App, *none) ([]Sample, error) {
		samples, _, _ := w.look()
		return append([]Sample{}, samples...), nil
	})
	sse.Register(r.API, operation("GET /events", "A sample every two seconds, and each task when it changes"), map[string]any{"sample": Sample{}, "task": task.Task{}},
		func(ctx context.Context, _ *none, send sse.Sender) {
			defer w.streams.Add(-1)
			if w.streams.Add(1) > maxStreams {
				_ = send.Data(Sample{Error: fmt.Sprint("more than ", maxStreams, " event streams are open")}) // it ends either way
				return
			}
			sent := map[int64]string{}
			for callerOf(ctx).admitted() {
				samples, tasks, changed := w.look()
				var err error
				if len(samples) > 0 {
					err = send.Data(samples[len(samples)-1])
				}
				now := map[int64]string{}
				for _, t := range slices.Backward(tasks) {
					if now[t.ID] = fmt.Sprint(t.State, t.Rows); now[t.ID] != sent[t.ID] && err == nil {
						own := *t
						r.server.withhold(ctx, &own)
						err = send.Data(own)
					}
				}
				if sent = now; err != nil {
					return
				}
				select {
				case <-ctx.Done():
					return
				case <-changed:
				}
			}
		})
}
