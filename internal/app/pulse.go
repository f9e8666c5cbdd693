package app

import (
	"cmp"
	"context"
	"time"

	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Pulse is the little of Status that is cheap enough to read every second or two.
type Pulse struct {
	Time       time.Time `json:"time"`
	LagBytes   uint64    `json:"lag_bytes"`
	LagSeconds float64   `json:"lag_seconds"`
	WALHeld    uint64    `json:"wal_held_bytes"`
	// Ready means that some process runs the pipeline, with no error.
	Ready bool `json:"ready"`
}

// Pulse takes one. Previous is the state that the last call returned, or nil.
func (a *App) Pulse(ctx context.Context, previous *clickhouse.State) (p Pulse, state *clickhouse.State, err error) {
	p.Time = time.Now().UTC()
	if err := a.openSource(ctx); err != nil {
		return p, nil, err
	}
	s := &Status{}
	entry, err := a.sourceStatus(ctx, s)
	if p.WALHeld = s.WALHeld; err == nil {
		err = a.openArchive(ctx, false)
	}
	if err == nil && a.archive != nil {
		state, err = a.archive.Load(ctx, previous)
	}
	if err == nil {
		err = a.lag(ctx, s, state)
	}
	p.LagBytes, p.LagSeconds = s.LagBytes, s.LagSeconds
	p.Ready = err == nil && state != nil && len(state.Durable) > 0 && entry != nil && s.Running && cmp.Or(s.Error, entry.Capture.Error) == ""
	return p, state, err
}

// CapturePulse is Pulse for a process that only fills the relay.
func (a *App) CapturePulse(ctx context.Context) (Pulse, error) {
	p, s := Pulse{Time: time.Now().UTC()}, &RelayStatus{Followers: map[string]string{}}
	if err := a.openSource(ctx); err != nil {
		return p, err
	}
	slot, err := a.source().Slot(ctx)
	if err == nil {
		err = a.captureStatus(ctx, s)
	}
	p.WALHeld, p.LagBytes, p.Ready = slot.Held(), slot.Confirmed.Behind(slot.Head), err == nil && s.Capturing && s.Error == ""
	return p, err
}
