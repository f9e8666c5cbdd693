package pgwrite

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

const treeSQL = `WITH RECURSIVE tree(oid) AS (SELECT $1::oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid) `

// Silently runs write without the table's insert triggers and rules, which
// could alter the rows or act on them a second time. That turns its foreign
// keys off too, so they are checked afterwards.
func Silently(ctx context.Context, tx pgx.Tx, table schema.OID, write func() error) error {
	var trigger *string
	err := tx.QueryRow(ctx, treeSQL+`SELECT (
		SELECT format('%I on %s', tgname, tgrelid::regclass) FROM tree JOIN pg_trigger ON tgrelid = tree.oid
		WHERE NOT tgisinternal AND tgtype & 4 <> 0 AND tgenabled = 'O'
		UNION ALL SELECT format('%I on %s', rulename, ev_class::regclass) FROM tree JOIN pg_rewrite ON ev_class = tree.oid
		WHERE ev_type = '3' AND ev_enabled = 'O' LIMIT 1)`, table).Scan(&trigger)
	if err != nil {
		return err
	}
	if trigger == nil {
		return write()
	}
	if refusal, err := try(ctx, tx, `SET LOCAL session_replication_role = replica`); err != nil {
		return err
	} else if refusal != nil {
		return problem.New("the trigger or rule "+*trigger+" would act on the restored rows, and this role may not keep it from firing",
			"GRANT SET ON PARAMETER session_replication_role to the role, or restore --into a new table")
	}
	if err := write(); err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, `SET LOCAL session_replication_role = origin`); err != nil {
		return err
	}
	return checkReferences(ctx, tx, table)
}

func checkReferences(ctx context.Context, tx pgx.Tx, table schema.OID) error {
	type check struct{ Name, Parent, SQL string }
	rows, _ := tx.Query(ctx, treeSQL+`
		SELECT conname::text, confrelid::regclass::text, format(
			'SELECT EXISTS (SELECT FROM %s c WHERE c.xmin = pg_current_xact_id()::xid AND (%s) IS NOT NULL AND ' || CASE own_period
				WHEN '' THEN 'NOT EXISTS (SELECT FROM %s p WHERE (%s) = (%2$s) FOR KEY SHARE))'
				ELSE 'c.%5$I IS NOT NULL AND (c.%5$I <@ (SELECT range_agg(r) FROM (SELECT p.%6$I FROM %3$s p WHERE (%4$s) = (%2$s) FOR KEY SHARE) p(r))) IS NOT TRUE)'
			END, conrelid::regclass, lists.own, confrelid::regclass, lists.other, own_period, other_period)
		FROM tree JOIN pg_constraint k ON conrelid = tree.oid, `+catalog.KeyColumns+`, LATERAL (
			SELECT string_agg(format('c.%I', own), ', ' ORDER BY i) AS own, string_agg(format('p.%I', other), ', ' ORDER BY i) AS other
			FROM unnest(names.own, names.other) WITH ORDINALITY u(own, other, i)) lists
		WHERE contype = 'f' AND (conparentid = 0 OR conrelid = $1 AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = confrelid))`, table)
	checks, err := pgx.CollectRows(rows, pgx.RowToStructByPos[check])
	for i := 0; i < len(checks) && err == nil; i++ {
		var orphans bool
		if err = tx.QueryRow(ctx, checks[i].SQL, pgx.QueryExecModeExec).Scan(&orphans); orphans {
			return Orphans(fmt.Sprintf("%s lacks rows that the restored ones refer to by %s", checks[i].Parent, checks[i].Name))
		}
	}
	return err
}

// Orphans is the problem of rows whose parents are gone.
func Orphans(cause string) error {
	return problem.New(cause, "restore the parents first, with --children, or restore --into a new table")
}

// Explain gives the server's refusal of rows its remedy.
func Explain(err error) error {
	switch {
	case pg.Is(err, pg.ForeignKeyViolation):
		return Orphans(pg.Message(err))
	case pg.Is(err, pg.CheckViolation) && strings.HasPrefix(pg.Message(err), "no partition"):
		return problem.New("PostgreSQL refuses the rows, so none were written: "+pg.Message(err),
			"if their partition was detached and still exists, attach it again or drop it; otherwise create one, or restore --into a new table")
	case pg.Refused(err):
		return problem.New("PostgreSQL refuses the rows, so none were written: "+pg.Message(err),
			"mend that, narrow the rows with --partition or --where, or restore --into a new table")
	}
	return err
}
