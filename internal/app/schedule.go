package app

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/task"
	"github.com/pgsilt/pgsilt/retention"
)

// schedule runs a table's retention at its times, while this process owns the pipeline and until ctx ends.
func (a *App) schedule(ctx context.Context, r *running, entry *config.Table) {
	zone, _ := time.LoadLocation(a.Config.Timezone) // the config has checked it
	times := entry.Retention.Schedule
	for next, owned := times.Next(time.Now().In(zone)), false; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(time.Until(next), time.Second)):
		}
		var start time.Time
		switch was := owned; {
		case !time.Now().Before(next):
			start, next = next, time.Time{}
		case !was && r.Streaming():
			start, owned = a.interrupted(ctx, entry).In(zone), true
		default:
			owned = was && r.Streaming()
		}
		if until, open := times.Open(start, time.Now().In(zone)); open && !start.IsZero() && r.Streaming() {
			if err := a.runScheduled(ctx, r, entry, until); err != nil && ctx.Err() == nil {
				slog.Error("retention failed", "table", entry.Name, "cause", err)
			}
		}
		if !start.IsZero() {
			next = times.Next(time.Now().In(zone))
		}
	}
}

// interrupted returns when the table's last task started, if its process died, and else zero.
func (a *App) interrupted(ctx context.Context, entry *config.Table) time.Time {
	name, _, err := catalog.Resolve(ctx, a.db, entry.Name)
	if err != nil {
		return time.Time{}
	}
	if last, _ := a.tasks().List(ctx, name.String(), 1); len(last) > 0 && last[0].State == task.Stale {
		return last[0].Started
	}
	return time.Time{}
}

func (a *App) runScheduled(ctx context.Context, r *running, entry *config.Table, until time.Time) error {
	r.scheduled.Lock()
	defer r.scheduled.Unlock()
	unlimited := ctx
	if !until.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, until, errWindow)
		defer cancel()
	}
	if err := a.unpaused(ctx, ledger.PauseRetention); err != nil {
		slog.Info("retention is left out this time", "table", entry.Name, "cause", err)
		return nil
	}
	state, err := r.Settle(ctx)
	if err != nil {
		return err
	}
	clock, err := a.db.Clock(ctx, a.Config.Timezone, "")
	if err != nil {
		return err
	}
	request := RetainRequest{Request: task.Request{Scheduled: true}, Tables: []string{entry.Name}, Execute: true}
	result, err := a.plan(ctx, state, clock, request)
	if err != nil || len(result.plans) == 0 {
		return cmp.Or(err, errors.New("its tables are locked"))
	}
	plan := result.plans[0]
	if count(plan.items, retention.Due, retention.Held) == 0 && a.interrupted(ctx, entry).IsZero() {
		return nil
	}
	if !until.IsZero() && count(plan.items, retention.Due) > 0 {
		_ = a.rehearsed(unlimited) // so that a short window cannot cut it off every time; the task reports a failure
	}
	id, err := a.runTask(ctx, r, plan, clock, request)
	for _, item := range plan.items {
		if item.Verdict == retention.Held {
			slog.Warn("held", "task", id, "partition", item.Partition, "cause", item.Reason)
		}
	}
	return err
}

// every runs work at a schedule's times, while this process owns the pipeline and until ctx ends. What fails is tried again after a minute.
func (a *App) every(ctx context.Context, r *running, what string, times *config.Schedule, work func() error) {
	zone, _ := time.LoadLocation(a.Config.Timezone) // the config has checked it
	for next := times.Next(time.Now().In(zone)); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(next)):
		}
		var err error
		if r.Streaming() {
			err = work()
		}
		if next = times.Next(time.Now().In(zone)); err != nil && ctx.Err() == nil {
			slog.Error(what+" failed", "cause", err)
			next = time.Now().Add(min(time.Until(next), time.Minute))
		}
	}
}
