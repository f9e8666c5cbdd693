package app

import (
	"context"
	"fmt"
	"slices"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/retention"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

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
	// Views names those of its views whose usual names are too long for ClickHouse.
	Views []string `json:"shortened_views,omitempty"`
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
			status.Views = a.archive.ShortenedViews(t.Name)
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
	if t.Refused != "" && !t.Unlisted {
		reasons = append(reasons, t.Refused)
	}
	for _, s := range c.Segments {
		if s.Table == t.ID && s.State == schema.Blocked && !slices.Contains(reasons, s.Reason) {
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
		if next := schedule.NextRun(clock.Now.In(clock.Zone)); !next.IsZero() {
			text += "; next run " + clock.Format(next)
		}
	}
	return text, err
}
