package reconcile

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// snapshot returns one that sees, of the segments, exactly the transactions below its LSN. It may serve only the first of them.
//
// A new slot gives such a snapshot without a lock, but waits for every transaction that is writing, in any database.
// A forgotten one would keep all views waiting. So when that takes long, it locks out the segments' own writers for a moment instead.
func (r *Reconciler) snapshot(ctx context.Context, due []*schema.Segment) (*pg.Snapshot, checkpoint.LSN, []*schema.Segment, error) {
	patience := 2 * time.Second
	for hopeless := r.Source.OldestWriter(ctx) != ""; ; hopeless = false {
		if !hopeless {
			snapshot, lsn, err := r.slotSnapshot(ctx, patience)
			if !errors.Is(err, errSlow) {
				return snapshot, lsn, due, err
			}
			patience = min(2*patience, 30*time.Second)
		}
		for some := due; ; some = some[:(len(some)+7)/8] {
			snapshot, lsn, err := r.lockedSnapshot(ctx, some)
			if !pg.Busy(err) && !pg.Refused(err) {
				return snapshot, lsn, some, err
			}
			if len(some) == 1 {
				break
			}
			if err := r.Source.DB.Breathe(ctx); err != nil {
				return nil, 0, nil, err
			}
		}
	}
}

var errSlow = errors.New("the slot took too long")

func (r *Reconciler) slotSnapshot(ctx context.Context, patience time.Duration) (*pg.Snapshot, checkpoint.LSN, error) {
	timed, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	snapshot, lsn, err := r.Source.Snapshot(timed)
	if err == nil || timed.Err() == nil || ctx.Err() != nil {
		return snapshot, lsn, err
	}
	if err := r.Source.Evict(ctx, capture.SnapshotSlots); err != nil { // its session would go on waiting
		return nil, 0, err
	}
	return nil, 0, errSlow
}

// lockedSnapshot takes a snapshot and commits a marker while nobody can write to the segments.
func (r *Reconciler) lockedSnapshot(ctx context.Context, segments []*schema.Segment) (snapshot *pg.Snapshot, lsn checkpoint.LSN, err error) {
	var oids []schema.OID
	for _, s := range segments {
		oids = append(oids, s.OID)
	}
	const namesSQL = `SELECT array(SELECT oid::regclass::text FROM pg_class WHERE oid = ANY ($1) ORDER BY oid)`
	var names []string
	if err := r.Source.DB.QueryRow(ctx, namesSQL, oids).Scan(&names); err != nil {
		return nil, 0, err
	}
	var locks []pg.Lock
	for _, name := range names {
		locks = append(locks, pg.Lock{Table: name, Mode: pg.Share})
	}
	take := func(ctx context.Context) (err error) {
		if snapshot, err = r.Source.DB.Snapshot(ctx, ""); err != nil {
			return err
		}
		lsn, err = r.Source.Mark(ctx, change.Request{})
		return err
	}
	if len(locks) == 0 {
		err = take(ctx)
	} else {
		err = r.Source.DB.Owner().Locked(ctx, locks, func(ctx context.Context, tx pgx.Tx) error {
			var locked []string
			if err := tx.QueryRow(ctx, namesSQL, oids).Scan(&locked); err != nil {
				return err
			}
			if !slices.Equal(locked, names) {
				return &pg.BusyError{Reason: "a table was renamed"}
			}
			return take(ctx)
		})
	}
	if err != nil && snapshot != nil {
		snapshot.Close()
	}
	return snapshot, lsn, err
}
