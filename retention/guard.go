package retention

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// foreignKey is one that points at the policy's tables, and is none of its edges.
type foreignKey struct {
	Name             string
	OID, To          schema.OID
	Table            string
	Partitioned      bool
	Action           string
	Columns, Targets []string
	schema.Period
}

// guard knows what, outside the policy, a removal could reach.
type guard []foreignKey

// newGuard reads the foreign keys that point at the set's leaves.
func (p *Policy) newGuard(ctx context.Context, q pg.Querier, set proof.Set) (guard, error) {
	var oids []schema.OID
	for leaf := range set {
		for r := leaf.Relation; r != nil; r = r.Parent {
			oids = append(oids, r.OID)
		}
	}
	rows, _ := q.Query(ctx, `
		SELECT conname::text, conrelid, confrelid, conrelid::regclass::text, (SELECT relkind = 'p' FROM pg_class WHERE oid = conrelid),
			CASE confdeltype WHEN 'c' THEN ', ON DELETE CASCADE' WHEN 'n' THEN ', ON DELETE SET NULL' WHEN 'd' THEN ', ON DELETE SET DEFAULT' ELSE '' END,
			names.own, names.other, names.own_period, names.other_period
		FROM pg_constraint k, `+catalog.KeyColumns+` WHERE contype = 'f' AND conparentid = 0 AND confrelid = ANY ($1) ORDER BY k.oid`, oids)
	keys, err := pgx.CollectRows(rows, pgx.RowToStructByPos[foreignKey])
	return slices.DeleteFunc(keys, func(key foreignKey) bool {
		parent := p.owner(key.To)
		return parent != nil && slices.ContainsFunc(parent.edges, func(e *edge) bool {
			return e.unique && e.child == p.owner(key.OID) && e.is(key.Columns, key.Targets)
		})
	}), err
}

// check refuses if a row that is not in the set refers to one that is. It could be changed, or go unproven, by a cascade.
func (g guard) check(ctx context.Context, conn *pgx.Conn, set proof.Set) error {
	const most = 1000
	for _, key := range g {
		targets := subset(set, func(leaf *catalog.Leaf) bool {
			r := leaf.Relation
			for r != nil && r.OID != key.To {
				r = r.Parent
			}
			return r != nil
		})
		if len(targets) == 0 {
			continue
		}
		var count int
		err := conn.QueryRow(ctx, fmt.Sprintf("SELECT count(*) FROM (SELECT FROM %s%s c WHERE %s AND NOT %s LIMIT %d) found",
			map[bool]string{false: "ONLY "}[key.Partitioned], key.Table, refersTo(targets, key.Columns, key.Targets, key.Period), among("c", set), most),
			pgx.QueryExecModeExec).Scan(&count)
		if err != nil {
			return err
		}
		if rows := problem.Count(count, "row") + map[bool]string{true: " or more"}[count == most]; count > 0 {
			return &proof.Refusal{Reason: fmt.Sprintf("%s still refers to it, in %s (foreign key %s%s); list that table under children, or remove those rows",
				key.Table, rows, schema.Typed(key.Name), key.Action)}
		}
	}
	return nil
}

// checkTriggers refuses if deleting from the set's leaves would run the user's code. There is no telling what that changes.
func (p *Policy) checkTriggers(ctx context.Context, q pg.Querier, set proof.Set) error {
	var oids []schema.OID
	for leaf := range set {
		oids = append(oids, leaf.OID)
	}
	var name, table string
	err := q.QueryRow(ctx, `
		SELECT name, rel::regclass::text FROM (
			SELECT tgname::text, tgrelid FROM pg_trigger t WHERE tgrelid = ANY ($1) AND tgtype & 8 <> 0 AND tgenabled IN ('O', 'A')
				AND NOT EXISTS (SELECT FROM pg_constraint WHERE oid = t.tgconstraint AND contype = 'f')
			UNION ALL SELECT rulename::text, ev_class FROM pg_rewrite WHERE ev_class = ANY ($1) AND ev_type = '4' AND ev_enabled IN ('O', 'A')
		) found(name, rel) WHERE name <> ALL ($2) LIMIT 1`, oids, append([]string{proof.StrayTrigger}, p.Block.AllowTriggers...)).Scan(&name, &table)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	return cmp.Or[error](err, &proof.Refusal{Reason: fmt.Sprintf(
		"the trigger or rule %s on %s would run for each delete, and could change other rows; disable it, or name it in allow_triggers", name, table)})
}

// unindexed says which index would spare deleting from a leaf a scan of it, or of a child for every batch.
func (p *Policy) unindexed(ctx context.Context, n *node, leaf *catalog.Leaf) (hints []string, err error) {
	check := func(t *catalog.Table, leaves []*catalog.Leaf, columns []string, why string) {
		var oids []schema.OID
		for _, l := range leaves {
			oids = append(oids, l.OID)
		}
		var missing bool
		if err == nil {
			err = p.db.QueryRow(ctx, `
				SELECT EXISTS (SELECT FROM unnest($1::oid[]) leaf WHERE NOT EXISTS (
					SELECT FROM pg_index JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[0])
					WHERE indrelid = leaf AND indisvalid AND attname = ANY ($2)))`, oids, columns).Scan(&missing)
		}
		if typed := slices.Clone(columns); missing {
			for i := range typed {
				typed[i] = schema.Typed(typed[i])
			}
			hints = append(hints, fmt.Sprintf("an index on %s (%s) is missing, so %s", t.Name, strings.Join(typed, ", "), why))
		}
	}
	if n.timing.column != "" && !n.divides(leaf) {
		check(n.Table, []*catalog.Leaf{leaf}, []string{n.timing.column}, "each run scans the table")
	}
	for _, parent := range p.nodes {
		for _, e := range parent.edges {
			check(e.child.Table, e.child.Leaves, e.columns, "each batch scans that table")
		}
	}
	return hints, err
}
