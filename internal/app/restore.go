package app

import (
	"cmp"
	"context"
	"slices"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/restore"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Restore plans a restore to the database at to, or to the source if that is
// "". Only with Execute does it change anything. It returns a plan beside an
// error if the rows were written and only the archive has yet to follow.
func (a *App) Restore(ctx context.Context, to string, request restore.Request) (plan *restore.Plan, err error) {
	r, err := a.restorer(ctx, to)
	if err != nil {
		return nil, err
	}
	defer r.Target.Close()
	if err := r.Check(ctx, request); err != nil { // so that a mistake changes nothing
		return nil, err
	}
	if !request.Execute {
		return r.Plan(ctx, request)
	}
	if r.Settle == nil {
		return r.Run(ctx, request, func() error { return nil })
	}
	pipeline, err := a.start(ctx)
	if err != nil {
		return nil, err
	}
	defer pipeline.stop(&err)
	r.Settle = func(ctx context.Context) (err error) {
		r.State, err = pipeline.Settle(ctx)
		return err
	}
	if err := r.Settle(ctx); err != nil {
		return nil, err
	}
	tables, err := r.Tables(request)
	if err != nil {
		return nil, err
	}
	if request.Into != "" {
		into, _, err := catalog.Resolve(ctx, r.Target, request.Into)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(tables, func(t *schema.Table) bool { return t.InSource() == into }) {
			return r.Run(ctx, request, pipeline.Close)
		}
	}
	if a.Config.Follows() {
		return nil, problem.Usage("a pipeline that follows another cannot restore into the mirrored table, as the other archive would double the rows",
			"restore with the config of "+a.Config.Log()+", or --into a new table")
	}
	// The lease keeps retention away, and a second restore from putting back the same rows.
	var resources []string
	for _, t := range tables {
		resources = append(resources, t.Name.String())
	}
	err = a.leased(ctx, "restore", resources, func(ctx context.Context) (err error) {
		if err = r.Settle(ctx); err == nil {
			plan, err = r.Run(ctx, request, pipeline.Close)
		}
		return err
	})
	return plan, err
}

func (a *App) restorer(ctx context.Context, to string) (r *restore.Restorer, err error) {
	state, err := a.archived(ctx)
	if err != nil {
		return nil, err
	}
	r = &restore.Restorer{Archive: a.archive, State: state, Config: a.Config, Progress: a.Progress}
	if r.Target, err = a.connect(ctx, cmp.Or(to, a.Config.RemovalSource, a.Config.Source)); err != nil {
		return nil, err
	}
	mirrored, err := a.mirrors(ctx, r.Target, r.State)
	if err != nil {
		r.Target.Close()
		return nil, err
	}
	if mirrored {
		r.Settle = func(context.Context) error { return nil } // a plan waits for nothing
	}
	return r, nil
}

// mirrors reports whether the archive is fed from db, and not from what db is a copy of.
func (a *App) mirrors(ctx context.Context, db *pg.DB, state *clickhouse.State) (bool, error) {
	entry, err := ledger.Read(ctx, db, a.Config.Name)
	if err != nil || entry == nil || entry.Archive != state.Catalog.Archive {
		return false, err
	}
	var database schema.OID
	if err := db.QueryRow(ctx, `SELECT oid FROM pg_database WHERE datname = current_database()`).Scan(&database); err != nil {
		return false, err
	}
	then := state.Catalog.Source
	// The config's source counts even if it is not the archive's, so that the pipeline refuses it and says why.
	if a.openSource(ctx) == nil && db.Started == a.db.Started {
		return database == then.Database || db.Config().ConnConfig.Database == a.db.Config().ConnConfig.Database, nil
	}
	if then.Address != "" {
		return database == then.Database && (db.Address() == then.Address || db.Started == then.Started), nil
	}
	slot, err := capture.NewSource(db, a.Config).Slot(ctx) // format 1 did not record the address
	return slot.Exists && !slot.Foreign, err
}
