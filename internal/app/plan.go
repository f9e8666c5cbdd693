package app

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/internal/task"
	"github.com/pgsilt/pgsilt/retention"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// RetainRequest says what to plan, and whether to carry it out.
type RetainRequest struct {
	task.Request
	Tables  []string
	Execute bool
	// Confirm, if set, is asked before a table's first run takes over half of it.
	Confirm func(question string) bool
}

// Retained is a plan, or what became of one.
type Retained struct {
	Executed   bool              `json:"executed"`
	Partitions []*retention.Item `json:"partitions"`
	// Troubles says why whole tables have no plan.
	Troubles []string `json:"troubles"`
	Notes    []string `json:"notes"`
	// Tasks lists those that this command ran.
	Tasks []int64 `json:"tasks"`

	plans []*tablePlan
}

// tablePlan is one policy's share of a plan.
type tablePlan struct {
	policy *retention.Policy
	items  []*retention.Item
}

// Count is how many segments have one of the verdicts.
func (r *Retained) Count(verdicts ...retention.Verdict) int { return count(r.Partitions, verdicts...) }

func count(items []*retention.Item, verdicts ...retention.Verdict) (n int) {
	for _, item := range items {
		if slices.Contains(verdicts, item.Verdict) {
			n++
		}
	}
	return n
}

func (t *tablePlan) holdAll(reason string) {
	for _, item := range t.items {
		item.Hold(reason)
	}
}

func (r *Retained) holdAll(reason string) {
	for _, plan := range r.plans {
		plan.holdAll(reason)
	}
}

// gather lists the plans' items.
func (r *Retained) gather() *Retained {
	r.Partitions = []*retention.Item{}
	for _, plan := range r.plans {
		r.Partitions = append(r.Partitions, plan.items...)
	}
	return r
}

func (a *App) plan(ctx context.Context, state *clickhouse.State, clock pg.Clock, request RetainRequest) (*Retained, error) {
	all, err := a.describe(ctx, state)
	if err != nil {
		return nil, err
	}
	tables, err := a.choose(ctx, all, request.Tables)
	if err != nil {
		return nil, err
	}
	result, policies := &Retained{Executed: request.Execute, Troubles: []string{}, Notes: []string{}, Tasks: []int64{}}, 0
	for _, t := range tables {
		if t.Config.Retention == nil && len(request.Tables) == 0 {
			continue
		}
		plan, err := a.planTable(ctx, t, all, clock)
		var p *problem.Problem
		// One table's trouble does not stop the others.
		switch policies++; {
		case err == nil:
			result.plans = append(result.plans, plan)
		case errors.As(err, &p) && state != nil && state.Catalog.Named(t.Name) != nil && len(request.Tables) == 0 && len(tables) > 1:
			result.Troubles = append(result.Troubles, p.Line())
		case pg.Busy(err):
			result.Troubles = append(result.Troubles, fmt.Sprintf("cannot plan %s now: %v", t.Name, err))
		default:
			return nil, err
		}
	}
	if policies == 0 {
		return nil, problem.Usage("no table has a retention block", "add one, such as `retention: {keep: 3 months, by: created_at}`")
	}
	if request.Partition != "" {
		err = a.narrow(ctx, result, request.Partition)
	}
	for _, plan := range result.plans {
		if note := a.copyNote(plan); note != "" && !slices.Contains(result.Notes, note) {
			result.Notes = append(result.Notes, note)
		}
	}
	return result.gather(), err
}

// copyNote says what other copy there will be of what a plan removes.
func (a *App) copyNote(plan *tablePlan) string {
	switch {
	case count(plan.items, retention.Due) == 0 || plan.policy.Table.Config.Unarchived:
		return ""
	case a.awaitsBackup():
		return "rows are removed only once the backup holds them"
	case plan.policy.Block.ExportTo != "":
		return fmt.Sprintf("beside its export, the archive will be the only copy of what leaves %s", plan.policy.Table.Name)
	}
	return "the archive will be the only copy of what is removed; with a `backup:` schedule, removal waits for a backup"
}

func (a *App) planTable(ctx context.Context, t *catalog.Table, all []*catalog.Table, clock pg.Clock) (*tablePlan, error) {
	if t.Config.Retention == nil {
		return nil, problem.Usage(t.Name.String()+" has no retention block", "add one, such as `retention: {keep: 3 months}`, or name its parent")
	}
	policy, err := retention.NewPolicy(ctx, a.db, t, all, clock)
	if err != nil {
		return nil, err
	}
	items, err := policy.Plan(ctx, a.Config.Name)
	return &tablePlan{policy, items}, err
}

func (a *App) narrow(ctx context.Context, result *Retained, partition string) error {
	parts, err := catalog.Identifiers(ctx, a.db, partition, 2)
	if err != nil {
		return err
	}
	names := map[string]bool{}
	for _, plan := range result.plans {
		plan.items = slices.DeleteFunc(plan.items, func(item *retention.Item) bool { return !item.Leaf.Name.Is(parts) })
		for _, item := range plan.items {
			names[item.Partition] = true
		}
	}
	switch len(names) {
	case 0:
		return problem.Usage(fmt.Sprintf("no table with retention has a partition %s", partition), "name one that `pgsilt retain` lists")
	case 1:
		return nil
	}
	return problem.Usage(fmt.Sprintf("several schemas have a partition %s", partition), "write its schema too")
}

// annotate adds what the archive knows to a plan that has not been carried out. It counts
// the rows of the segments for which the planner's estimate is unknown, or below limit.
func (a *App) annotate(ctx context.Context, plan *tablePlan, state *clickhouse.State, limit int64) error {
	uncounted := map[*schema.Segment]*retention.Item{}
	for _, item := range plan.items {
		if obstacle := proof.Obstacle(state, item.Leaf.OID); obstacle != "" {
			if item.Verdict == retention.Due && !item.Leaf.Table.Config.Unarchived {
				item.Reason += "; first the archive must catch up, as " + obstacle
			}
			continue
		}
		if item.Rows < 0 || item.Rows < limit && (item.Whole() || item.Verdict == retention.Live) {
			uncounted[state.Catalog.Relation(item.Leaf.OID)] = item
		}
		if item.Verdict != retention.Due {
			continue
		}
		var refusal *proof.Refusal
		if err := plan.policy.Rested(ctx, a.archive, state, item); errors.As(err, &refusal) {
			item.Hold(refusal.Reason)
		} else if err != nil {
			return err
		}
	}
	if len(uncounted) == 0 {
		return nil
	}
	counts, err := a.archive.Counts(ctx, state.Catalog, slices.Collect(maps.Keys(uncounted)), clickhouse.Durable(&state.Checkpoint))
	for segment, item := range uncounted {
		item.SetRows(int64(counts[segment.ID]))
	}
	return err
}

// sweeping says how much of a table the plan takes, if that is over half and the table has never lost a row to retention. Otherwise it returns "".
func (a *App) sweeping(ctx context.Context, plan *tablePlan) (string, error) {
	if count(plan.items, retention.Due) == 0 {
		return "", nil
	}
	for _, t := range plan.policy.Tables() {
		experienced, err := a.tasks().Experienced(ctx, t.Name.String())
		if err != nil {
			return "", err
		}
		if experienced {
			continue
		}
		share, err := plan.policy.Share(ctx, t, plan.items)
		if err != nil {
			return "", err
		}
		if share > 0.5 {
			return fmt.Sprintf("the first run on %s would remove %d%% of its rows", t.Name, int(share*100)), nil
		}
	}
	return "", nil
}
