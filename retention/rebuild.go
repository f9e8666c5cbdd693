package retention

import (
	"cmp"
	"context"
	"fmt"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// A rebuild is proven deletes and then VACUUM FULL, which keeps all else about the table as it is.

// expectRebuild records, before their rows go, the leaves whose space is to be returned, so that a crash does not forget them.
func (r *run) expectRebuild(ctx context.Context, going proof.Set) error {
	for leaf := range going {
		if r.node(leaf.Table).Mode == change.Rebuild {
			if err := ledger.SetRebuild(ctx, r.db, leaf.OID, true); err != nil {
				return err
			}
		}
	}
	return nil
}

// rebuild waits for its lock no longer than the budget, but then keeps it for as long as the work takes.
func (r *run) rebuild(ctx context.Context, item *Item) error {
	conn, err := r.db.Session(ctx)
	if err != nil {
		return err
	}
	defer pg.Hangup(conn)
	name := item.Leaf.Name.SQL()
	// If this process dies, the server stops and lets go.
	statements := []string{fmt.Sprint("SET client_connection_check_interval = 1000; SET lock_timeout = ", r.db.Budget.Milliseconds()/2)}
	after := []string{"VACUUM (FULL, ANALYZE) " + name}
	for _, option := range r.node(item.Leaf.Table).Storage {
		if option[0] == "tablespace" {
			after = append(after, "ALTER TABLE "+name+" SET TABLESPACE "+schema.Quote(option[1]))
		} else {
			statements = append(statements, fmt.Sprintf("ALTER TABLE %s SET (%s = %s)", name, option[0], pg.Literal(option[1])))
		}
	}
	for _, sql := range append(statements, after...) {
		err := pg.Persist(ctx, r.Block.Retries, item.Partition, func() error {
			r.db.Quiet(ctx, name)
			_, err := conn.Exec(ctx, sql)
			return busyIfLocked(err)
		})
		if err != nil {
			return err
		}
	}
	now := &Item{Leaf: item.Leaf}
	if err := r.measure(ctx, []*Item{now}); err != nil {
		return err
	}
	if err := ledger.SetRebuild(ctx, r.db, item.Leaf.OID, false); err != nil {
		return err
	}
	result := r.result(item.Leaf)
	result.Verdict, result.Action, result.Returned, result.Reusable = Rebuilt, change.Rebuild, max(item.Bytes-now.Bytes, 0), 0
	result.Reason = cmp.Or(result.Reason, item.Reason)
	return r.note(ctx, result, 0, result.Returned)
}
