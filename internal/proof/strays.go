package proof

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// StrayTrigger is the name of the trigger that Watch sets.
const StrayTrigger = "pgsilt_stray"

// Watch makes updates and deletes show, until unwatch is called, in a leaf of an
// append-only table. The log leaves those out, so one that came after a proof would go unseen.
func (s *Sides) Watch(ctx context.Context, leaf *catalog.Leaf) (unwatch func(), err error) {
	if !leaf.Table.Config.AppendOnly || leaf.Table.Config.Unarchived {
		return func() {}, nil
	}
	name := leaf.Name.SQL()
	alter := func(ctx context.Context, mode, sql string) error {
		return s.DB.Locked(ctx, []pg.Lock{{Table: name, Mode: mode}}, func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, fmt.Sprintf("%s; DELETE FROM pgsilt.strays WHERE relation = %d", sql, leaf.OID))
			return err
		})
	}
	unwatch = func() { // the table may be gone; if it is only busy, the trigger stays for the next attempt
		_ = alter(context.WithoutCancel(ctx), pg.AccessExclusive, "DROP TRIGGER IF EXISTS "+StrayTrigger+" ON "+name)
	}
	return unwatch, alter(ctx, pg.ShareRowExclusive, fmt.Sprintf(`
		CREATE OR REPLACE TRIGGER %s AFTER UPDATE OR DELETE ON %s FOR EACH ROW EXECUTE FUNCTION pgsilt.stray();
		ALTER TABLE %[2]s ENABLE ALWAYS TRIGGER %[1]s`, StrayTrigger, name))
}

func noStrays(ctx context.Context, tx pgx.Tx, oids []schema.OID) error {
	var strays uint64
	err := tx.QueryRow(ctx, `SELECT count(*) FROM pgsilt.strays WHERE relation = ANY ($1)`, oids).Scan(&strays)
	if strays > 0 {
		return written(strays)
	}
	return err
}
