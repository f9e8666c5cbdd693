// Package app wires pgsilt together: one method and one result for each thing that users do.
package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/embedded"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/preflight"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/progress"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
	"github.com/pgsilt/pgsilt/sink/jetstream"
)

// DefaultPatience is how long a command waits for a `run` that makes no progress.
const DefaultPatience = 30 * time.Second

// App connects to what a command needs, when it needs it. It is not for concurrent use.
type App struct {
	Config   *config.Config
	Progress *progress.Display
	Patience time.Duration
	// Offline has the commands that can do without the source leave it alone.
	Offline bool

	db      *pg.DB
	engine  *embedded.Server
	archive *clickhouse.Archive
	relay   *jetstream.Relay
}

// Close ends all its connections.
func (a *App) Close() {
	if a.db != nil {
		a.db.Close()
	}
	if a.archive != nil {
		a.archive.Close()
	}
	if a.engine != nil {
		a.engine.Close()
	}
	if a.relay != nil {
		a.relay.Stop()
	}
}

func (a *App) source() capture.Source { return capture.NewSource(a.db, a.Config) }

func (a *App) connect(ctx context.Context, url string) (*pg.DB, error) {
	return pg.Open(ctx, url, a.Config.LockBudget, a.Config.Copy.Workers)
}

func (a *App) openSource(ctx context.Context) (err error) {
	if a.db == nil {
		a.db, err = pg.OpenPair(ctx, a.Config.Source, a.Config.RemovalSource, a.Config.LockBudget, a.Config.Copy.Workers)
		a.relay = jetstream.New(a.Config)
	}
	return err
}

// startEngine joins the embedded server, if that is the archive. It reports
// false if that was never made and create is not set.
func (a *App) startEngine(ctx context.Context, create bool) (exists bool, err error) {
	if a.Config.Archive != "" || a.engine != nil {
		return true, nil
	}
	if !create && !embedded.Exists(a.Config.DataDir) {
		return false, nil
	}
	a.engine, err = embedded.Start(ctx, a.Config.DataDir, embedded.Readers{Pipeline: a.Config.Name, Roles: a.Config.Roles()})
	return err == nil, err
}

// openArchive leaves a.archive nil if it is embedded, was never made, and create is not set.
func (a *App) openArchive(ctx context.Context, create bool) error {
	exists, err := a.startEngine(ctx, create)
	if !exists || a.archive != nil {
		return err
	}
	url := a.Config.Archive
	if a.engine != nil {
		url = a.engine.URL()
	}
	if a.archive, err = clickhouse.Open(ctx, url, a.Config); err != nil && a.engine != nil && ctx.Err() == nil {
		return fmt.Errorf("the embedded ClickHouse in %s does not answer (%w); see whether its process is stopped", a.Config.DataDir, cmp.Or(errors.Unwrap(err), err))
	}
	if err == nil && a.engine != nil {
		a.renewForReaders(ctx)
	}
	return err
}

// open connects to both sides and changes neither. The state is nil if the archive is empty.
func (a *App) open(ctx context.Context) (*clickhouse.State, error) {
	if err := a.openSource(ctx); err != nil {
		return nil, err
	}
	if err := a.openArchive(ctx, false); err != nil || a.archive == nil {
		return nil, err
	}
	return a.archive.Load(ctx, nil)
}

// Check is the read-only preflight.
func (a *App) Check(ctx context.Context) (*preflight.Report, error) {
	if _, err := a.open(ctx); err != nil {
		return nil, err
	}
	return preflight.Check(ctx, a.db, a.archive, a.relay, a.Config)
}

// Survey is Check with what need not keep a pipeline from starting: the first copy's cost, and pg_partman's retention.
func (a *App) Survey(ctx context.Context) (*preflight.Report, error) {
	report, err := a.Check(ctx)
	if err != nil {
		return nil, err
	}
	state, _ := a.open(ctx) // the report tells if it cannot be read
	a.checkPlaces(ctx, report, state)
	tables, err := a.describe(ctx, state)
	if err != nil {
		return nil, err
	}
	if err := a.checkArchiveGrants(ctx, report); err != nil {
		return nil, err
	}
	if err := report.Partman(ctx, a.db, tables); err != nil {
		return nil, err
	}
	return report, report.Estimating(ctx, a.db, a.Config, tables, state)
}

// Grants returns the SQL that lets a role, or with "" the source's, do the whole job.
func (a *App) Grants(ctx context.Context, role string) (string, error) {
	if err := a.openSource(ctx); err != nil {
		return "", err
	}
	return preflight.Grants(ctx, a.db, a.Config, role)
}

// archived returns the archive's state, and needs no source.
func (a *App) archived(ctx context.Context) (state *clickhouse.State, err error) {
	if err = a.openArchive(ctx, false); err == nil && a.archive != nil {
		state, err = a.archive.Load(ctx, nil)
	}
	if err == nil && state == nil {
		err = clickhouse.ErrEmpty
	}
	if err != nil {
		return nil, err
	}
	return state, a.checkClaim(ctx, state)
}

// describe returns all the tables that the config names.
func (a *App) describe(ctx context.Context, state *clickhouse.State) ([]*catalog.Table, error) {
	var known *schema.Catalog
	if state != nil {
		known = state.Catalog
	}
	return catalog.Describe(ctx, a.db, a.Config, known)
}

// choose returns the named tables, or with no names all of them.
func (a *App) choose(ctx context.Context, all []*catalog.Table, names []string) ([]*catalog.Table, error) {
	if len(names) == 0 {
		return all, nil
	}
	var chosen []*catalog.Table
	for _, text := range names {
		name, _, err := catalog.Resolve(ctx, a.db, text)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(all, func(t *catalog.Table) bool { return t.Name == name })
		if i < 0 {
			return nil, problem.Usage(fmt.Sprintf("%s is not among the config's tables", name), "name one that `pgsilt status` lists")
		}
		if !slices.Contains(chosen, all[i]) {
			chosen = append(chosen, all[i])
		}
	}
	return chosen, nil
}
