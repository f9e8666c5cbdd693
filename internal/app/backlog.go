package app

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/preflight"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
	"github.com/pgsilt/pgsilt/sink/jetstream"
)

// WAL is the log that the slot keeps on the source's disk.
type WAL struct {
	WALHeld uint64 `json:"wal_held_bytes"`
	// WALGrowth is how fast the source has been writing log, and so how fast WALHeld grows while nothing reads the slot.
	WALGrowth uint64 `json:"wal_growth_bytes_per_second"`
	// WALLimit is the lower of max_slot_wal_keep_size and max_wal_held, which WALLimitName names, or zero.
	WALLimit     uint64 `json:"wal_limit_bytes"`
	WALLimitName string `json:"wal_limit_name,omitempty"`
	// WALSecondsLeft is the time to that limit at that rate, if there are both.
	WALSecondsLeft *uint64 `json:"wal_seconds_left"`
}

func (a *App) wal(ctx context.Context) (w WAL, err error) {
	slot, err := a.source().Slot(ctx)
	if err != nil {
		return w, err
	}
	rate, err := ledger.Growth(ctx, a.db, a.Config.Name)
	if err != nil {
		return w, err
	}
	w.WALHeld, w.WALGrowth, w.WALLimitName = slot.Held(), uint64(math.Round(rate)), "max_slot_wal_keep_size"
	var keep int64
	err = a.db.QueryRow(ctx, `SELECT pg_size_bytes(current_setting($1))`, w.WALLimitName).Scan(&keep)
	if w.WALLimit = uint64(max(keep, 0)); keep < 0 {
		w.WALLimitName = ""
	}
	if own := a.Config.MaxWALHeld; own != 0 && (keep < 0 || own < w.WALLimit) {
		w.WALLimit, w.WALLimitName = own, "max_wal_held"
	}
	if w.WALLimitName != "" && w.WALGrowth > 0 && w.WALHeld > 0 {
		w.WALSecondsLeft = new((w.WALLimit - min(w.WALHeld, w.WALLimit)) / w.WALGrowth)
	}
	return w, err
}

// RelayStatus is the health of the relay and of capture.
type RelayStatus struct {
	Name      string `json:"name"`
	Capturing bool   `json:"capturing"`
	// Error is why the relay cannot be read, or else why capture last stopped, if it has not recovered.
	Error    string    `json:"error,omitempty"`
	LSN      string    `json:"lsn"`
	Bytes    uint64    `json:"bytes"`
	MaxBytes uint64    `json:"max_bytes"`
	Oldest   time.Time `json:"oldest,omitzero"`
	// Followers has, by pipeline, from where on the stream is kept for it.
	Followers map[string]string `json:"followers"`

	gap string
}

// relayStatus returns nil if there is no relay. State may be nil.
func (a *App) relayStatus(ctx context.Context, state *clickhouse.State) *RelayStatus {
	if a.relay == nil {
		return nil
	}
	s := &RelayStatus{Name: a.relay.String(), Followers: map[string]string{}}
	unasked := a.captureStatus(ctx, s)
	unread := a.streamStatus(ctx, s, state) // either can tell something without the other
	if err := cmp.Or(unasked, unread); err != nil && !errors.Is(err, jetstream.ErrNoStream) {
		s.Error = err.Error()
	}
	return s
}

func (a *App) captureStatus(ctx context.Context, s *RelayStatus) error {
	entry, err := ledger.Read(ctx, a.db, a.Config.Log())
	if entry == nil {
		return err
	}
	followers, err := ledger.Followers(ctx, a.db, a.Config.Log())
	if err != nil {
		return err
	}
	for _, f := range followers {
		if f.Bookmark != checkpoint.Nowhere {
			s.Followers[f.Name] = f.Bookmark.LSN.String()
		}
	}
	s.Error = entry.Capture.Error
	s.Capturing, err = ledger.Owned(ctx, a.db, ledger.Capture.Lock(a.Config.Log()))
	return err
}

func (a *App) streamStatus(ctx context.Context, s *RelayStatus, state *clickhouse.State) error {
	stream, err := a.relay.Open(ctx)
	if errors.Is(err, jetstream.ErrNoStream) && state != nil && state.Catalog.Relay.ID != "" {
		if slot, err := a.source().Slot(ctx); err == nil && slot.Confirmed > state.Durable.LSN() {
			s.gap = "the relay's stream is gone"
		}
	}
	if err != nil {
		return err
	}
	defer stream.Close()
	extent, err := stream.Extent(ctx)
	if err != nil {
		return err
	}
	s.Bytes, s.MaxBytes, s.Oldest = extent.Bytes, extent.MaxBytes, extent.Oldest
	last, gap, err := preflight.Head(ctx, a.source(), stream)
	if last == nil {
		return err
	}
	if s.LSN = last.Stored().Through.String(); state != nil && len(state.Durable) > 0 && state.Catalog.Relay.ID != "" {
		if s.gap = gap; state.Stretch() != last.Stretch {
			s.gap = cmp.Or(last.Cause, gap)
		}
	}
	return err
}
