package app

import (
	"cmp"
	"context"
	"time"

	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/problem"
)

// own takes both halves of the pipeline, which must not be running.
func (a *App) own(ctx context.Context) (*ledger.Owner, error) {
	if err := a.openSource(ctx); err != nil {
		return nil, err
	}
	owner, err := ledger.OwnWhole(ctx, a.db, a.Config.Name)
	if owner == nil {
		return nil, cmp.Or[error](err, problem.New("the pipeline "+a.Config.Name+" is running", "stop `pgsilt run` first"))
	}
	return owner, nil
}

// Suspend archives all that is committed, and then drops the slot and the publications. It keeps all else.
func (a *App) Suspend(ctx context.Context) (*Caught, error) {
	if a.Config.Follows() {
		return nil, problem.Usage("a pipeline that follows another has no slot", "stop it, and suspend "+a.Config.Log())
	}
	owner, err := a.own(ctx)
	if err != nil {
		return nil, err
	}
	owner.Release(ctx)
	began := time.Now()
	state, err := a.archived(ctx)
	if err != nil {
		return nil, err
	}
	suspended, err := a.suspended(ctx)
	if err == nil && !suspended {
		var r *running
		if r, err = a.start(ctx); err == nil {
			state, err = r.Settle(ctx)
			r.stop(&err)
		}
	}
	if err != nil {
		return nil, err
	}
	if owner, err = a.own(ctx); err != nil {
		return nil, err
	}
	defer owner.Release(ctx)
	if err := a.source().Release(ctx, ledger.Suspended); err != nil {
		return nil, err
	}
	// From 18 on, an older version's publication can make the application's updates fail.
	return caught(state, began), a.source().DropPublications(ctx)
}
