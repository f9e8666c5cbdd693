package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// KeyColumns follows pg_constraint, as k, in a FROM list. It gives a foreign key's columns as names.own, and their targets as names.other.
// Those of a PERIOD are apart, as names.own_period and names.other_period, which are otherwise empty.
const KeyColumns = `LATERAL (
	SELECT array_agg(a.attname::text ORDER BY i) FILTER (WHERE NOT period) AS own, array_agg(b.attname::text ORDER BY i) FILTER (WHERE NOT period) AS other,
		coalesce(min(a.attname::text) FILTER (WHERE period), '') AS own_period, coalesce(min(b.attname::text) FILTER (WHERE period), '') AS other_period
	FROM unnest(conkey, confkey) WITH ORDINALITY u(own, other, i)
	JOIN pg_attribute a ON (a.attrelid, a.attnum) = (conrelid, u.own)
	JOIN pg_attribute b ON (b.attrelid, b.attnum) = (confrelid, u.other),
	LATERAL (SELECT i = cardinality(conkey) AND coalesce((to_jsonb(k) ->> 'conperiod')::bool, false)) last(period)) names`

// references returns the foreign keys that were declared on each of the relations.
func references(ctx context.Context, q pg.Querier, oids []schema.OID) (map[schema.OID][]schema.Reference, error) {
	var (
		owner schema.OID
		key   schema.Reference
	)
	keys := map[schema.OID][]schema.Reference{}
	rows, _ := q.Query(ctx, `
		SELECT conrelid, n.nspname, c.relname, names.own, names.other, names.own_period, names.other_period
		FROM pg_constraint k JOIN pg_class c ON c.oid = confrelid JOIN pg_namespace n ON n.oid = c.relnamespace, `+KeyColumns+`
		WHERE contype = 'f' AND conparentid = 0 AND conrelid = ANY ($1) ORDER BY k.oid`, oids)
	_, err := pgx.ForEachRow(rows, []any{&owner, &key.To.Schema, &key.To.Table, &key.Columns, &key.Targets, &key.Period.Column, &key.Period.Target}, func() error {
		keys[owner] = append(keys[owner], key)
		return nil
	})
	return keys, err
}
