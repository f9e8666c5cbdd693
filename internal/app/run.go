package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pipeline"
	"github.com/pgsilt/pgsilt/internal/preflight"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Role is which half of a pipeline with a relay a process runs. The zero value is both.
type Role string

// The roles.
const (
	Capture Role = "capture"
	Apply   Role = "apply"
)

// begin checks the role, and guards the source's disk until ctx ends or stop is called.
func (a *App) begin(ctx context.Context, role Role) (stop func(), err error) {
	switch {
	case role != "" && role != Capture && role != Apply:
		return nil, problem.Usage(fmt.Sprintf("--role cannot be %q", role), "write capture or apply, or leave it out to run both")
	case role != "" && a.Config.Relay == nil:
		return nil, problem.Usage("--role needs a relay between the halves", "add `relay: {url: nats://...}` to the config, or leave out --role")
	case role == Capture && a.Config.Follows():
		return nil, problem.Usage("a pipeline that follows another captures nothing", "leave out --role")
	}
	if err := a.openSource(ctx); err != nil {
		return nil, err
	}
	return pipeline.Guard(ctx, a.source(), a.Config.MaxWALHeld), nil
}

// ReadyFor refuses a pipeline whose half fails the preflight.
func (a *App) ReadyFor(ctx context.Context, role Role) error {
	if err := a.openSource(ctx); err != nil {
		return err
	}
	if role != Capture {
		return a.ready(ctx)
	}
	report, err := preflight.CheckCapture(ctx, a.db, a.relay, a.Config)
	if err != nil {
		return err
	}
	return report.Err()
}

// Run mirrors, and runs the schedules, until ctx ends.
func (a *App) Run(ctx context.Context, role Role) (err error) {
	unguard, err := a.awaitSource(ctx, role)
	switch {
	case errors.Is(ctx.Err(), context.Canceled) && err != nil:
		return nil
	case err != nil:
		return err
	}
	defer unguard()
	var carrier *pipeline.Carrier
	carry := func() {
		if carrier == nil && role != Apply {
			carrier = a.carry(ctx, true)
		}
	}
	defer func() {
		if carrier != nil {
			closed := carrier.Close()
			err = cmp.Or(err, closed)
		}
	}()
	switch err := a.awaitReady(ctx, role, carry); {
	case errors.Is(ctx.Err(), context.Canceled):
		return nil
	case err != nil:
		return err
	}
	if carry(); role == Capture {
		return carrier.Wait()
	}
	r := a.keep(ctx, carrier, pipeline.Options{Forever: true})
	var schedules sync.WaitGroup
	defer schedules.Wait()
	scheduling, stop := context.WithCancel(ctx)
	defer stop()
	for i := range a.Config.Tables {
		if entry := &a.Config.Tables[i]; entry.Retention != nil && entry.Retention.Schedule != nil {
			schedules.Go(func() { a.schedule(scheduling, r, entry) })
		}
	}
	if a.Config.Publish != nil {
		schedules.Go(func() { a.keepPublishing(scheduling, r) })
	}
	if a.awaitsBackup() {
		schedules.Go(func() {
			a.every(scheduling, r, "the backup", a.Config.Backup.Schedule, func() error { _, err := a.Backup(scheduling, "", false); return err })
		})
	}
	if slices.ContainsFunc(a.Config.Tables, func(t config.Table) bool { return t.Limited() }) {
		schedules.Go(func() {
			a.every(scheduling, r, "pruning", a.Config.Prune, func() error { _, err := a.Prune(scheduling, nil, "", true); return err })
		})
	}
	return r.Wait()
}

// lasting reports whether waiting cannot end an error.
func lasting(err error) bool {
	p, ok := errors.AsType[*problem.Problem](err)
	return ok && !p.Outage
}

// awaitSource is begin, and waits out a source that is down if the pipeline has run before. Meanwhile the embedded archive serves its readers.
func (a *App) awaitSource(ctx context.Context, role Role) (stop func(), err error) {
	for pause := pipeline.Pauses(); ; {
		stop, err := a.begin(ctx, role)
		if err == nil || lasting(err) || ctx.Err() != nil {
			return stop, err
		}
		if role != Capture {
			_, unread := a.archived(ctx)
			if errors.Is(unread, clickhouse.ErrEmpty) { // it has never run, so the address is more likely wrong
				return nil, err
			}
			if unread != nil {
				slog.Error("cannot read the archive", "cause", unread)
			}
		}
		a.backOff(ctx, "the pipeline cannot start", err, pause.NextBackOff())
	}
}

// backOff logs an error and waits, and then restarts the embedded archive if that has died.
func (a *App) backOff(ctx context.Context, message string, err error, wait time.Duration) {
	slog.Error(message, "cause", err, "retry_in", wait.Round(time.Millisecond))
	select {
	case <-ctx.Done():
	case <-time.After(wait):
		if a.engine != nil {
			_ = a.engine.Ensure(ctx) // the next attempt tells
		}
	}
}

// awaitReady waits out a source that is down, and an archive or a relay too if the pipeline has run before. It calls meanwhile when it has to.
func (a *App) awaitReady(ctx context.Context, role Role, meanwhile func()) error {
	for pause := pipeline.Pauses(); ctx.Err() == nil; {
		err := a.ReadyFor(ctx, role)
		if err == nil || ctx.Err() != nil {
			return err
		}
		entry, unreachable := ledger.Read(ctx, a.db, a.Config.Name)
		if unreachable == nil && (entry == nil || problem.Is(err)) || lasting(unreachable) {
			return err
		}
		if entry != nil {
			meanwhile()
		}
		if entry != nil && role != Capture {
			_ = ledger.Apply.SetError(ctx, a.db, a.Config.Name, err.Error()) // the source may be what failed
		}
		a.backOff(ctx, "the pipeline cannot start", err, pause.NextBackOff())
	}
	return ctx.Err()
}

// Caught is the outcome of RunOnce.
type Caught struct {
	Tables int    `json:"tables"`
	LSN    string `json:"lsn"`
	// Troubles says which tables, or parts of them, could not be archived, and which retired rows have turned out to be lost.
	Troubles []string `json:"troubles"`
	// Unpublished says why NATS does not have all that the archive has.
	Unpublished string `json:"unpublished,omitempty"`
}

// RunOnce returns when all that was committed before it began is archived or, for capture, in the relay.
func (a *App) RunOnce(ctx context.Context, role Role) (_ *Caught, err error) {
	began := time.Now()
	unguard, err := a.begin(ctx, role)
	if err != nil {
		return nil, err
	}
	defer unguard()
	if err := a.ReadyFor(ctx, role); err != nil {
		return nil, err
	}
	if role == Capture {
		return a.captureOnce(ctx)
	}
	if err := a.unpaused(ctx, ledger.PauseMirroring); err != nil {
		return nil, err
	}
	var carrier *pipeline.Carrier
	if role != Apply {
		carrier = a.carry(ctx, false)
	}
	r := a.keep(ctx, carrier, pipeline.Options{})
	defer r.stop(&err)
	state, err := r.Settle(ctx)
	if err != nil {
		return nil, err
	}
	c := caught(state, began)
	if a.Config.Publish != nil && r.Streaming() {
		if err := a.publish(ctx, true, r.Streaming); err != nil {
			c.Unpublished = err.Error()
		}
	}
	return c, r.Drain(ctx)
}

func caught(state *clickhouse.State, began time.Time) *Caught {
	c := &Caught{LSN: state.Durable.LSN().String(), Troubles: []string{}}
	for _, t := range state.Catalog.Tables {
		if !t.Unlisted {
			c.Tables++
			c.Troubles = append(c.Troubles, troubles(state.Catalog, t)...)
		}
	}
	for _, loss := range state.Catalog.Losses {
		if loss.Found.After(began) {
			c.Troubles = append(c.Troubles, loss.Cause)
		}
	}
	return c
}

func (a *App) captureOnce(ctx context.Context) (*Caught, error) {
	if entry, err := ledger.Read(ctx, a.db, a.Config.Name); entry == nil {
		return nil, cmp.Or[error](err, problem.New("the pipeline has no archive yet", "start `pgsilt run --role capture` and `pgsilt run --role apply`, or run both in one"))
	}
	carrier := a.carry(ctx, false)
	lsn, err := carrier.CatchUp(ctx)
	closed := carrier.Close()
	return &Caught{LSN: lsn.String(), Troubles: []string{}}, cmp.Or(closed, err)
}
