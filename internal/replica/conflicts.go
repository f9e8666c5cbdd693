package replica

import (
	"context"
	"errors"
	"fmt"

	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/pgwrite"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// conflicts is those of one table in one batch.
type conflicts struct {
	table      schema.Name
	resolution config.Resolution
	found      []pgwrite.Conflict
}

func (c *conflicts) record(ctx context.Context, q pg.Querier) error {
	var changes, sources, targets []string
	for _, one := range c.found {
		changes, sources, targets = append(changes, one.Change), append(sources, string(one.Source)), append(targets, string(one.Target))
	}
	// One that stops the replica is met again by each run until it is mended.
	_, err := q.Exec(ctx, `
		INSERT INTO pgsilt_replica.conflicts (table_name, resolution, change, source_row, target_row)
		SELECT $1, $2, change, source::json, nullif(target, '')::json FROM (
			SELECT * FROM unnest($3::text[], $4::text[], $5::text[]) u(change, source, target) EXCEPT ALL
			SELECT change, source_row::text, coalesce(target_row::text, '') FROM pgsilt_replica.conflicts WHERE $2 = 'stop' AND resolution = $2 AND table_name = $1) fresh`,
		c.table.String(), string(c.resolution), changes, sources, targets)
	return err
}

// ErrStopped is in the error for a conflict under `on_conflict: stop`.
var ErrStopped = errors.New("conflict")

// report records conflicts whose step has been rolled back, and returns them as an error.
func (c *conflicts) report(ctx context.Context, q pg.Querier) error {
	if err := c.record(ctx, q); err != nil {
		return err
	}
	return fmt.Errorf("%w: %w", ErrStopped, problem.New(
		fmt.Sprintf("%s of %s at the target is not as the source had it, so nothing more was written", problem.Count(len(c.found), "row"), c.table),
		"see pgsilt_replica.conflicts there; make each row as source_row has it, or run once with --on-conflict source_wins or target_wins"))
}
