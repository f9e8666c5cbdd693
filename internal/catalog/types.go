package catalog

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/schema"
)

type typeKey struct {
	oid schema.OID
	mod int32
}

// A domain's part is its base type. An array passes its modifier on to its element.
const typesSQL = `
SELECT w.oid, w.mod, t.typname,
	CASE WHEN t.oid < 16384 OR NOT pg_type_is_visible(t.oid) THEN '' ELSE t.typnamespace::regnamespace::text || '.' END || format_type(w.oid, w.mod),
	CASE t.typtype WHEN 'd' THEN 'domain' WHEN 'e' THEN 'enum' WHEN 'r' THEN 'range' WHEN 'm' THEN 'multirange' WHEN 'c' THEN 'composite'
	ELSE CASE WHEN t.typsend = 0 THEN 'text_only' WHEN t.typsend = 'array_send'::regproc THEN 'array' ELSE 'base' END END,
	coalesce((SELECT extname FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
	          WHERE d.classid = 'pg_type'::regclass AND d.objid = t.oid AND d.deptype = 'e'), ''),
	parts.oids, parts.mods,
	CASE t.typtype WHEN 'e' THEN array(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)
	               WHEN 'c' THEN parts.names END,
	CASE t.typtype WHEN 'e' THEN array(SELECT oid FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder) WHEN 'c' THEN parts.numbers END,
	CASE t.oid WHEN 'money'::regtype THEN scale(1::money::numeric) ELSE w.mod END,
	CASE WHEN t.typtype IN ('e', 'c') THEN (SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database WHERE datname = current_database()) ELSE '' END
FROM unnest($1::oid[], $2::int4[]) w(oid, mod) JOIN pg_type t USING (oid),
LATERAL (
	SELECT array_agg(oid ORDER BY n) AS oids, array_agg(mod ORDER BY n) AS mods, array_agg(name ORDER BY n) AS names,
		array_agg(n::oid ORDER BY n) AS numbers FROM (
		SELECT t.typbasetype, t.typtypmod, '', 0 WHERE t.typtype = 'd'
		UNION ALL SELECT t.typelem, w.mod, '', 0 WHERE t.typtype = 'b' AND t.typsend = 'array_send'::regproc
		UNION ALL SELECT rngsubtype, -1, '', 0 FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
		UNION ALL SELECT atttypid, atttypmod, attname::text, attnum FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
	) p(oid, mod, name, n)) parts`

const domain schema.Kind = "domain"

// readTypes describes the wanted types, one level of nesting per query.
func readTypes(ctx context.Context, q pg.Querier, wanted map[typeKey]bool) (map[typeKey]schema.Type, error) {
	types := map[typeKey]schema.Type{}
	if len(wanted) == 0 {
		return types, nil
	}
	var (
		oids []schema.OID
		mods []int32
		t    schema.Type
	)
	for key := range wanted {
		oids, mods = append(oids, key.oid), append(mods, key.mod)
	}
	partsOf, next := map[typeKey][]typeKey{}, map[typeKey]bool{}
	rows, _ := q.Query(ctx, typesSQL, oids, mods)
	_, err := pgx.ForEachRow(rows, []any{&t.OID, &t.Mod, &t.Name, &t.SQL, &t.Kind, &t.Extension, &oids, &mods, &t.Labels, &t.Members, &t.BaseMod, &t.Home}, func() error {
		key := typeKey{t.OID, t.Mod}
		t.BaseOID, t.BaseSQL = t.OID, t.SQL
		types[key] = t
		for i, oid := range oids {
			part := typeKey{oid, mods[i]}
			partsOf[key], next[part] = append(partsOf[key], part), true
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("reading pg_type: %w", err)
	}
	inner, err := readTypes(ctx, q, next)
	if err != nil {
		return nil, err
	}
	for key, t := range types {
		for _, part := range partsOf[key] {
			t.Parts = append(t.Parts, inner[part])
		}
		if t.Kind == domain {
			base := t.Parts[0]
			base.OID, base.Mod, base.SQL = t.OID, t.Mod, t.SQL
			t = base
		}
		types[key] = t
	}
	return types, nil
}
