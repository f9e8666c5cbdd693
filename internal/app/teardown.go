package app

import (
	"context"
	"fmt"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// TornDown is what Teardown did.
type TornDown struct {
	// Found is false if the source had nothing of the pipeline's.
	Found bool `json:"found"`
	// Kept says why the control schema stays, if it does.
	Kept string `json:"kept,omitempty"`
}

// Teardown removes the slot, the publications and the control schema. It never touches the archive.
func (a *App) Teardown(ctx context.Context) (*TornDown, error) {
	owner, err := a.own(ctx)
	if err != nil {
		return nil, err
	}
	defer owner.Release(ctx)
	// Without an entry, a slot or a publication of this name is someone else's, unless the archive says otherwise.
	entry, err := ledger.Read(ctx, a.db, a.Config.Name)
	if err != nil {
		return nil, err
	}
	result := &TornDown{Found: entry != nil}
	if a.Config.Follows() {
		return result, a.forget(ctx)
	}
	state, unreachable := a.open(ctx)
	if entry == nil {
		if _, foreign := a.gap(ctx, state); state == nil || foreign != nil {
			return result, nil
		}
	} else if result.Kept, err = a.unsaved(ctx, entry, state, unreachable); err != nil {
		return nil, err
	}
	if err := a.source().DropSlot(ctx); err != nil {
		return nil, err
	}
	if err := a.source().DropPublications(ctx); err != nil || result.Kept != "" {
		return result, err
	}
	return result, a.forget(ctx)
}

// unsaved says why the receipts must stay: without one that the archive lacks,
// a later run would take retention's removal for the application's delete.
func (a *App) unsaved(ctx context.Context, entry *ledger.Pipeline, state *clickhouse.State, unreachable error) (string, error) {
	if unreachable == nil && (state == nil || state.Catalog.Archive != entry.Archive) {
		return "", nil // the user is leaving that archive behind
	}
	saved := func(*change.Receipt) bool { return false }
	if unreachable == nil {
		saved, unreachable = a.archive.Receipts(ctx, clickhouse.Durable(&state.Checkpoint))
	}
	missing := 0
	err := ledger.Receipts(ctx, a.db, entry.Archive, func(r *change.Receipt) error {
		if !saved(r) {
			missing++
		}
		return nil
	})
	switch {
	case err != nil || missing == 0:
		return "", err
	case unreachable != nil:
		return fmt.Sprintf("it has %s, and the archive cannot be asked whether it has them too: %v", problem.Count(missing, "receipt"), unreachable), nil
	}
	return fmt.Sprintf("it has %s that the archive lacks; `pgsilt run --once` stores them, then tear down again", problem.Count(missing, "receipt")), nil
}
