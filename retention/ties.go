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

// Ties is what links a partition to the rest of the database, and so how it can be removed.
type Ties struct {
	// Obstacle is what rules the removal out, whatever the rows are.
	Obstacle *problem.Problem
	// locks lists every lock that statements take, so that none is taken unasked.
	locks      []pg.Lock
	statements string
	references []tie
}

// The kinds of tie.
const (
	tieTrigger    = "trigger"    // an ON TRUNCATE trigger
	tieDependent  = "dependent"  // a view or the like
	tieDirect     = "direct"     // a foreign key to the partition itself
	tieReferenced = "referenced" // a foreign key to an ancestor
	tieOwnKey     = "own"        // a table on which the partition's own foreign key has triggers
	tieParentKey  = "inherited"  // the target of a foreign key that it inherits
	tieDefault    = "default"    // its sibling, the default partition
)

type tie struct {
	Leaf     schema.OID
	Kind     string
	Other    string
	Lockable bool
	Join     string
}

const tiesSQL = `
SELECT leaf, kind, coalesce(name, other::regclass::text), coalesce(has_table_privilege(other, 'UPDATE, DELETE, TRUNCATE'), true), coalesce(cond, '')
FROM unnest($1::oid[], $2::oid[]) u(leaf, sibling), LATERAL (
	SELECT 'trigger', NULL::oid, tgname::text, NULL FROM pg_trigger WHERE tgrelid = leaf AND tgtype & 32 <> 0 AND tgenabled IN ('O', 'A')
	UNION SELECT 'dependent', NULL, pg_describe_object(classid, objid, 0), NULL FROM pg_depend
		WHERE refclassid = 'pg_class'::regclass AND refobjid = leaf AND deptype = 'n' AND classid = 'pg_rewrite'::regclass
	UNION SELECT CASE conparentid WHEN 0 THEN 'direct' ELSE 'referenced' END, conrelid, NULL,
		(SELECT string_agg(format('r.%I = p.%I', r.attname, p.attname), ' AND ') FROM unnest(conkey, confkey) k(r, p)
		 JOIN pg_attribute r ON (r.attrelid, r.attnum) = (conrelid, k.r) JOIN pg_attribute p ON (p.attrelid, p.attnum) = (confrelid, k.p))
		FROM pg_constraint c WHERE contype = 'f' AND oid IN (SELECT tgconstraint FROM pg_trigger WHERE tgrelid = leaf) AND confrelid = leaf
	UNION SELECT CASE WHEN conparentid <> 0 AND (SELECT conrelid FROM pg_constraint p WHERE p.oid = c.conparentid) <> leaf
		THEN 'inherited' ELSE 'own' END, confrelid, NULL, NULL FROM pg_constraint c WHERE contype = 'f' AND conrelid = leaf AND confrelid <> leaf
	UNION SELECT 'default', sibling, NULL, NULL WHERE sibling NOT IN (0, leaf)
) t(kind, other, name, cond) ORDER BY 1, 2, 3`

// Ties works out how each of the leaves would be removed.
func (p *Policy) Ties(ctx context.Context, db *pg.DB, leaves []*catalog.Leaf) (map[schema.OID]*Ties, error) {
	var oids, defaults []schema.OID
	for _, leaf := range leaves {
		oids, defaults = append(oids, leaf.OID), append(defaults, leaf.Parent.Default)
	}
	rows, _ := db.Query(ctx, tiesSQL, oids, defaults)
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[tie])
	byLeaf, ties := map[schema.OID][]tie{}, map[schema.OID]*Ties{}
	for _, t := range all {
		byLeaf[t.Leaf] = append(byLeaf[t.Leaf], t)
	}
	for _, leaf := range leaves {
		if p.Mode == change.Truncate {
			ties[leaf.OID] = forTruncate(db, leaf, byLeaf[leaf.OID])
		} else {
			ties[leaf.OID] = forDrop(db, leaf, byLeaf[leaf.OID])
		}
	}
	return ties, err
}

func forTruncate(db *pg.DB, leaf *catalog.Leaf, all []tie) *Ties {
	ties := &Ties{locks: []pg.Lock{{Table: leaf.Name.SQL(), Mode: pg.AccessExclusive}}, statements: "TRUNCATE ONLY " + leaf.Name.SQL()}
	for _, t := range all {
		switch t.Kind {
		case tieTrigger:
			ties.Obstacle = problem.New("its trigger "+t.Other+" would run on TRUNCATE, and could change other rows", "use `mode: drop`, or disable the trigger")
		case tieDirect, tieReferenced:
			ties.Obstacle = problem.New("a foreign key of "+t.Other+" refers to it, so PostgreSQL does not truncate it", "use `mode: drop`")
		}
	}
	if !leaf.Owned {
		ties.Obstacle = leaf.NotOwned(db, "truncate it")
	}
	return ties
}

// forDrop never uses CASCADE, which would take a foreign key or a view with it.
// A partition of a referenced table is detached first: that checks the
// references and keeps the key.
func forDrop(db *pg.DB, leaf *catalog.Leaf, all []tie) *Ties {
	name, parent := leaf.Name.SQL(), leaf.Parent.Name.SQL()
	ties := &Ties{
		locks:      []pg.Lock{{Table: parent, Mode: pg.AccessExclusive}, {Table: name, Mode: pg.AccessExclusive}},
		statements: "DROP TABLE " + name,
	}
	detach := slices.ContainsFunc(all, func(t tie) bool { return t.Kind == tieReferenced })
	if detach {
		ties.statements = "ALTER TABLE " + parent + " DETACH PARTITION " + name + "; " + ties.statements
	}
	for _, t := range all {
		switch {
		case t.Kind == tieDependent:
			ties.Obstacle = problem.New(t.Other+" depends on it", "point that at the parent table, or use `mode: truncate`")
		case t.Kind == tieDirect:
			ties.Obstacle = problem.New("a foreign key of "+t.Other+" refers to this very partition", "drop that key, or point it at the parent table")
		case t.Kind == tieTrigger, t.Kind == tieParentKey && !detach:
		case !t.Lockable:
			role := schema.Typed(db.Config().ConnConfig.User)
			ties.Obstacle = problem.New(fmt.Sprintf("dropping %s locks %s, which role %s may not lock", leaf.Name, t.Other, role),
				fmt.Sprintf("GRANT UPDATE ON %s TO %s;", t.Other, role))
		default:
			ties.locks = append(ties.locks, pg.Lock{Table: t.Other, Mode: pg.AccessExclusive, Tree: true})
		}
		if t.Kind == tieReferenced {
			t.Join = fmt.Sprintf("%s r JOIN ONLY %s p ON %s", t.Other, name, t.Join)
			ties.references = append(ties.references, t)
		}
	}
	for _, r := range []*catalog.Relation{leaf.Relation, leaf.Parent} {
		if !r.Owned {
			ties.Obstacle = r.NotOwned(db, "drop partitions")
		}
	}
	return ties
}

// referrer names a table whose rows refer to the partition's, if it finds one
// within the lock budget. It only informs the plan: DETACH has the last word.
func (t *Ties) referrer(ctx context.Context, db *pg.DB) string {
	const most = 1000
	for _, reference := range t.references {
		var count int
		quick, cancel := context.WithTimeout(ctx, db.Budget)
		err := db.QueryRow(quick, fmt.Sprintf("SELECT count(*) FROM (SELECT FROM %s LIMIT %d) found", reference.Join, most), pgx.QueryExecModeExec).
			Scan(&count)
		cancel()
		if rows := problem.Count(count, "row"); err == nil && count > 0 {
			if count == most {
				rows += " or more"
			}
			return fmt.Sprintf("%s still refers to it, in %s", reference.Other, rows)
		}
	}
	return ""
}
