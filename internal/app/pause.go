package app

import (
	"cmp"
	"context"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/problem"
)

// Pause pauses retention, or mirroring too, in every process until it is called with "".
func (a *App) Pause(ctx context.Context, what ledger.Pause) error {
	if err := a.openSource(ctx); err != nil {
		return err
	}
	if entry, err := ledger.Read(ctx, a.db, a.Config.Name); entry == nil {
		return cmp.Or[error](err, problem.New("the pipeline has never run", "start it with `pgsilt run`"))
	}
	if err := ledger.SetPaused(ctx, a.db, a.Config.Name, what); err != nil || what != ledger.PauseMirroring {
		return err
	}
	_, err := a.source().Mark(ctx, change.Request{Pause: true})
	return err
}

// unpaused fails if some work is paused.
func (a *App) unpaused(ctx context.Context, work ledger.Pause) error {
	paused, err := ledger.Paused(ctx, a.db, a.Config.Name)
	if paused == work || paused == ledger.PauseMirroring {
		return problem.New(string(paused)+" is paused", "run `pgsilt resume`")
	}
	return err
}
