package app

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/pgsilt/pgsilt/internal/embedded"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/preflight"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Status is the pipeline's health.
type Status struct {
	Source  string `json:"source"`
	Archive string `json:"archive"`
	// Reader says how other tools reach the embedded archive.
	Reader    string       `json:"reader,omitempty"`
	Running   bool         `json:"running"`
	Suspended bool         `json:"suspended"`
	Paused    ledger.Pause `json:"paused,omitempty"`
	// Error is why the pipeline last stopped, if it has not recovered.
	Error      string  `json:"error,omitempty"`
	LSN        string  `json:"lsn"`
	LagBytes   uint64  `json:"lag_bytes"`
	LagSeconds float64 `json:"lag_seconds"`
	WAL
	Relay  *RelayStatus  `json:"relay,omitempty"`
	Backup *BackupStatus `json:"backup,omitempty"`
	// Stalled says why the views are further behind than the archive, if they are.
	Stalled string `json:"stalled,omitempty"`
	// Gap is the gap that holds retention now. Gaps lists all that were recorded.
	Gap  string       `json:"gap,omitempty"`
	Gaps []schema.Gap `json:"gaps"`
	// Losses names the tables with retired rows that the archive does not have as they were removed.
	Losses []schema.Loss `json:"losses"`
	Tables []TableStatus `json:"tables"`
}

// longStall is how long the views may wait for a copy or a repair before that is trouble.
const longStall = 5 * time.Minute

// Troubled reports whether it shows anything that needs someone's attention. A pause, a first copy and a stopped `run` do not.
func (s *Status) Troubled() bool {
	troubledTable := func(t TableStatus) bool { return len(t.Troubles) > 0 || t.LastProof != nil && !t.LastProof.Equal }
	return s.Error != "" || s.Gap != "" || len(s.Losses) > 0 ||
		s.Stalled != "" && s.LagSeconds > longStall.Seconds() ||
		s.WALLimitName != "" && s.WALHeld > s.WALLimit ||
		s.Relay != nil && s.Relay.Error != "" ||
		s.Backup != nil && (s.Backup.Error != "" || s.Backup.Overdue) ||
		slices.ContainsFunc(s.Tables, troubledTable)
}

// Status changes nothing. If it cannot read the archive, it returns what the source and the relay can tell beside the error.
func (a *App) Status(ctx context.Context) (*Status, error) {
	s := &Status{Archive: "embedded in " + a.Config.DataDir, Gaps: []schema.Gap{}, Losses: []schema.Loss{}, Tables: []TableStatus{}}
	if err := a.openSource(ctx); err != nil {
		return nil, err
	}
	entry, err := a.sourceStatus(ctx, s)
	if err != nil {
		return nil, err
	}
	state, err := a.open(ctx)
	if err != nil && entry == nil {
		return nil, err
	}
	s.Relay = a.relayStatus(ctx, state)
	if err != nil {
		s.Archive = "cannot be read"
		return s, err
	}
	if a.engine != nil {
		s.Reader = fmt.Sprintf("user reader at 127.0.0.1:%d (HTTP) or :%d (native) while pgsilt runs; password in %s",
			a.engine.HTTPPort, a.engine.NativePort, filepath.Join(a.Config.DataDir, embedded.AccessFile))
	} else if a.archive != nil {
		s.Archive = a.archive.String()
	}
	if s.Gap, err = a.gap(ctx, state); err != nil {
		return nil, err
	}
	if s.Relay != nil {
		s.Gap = cmp.Or(s.Gap, s.Relay.gap)
	}
	if err := a.lag(ctx, s, state); err != nil {
		return nil, err
	}
	if err := a.tableStatus(ctx, s, state); err != nil {
		return nil, err
	}
	var setUp time.Time
	if entry != nil {
		setUp = entry.Since
	}
	if s.Backup, err = a.backupStatus(ctx, state, setUp); err != nil {
		return nil, err
	}
	return s, nil
}

func (a *App) sourceStatus(ctx context.Context, s *Status) (entry *ledger.Pipeline, err error) {
	s.Source = a.db.String()
	if s.Running, err = ledger.Owned(ctx, a.db, a.Config.Name); err != nil {
		return nil, err
	}
	if entry, err = ledger.Read(ctx, a.db, a.Config.Name); entry == nil {
		return nil, err
	}
	s.Paused = entry.Paused
	s.Error, s.Suspended = entry.Apply.Error, entry.Released == ledger.Suspended
	s.WAL, err = a.wal(ctx)
	return entry, err
}

// gap refuses an archive that is not the source's, and names the gap that it has, if any.
func (a *App) gap(ctx context.Context, state *clickhouse.State) (string, error) {
	entry, err := ledger.Read(ctx, a.db, a.Config.Name)
	if err != nil || entry == nil && state == nil {
		return "", err
	}
	now, err := a.source().Origin(ctx)
	if err != nil {
		return "", err
	}
	gap, err := preflight.Admit(ctx, a.source(), a.Config, a.archive, state, now)
	if err == nil && state.Catalog.OpenGap() != nil {
		return state.Catalog.OpenGap().Cause, nil
	}
	return gap, err
}

func (a *App) lag(ctx context.Context, s *Status, state *clickhouse.State) error {
	if state == nil {
		return nil
	}
	head, err := a.source().Head(ctx)
	if err != nil {
		return err
	}
	s.LSN, s.Gaps, s.Losses = state.Durable.LSN().String(), append(s.Gaps, state.Catalog.Gaps...), append(s.Losses, state.Catalog.Losses...)
	if s.LagBytes = state.Durable.LSN().Behind(head); s.LagBytes > 0 && !state.Time.IsZero() {
		err = a.db.QueryRow(ctx, `SELECT greatest(round(extract(epoch FROM now() - $1), 1), 0)`, state.Time).Scan(&s.LagSeconds)
	}
	if due := state.Catalog.Where((*schema.Segment).Due); len(due) > 0 {
		s.Stalled = due[0].Name.String() + " is being copied or repaired"
		if !slices.Equal(state.Visible, state.Durable) {
			s.LagBytes, s.LagSeconds = state.Visible.LSN().Behind(head), max(s.LagSeconds, 0)+state.Time.Sub(cmp.Or(state.Shown, state.Time)).Seconds()
			s.Stalled = "all views stand still while " + s.Stalled
		}
		if writer := a.source().OldestWriter(ctx); writer != "" {
			s.Stalled += ", which may be waiting for " + writer
		}
	}
	return err
}
