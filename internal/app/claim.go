package app

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgsilt/pgsilt/internal/embedded"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Two configs in one folder have the same embedded archive unless they say otherwise. The preflight tells them apart
// by their sources, but reading needs no source. So the config that fills the archive leaves a claim beside it.

// claim is this config's.
func (a *App) claim() (embedded.Claim, error) {
	dir, err := filepath.Abs(a.Config.DataDir)
	if err != nil {
		return embedded.Claim{}, err
	}
	file, err := filepath.Abs(a.Config.Path)
	if err != nil {
		return embedded.Claim{}, err
	}
	var claim embedded.Claim
	if source, err := pgconn.ParseConfig(a.Config.Source); err == nil { // opening the source says what is wrong with it
		claim.Source = fmt.Sprintf("%s:%d/%s", source.Host, source.Port, source.Database)
	}
	claim.Config, err = filepath.Rel(dir, file)
	return claim, err
}

// claimArchive records that the archive, if it is embedded, is this config's.
func (a *App) claimArchive() error {
	if a.engine == nil {
		return nil
	}
	claim, err := a.claim()
	if err != nil {
		return err
	}
	return claim.Save(a.Config.DataDir, a.Config.Name)
}

// checkClaim refuses an embedded archive that is another config's. Where the claim does not settle that, the source does.
func (a *App) checkClaim(ctx context.Context, state *clickhouse.State) error {
	if a.engine == nil {
		return nil
	}
	own, err := a.claim()
	if err != nil {
		return err
	}
	claim, err := embedded.ReadClaim(a.Config.DataDir, a.Config.Name)
	if err != nil || claim != nil && (claim.Config == own.Config || claim.Source == own.Source) {
		return err
	}
	same, reached := a.isSourceOf(ctx, state)
	switch {
	case same:
		return nil
	case claim != nil:
		return problem.Usage(
			fmt.Sprintf("the archive in %s mirrors %s, for the config %s", a.Config.DataDir, claim.Source, filepath.Join(a.Config.DataDir, claim.Config)),
			"give this config its own data_dir; or, to read that archive, use that config")
	case reached:
		return problem.Usage(fmt.Sprintf("the archive in %s mirrors another database than %s", a.Config.DataDir, a.db),
			"give this config its own data_dir; or, to read that archive, set source to the address that it was filled from")
	}
	return nil // an earlier release left no claim, and the archive must stay readable when its source is gone
}

// isSourceOf reports whether the source is the database that an archive mirrors, and whether it could be asked.
func (a *App) isSourceOf(ctx context.Context, state *clickhouse.State) (same, reached bool) {
	if a.Offline || a.openSource(ctx) != nil {
		return false, false
	}
	identity, err := a.source().Identify(ctx)
	if err != nil {
		return false, false
	}
	return state.Catalog.Source.SameDatabase(identity), true
}
