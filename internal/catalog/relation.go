// Package catalog reads the structure of the source. It takes no table locks,
// so it neither waits for the application nor holds it up.
package catalog

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Values of pg_class.relkind and relreplident.
const (
	Ordinary    = "r"
	Partitioned = "p"
	Foreign     = "f"

	identityDefault = "d"
	identityIndex   = "i"
	identityFull    = "f"
)

// Attribute is a column of one relation. Its Column has no id.
type Attribute struct {
	schema.Column
	Num int16
	// Missing means that older rows take its default without having been rewritten.
	Missing bool
	Virtual bool
}

// Membership is a relation's entry in one of the pipeline's publications.
type Membership struct {
	OID         schema.OID
	Publication string
	Filtered    bool
}

// Relation is a table as pg_class has it.
type Relation struct {
	OID        schema.OID
	Name       schema.Name
	Owner      string
	Kind       string
	Logged     bool
	Filenode   uint32
	Attributes []Attribute

	Identity    string
	PrimaryKey  []int16 // empty if it is deferrable, and so can collide within a transaction
	IdentityKey []int16

	// Parent is its partitioned table. Attached changes with each ATTACH.
	Parent        *Relation
	Attached      string
	Bound         string
	DetachPending bool
	// Inherits is its first parent by plain inheritance.
	Inherits schema.Name
	// RangeKey is the column of a range partitioning by one plain column, else zero.
	RangeKey int16
	Default  schema.OID

	Member                       *Membership
	Readable, Owned, RowSecurity bool
	// OwnerIsSuper means that nobody should be told to take on its owner's role.
	OwnerIsSuper bool
}

// Attribute finds an attribute by number, or returns nil.
func (r *Relation) Attribute(num int16) *Attribute {
	if i := slices.IndexFunc(r.Attributes, func(a Attribute) bool { return a.Num == num }); i >= 0 {
		return &r.Attributes[i]
	}
	return nil
}

// Named finds an attribute by name, or returns nil.
func (r *Relation) Named(name string) *Attribute {
	if i := slices.IndexFunc(r.Attributes, func(a Attribute) bool { return a.Name == name }); i >= 0 {
		return &r.Attributes[i]
	}
	return nil
}

// pg_get_expr is given no relation for a bound, because with one it would lock it.
const relationsSQL = `
WITH RECURSIVE wanted(oid) AS (
	SELECT unnest($1::oid[])
	UNION
	SELECT i.inhparent FROM wanted w JOIN pg_class c USING (oid) JOIN pg_inherits i ON i.inhrelid = w.oid WHERE c.relispartition
)
SELECT c.oid, n.nspname, c.relname, pg_get_userbyid(c.relowner), c.relkind::text, c.relpersistence = 'p', c.relfilenode,
	c.relreplident::text,
	(SELECT (indkey::int2[])[:indnkeyatts - 1] FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate AND indisvalid),
	(SELECT (indkey::int2[])[:indnkeyatts - 1] FROM pg_index WHERE indrelid = c.oid AND indisreplident AND indisvalid),
	coalesce(i.inhparent, 0), coalesce(i.xmin::text, ''), coalesce(pg_get_expr(c.relpartbound, 0), ''), coalesce(i.inhdetachpending, false),
	CASE WHEN p.partstrat = 'r' AND p.partnatts = 1 THEN p.partattrs[0] ELSE 0 END, coalesce(p.partdefid, 0),
	coalesce(m.oid, 0), coalesce(m.pubname, ''), coalesce(m.filtered, false),
	coalesce(has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE'), false),
	pg_has_role(` + pg.OwnerRole + `, c.relowner, 'USAGE'), row_security_active(c.oid), coalesce(base.nspname, ''), coalesce(base.relname, ''),
	coalesce((SELECT rolsuper FROM pg_roles WHERE oid = c.relowner), false)
FROM wanted JOIN pg_class c USING (oid)
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_inherits i ON i.inhrelid = c.oid AND c.relispartition
LEFT JOIN pg_partitioned_table p ON p.partrelid = c.oid
LEFT JOIN LATERAL (
	SELECT r.oid, pubname, coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL AS filtered
	FROM pg_publication_rel r JOIN pg_publication pub ON pub.oid = r.prpubid
	WHERE r.prrelid = c.oid AND pubname = ANY ($2) ORDER BY r.oid LIMIT 1) m ON true
LEFT JOIN LATERAL (
	SELECT nspname, relname FROM pg_inherits JOIN pg_class b ON b.oid = inhparent JOIN pg_namespace bn ON bn.oid = b.relnamespace
	WHERE inhrelid = c.oid AND inhseqno = 1 AND NOT c.relispartition) base ON true
WHERE has_table_privilege(c.oid, 'SELECT') IS NOT NULL -- else it was dropped after the snapshot`

// Relations reads the relations that still exist, with their ancestors, and
// their place in the pipeline's publications.
func Relations(ctx context.Context, q pg.Querier, pipeline string, oids []schema.OID) (map[schema.OID]*Relation, error) {
	relations, parents := map[schema.OID]*Relation{}, map[*Relation]schema.OID{}
	rows, _ := q.Query(ctx, relationsSQL, oids, Publications(pipeline))
	all, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (schema.OID, error) {
		var (
			r      Relation
			member Membership
			parent schema.OID
		)
		err := row.Scan(&r.OID, &r.Name.Schema, &r.Name.Table, &r.Owner, &r.Kind, &r.Logged, &r.Filenode,
			&r.Identity, &r.PrimaryKey, &r.IdentityKey, &parent, &r.Attached, &r.Bound, &r.DetachPending, &r.RangeKey, &r.Default,
			&member.OID, &member.Publication, &member.Filtered, &r.Readable, &r.Owned, &r.RowSecurity, &r.Inherits.Schema, &r.Inherits.Table, &r.OwnerIsSuper)
		if member.OID != 0 {
			r.Member = &member
		}
		relations[r.OID], parents[&r] = &r, parent
		return r.OID, err
	})
	if err != nil {
		return nil, fmt.Errorf("reading pg_class: %w", err)
	}
	for r, parent := range parents {
		r.Parent = relations[parent]
	}
	return relations, readAttributes(ctx, q, all, relations)
}

// Publications names a pipeline's publications: one for every kind of change,
// and one without updates and deletes, for append-only tables.
func Publications(pipeline string) []string { return []string{pipeline, pipeline + "__inserts"} }

const attributesSQL = `
SELECT a.attrelid, a.attnum, a.attname, a.atttypid, a.atttypmod, a.attnotnull, a.atthasmissing, a.attgenerated = 'v',
	CASE WHEN a.attgenerated = '' THEN ''
	     ELSE coalesce((SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE (adrelid, adnum) = (a.attrelid, a.attnum)), 'NULL') END,
	CASE WHEN a.attcollation = t.typcollation THEN '' ELSE a.attcollation::regcollation::text END
FROM unnest($1::oid[]) r(oid) JOIN pg_attribute a ON a.attrelid = r.oid JOIN pg_type t ON t.oid = a.atttypid
WHERE a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attrelid, a.attnum`

func readAttributes(ctx context.Context, q pg.Querier, oids []schema.OID, relations map[schema.OID]*Relation) error {
	var (
		owner schema.OID
		a     Attribute
	)
	used := map[typeKey]bool{}
	rows, _ := q.Query(ctx, attributesSQL, oids)
	_, err := pgx.ForEachRow(rows, []any{&owner, &a.Num, &a.Name, &a.Type.OID, &a.Type.Mod, &a.NotNull, &a.Missing, &a.Virtual,
		&a.Generated, &a.Collation}, func() error {
		relations[owner].Attributes = append(relations[owner].Attributes, a)
		used[typeKey{a.Type.OID, a.Type.Mod}] = true
		return nil
	})
	if err != nil {
		return fmt.Errorf("reading pg_attribute: %w", err)
	}
	types, err := readTypes(ctx, q, used)
	if err != nil {
		return err
	}
	for _, r := range relations {
		for i := range r.Attributes {
			t := &r.Attributes[i].Type
			*t = types[typeKey{t.OID, t.Mod}]
		}
	}
	return nil
}
