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

// A physical copy of the source, such as one for staging, has the source's identity and control schema.
// Mending the archive to match it would overwrite production's rows with the copy's, so only the operator may ask for that.

// Admit refuses a source that is not the archive's, or that may be a copy of it.
// Otherwise it says why the log does not go on from the checkpoint, or returns "". The state is nil if the archive is empty.
func Admit(ctx context.Context, source capture.Source, c *config.Config, archive *clickhouse.Archive, state *clickhouse.State, now capture.Origin) (string, error) {
	if state == nil && archive != nil {
		if err := archive.RefuseHalfRestored(ctx); err != nil {
			return "", err
		}
	}
	if err := belongs(ctx, source, c, state, now.Source); err != nil {
		return "", err
	}
	if state == nil || len(state.Durable) == 0 {
		return "", nil
	}
	gap, err := currentGap(ctx, source, archive, state, now, c.Relay != nil)
	if err != nil || adopting(source, c, now.Source) {
		return gap, err
	}
	if err := checkAddress(ctx, source, c, state.Catalog.Source, now.Source, gap); err != nil {
		return "", err
	}
	if gap == "" {
		return "", nil
	}
	return gap, checkReceipts(ctx, source, archive, state, now.Source)
}

// adopting reports whether --adopt-source applies. It is meant for the server that was there when the command began, and for no later one.
func adopting(source capture.Source, c *config.Config, now schema.Source) bool {
	return c.AdoptSource && now.Started == source.DB.Started
}

const adoptFix = "if it is to take the source's place, start once with `pgsilt run --adopt-source`; " +
	"otherwise point source at the real one, and give a copy an archive of its own"

// checkAddress refuses a server at a new address, unless its slot shows that it is the same one moved, or its promoted standby.
func checkAddress(ctx context.Context, source capture.Source, c *config.Config, then, now schema.Source, gap string) error {
	if now.Address == then.Address || now.Started == then.Started {
		return nil
	}
	if then.Address == "" { // format 1 did not record it
		if c.IsRun || gap == "" {
			return nil
		}
		return problem.New(fmt.Sprintf("%s may be a copy of the source: %s", source.DB, gap), "if it is the source, start `pgsilt run` once")
	}
	slot, err := source.Slot(ctx)
	if err != nil {
		return err
	}
	cause := fmt.Sprintf("the source was at %s, and the server at %s may be a copy of it", then.Address, now.Address)
	promoted := slot.Failover && !slot.Lost && now.Timeline > then.Timeline
	switch {
	case gap != "" && !promoted:
		return problem.New(cause+": "+gap, adoptFix)
	case !c.IsRun:
		return problem.New(cause, "if the source has moved there, start `pgsilt run` once; otherwise point source at the real one")
	}
	return nil
}

// checkReceipts refuses a server that lacks removals or restores which the archive has seen.
func checkReceipts(ctx context.Context, source capture.Source, archive *clickhouse.Archive, state *clickhouse.State, now schema.Source) error {
	// A server that went back in time lacks the latest ones first.
	latest, err := archive.StandingReceipts(ctx, clickhouse.Durable(&state.Checkpoint), 100)
	if err != nil || len(latest) == 0 {
		return err
	}
	entry, err := ledger.Read(ctx, source.DB, source.Log)
	if err != nil {
		return err
	}
	var lacking bool
	if entry != nil {
		lacking, err = ledger.LacksAny(ctx, source.DB, latest, entry.Since)
	} else {
		lacking, err = wentBack(ctx, source, state, now) // if not, a teardown took them
	}
	if err != nil || !lacking {
		return err
	}
	return problem.New(fmt.Sprintf("%s lacks receipts that the archive has, so it is an older copy of the source", source.DB), adoptFix)
}

func wentBack(ctx context.Context, source capture.Source, state *clickhouse.State, now schema.Source) (bool, error) {
	head, err := source.Head(ctx)
	return now.Timeline != state.Catalog.Source.Timeline || head < state.Durable.LSN(), err
}
