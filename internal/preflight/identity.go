package preflight

import (
	"context"
	"fmt"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Belongs refuses an archive, nil if empty, that is not this source's. Filling
// an empty one quietly would hide that the retired rows are somewhere else.
func Belongs(ctx context.Context, source capture.Source, state *clickhouse.State, identity schema.Source) error {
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
	case state != nil && (state.Catalog.Source.System != identity.System || state.Catalog.Source.Database != identity.Database):
		return problem.New(fmt.Sprintf("this archive mirrors another database than %s", source.DB),
			"point source at that database, or use another data_dir or ClickHouse database for this one")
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

// Gap says why the log cannot be read on from the archive's checkpoint, or returns "".
func Gap(ctx context.Context, source capture.Source, state *clickhouse.State, identity schema.Source) (string, error) {
	if state == nil || len(state.Durable) == 0 {
		return "", nil
	}
	slot, err := source.Slot(ctx)
	if err != nil {
		return "", err
	}
	entry, err := ledger.Read(ctx, source.DB, source.Name)
	if err != nil {
		return "", err
	}
	publications, err := source.Publications(ctx)
	switch gap := checkpoint.Gap(state.Durable.LSN(), slot.Slot); {
	case err != nil || gap != "":
		return gap, err
	case identity.Timeline != state.Catalog.Source.Timeline:
		return fmt.Sprintf("the source is on timeline %d, not %d: it was promoted or recovered", identity.Timeline, state.Catalog.Source.Timeline), nil
	case entry != nil && entry.Beat < state.Beat:
		return "the source is an old copy: it lacks what it had when the archive was last written", nil
	case publications != state.Catalog.Publications:
		return "the publication was dropped or altered", nil
	}
	return "", nil
}

// CurrentGap is Gap for a process that may not be the owner. The owner commits
// before it confirms, so a slot that is merely ahead of an earlier reading is no gap.
func CurrentGap(ctx context.Context, source capture.Source, archive *clickhouse.Archive, state *clickhouse.State, identity schema.Source) (string, error) {
	for {
		gap, err := Gap(ctx, source, state, identity)
		if err != nil || gap == "" {
			return "", err
		}
		newer, err := archive.Load(ctx, state)
		if err != nil || newer == nil || newer.Durable.LSN() == state.Durable.LSN() {
			return gap, err
		}
		state = newer
	}
}
