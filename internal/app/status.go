package app

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/embedded"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/preflight"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/retention"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Status is the pipeline's health.
type Status struct {
	Source  string `json:"source"`
	Archive string `json:"archive"`
	// Reader says how other tools reach the embedded archive.
	Reader  string `json:"reader,omitempty"`
	Running bool   `json:"running"`
	// Error is why the pipeline last stopped, if it has not recovered.
	Error      string  `json:"error,omitempty"`
	LSN        string  `json:"lsn"`
	LagBytes   uint64  `json:"lag_bytes"`
	LagSeconds float64 `json:"lag_seconds"`
	WALHeld    uint64  `json:"wal_held_bytes"`
	// Stalled says why the views are further behind than the archive, if they are.
	Stalled string `json:"stalled,omitempty"`
	// Gap is the gap that holds retention now. Gaps lists all that were recorded.
	Gap    string        `json:"gap,omitempty"`
	Gaps   []schema.Gap  `json:"gaps"`
	Tables []TableStatus `json:"tables"`
}

// TableStatus is one table's health.
type TableStatus struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// Segments counts its relations; Retired and Unproven those that left with and without a receipt.
	Segments  int           `json:"segments"`
	Retired   int           `json:"retired"`
	Unproven  int           `json:"unproven"`
	LastProof *ledger.Proof `json:"last_proof"`
	// NextExpiry is when its next partition ends up behind the cutoff, in words.
	NextExpiry string   `json:"next_expiry"`
	Troubles   []string `json:"troubles"`
}

// Status changes nothing.
func (a *App) Status(ctx context.Context) (*Status, error) {
	s := &Status{Archive: "embedded in " + a.Config.DataDir, Gaps: []schema.Gap{}}
	state, err := a.open(ctx)
	if err != nil {
		return nil, err
	}
	if s.Source = a.db.String(); a.engine != nil {
		s.Reader = fmt.Sprintf("user reader at 127.0.0.1:%d (HTTP) or :%d (native) while pgsilt runs; password in %s",
			a.engine.HTTPPort, a.engine.NativePort, filepath.Join(a.Config.DataDir, embedded.AccessFile))
	} else if a.archive != nil {
		s.Archive = a.archive.String()
	}
	if s.Running, err = ledger.Owned(ctx, a.db, a.Config.Name); err != nil {
		return nil, err
	}
	if s.Gap, err = a.gap(ctx, state); err != nil {
		return nil, err
	}
	if err := a.lag(ctx, s, state); err != nil {
		return nil, err
	}
	return s, a.tableStatus(ctx, s, state)
}

// gap refuses an archive that is not the source's, and names the gap that it has, if any.
func (a *App) gap(ctx context.Context, state *clickhouse.State) (string, error) {
	entry, err := ledger.Read(ctx, a.db, a.Config.Name)
	if err != nil || entry == nil && state == nil {
		return "", err
	}
	identity, err := a.source().Identify(ctx)
	if err != nil {
		return "", err
	}
	if err := preflight.Belongs(ctx, a.source(), state, identity); err != nil {
		return "", err
	}
	if open := state.Catalog.OpenGap(); open != nil {
		return open.Cause, nil
	}
	return preflight.CurrentGap(ctx, a.source(), a.archive, state, identity)
}

func (a *App) lag(ctx context.Context, s *Status, state *clickhouse.State) error {
	if state == nil {
		return nil
	}
	slot, err := a.source().Slot(ctx)
	if err != nil {
		return err
	}
	if slot.Exists && !slot.Lost {
		s.WALHeld = slot.Restart.Behind(slot.Head)
	}
	s.LSN, s.Gaps = state.Durable.LSN().String(), append(s.Gaps, state.Catalog.Gaps...)
	if s.LagBytes = state.Durable.LSN().Behind(slot.Head); s.LagBytes > 0 && !state.Time.IsZero() {
		err = a.db.QueryRow(ctx, `SELECT greatest(round(extract(epoch FROM now() - $1), 1), 0)`, state.Time).Scan(&s.LagSeconds)
	}
	if due := state.Catalog.Where((*schema.Segment).Due); len(due) > 0 {
		s.Stalled = due[0].Name.String() + " is being copied or repaired"
		if !slices.Equal(state.Visible, state.Durable) {
			s.LagBytes, s.LagSeconds = state.Visible.LSN().Behind(slot.Head), max(s.LagSeconds, 0)+state.Time.Sub(cmp.Or(state.Shown, state.Time)).Seconds()
			s.Stalled = "all views stand still while " + s.Stalled
		}
		if writer := a.source().OldestWriter(ctx); writer != "" {
			s.Stalled += ", which may be waiting for " + writer
		}
	}
	entry, readErr := ledger.Read(ctx, a.db, a.Config.Name)
	if entry != nil {
		s.Error = entry.Error
	}
	return cmp.Or(err, readErr)
}

func (a *App) tableStatus(ctx context.Context, s *Status, state *clickhouse.State) error {
	tables, err := a.describe(ctx, state)
	if err != nil {
		return err
	}
	clock, err := a.db.Clock(ctx, a.Config.Timezone, "")
	if err != nil {
		return err
	}
	proofs, err := ledger.Proofs(ctx, a.db, a.Config.Name)
	if err != nil {
		return err
	}
	var retired []change.Ending
	if state != nil {
		if retired, err = a.archive.Endings(ctx, clickhouse.Durable(&state.Checkpoint), change.Retired); err != nil {
			return err
		}
	}
	for _, t := range tables {
		status := TableStatus{Name: t.Name.String(), State: "not copied", Segments: len(t.Leaves), Troubles: []string{}}
		if t.Config.Unarchived {
			status.State = "not archived"
		} else if state != nil && state.Catalog.Named(t.Name) != nil {
			status.fill(state, state.Catalog.Named(t.Name), retired, s.Gap != "")
		}
		for _, p := range t.Problems() {
			if status.State = "trouble"; !slices.Contains(status.Troubles, p.Line()) {
				status.Troubles = append(status.Troubles, p.Line())
			}
		}
		if i := slices.IndexFunc(proofs, func(p ledger.Proof) bool { return p.Table == status.Name }); i >= 0 {
			status.LastProof = &proofs[i]
		}
		if status.NextExpiry, err = a.nextExpiry(ctx, t, tables, clock); problem.Is(err) {
			status.Troubles = append(status.Troubles, err.Error())
		} else if err != nil {
			return err
		}
		s.Tables = append(s.Tables, status)
	}
	return nil
}

func (s *TableStatus) fill(state *clickhouse.State, t *schema.Table, retired []change.Ending, gap bool) {
	count := func(match func(*schema.Segment) bool) int {
		return len(state.Catalog.Where(func(s *schema.Segment) bool { return s.Table == t.ID && match(s) }))
	}
	s.Troubles = append(s.Troubles, troubles(state.Catalog, t)...)
	s.Unproven = count(func(s *schema.Segment) bool { return s.State == schema.Unproven })
	for _, e := range retired {
		if e.Segment.Table == t.ID {
			s.Retired++
		}
	}
	switch due := count((*schema.Segment).Due); {
	case len(s.Troubles) > 0:
		s.State = "trouble"
	case !state.IsWhole(t.ID):
		s.State = fmt.Sprintf("copying %d/%d", max(s.Segments-due, 0), s.Segments)
	case gap:
		s.State = "gap"
	case due > 0:
		s.State = "repairing"
	case count(func(s *schema.Segment) bool { return s.State == schema.Unchecked }) > 0:
		s.State = "checking"
	default:
		s.State = "mirrored"
	}
}

// troubles says which parts of a table are not being mirrored.
func troubles(c *schema.Catalog, t *schema.Table) (reasons []string) {
	if t.Trouble != "" {
		return []string{t.Trouble}
	}
	for _, s := range c.Segments {
		if s.Table == t.ID && s.State == schema.Blocked {
			reasons = append(reasons, s.Reason)
		}
	}
	return reasons
}

func (a *App) nextExpiry(ctx context.Context, t *catalog.Table, all []*catalog.Table, clock pg.Clock) (text string, err error) {
	if t.Config.Retention == nil || len(t.Leaves) == 0 {
		return "", nil
	}
	policy, err := retention.NewPolicy(ctx, a.db, t, all, clock)
	if err == nil {
		text, err = policy.NextExpiry(ctx)
	}
	if pg.Busy(err) {
		return "unknown while it is locked", nil
	}
	if schedule := t.Config.Retention.Schedule; schedule != nil {
		text += "; next run " + clock.Format(schedule.Next(clock.Now.In(clock.Zone)))
	}
	return text, err
}
