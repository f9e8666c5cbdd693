package preflight

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Partman adds a trouble for each archived table whose partitions pg_partman's own retention would take, with no proof.
func (r *Report) Partman(ctx context.Context, db *pg.DB, tables []*catalog.Table) error {
	var home string
	err := db.QueryRow(ctx, `SELECT coalesce((SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'pg_partman'), '')`).Scan(&home)
	if home == "" {
		return err
	}
	parents := map[string]bool{}
	for _, t := range catalog.Archived(tables) {
		for _, leaf := range t.Leaves {
			parents[leaf.Inherits.Schema+"."+leaf.Inherits.Table] = true
			for up := leaf.Parent; up != nil; up = up.Parent {
				parents[up.Name.Schema+"."+up.Name.Table] = true
			}
		}
	}
	type setting struct{ Parent, Retention, Fix string }
	rows, _ := db.Owner().Query(ctx, fmt.Sprintf(`
		SELECT parent_table, retention, format('UPDATE %%s.part_config SET retention = NULL WHERE parent_table = %%L;', $2::text, parent_table)
		FROM %s.part_config WHERE retention IS NOT NULL AND parent_table = ANY ($1)
		UNION ALL SELECT sub_parent, sub_retention, format('UPDATE %%s.part_config_sub SET sub_retention = NULL WHERE sub_parent = %%L;', $2::text, sub_parent)
		FROM %[1]s.part_config_sub WHERE sub_retention IS NOT NULL AND sub_parent = ANY ($1)`, home), slices.Collect(maps.Keys(parents)), home)
	settings, err := pgx.CollectRows(rows, pgx.RowToStructByPos[setting])
	if pg.Is(err, pg.InsufficientPrivilege) {
		r.Troubles = append(r.Troubles, problem.New("pg_partman is installed, and whether it would drop partitions unproven cannot be seen",
			fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s; GRANT SELECT ON %[1]s.part_config, %[1]s.part_config_sub TO %[2]s;", home, schema.Typed(db.Owner().Config().ConnConfig.User))))
		return nil
	}
	for _, s := range settings {
		r.Troubles = append(r.Troubles, problem.New(fmt.Sprintf("pg_partman's own retention (%s) would take partitions of %s unproven", s.Retention, s.Parent),
			s.Fix+" and give the table `retention: {keep: ...}` here"))
	}
	return err
}
