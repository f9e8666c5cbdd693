package retention

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// proofAttempts is how often a segment that keeps changing is proven.
const proofAttempts = 3

// removeWhole removes an item's leaf whole, with its children.
func (r *run) removeWhole(ctx context.Context, item *Item) error {
	var group proof.Set
	survey := func() error {
		return r.look(ctx, 0, func(ctx context.Context, conn *pgx.Conn) (err error) {
			group, err = r.survey(ctx, conn, item)
			return err
		})
	}
	if err := survey(); err != nil {
		return err
	}
	var busy *pg.BusyError
	if group != nil {
		// Too much for one lock can still go a batch at a time.
		if err := r.removeGroup(ctx, item, group); len(group) == 1 || !errors.As(err, &busy) || !busy.Slow {
			return err
		}
	}
	if r.childrenFirst() { // nothing goes until it is known that the parent can follow
		parent, err := r.sides.Prove(ctx, item.Leaf, r.CatchUp)
		if err == nil {
			err = r.Safeguard(ctx, parent.Proven())
		}
		if err != nil {
			return err
		}
		if err := r.look(ctx, 0, func(ctx context.Context, conn *pgx.Conn) error { return r.guardParent(ctx, conn, item.Leaf) }); err != nil {
			return err
		}
	}
	if err := r.deleteRows(ctx, item); err != nil {
		return err
	}
	if err := r.tidy(ctx, false); err != nil {
		return err
	}
	if err := survey(); err != nil || group == nil {
		return cmp.Or[error](err, &proof.Refusal{Reason: "it got new children while its others were being deleted"})
	}
	return r.removeGroup(ctx, item, group)
}

// guardParent checks a leaf against the foreign keys from outside the policy's tables.
func (p *Policy) guardParent(ctx context.Context, conn *pgx.Conn, leaf *catalog.Leaf) error {
	set := proof.Set{leaf: nil}
	g, err := p.newGuard(ctx, conn, set)
	g = slices.DeleteFunc(g, func(key foreignKey) bool { return p.owner(key.OID) != nil })
	if err != nil {
		return err
	}
	return g.check(ctx, conn, set)
}

func (r *run) removeGroup(ctx context.Context, item *Item, group proof.Set) (err error) {
	// Children go before their parents, and are locked after them.
	leaves := group.Leaves()
	slices.SortStableFunc(leaves, func(a, b *catalog.Leaf) int {
		return slices.Index(r.nodes, r.node(a.Table)) - slices.Index(r.nodes, r.node(b.Table))
	})
	for attempt := 1; ; attempt++ {
		var refusal *proof.Refusal
		if err = r.proveAndRemove(ctx, item, leaves); !errors.As(err, &refusal) || !refusal.Outdated || attempt == proofAttempts {
			return err
		}
		slog.Info("proving again", "partition", item.Partition, "cause", refusal.Reason)
	}
}

func (r *run) proveAndRemove(ctx context.Context, item *Item, leaves []*catalog.Leaf) error {
	items, claims := make([]*Item, len(leaves)), make([]proof.Claim, len(leaves))
	for i, leaf := range leaves {
		var watch *proof.Watch
		err := pg.Persist(ctx, r.Block.Retries, item.Partition, func() (err error) {
			watch, err = r.sides.Watch(ctx, leaf)
			return err
		})
		if err != nil {
			return err
		}
		defer watch.Close(ctx)
		err = pg.Persist(ctx, r.Block.Retries, item.Partition, func() (err error) {
			claims[i].Proof, err = watch.Prove(ctx, r.CatchUp)
			return busyIfLocked(err)
		})
		if err != nil && leaf != item.Leaf {
			return fmt.Errorf("%s: %w", leaf.Name, err)
		} else if err != nil {
			return err
		}
		if err := r.Safeguard(ctx, claims[i].Proven()); err != nil {
			return err
		}
		items[i] = &Item{Leaf: leaf}
	}
	if err := r.measure(ctx, items); err != nil {
		return err
	}
	for i := range claims {
		claims[i].Mode, claims[i].Bytes = r.node(leaves[i].Table).whole(), items[i].Bytes
	}
	var receipts []*change.Receipt
	err := pg.Persist(ctx, r.Block.Retries, item.Partition, func() (err error) {
		receipts, err = r.remove(ctx, item, leaves, claims)
		var busy *pg.BusyError
		if len(leaves) > 1 && errors.As(err, &busy) && busy.Slow {
			return backoff.Permanent(err)
		}
		return err
	})
	for i := 0; i < len(receipts) && err == nil; i++ {
		err = r.gone(ctx, leaves[i], receipts[i])
	}
	return err
}

// remove is the only place where whole relations leave PostgreSQL. The receipts
// and the removals are one transaction, so they cannot disagree.
func (r *run) remove(ctx context.Context, item *Item, leaves []*catalog.Leaf, claims []proof.Claim) (receipts []*change.Receipt, err error) {
	locks, statements, err := r.script(ctx, leaves)
	if err != nil {
		return nil, err
	}
	unchanged := func(ctx context.Context, conn *pgx.Conn) error {
		group, err := r.survey(ctx, conn, item)
		if err == nil && (len(group) != len(leaves) || slices.ContainsFunc(leaves, func(l *catalog.Leaf) bool { _, in := group[l]; return !in })) {
			return &proof.Refusal{Reason: "its children changed while it was being proven"}
		}
		return err
	}
	// What is seen now holds under the lock, as the watches show that these leaves were not written to since
	// before. Where there is no proof, or other leaves matter and there is time, it is looked at again.
	began := time.Now()
	if err := r.look(ctx, 0, unchanged); err != nil {
		return nil, err
	}
	again := time.Since(began) < r.db.Budget/8 || slices.ContainsFunc(leaves, func(l *catalog.Leaf) bool {
		return l.Table.Config.Unarchived && (l != item.Leaf || !r.sure(item.span))
	})
	for _, lock := range locks {
		r.db.Quiet(ctx, lock.Table)
	}
	if err := r.sides.StillStored(ctx, claims); err != nil {
		return nil, err
	}
	err = r.db.Locked(ctx, locks, func(ctx context.Context, tx pgx.Tx) (err error) {
		if err := r.checkHolds(ctx, tx, r.sides.Config.Name, leaves); err != nil {
			return err
		}
		if receipts, err = r.sides.Redeem(ctx, tx, claims); err != nil {
			return err
		}
		if again {
			if _, err := tx.Exec(ctx, r.settings()); err != nil {
				return err
			}
			if err := unchanged(ctx, tx.Conn()); err != nil {
				return err
			}
		}
		_, err = tx.Exec(ctx, statements)
		return err
	})
	if err != nil {
		return nil, err
	}
	return receipts, nil
}

// script returns the locks and the statements that remove the leaves.
func (p *Policy) script(ctx context.Context, leaves []*catalog.Leaf) (locks []pg.Lock, sql string, err error) {
	ways, err := p.ways(ctx, leaves, func(oid schema.OID) bool {
		return slices.ContainsFunc(leaves, func(l *catalog.Leaf) bool { return l.OID == oid && p.node(l.Table).whole() != change.Truncate })
	})
	if err != nil {
		return nil, "", err
	}
	var statements []string
	for _, leaf := range leaves {
		w := ways[leaf]
		if w.obstacle != nil {
			return nil, "", &proof.Refusal{Reason: leaf.Name.String() + ": " + w.obstacle.Line()}
		}
		statements = append(w.statements, statements...)
		for _, lock := range w.locks {
			if !slices.Contains(locks, lock) {
				locks = append(locks, lock)
			}
		}
	}
	return locks, strings.Join(statements, "; "), nil
}

func (p *Policy) checkHolds(ctx context.Context, q pg.Querier, pipeline string, leaves []*catalog.Leaf) error {
	holds, err := ledger.Holds(ctx, q, pipeline)
	for _, leaf := range leaves {
		if until, held := holds[leaf.OID]; held {
			return &proof.Refusal{Reason: fmt.Sprintf("rows were restored into %s, and are held until %s", leaf.Name, p.Clock.Format(until))}
		}
	}
	return err
}
