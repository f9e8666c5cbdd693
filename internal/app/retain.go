package app

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/pipeline"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/retention"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// RetainRequest says what to plan, and whether to carry it out.
type RetainRequest struct {
	Tables    []string
	Partition string
	// Limit, if positive, is the most partitions to remove.
	Limit   int
	Now     string
	Execute bool
}

// Retained is a plan, or what became of one.
type Retained struct {
	Executed   bool              `json:"executed"`
	Partitions []*retention.Item `json:"partitions"`
	// Troubles says why whole tables have no plan.
	Troubles []string `json:"troubles"`
}

// Count is how many partitions have one of the verdicts.
func (r *Retained) Count(verdicts ...retention.Verdict) (n int) {
	for _, item := range r.Partitions {
		if slices.Contains(verdicts, item.Verdict) {
			n++
		}
	}
	return n
}

func (r *Retained) holdAll(reason string) {
	for _, item := range r.Partitions {
		item.Hold(reason)
	}
}

// Retain plans retention. Only with Execute does it change anything, and then
// it returns what it has done even beside an error.
func (a *App) Retain(ctx context.Context, request RetainRequest) (*Retained, error) {
	state, err := a.open(ctx)
	if err != nil {
		return nil, err
	}
	clock, err := a.db.Clock(ctx, a.Config.Timezone, request.Now)
	if err != nil {
		return nil, err
	}
	if request.Execute && clock.Future {
		return nil, problem.Usage("--now is in the future, so it would remove rows that have not expired", "drop --execute to see that plan, or lower keep")
	}
	// The plan comes first, so that a mistake in the request changes nothing.
	result, err := a.plan(ctx, state, clock, request)
	if err != nil {
		return nil, err
	}
	gap, err := a.gap(ctx, state)
	if err != nil {
		return nil, err
	}
	if gap != "" {
		result.holdAll("there is a gap in the log (" + gap + "); `pgsilt run` mends it")
	}
	if request.Execute && result.Count(retention.Due) > 0 {
		return result, a.execute(ctx, result, clock, request)
	}
	return result, a.annotate(ctx, result, state)
}

func (a *App) plan(ctx context.Context, state *clickhouse.State, clock pg.Clock, request RetainRequest) (*Retained, error) {
	tables, err := a.describe(ctx, state, request.Tables)
	if err != nil {
		return nil, err
	}
	result, policies := &Retained{Executed: request.Execute, Partitions: []*retention.Item{}, Troubles: []string{}}, 0
	for _, t := range tables {
		if t.Config.Retention == nil && len(request.Tables) == 0 {
			continue
		}
		items, err := a.planTable(ctx, t, clock)
		var p *problem.Problem
		if policies++; errors.As(err, &p) && state != nil && state.Catalog.Named(t.Name) != nil && len(request.Tables) == 0 {
			result.Troubles = append(result.Troubles, p.Line()) // one table's trouble does not stop the others
		} else if err != nil {
			return nil, err
		}
		result.Partitions = append(result.Partitions, items...)
	}
	if policies == 0 {
		return nil, problem.Usage("no table has a retention block", "add `retention: {keep: 3 months}` to a partitioned table")
	}
	if request.Partition != "" {
		return result, a.narrow(ctx, result, request.Partition)
	}
	return result, nil
}

func (a *App) planTable(ctx context.Context, t *catalog.Table, clock pg.Clock) ([]*retention.Item, error) {
	if t.Problem != nil {
		return nil, t.Problem
	}
	if t.Config.Retention == nil {
		return nil, problem.Usage(t.Name.String()+" has no retention block", "add one, such as `retention: {keep: 3 months}`")
	}
	policy, err := retention.NewPolicy(ctx, a.db, t, clock)
	if err != nil {
		return nil, err
	}
	return policy.Plan(ctx, a.db, a.Config.Name)
}

func (a *App) narrow(ctx context.Context, result *Retained, partition string) error {
	parts, err := catalog.Identifiers(ctx, a.db, partition, 2)
	if err != nil {
		return err
	}
	result.Partitions = slices.DeleteFunc(result.Partitions, func(item *retention.Item) bool { return !item.Leaf.Name.Is(parts) })
	switch len(result.Partitions) {
	case 0:
		return problem.Usage(fmt.Sprintf("no table with retention has a partition %s", partition), "name one that `pgsilt retain` lists")
	case 1:
		return nil
	}
	return problem.Usage(fmt.Sprintf("several schemas have a partition %s", partition), "write its schema too")
}

// annotate adds what the archive knows to the partitions that are still there.
func (a *App) annotate(ctx context.Context, result *Retained, state *clickhouse.State) error {
	counts := map[schema.TableID]map[schema.SegmentID]uint64{}
	for _, item := range result.Partitions {
		if obstacle := proof.Obstacle(state, item.Leaf.OID); obstacle != "" {
			if item.Verdict == retention.Due && !result.Executed {
				item.Reason += "; first the archive must catch up, as " + obstacle
			}
			continue
		}
		segment := state.Catalog.Relation(item.Leaf.OID)
		if counts[segment.Table] == nil {
			var err error
			if counts[segment.Table], err = a.archive.Counts(ctx, state.Catalog.Table(segment.Table), clickhouse.Durable(&state.Checkpoint)); err != nil {
				return err
			}
		}
		if item.Receipt == nil {
			item.Rows = int64(counts[segment.Table][segment.ID])
		}
	}
	return nil
}

func (a *App) execute(ctx context.Context, result *Retained, clock pg.Clock, request RetainRequest) error {
	r, err := a.start(ctx, false)
	if err != nil {
		result.holdAll("the pipeline cannot start")
		return err
	}
	err = a.removeDue(ctx, r, result, clock, request)
	var behind *pipeline.BehindError
	switch closed := r.Close(); {
	case errors.As(err, &behind):
		result.holdAll(strings.ReplaceAll(behind.Error(), "\n ", ";"))
		result.Troubles = append(result.Troubles, behind.Error())
		return nil
	case err != nil:
		result.holdAll("an error stopped the run")
		return err
	default:
		return closed
	}
}

func (a *App) removeDue(ctx context.Context, r *running, result *Retained, clock pg.Clock, request RetainRequest) error {
	state, err := r.SettleBriefly(ctx)
	if err != nil {
		return err
	}
	// Settling may have published tables, which the proofs must see.
	fresh, err := a.plan(ctx, state, clock, request)
	if err != nil {
		return err
	}
	*result = *fresh
	remover := retention.Remover{Sides: r.sides, CatchUp: r.CatchUp}
	for _, item := range result.Partitions {
		if item.Verdict == retention.Due && request.Limit > 0 && result.Count(retention.Dropped, retention.Truncated) >= request.Limit {
			item.Reason += "; left for another run by --limit"
			continue
		}
		if err := remover.Remove(ctx, item); err != nil {
			return err
		}
	}
	if state, err = r.CatchUp(ctx); err != nil { // so that the archive has the receipts
		return err
	}
	return a.annotate(ctx, result, state)
}
