package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/pipeline"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/task"
	"github.com/pgsilt/pgsilt/retention"
)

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
	if relay := a.relayStatus(ctx, state); relay != nil {
		gap = cmp.Or(gap, relay.gap)
	}
	if gap != "" {
		result.holdAll("there is a gap in the log (" + gap + "); `pgsilt run` mends it")
	}
	var paused *problem.Problem
	if err := a.unpaused(ctx, ledger.PauseRetention); errors.As(err, &paused) {
		result.holdAll(paused.Line())
	} else if err != nil {
		return nil, err
	}
	if request.Execute && result.Count(retention.Due) > 0 {
		err = a.execute(ctx, result, clock, request)
		return result.gather(), err
	}
	for _, plan := range result.plans {
		if err := a.annotate(ctx, plan, state, math.MaxInt64); err != nil {
			return nil, err
		}
		plan.policy.NoteLimit(plan.items, request.Limit)
	}
	return result, nil
}

func (a *App) execute(ctx context.Context, result *Retained, clock pg.Clock, request RetainRequest) error {
	r, err := a.start(ctx)
	if err != nil {
		result.holdAll("the pipeline cannot start")
		return err
	}
	_, err = r.SettleBriefly(ctx)
	for _, plan := range result.plans {
		if err == nil && count(plan.items, retention.Due) > 0 {
			var id int64
			if id, err = a.runTask(ctx, r, plan, clock, request); id != 0 {
				result.Tasks = append(result.Tasks, id)
			}
		}
	}
	var behind *pipeline.BehindError
	switch closed := r.Close(); {
	case ctx.Err() != nil || errors.Is(err, task.ErrCancelled):
		result.holdAll("the task was stopped")
		return cmp.Or(err, ctx.Err())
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

func (a *App) tasks() task.Log { return task.Log{DB: a.db, Pipeline: a.Config.Name} }

// errWindow ends the context of a scheduled task.
var errWindow = errors.New("the window closed")

// runTask carries out one table's policy as a task, under a lease on all its tables. It replaces the plan with what became of it.
func (a *App) runTask(ctx context.Context, r *running, plan *tablePlan, clock pg.Clock, request RetainRequest) (id int64, err error) {
	name := plan.policy.Table.Name.String()
	err = a.tasks().Run(ctx, name, request.Request, func(ctx context.Context, active *task.Active) (string, error) {
		id = active.ID
		err := a.leased(ctx, fmt.Sprint("retention, task ", id), names(plan.policy.Tables()), func(ctx context.Context) error {
			return a.carryOut(ctx, r, active, plan, clock, request)
		})
		if errors.Is(context.Cause(ctx), errWindow) {
			err = &pg.BusyError{Reason: errWindow.Error()}
		}
		if pg.Busy(err) {
			plan.holdAll(err.Error())
			err = nil
		}
		if i := slices.IndexFunc(plan.items, func(item *retention.Item) bool { return item.Verdict == retention.Held }); i >= 0 {
			return fmt.Sprintf("%s held; %s: %s", problem.Count(count(plan.items, retention.Held), "segment"), plan.items[i].Partition, plan.items[i].Reason), err
		}
		return "", err
	})
	if pg.Busy(err) {
		plan.holdAll(err.Error())
		return id, nil
	}
	return id, err
}

func names(tables []*catalog.Table) []string {
	all := make([]string, len(tables))
	for i, t := range tables {
		all[i] = t.Name.String()
	}
	return all
}

func (a *App) carryOut(ctx context.Context, r *running, active *task.Active, plan *tablePlan, clock pg.Clock, request RetainRequest) error {
	state, err := r.CatchUp(ctx)
	if err != nil {
		return err
	}
	// Settling may have published tables, and whoever had the lease may have changed anything.
	request.Tables = []string{plan.policy.Table.Config.Name}
	fresh, err := a.plan(ctx, state, clock, request)
	if err != nil {
		return err
	}
	if len(fresh.plans) == 0 {
		return &pg.BusyError{Reason: fresh.Troubles[0]}
	}
	*plan = *fresh.plans[0]
	if err := a.annotate(ctx, plan, state, 100_000); err != nil { // the proofs count the large ones
		return err
	}
	switch question, err := a.sweeping(ctx, plan); {
	case err != nil:
		return err
	case question != "" && request.Scheduled:
		plan.holdAll(question + "; look at `pgsilt retain`, and if that is right run `pgsilt retain --execute` once")
	case question != "" && request.Confirm != nil && !request.Confirm(question):
		plan.holdAll(question + ", and that was not confirmed")
	}
	if count(plan.items, retention.Due) > 0 && len(catalog.Archived(plan.policy.Tables())) > 0 {
		if err := a.rehearsed(ctx); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			plan.holdAll(withFixInline(err.Error()))
		}
	}
	for _, item := range plan.items {
		if item.Verdict == retention.Held {
			if err := active.Note(ctx, task.Subtask{Segment: item.Partition, State: string(item.Verdict), Reason: item.Reason}); err != nil {
				return err
			}
		}
	}
	if plan.items, err = plan.policy.Execute(ctx, retention.Execution{Sides: r.sides, CatchUp: r.CatchUp, Task: active, Limit: request.Limit,
		Safeguard: a.safeguard(plan.policy.Block)}, plan.items); err != nil {
		return err
	}
	if _, err := r.CatchUp(ctx); err != nil { // so that the archive has the receipts
		return err
	}
	return ledger.Trim(ctx, a.db, state.Catalog.Archive, names(plan.policy.Tables()))
}

// Tasks lists the latest tasks.
func (a *App) Tasks(ctx context.Context, limit int) ([]*task.Task, error) {
	if err := a.openSource(ctx); err != nil {
		return nil, err
	}
	return a.tasks().List(ctx, "", limit)
}

// Task returns a task with its subtasks.
func (a *App) Task(ctx context.Context, id int64) (*task.Task, error) {
	if err := a.openSource(ctx); err != nil {
		return nil, err
	}
	return a.tasks().Show(ctx, id)
}

// CancelTask asks a task to stop.
func (a *App) CancelTask(ctx context.Context, id int64) error {
	if err := a.openSource(ctx); err != nil {
		return err
	}
	return a.tasks().Cancel(ctx, id)
}

// RetryTask runs a new task with an earlier one's request.
func (a *App) RetryTask(ctx context.Context, id int64, confirm func(string) bool) (*Retained, error) {
	t, err := a.Task(ctx, id)
	if err != nil {
		return nil, err
	}
	t.Request.Scheduled = false
	return a.Retain(ctx, RetainRequest{Request: t.Request, Tables: []string{t.Table}, Execute: true, Confirm: confirm})
}
