package app

import (
	"cmp"
	"context"
	"sync"

	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pipeline"
	"github.com/pgsilt/pgsilt/internal/proof"
)

// running is the pipeline, kept current by this process or another.
type running struct {
	*pipeline.Keeper
	sides *proof.Sides
	// scheduled has scheduled tasks take turns, so that many tables do not load the source at once.
	scheduled sync.Mutex
}

// start keeps the pipeline current for a command other than run.
func (a *App) start(ctx context.Context) (*running, error) {
	return a.startWith(ctx, pipeline.Options{})
}

func (a *App) startWith(ctx context.Context, options pipeline.Options) (*running, error) {
	if err := a.ready(ctx); err != nil {
		return nil, err
	}
	if suspended, err := a.suspended(ctx); suspended || err != nil {
		return nil, cmp.Or[error](err, pipeline.ErrSuspended)
	}
	if err := a.unpaused(ctx, ledger.PauseMirroring); err != nil {
		return nil, err
	}
	return a.keep(ctx, a.carry(ctx, false), options), nil
}

func (a *App) suspended(ctx context.Context) (bool, error) {
	entry, err := ledger.Read(ctx, a.db, a.Config.Log())
	return entry != nil && entry.Released == ledger.Suspended, err
}

// ready refuses a pipeline that fails the preflight, before anything is changed.
func (a *App) ready(ctx context.Context) error {
	report, err := a.Check(ctx)
	if err == nil {
		err = report.Err()
	}
	if err != nil {
		return err
	}
	if err := a.openArchive(ctx, true); err != nil {
		return err
	}
	return a.claimArchive()
}

// equipped adds to a command's options what every half of the pipeline needs.
func (a *App) equipped(options pipeline.Options) pipeline.Options {
	options.Resumes, options.Patience, options.Relay = a.Config.IsRun && !options.ForReader, cmp.Or(a.Patience, DefaultPatience), a.relay
	if a.engine != nil {
		options.Revive = a.engine.Ensure
	}
	return options
}

// carry starts the capture half, or returns nil if the pipeline has none.
func (a *App) carry(ctx context.Context, forever bool) *pipeline.Carrier {
	if a.relay == nil || a.Config.Follows() {
		return nil
	}
	return pipeline.Carry(ctx, a.db, a.Config, a.Progress, a.equipped(pipeline.Options{Forever: forever}))
}

func (a *App) keep(ctx context.Context, carrier *pipeline.Carrier, options pipeline.Options) *running {
	sides := proof.NewSides(a.db, a.archive, a.Config, a.Progress)
	return &running{Keeper: pipeline.Start(ctx, sides, carrier, a.equipped(options)), sides: sides}
}

// stop closes the keeper, and adds its failure to *err unless that already tells of one.
func (r *running) stop(err *error) {
	closed := r.Close()
	*err = cmp.Or(*err, closed)
}
