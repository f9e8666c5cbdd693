package retention

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// way is how a leaf can be removed whole, given what links it to the rest of the database.
type way struct {
	// obstacle is what rules the removal out, whatever the rows are.
	obstacle *problem.Problem
	// locks lists every lock that statements take, so that none is taken unasked.
	locks      []pg.Lock
	statements []string
	referenced bool
}

// The kinds of tie.
const (
	tieTrigger    = "trigger"    // an ON TRUNCATE trigger
	tieDependent  = "dependent"  // a view, a table that inherits from it, or the like
	tieDirect     = "direct"     // a foreign key to the partition itself
	tieReferenced = "referenced" // a foreign key to an ancestor
	tieOwnKey     = "own"        // a table on which the partition's own foreign key has triggers
	tieParentKey  = "inherited"  // the target of a foreign key that it inherits
	tieDefault    = "default"    // its sibling, the default partition
)

type tie struct {
	Leaf     schema.OID
	Kind     string
	OID      schema.OID
	Other    string
	Lockable bool
	// Key is the name of its own foreign key.
	Key string
}

const tiesSQL = `
SELECT leaf, kind, coalesce(other, 0), coalesce(name, other::regclass::text), coalesce(has_table_privilege(other, 'UPDATE, DELETE, TRUNCATE'), true), coalesce(key, '')
FROM unnest($1::oid[], $2::oid[]) u(leaf, sibling), LATERAL (
	SELECT 'trigger', NULL::oid, tgname::text, NULL FROM pg_trigger WHERE tgrelid = leaf AND tgtype & 32 <> 0 AND tgenabled IN ('O', 'A')
	UNION SELECT 'dependent', NULL, pg_describe_object(classid, objid, 0), NULL FROM pg_depend
		WHERE refclassid = 'pg_class'::regclass AND refobjid = leaf AND deptype = 'n' AND classid IN ('pg_rewrite'::regclass, 'pg_class'::regclass)
			AND objid <> leaf AND NOT EXISTS (SELECT FROM pg_rewrite WHERE classid = 'pg_rewrite'::regclass AND oid = objid AND ev_class = leaf)
	UNION SELECT CASE conparentid WHEN 0 THEN 'direct' ELSE 'referenced' END, conrelid, NULL, NULL
		FROM pg_constraint c WHERE contype = 'f' AND oid IN (SELECT tgconstraint FROM pg_trigger WHERE tgrelid = leaf) AND confrelid = leaf
	UNION SELECT CASE WHEN conparentid = 0 OR parent.conrelid = leaf THEN 'own' ELSE 'inherited' END, confrelid, NULL,
			CASE WHEN parent.conrelid IS DISTINCT FROM leaf THEN conname::text END
		FROM (SELECT conparentid, confrelid, conname FROM pg_constraint WHERE contype = 'f' AND conrelid = leaf AND confrelid <> leaf) c
		LEFT JOIN LATERAL (SELECT conrelid FROM pg_constraint WHERE oid = c.conparentid) parent ON true
	UNION SELECT 'default', sibling, NULL, NULL WHERE sibling NOT IN (0, leaf)
) t(kind, other, name, key) ORDER BY 1, 2, 3`

// ways works out how each of the leaves would be removed. A foreign key from a relation that goes first is no obstacle.
func (p *Policy) ways(ctx context.Context, leaves []*catalog.Leaf, goesFirst func(schema.OID) bool) (map[*catalog.Leaf]*way, error) {
	oids, defaults := make([]schema.OID, len(leaves)), make([]schema.OID, len(leaves))
	for i, leaf := range leaves {
		if oids[i] = leaf.OID; leaf.Parent != nil {
			defaults[i] = leaf.Parent.Default
		}
	}
	rows, _ := p.db.Query(ctx, tiesSQL, oids, defaults)
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[tie])
	byLeaf, ways := map[schema.OID][]tie{}, map[*catalog.Leaf]*way{}
	for _, t := range all {
		byLeaf[t.Leaf] = append(byLeaf[t.Leaf], t)
	}
	for _, leaf := range leaves {
		ties, mode := byLeaf[leaf.OID], p.node(leaf.Table).whole()
		w := &way{referenced: slices.ContainsFunc(ties, func(t tie) bool { return t.Kind == tieReferenced })}
		if ways[leaf] = w; mode == change.Truncate {
			p.truncate(w, leaf, ties)
		} else {
			p.takeOut(w, leaf, ties, mode == change.Drop, goesFirst)
		}
		for _, r := range []*catalog.Relation{leaf.Relation, leaf.Parent} {
			if r != nil && !r.Owned && (r == leaf.Relation || mode != change.Truncate) {
				w.obstacle = r.NotOwned(p.db, string(mode)+" "+leaf.Name.String())
			}
		}
	}
	return ways, err
}

func (w *way) lock(table string, tree bool) {
	w.locks = append(w.locks, pg.Lock{Table: table, Mode: pg.AccessExclusive, Tree: tree})
}

func (p *Policy) truncate(w *way, leaf *catalog.Leaf, ties []tie) {
	w.lock(leaf.Name.SQL(), false)
	w.statements = []string{"TRUNCATE ONLY " + leaf.Name.SQL()}
	for _, t := range ties {
		switch {
		case t.Kind == tieTrigger && !slices.Contains(p.Block.AllowTriggers, t.Other):
			w.obstacle = problem.New("its trigger "+t.Other+" would run on TRUNCATE, and could change other rows",
				"use `mode: drop`, disable the trigger, or name it in allow_triggers")
		case t.Kind == tieDirect, t.Kind == tieReferenced:
			w.obstacle = problem.New("a foreign key of "+t.Other+" refers to it, so PostgreSQL does not truncate it", "use `mode: drop` or `mode: delete`")
		}
	}
}

// takeOut drops or detaches. It never uses CASCADE, which would take a foreign key or a view with it.
// A partition of a referenced table is detached before it is dropped: that checks the references and keeps the key.
func (p *Policy) takeOut(w *way, leaf *catalog.Leaf, ties []tie, drop bool, goesFirst func(schema.OID) bool) {
	name, detach := leaf.Name.SQL(), !drop || w.referenced
	switch {
	case leaf.Parent != nil:
		if w.lock(leaf.Parent.Name.SQL(), false); detach {
			w.statements = []string{"ALTER TABLE " + leaf.Parent.Name.SQL() + " DETACH PARTITION " + name}
		}
	case !drop:
		w.statements = []string{"ALTER TABLE " + name + " NO INHERIT " + leaf.Inherits.SQL()}
	}
	if w.lock(name, false); drop {
		w.statements = append(w.statements, "DROP TABLE "+name)
	} else if leaf.Member != nil {
		w.statements = append(w.statements, "ALTER PUBLICATION "+schema.Quote(leaf.Member.Publication)+" DROP TABLE ONLY "+name)
	}
	for _, t := range ties {
		switch {
		case t.Kind == tieDependent && drop:
			w.obstacle = problem.New(t.Other+" depends on it", "point that at the parent table, or use `mode: truncate`")
		case t.Kind == tieDirect && drop && t.OID != leaf.OID && !goesFirst(t.OID):
			w.obstacle = problem.New("a foreign key of "+t.Other+" refers to this very partition", "drop that key, or point it at the parent table")
		case t.Kind == tieTrigger, t.Kind == tieDependent, t.Kind == tieParentKey && !detach:
		case !t.Lockable:
			role := schema.Typed(p.db.Config().ConnConfig.User)
			w.obstacle = problem.New(fmt.Sprintf("removing %s locks %s, which role %s may not lock", leaf.Name, t.Other, role),
				fmt.Sprintf("GRANT UPDATE ON %s TO %s;", t.Other, role))
		default:
			w.lock(t.Other, true)
		}
		if t.Key != "" && !drop && p.owner(t.OID) != nil { // a detached child would pin its parent's rows
			w.statements = append(w.statements, "ALTER TABLE "+name+" DROP CONSTRAINT IF EXISTS "+schema.Quote(t.Key))
		}
	}
}
