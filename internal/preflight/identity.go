package preflight

import (
	"context"
	"fmt"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// belongs refuses an archive, nil if empty, that is not this source's. Filling
// an empty one quietly would hide that the retired rows are somewhere else.
func belongs(ctx context.Context, source capture.Source, c *config.Config, state *clickhouse.State, identity schema.Source) error {
	entry, err := ledger.Read(ctx, source.DB, source.Name)
	if err != nil {
		return err
	}
	const fix = "point archive or data_dir at the pipeline's own archive; or, to start over without the rows that it alone holds, run `pgsilt teardown`"
	switch {
	case entry != nil && state == nil:
		return problem.New(fmt.Sprintf("the pipeline %s has an archive, but this one is empty", source.Name), fix)
	case entry != nil && entry.Archive != state.Catalog.Archive:
		return problem.New(fmt.Sprintf("the pipeline %s has an archive, but this is another one", source.Name), fix)
	case state != nil && !state.Catalog.Source.SameDatabase(identity) && !adopting(source, c, identity):
		return OtherDatabase("this archive", source)
	case c.Follows():
		leader, err := ledger.Read(ctx, source.DB, source.Log)
		if err == nil && leader == nil {
			return problem.New(fmt.Sprintf("%s has no pipeline %s to follow", source.DB, source.Log), "run that first, or correct follow under relay")
		}
		return err
	}
	slot, err := source.Slot(ctx)
	if err != nil {
		return err
	}
	publications, err := source.Publications(ctx)
	switch {
	case err != nil:
		return err
	case slot.Foreign || slot.Exists && entry == nil && state == nil:
		return problem.New(fmt.Sprintf("a replication slot named %s exists and is not this pipeline's", source.Name),
			fmt.Sprintf("set another `name:`; or, if nothing uses it, SELECT pg_drop_replication_slot('%s');", source.Name))
	case publications != "" && entry == nil && state == nil:
		return problem.New(fmt.Sprintf("a publication named %s exists and is not this pipeline's", source.Name),
			"set another `name:`; or, if nothing uses it, drop it")
	}
	return nil
}

// OtherDatabase refuses a source that is not the one that something was filled from.
func OtherDatabase(what string, source capture.Source) error {
	return problem.New(fmt.Sprintf("%s mirrors another database than %s", what, source.DB),
		"if it is the same data after an upgrade or a dump and restore, start once with `pgsilt run --adopt-source`; "+
			"otherwise point source at that database, or give this one its own archive")
}
