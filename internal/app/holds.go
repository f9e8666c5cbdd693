package app

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/purge"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Hold is one that is in force.
type Hold struct {
	Name   string    `json:"name"`
	Table  string    `json:"table"`
	Where  string    `json:"where"`
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
}

// Holds lists them.
func (a *App) Holds(ctx context.Context) ([]Hold, error) {
	state, err := a.archived(ctx)
	if err != nil {
		return nil, err
	}
	if err := (&purge.Purger{Archive: a.archive, State: state}).ReapplyHolds(ctx); err != nil {
		return nil, err
	}
	stored, err := a.archive.Holds(ctx)
	holds := []Hold{}
	for _, h := range stored {
		holds = append(holds, Hold{h.Name, state.Catalog.Table(h.Table).Name.String(), h.Where, h.Reason, h.Since})
	}
	return holds, err
}

// AddHold freezes the rows that satisfy a condition, now or later. It returns by table how many versions those are now.
func (a *App) AddHold(ctx context.Context, hold Hold) (counts map[string]uint64, err error) {
	if hold.Name == "" || strings.TrimSpace(hold.Where) == "" {
		return nil, problem.Usage("a hold needs --name and --where", "write, for example, --name case-17 --where 'customer_id = 42'")
	}
	err = a.exclusively(ctx, "hold", nil, func(ctx context.Context, p *purge.Purger) error {
		tables, err := find(p.State.Catalog, hold.Table)
		if err != nil {
			return err
		}
		holds, err := a.archive.Holds(ctx)
		if slices.ContainsFunc(holds, func(h clickhouse.Hold) bool { return h.Name == hold.Name && h.Table == tables[0].ID }) {
			return problem.Usage(fmt.Sprintf("%s has a hold named %s", tables[0].Name, hold.Name), "choose another name, or release that one")
		}
		if err != nil {
			return err
		}
		counts, err = p.Hold(ctx, clickhouse.Hold{
			Name: hold.Name, Table: tables[0].ID, Where: hold.Where, Reason: hold.Reason, Since: time.Now().UTC(),
		})
		if err != nil {
			return err
		}
		if err := a.recordOutside(ctx, p); err != nil {
			return fmt.Errorf("the hold %s is in force, but only the archive has it: %w", hold.Name, err)
		}
		return nil
	})
	return counts, err
}

// ReleaseHold ends the holds with a name.
func (a *App) ReleaseHold(ctx context.Context, name string) error {
	return a.exclusively(ctx, "hold", nil, func(ctx context.Context, p *purge.Purger) error {
		holds, err := a.archive.Holds(ctx)
		if err != nil {
			return err
		}
		holds = slices.DeleteFunc(holds, func(h clickhouse.Hold) bool { return h.Name != name })
		if len(holds) == 0 {
			return problem.Usage("there is no hold named "+name, "name one that `pgsilt hold list` shows")
		}
		for _, hold := range holds {
			if err := p.Release(ctx, hold); err != nil {
				return err
			}
		}
		return a.recordOutside(ctx, p)
	})
}
