package retention

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/progress"
	"github.com/pgsilt/pgsilt/internal/proof"
)

// Rows are proven a wave at a time, which spreads the cost of asking the archive,
// and deleted a batch at a time, which keeps each transaction within the lock budget.
const (
	waveRows = 200_000
	// Up to listRows expired rows are listed at once. Any more, and the leaf is walked listBlocks at a time.
	listRows, listBlocks = 2_000_000, 1 << 14
	// maxFailures is how many batches in a row may fail. It is enough to halve the largest down to one row, twice.
	maxFailures = 40
)

// deletion deletes one leaf's expired rows, each with all that goes with it.
type deletion struct {
	*run
	item *Item
	from *node
	task *progress.Task
	// wave and batch are how many of the leaf's rows each takes now.
	wave, batch int

	// left counts the rows that this pass has not removed, and cause is why the last of them stayed.
	left     int
	cause    error
	failures int
}

func (r *run) deleteRows(ctx context.Context, item *Item) error {
	d := &deletion{run: r, item: item, from: r.node(item.Leaf.Table), batch: r.Block.BatchSize, wave: 8 * r.Block.BatchSize}
	d.task = r.sides.Progress.Start("deleting from "+item.Partition, progress.Rows, item.Expired)
	defer d.task.Done()
	return pg.Persist(ctx, r.Block.Retries, item.Partition, func() error {
		// A row may also be missed because it was updated, or went as another's child. Another pass shows which.
		for range 2 {
			d.left, d.cause, d.failures = 0, nil, 0
			if err := d.pass(ctx); err != nil || d.left == 0 {
				return err
			}
			if d.cause != nil {
				break
			}
		}
		return &pg.BusyError{Reason: fmt.Sprintf("%s of it could not be deleted yet: %s", problem.Count(d.left, "expired row"),
			pg.Message(cmp.Or(d.cause, errInUse)))}
	})
}

var errInUse = errors.New("another session is using the same rows")

func (d *deletion) pass(ctx context.Context) error {
	ids, err := d.list(ctx, fmt.Sprint(" LIMIT ", listRows))
	if err != nil || len(ids) < listRows {
		return cmp.Or(err, d.waves(ctx, ids))
	}
	var blocks uint64
	err = d.db.QueryRow(ctx, `SELECT pg_relation_size($1::oid) / current_setting('block_size')::int`, d.item.Leaf.OID).Scan(&blocks)
	for low := uint64(0); low < blocks && err == nil; low += listBlocks {
		if ids, err = d.list(ctx, fmt.Sprintf(" AND %s.ctid >= '(%d,0)' AND %[1]s.ctid < '(%[3]d,0)'", d.from.alias(), low, low+listBlocks)); err == nil {
			err = d.waves(ctx, ids)
		}
	}
	return err
}

func (d *deletion) list(ctx context.Context, more string) (ids []pg.TID, err error) {
	err = d.look(ctx, 0, func(ctx context.Context, conn *pgx.Conn) error {
		rows, err := d.expired(ctx, conn, more)
		ids = rows[d.item.Leaf]
		return err
	})
	if err != nil {
		return nil, err
	}
	return ids, nil
}

// expired finds the leaf's expired rows. More continues the query's WHERE.
func (d *deletion) expired(ctx context.Context, conn *pgx.Conn, more string) (proof.Set, error) {
	rows := proof.Set{}
	return rows, d.from.find(ctx, conn, rows, d.from.alias(), d.from.only(d.item.Leaf)+" WHERE "+d.from.expired+more)
}

func (d *deletion) waves(ctx context.Context, ids []pg.TID) error {
	for len(ids) > 0 {
		if err := d.awaitReplicas(ctx); err != nil {
			return err
		}
		taken, err := d.runWave(ctx, ids[:min(len(ids), d.wave)])
		var refusal *proof.Refusal
		if err = busyIfLocked(err); pg.Busy(err) || errors.As(err, &refusal) && refusal.Outdated {
			d.left, d.cause = d.left+len(ids)-taken, err
			return nil
		}
		if ids = ids[taken:]; err != nil {
			return err
		}
	}
	return nil
}

// wave is rows that have been proven, with what a batch of them must be checked against.
type wave struct {
	proof *proof.RowProof
	guard guard
	// deleted counts, by leaf, the rows that have gone.
	deleted map[*catalog.Leaf]int64
}

// runWave returns how many of the ids it has dealt with.
func (d *deletion) runWave(ctx context.Context, ids []pg.TID) (taken int, err error) {
	moment, err := d.sides.Moment(ctx, d.CatchUp)
	if err != nil {
		return 0, err
	}
	defer moment.Close()
	w, set := &wave{deleted: map[*catalog.Leaf]int64{}}, proof.Set{}
	err = moment.Snapshot.Read(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		if _, err := conn.Exec(ctx, d.settings()); err != nil {
			return err
		}
		if set, err = d.expired(ctx, conn, " AND "+at(d.from.alias(), ids)); err != nil {
			return err
		}
		if set, err = d.entities(ctx, conn, set, false); err != nil {
			return err
		}
		if w.guard, err = d.newGuard(ctx, conn, set); err != nil {
			return err
		}
		going := d.toDelete(d.item, set)
		return cmp.Or(w.guard.check(ctx, conn, set), d.checkTriggers(ctx, conn, going), d.checkHolds(ctx, conn, going.Leaves()))
	})
	if err != nil {
		return 0, err
	}
	d.wave = min(max(len(ids)*waveRows/(set.Len()+1), 1), 8*d.wave, waveRows)
	going := d.toDelete(d.item, set)
	if w.proof, err = moment.ProveRows(ctx, going); err != nil {
		return 0, err
	}
	if err := d.expectRebuild(ctx, going); err != nil {
		return 0, err
	}
	for taken < len(ids) && err == nil && (taken == 0 || !moment.Old()) {
		batch := ids[taken:min(len(ids), taken+d.batch)]
		if err = d.split(ctx, w, batch); err == nil {
			taken += len(batch)
		}
	}
	return taken, cmp.Or(d.thinned(ctx, w.deleted), err)
}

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
		if _, err := tx.Exec(ctx, d.settings()+"; SET LOCAL random_page_cost = 0.1; SET CONSTRAINTS ALL IMMEDIATE"); err != nil {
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
