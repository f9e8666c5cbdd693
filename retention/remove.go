package retention

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/proof"
)

// How often a partition that keeps changing is proven, and how often its locks are tried for each proof.
const (
	proofAttempts = 3
	lockAttempts  = 6
)

// Remover proves and removes partitions.
type Remover struct {
	Sides   *proof.Sides
	CatchUp proof.CatchUp
}

// Remove removes a partition that is due, or holds it and says why. It returns
// an error only for trouble that would stop the next partition too.
func (r *Remover) Remove(ctx context.Context, item *Item) error {
	if item.Verdict != Due {
		return nil
	}
	var (
		refusal *proof.Refusal
		err     error
	)
	for attempt := 1; ; attempt++ {
		err = r.attempt(ctx, item)
		if !errors.As(err, &refusal) || !refusal.Outdated || attempt == proofAttempts {
			break
		}
		slog.Info("proving again", "partition", item.Partition, "cause", refusal.Reason)
	}
	switch {
	case err == nil:
		item.Verdict, item.Rows = Dropped, int64(item.Receipt.Rows)
		if item.policy.Mode == change.Truncate {
			item.Verdict = Truncated
		}
		item.Reason = "every value is in the archive; digest " + item.Receipt.Digest
		slog.Info(string(item.Verdict), "partition", item.Partition, "rows", item.Rows)
	case errors.As(err, &refusal), pg.Busy(err), pg.Refused(err):
		item.Hold(pg.Message(err))
	default:
		return err
	}
	if err != nil && (refusal == nil || !refusal.Differs) {
		return nil
	}
	return ledger.RecordProof(ctx, r.Sides.DB, r.Sides.Config.Name, item.Table, err == nil)
}

func (r *Remover) attempt(ctx context.Context, item *Item) error {
	proven, err := r.Sides.Prove(ctx, item.Leaf, r.CatchUp)
	if err != nil {
		return err
	}
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval, pause.Multiplier, pause.MaxInterval = 250*time.Millisecond, 2, 3*time.Second
	item.Receipt, err = backoff.Retry(ctx, func() (*change.Receipt, error) {
		receipt, err := r.remove(ctx, item, proven)
		if err != nil && !pg.Busy(err) {
			return nil, backoff.Permanent(err)
		}
		return receipt, err
	}, backoff.WithBackOff(pause), backoff.WithMaxTries(lockAttempts), backoff.WithNotify(func(err error, _ time.Duration) {
		slog.Info("backing off", "partition", item.Partition, "cause", err)
	}))
	return err
}

// remove is the only place where data leaves PostgreSQL. The receipt and the
// removal are one transaction, so they cannot disagree.
func (r *Remover) remove(ctx context.Context, item *Item, proven *proof.Proof) (receipt *change.Receipt, err error) {
	db, leaf := r.Sides.DB, item.Leaf
	all, err := item.policy.Ties(ctx, db, []*catalog.Leaf{leaf})
	if err != nil {
		return nil, err
	}
	ties := all[leaf.OID]
	if ties.Obstacle != nil {
		return nil, &proof.Refusal{Reason: ties.Obstacle.Line()}
	}
	for _, lock := range ties.locks {
		db.Quiet(ctx, lock.Table)
	}
	// Catching up now leaves little to wait for under the lock.
	if _, err := r.CatchUp(ctx); err != nil {
		return nil, err
	}
	err = db.Locked(ctx, ties.locks, func(ctx context.Context, tx pgx.Tx) error {
		holds, err := ledger.Holds(ctx, tx, r.Sides.Config.Name)
		if err != nil {
			return err
		}
		if _, held := holds[leaf.OID]; held {
			return &proof.Refusal{Reason: "rows have just been restored into it"}
		}
		if receipt, err = proven.Redeem(ctx, tx, item.policy.Mode); err != nil {
			return err
		}
		_, err = tx.Exec(ctx, ties.statements)
		return err
	})
	if err != nil {
		return nil, err
	}
	return receipt, nil
}
