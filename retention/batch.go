package retention

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/proof"
)

// split deletes a batch, and if that fails its halves, so that one entity that is in use keeps no other.
func (d *deletion) split(ctx context.Context, w *wave, ids []pg.TID) error {
	began, err := d.runBatch(ctx, w, ids)
	var busy *pg.BusyError
	switch {
	case err == nil:
		d.failures, d.batch = 0, min(d.batch+d.batch/16+1, d.Block.BatchSize)
		return nil
	case errors.Is(err, proof.ErrUnproven):
		busy = &pg.BusyError{Reason: err.Error()}
	case !began || !errors.As(err, &busy):
		return err
	case busy.Slow:
		d.batch = max(len(ids)/2, 1)
	}
	if d.failures++; d.failures > maxFailures {
		return busy
	}
	if len(ids) == 1 {
		d.left, d.cause = d.left+1, busy
		return nil
	}
	if err := d.split(ctx, w, ids[:len(ids)/2]); err != nil {
		return err
	}
	return d.split(ctx, w, ids[len(ids)/2:])
}

// runBatch is the only place where rows are deleted. It reports whether it got its table's lock.
func (d *deletion) runBatch(ctx context.Context, w *wave, ids []pg.TID) (began bool, err error) {
	leaf := d.item.Leaf
	going, found := proof.Set{leaf: ids}, len(ids)
	err = d.db.Locked(ctx, []pg.Lock{{Table: leaf.Name.SQL(), Mode: pg.RowExclusive}}, func(ctx context.Context, tx pgx.Tx) error {
		began = true
		// A batch is a few rows, whatever the statistics say, and its constraints must not wait for the commit.
		if _, err := tx.Exec(ctx, d.settings()+"; SET LOCAL random_page_cost = 0.1; SET LOCAL plan_cache_mode = force_generic_plan; SET CONSTRAINTS ALL IMMEDIATE"); err != nil {
			return err
		}
		// With nothing tied to them, the rows need no lock before the delete's own.
		stillExpired := " AND " + d.from.expired
		if len(d.downward()) > 0 || d.Block.ChildFirst || len(w.guard) > 0 {
			set, err := d.expired(ctx, tx.Conn(), " AND "+at(d.from.alias(), ids)+" FOR UPDATE OF "+d.from.alias()+" SKIP LOCKED")
			if found, stillExpired = set.Len(), ""; err != nil {
				return err
			}
			if set, err = d.entities(ctx, tx.Conn(), set, true); err != nil {
				return err
			}
			if err := w.guard.check(ctx, tx.Conn(), set); err != nil {
				return err
			}
			if going = d.toDelete(d.item, set); len(going) == 0 {
				return nil
			}
		}
		return w.proof.Redeem(ctx, tx, going, func() error { return d.delete(ctx, tx, going, stillExpired) })
	})
	if err == nil {
		d.left += len(ids) - found
		d.task.Add(int64(found))
		for leaf, ids := range going {
			w.deleted[leaf] += int64(len(ids))
		}
	}
	return began, err
}

// delete takes all the leaves in one statement. Foreign keys are checked at its end, so their order and cycles do not matter.
func (p *Policy) delete(ctx context.Context, tx pgx.Tx, set proof.Set, more string) error {
	var deletes, counts []string
	for i, leaf := range set.Leaves() {
		n := p.node(leaf.Table)
		deletes = append(deletes, fmt.Sprintf("d%d AS (DELETE FROM %s WHERE %s%s RETURNING 1)", i, n.only(leaf), at(n.alias(), set[leaf]), more))
		counts = append(counts, fmt.Sprintf("(SELECT count(*) FROM d%d)", i))
	}
	var deleted int
	err := tx.QueryRow(ctx, "WITH "+strings.Join(deletes, ", ")+" SELECT "+strings.Join(counts, " + "), pgx.QueryExecModeExec).Scan(&deleted)
	if err == nil && deleted != set.Len() {
		return proof.ErrUnproven
	}
	return err
}
