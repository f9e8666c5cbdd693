package app

import (
	"context"
	"io"
	"sync"

	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Run mirrors, and runs the schedules, until ctx ends.
func (a *App) Run(ctx context.Context) error {
	r, err := a.start(ctx, true)
	if err != nil {
		return err
	}
	var schedules sync.WaitGroup
	defer schedules.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for i := range a.Config.Tables {
		if entry := &a.Config.Tables[i]; entry.Retention != nil && entry.Retention.Schedule != nil {
			schedules.Go(func() { a.schedule(ctx, r, entry) })
		}
	}
	return r.Wait()
}

// Caught is the outcome of RunOnce.
type Caught struct {
	Tables int    `json:"tables"`
	LSN    string `json:"lsn"`
	// Troubles says which tables, or parts of them, could not be archived.
	Troubles []string `json:"troubles"`
}

// RunOnce returns when all that was committed before it began is archived.
func (a *App) RunOnce(ctx context.Context) (_ *Caught, err error) {
	r, err := a.start(ctx, false)
	if err != nil {
		return nil, err
	}
	defer r.stop(&err)
	state, err := r.Settle(ctx)
	if err != nil {
		return nil, err
	}
	caught := &Caught{LSN: state.Durable.LSN().String(), Troubles: []string{}}
	for _, t := range state.Catalog.Tables {
		if !t.Unlisted {
			caught.Tables++
			caught.Troubles = append(caught.Troubles, troubles(state.Catalog, t)...)
		}
	}
	return caught, nil
}

// Query runs read-only SQL on the archive. It needs no source.
func (a *App) Query(ctx context.Context, sql, format string, w io.Writer) error {
	exists, err := a.startEngine(ctx, false)
	switch {
	case err != nil:
		return err
	case !exists:
		return clickhouse.ErrEmpty
	case a.engine != nil:
		return clickhouse.Query(ctx, a.engine.ReaderURL(), sql, format, w)
	}
	return clickhouse.Query(ctx, a.Config.Archive, sql, format, w)
}
