package catalog

import (
	"context"
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// ControlSchema is pgsilt's own schema in the source.
const ControlSchema = "pgsilt"

// Identifiers has PostgreSQL split and unquote a dotted name.
func Identifiers(ctx context.Context, db *pg.DB, text string, most int) (parts []string, err error) {
	err = db.QueryRow(ctx, `SELECT parse_ident($1)::name[]`, text).Scan(&parts)
	if pg.Refused(err) || len(parts) > most {
		return nil, problem.Usage(fmt.Sprintf("%q is not a name", text),
			`write it as in SQL, with double quotes around a part that has capitals, spaces or signs: sales."Order Items"`)
	}
	return parts, err
}

// Identifier is Identifiers for a name of one part.
func Identifier(ctx context.Context, db *pg.DB, text string) (string, error) {
	parts, err := Identifiers(ctx, db, text, 1)
	if err != nil {
		return "", err
	}
	return parts[0], nil
}

// Resolve finds the relation that a user's name stands for. If there is none,
// the OID is zero and the name is the one that it would have.
func Resolve(ctx context.Context, db *pg.DB, text string) (name schema.Name, oid schema.OID, err error) {
	parts, err := Identifiers(ctx, db, text, 2)
	if err != nil {
		return name, 0, err
	}
	if name.Table = parts[len(parts)-1]; len(parts) == 2 {
		name.Schema = parts[0]
	}
	// Unlike to_regclass, this needs no privilege on the schema.
	err = db.QueryRow(ctx, `
		SELECT coalesce(found.nspname, nullif($1, ''), current_schema(), 'public'), coalesce(found.oid, 0)
		FROM (SELECT) one LEFT JOIN (
			SELECT c.oid, n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
			WHERE c.relname = $2 AND CASE $1 WHEN '' THEN pg_table_is_visible(c.oid) ELSE n.nspname = $1 END) found ON true`,
		name.Schema, name.Table).Scan(&name.Schema, &oid)
	return name, oid, err
}

// Listing is a table that could be mirrored.
type Listing struct {
	OID   schema.OID
	Name  schema.Name
	Child bool // of another table, by partitioning or inheritance
}

// List returns the tables of a schema, or of every user's schema if it is "".
func List(ctx context.Context, q pg.Querier, inSchema string) ([]Listing, error) {
	rows, _ := q.Query(ctx, `
		SELECT c.oid, n.nspname, c.relname, EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND c.oid >= 16384 AND $1 IN ('', n.nspname::text)
		  AND n.nspname NOT IN ('information_schema', $2)
		  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
		ORDER BY 2, 3`, inSchema, ControlSchema)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (l Listing, err error) {
		err = row.Scan(&l.OID, &l.Name.Schema, &l.Name.Table, &l.Child)
		return l, err
	})
}

func unknownTable(ctx context.Context, db *pg.DB, name schema.Name) *problem.Problem {
	fix, best := "correct the name, or remove it from tables", 4
	all, _ := List(ctx, db, "") // only for a hint
	for _, l := range all {
		if d := levenshtein.ComputeDistance(strings.ToLower(name.Table), strings.ToLower(l.Name.Table)); d < best {
			fix, best = "correct the name; the nearest is "+l.Name.String(), d
		}
	}
	return problem.Usage(fmt.Sprintf("there is no table %s in %s", name, db), fix)
}

// Named returns the relation with a name, or nil.
func Named(ctx context.Context, q pg.Querier, log string, name schema.Name) (*Relation, error) {
	var oid schema.OID
	if err := q.QueryRow(ctx, `SELECT coalesce(to_regclass($1)::oid, 0)`, name.SQL()).Scan(&oid); err != nil {
		return nil, err
	}
	relations, err := Relations(ctx, q, log, []schema.OID{oid})
	return relations[oid], err
}
