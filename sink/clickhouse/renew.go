package clickhouse

import (
	"context"
	"errors"
	"fmt"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// ErrOldViews means that the views are an earlier release's, whose answers depend on the reader's settings.
var ErrOldViews = problem.New("the archive's views were made by an earlier pgsilt", "start `pgsilt run`, which makes them again")

// checkViews returns ErrOldViews unless the views in a database, of those that read a store, have settings of their own.
// It looks at the one that is made last for each table.
func checkViews(ctx context.Context, t transport, database, store string) error {
	old, err := texts(ctx, t, fmt.Sprintf(`SELECT name FROM system.tables
		WHERE database = %s AND endsWith(name, '__versions') AND position(comment, %s) > 0 AND position(create_table_query, 'join_use_nulls') = 0`,
		literal(database), literal(" "+store+", ")))
	if len(old) > 0 {
		return ErrOldViews
	}
	return err
}

// RenewViews makes the views again if they are an earlier release's. Unlike Prepare, it is for a process that does not own the pipeline.
func (a *Archive) RenewViews(ctx context.Context) error {
	if err := checkViews(ctx, a.t, a.database, a.store); !errors.Is(err, ErrOldViews) {
		return err
	}
	if err := a.Check(ctx); err != nil {
		return err
	}
	var prepared *State
	for { // The owner may prepare a newer catalog meanwhile, which must have the last word.
		state, err := a.Load(ctx, prepared)
		if err != nil || state == nil || prepared != nil && state.catalogVersion == prepared.catalogVersion {
			return err
		}
		if _, err := a.Prepare(ctx, state.Catalog); err != nil { // the owner records what is refused
			return err
		}
		prepared = state
	}
}
