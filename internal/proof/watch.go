package proof

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// StrayTrigger is the name of a Watch's trigger.
const StrayTrigger = "pgsilt_stray"

// Watch is a trigger that notes every write to a leaf, from before its proof until its removal.
//
// Setting it waits for the leaf's writers to finish. So if it has noted nothing by the time that writers are
// locked out, the leaf still has exactly the rows that were proven, and the removal need not wait for the archive.
type Watch struct {
	sides *Sides
	leaf  *catalog.Leaf
	// trigger is the version of its row in pg_trigger, or "" for a table that is not archived.
	trigger string
}

// triggerVersionSQL changes if the trigger is dropped, replaced, or disabled even for a moment.
const triggerVersionSQL = `(SELECT coalesce(min(concat(oid, ' ', xmin)), '') FROM pg_trigger WHERE tgrelid = $1 AND tgname = '` + StrayTrigger + `')`

// Watch starts one. Close it.
func (s *Sides) Watch(ctx context.Context, leaf *catalog.Leaf) (*Watch, error) {
	w := &Watch{sides: s, leaf: leaf}
	if leaf.Table.Config.Unarchived {
		return w, nil
	}
	name := leaf.Name.SQL()
	s.DB.Quiet(ctx, name)
	err := s.DB.Locked(ctx, []pg.Lock{{Table: name, Mode: pg.ShareRowExclusive}}, func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, fmt.Sprintf(`
			CREATE OR REPLACE TRIGGER %[1]s AFTER INSERT OR UPDATE OR DELETE ON %[2]s FOR EACH ROW EXECUTE FUNCTION pgsilt.stray();
			ALTER TABLE ONLY %[2]s ENABLE ALWAYS TRIGGER %[1]s;
			DELETE FROM pgsilt.strays WHERE relation = %[3]d`, StrayTrigger, name, leaf.OID))
		if err != nil {
			return err
		}
		if err := tx.QueryRow(ctx, "SELECT "+triggerVersionSQL, leaf.OID).Scan(&w.trigger); err != nil {
			return err
		}
		if w.trigger == "" { // another table has taken its name
			return errAltered
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

// Prove is Sides.Prove for a proof that can be redeemed.
func (w *Watch) Prove(ctx context.Context, catchUp CatchUp) (*Proof, error) {
	p, err := w.sides.Prove(ctx, w.leaf, catchUp)
	if err != nil {
		return nil, err
	}
	p.watch = w
	return p, nil
}

// end refuses if the leaf may have been written to, and otherwise drops the trigger. The transaction must have the leaf locked.
func (w *Watch) end(ctx context.Context, tx pgx.Tx) error {
	if w.trigger == "" {
		return nil
	}
	var (
		trigger string
		writes  uint64
	)
	err := tx.QueryRow(ctx, "SELECT "+triggerVersionSQL+", (SELECT count(*) FROM pgsilt.strays WHERE relation = $1)", w.leaf.OID).Scan(&trigger, &writes)
	switch {
	case err != nil:
		return err
	case writes > 0:
		return written(writes)
	case trigger != w.trigger:
		return &Refusal{Reason: "its triggers were disabled or dropped after the proof", Outdated: true}
	}
	_, err = tx.Exec(ctx, "DROP TRIGGER "+StrayTrigger+" ON "+w.leaf.Name.SQL())
	return err
}

// Close drops the trigger, unless the removal has.
func (w *Watch) Close(ctx context.Context) {
	w.sides.Unwatch(context.WithoutCancel(ctx), w.leaf.OID)
}

// Unwatch drops the triggers of any watches on the relations, such as those of a process that was killed.
// One on a table that is busy stays until the next call.
func (s *Sides) Unwatch(ctx context.Context, relations ...schema.OID) {
	rows, _ := s.DB.Query(ctx, `SELECT tgrelid::regclass::text FROM pg_trigger WHERE tgname = $1 AND tgrelid = ANY ($2)`, StrayTrigger, relations)
	names, err := pgx.CollectRows(rows, pgx.RowTo[string])
	for i := 0; i < len(names) && err == nil; i++ {
		err = s.DB.Locked(ctx, []pg.Lock{{Table: names[i], Mode: pg.AccessExclusive}}, func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, fmt.Sprintf("DROP TRIGGER IF EXISTS %s ON %s; DELETE FROM pgsilt.strays WHERE relation = %s::regclass",
				StrayTrigger, names[i], pg.Literal(names[i])))
			return err
		})
	}
	if err != nil && ctx.Err() == nil {
		slog.Info("the trigger "+StrayTrigger+" stays until the next run", "cause", pg.Message(err))
	}
}
