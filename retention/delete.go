package retention

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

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
	waveRows, waveBatches = 100_000, 200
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
	if err != nil {
		return err
	}
	if len(ids) < listRows {
		return d.waves(ctx, ids)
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

// wave is rows that have been proven, with what a batch of them must be checked against.
type wave struct {
	moment *proof.Moment
	ids    []pg.TID
	proof  *proof.RowProof
	guard  guard
	// deleted counts, by leaf, the rows that have gone.
	deleted map[*catalog.Leaf]int64
}

// waves proves each wave while the one before it is being deleted.
func (d *deletion) waves(ctx context.Context, ids []pg.TID) error {
	var (
		proving errgroup.Group
		next    *wave
	)
	ctx, stop := context.WithCancel(ctx)
	defer func() {
		stop()
		if _ = proving.Wait(); next != nil { // its error is of no more interest
			next.moment.Close()
		}
	}()
	size := 0 // of the wave that is being proven
	begin := func() {
		size = min(len(ids), d.wave)
		some := ids[:size]
		proving.Go(func() (err error) {
			next, err = d.prove(ctx, some)
			return err
		})
	}
	var err error
	for len(ids) > 0 && err == nil {
		if size == 0 {
			begin()
		}
		if err = proving.Wait(); err != nil {
			break
		}
		w := next
		d.left += max(size-len(w.ids), 0)
		// Which parents lose their last child is known only once the wave before has gone.
		if next, ids, size = nil, ids[size:], 0; len(ids) > 0 && !d.Block.ChildFirst {
			begin()
		}
		err = d.deleteWave(ctx, w)
	}
	var refusal *proof.Refusal
	if err = busyIfLocked(err); pg.Busy(err) || errors.As(err, &refusal) && refusal.Outdated {
		d.left, d.cause = max(d.left+len(ids), 1), err
		return nil
	}
	return err
}

func (d *deletion) prove(ctx context.Context, ids []pg.TID) (_ *wave, err error) {
	if err := d.awaitReplicas(ctx); err != nil {
		return nil, err
	}
	w, set := &wave{deleted: map[*catalog.Leaf]int64{}}, proof.Set{}
	if w.moment, err = d.sides.Moment(ctx, d.CatchUp); err != nil {
		return nil, err
	}
	err = w.moment.Snapshot.Read(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		if _, err := conn.Exec(ctx, d.settings()); err != nil {
			return err
		}
		if set, err = d.expired(ctx, conn, " AND "+pg.Covering(d.from.alias()+".ctid", ids)); err != nil {
			return err
		}
		w.ids = set[d.item.Leaf]
		if set, err = d.entities(ctx, conn, set, false); err != nil {
			return err
		}
		if w.guard, err = d.newGuard(ctx, conn, set); err != nil {
			return err
		}
		going := d.toDelete(d.item, set)
		if err := w.guard.check(ctx, conn, set); err != nil {
			return err
		}
		if err := d.checkTriggers(ctx, conn, going); err != nil {
			return err
		}
		return d.checkHolds(ctx, conn, d.sides.Config.Name, going.Leaves())
	})
	going := d.toDelete(d.item, set)
	if err == nil {
		d.wave = min(max(len(ids)*waveRows/(set.Len()+1), 1), 4*d.wave, waveRows, waveBatches*d.Block.BatchSize)
		w.proof, err = w.moment.ProveRows(ctx, going)
	}
	if err == nil {
		err = d.Safeguard(ctx, w.proof.Proven())
	}
	if err == nil {
		err = d.expectRebuild(ctx, going)
	}
	if err != nil {
		w.moment.Close()
		return nil, err
	}
	return w, nil
}

func (d *deletion) deleteWave(ctx context.Context, w *wave) (err error) {
	defer w.moment.Close()
	for ids := w.ids; len(ids) > 0; {
		batch := ids[:min(len(ids), d.batch)]
		if err = d.split(ctx, w, batch); err != nil {
			d.left += len(ids)
			break
		}
		ids = ids[len(batch):]
	}
	return cmp.Or(d.thinned(ctx, w.deleted), err)
}
