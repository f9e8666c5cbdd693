package preflight

import (
	"cmp"
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Grants returns the SQL with which a role that is no superuser can do the whole job. With "" that is the source's role.
func Grants(ctx context.Context, db *pg.DB, c *config.Config, role string) (string, error) {
	tables, err := catalog.Describe(ctx, db, c, nil)
	if err != nil {
		return "", err
	}
	var oids []schema.OID
	for _, t := range tables {
		if t.Root == nil && len(t.Leaves) == 0 && t.Problem != nil {
			return "", t.Problem
		}
		for _, leaf := range append([]*catalog.Leaf{t.Root}, t.Leaves...) {
			if leaf != nil {
				oids = append(oids, leaf.OID)
			}
		}
	}
	var risky string
	if err := db.QueryRow(ctx, cascadingSQL, oids).Scan(&risky); risky != "" || err != nil {
		return "", cmp.Or[error](err, problem.New("a superuser owns "+risky+", and cascades run its triggers as the owner, so another owner could break the application",
			"give it to an ordinary role that may do all that its triggers do, and run this again"))
	}
	reader, owner := cmp.Or(role, db.Config().ConnConfig.User), db.Owner().Config().ConnConfig.User
	if db.Owner() == db {
		owner = reader
	}
	rows, _ := db.Query(ctx, grantsSQL, reader, owner, oids, c.Name+"_owner")
	lines, err := pgx.CollectRows(rows, pgx.RowTo[string])
	return strings.Join(lines, "\n") + "\n", err
}

const cascadingSQL = `
SELECT coalesce(min(c.oid::regclass::text), '') FROM pg_class c JOIN pg_roles r ON r.oid = relowner
WHERE c.oid = ANY ($1::oid[]) AND rolsuper AND EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal)
	AND EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f' AND (confdeltype NOT IN ('a', 'r') OR confupdtype NOT IN ('a', 'r')))`

// Every name goes through %I, and into no comment.
const grantsSQL = `
WITH own AS (SELECT c.oid, nspname, relname, relowner, rolname, rolsuper, relrowsecurity, relforcerowsecurity
	FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_roles r ON r.oid = relowner WHERE c.oid = ANY ($3::oid[])),
tied AS (SELECT DISTINCT nspname, relname FROM pg_constraint k JOIN pg_class c ON c.oid IN (conrelid, confrelid) JOIN pg_namespace n ON n.oid = c.relnamespace
	WHERE contype = 'f' AND (conrelid = ANY ($3) OR confrelid = ANY ($3)) AND c.oid <> ALL ($3)),
names AS (SELECT $1::text AS reader, $2::text AS owner, $4::text AS holder),
steps(n, why, statement) AS (
	SELECT 1, 'Then give it a password.', format('CREATE ROLE %I LOGIN;', reader) FROM names WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = reader)
	UNION SELECT 2, CASE WHEN rds THEN 'To read the log. The parameter group needs rds.logical_replication = 1.'
			ELSE 'To read the log. On Amazon RDS and Aurora this is GRANT rds_replication instead.' END,
		format(CASE WHEN rds THEN 'GRANT rds_replication TO %I;' ELSE 'ALTER ROLE %I REPLICATION;' END, reader)
		FROM names, (SELECT EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication') AS rds) r
	UNION SELECT 3, 'For the publications and the schema pgsilt, and for restore to stage rows.', format('GRANT CREATE, TEMPORARY ON DATABASE %I TO %I;', current_database(), reader) FROM names
	UNION SELECT 4, 'To see the lag of replicas, and who holds a lock.', format('GRANT pg_read_all_stats TO %I;', reader) FROM names
	UNION SELECT 5, 'The role of removal_source uses them too. That of source only reads, later partitions too.', format('GRANT %I TO %I; GRANT pg_read_all_data TO %1$I;', reader, owner)
		FROM names WHERE reader <> owner
	UNION SELECT 6, 'To reach the tables, and for restore to make a partition again.', format('GRANT USAGE, CREATE ON SCHEMA %I TO %I;', nspname, owner) FROM names, own
	UNION SELECT 7, 'A superuser owns these, and pgsilt should not be given that role. Their later partitions need this owner too.',
		format('CREATE ROLE %I;', holder) FROM names, own WHERE rolsuper AND NOT EXISTS (SELECT FROM pg_roles WHERE rolname = holder)
	UNION SELECT 7.5, 'Foreign keys are checked as the owner, so without this the application could not write, nor restore give it a partition.', format('GRANT USAGE, CREATE ON SCHEMA %I TO %I;', nspname, holder) FROM names, own WHERE rolsuper
	UNION SELECT 8, 'They change their owner.', format('ALTER TABLE %I.%I OWNER TO %I;', nspname, relname, holder) FROM names, own WHERE rolsuper
	UNION SELECT 9, 'Only an owner may publish, truncate and drop a table.', format('GRANT %I TO %I;', CASE WHEN rolsuper THEN holder ELSE rolname END, owner)
		FROM names, own WHERE rolsuper OR rolname <> owner
	UNION SELECT 10, 'To check and to lock the tables at the far end of foreign keys.', format('GRANT USAGE ON SCHEMA %I TO %3$I; GRANT SELECT, UPDATE, REFERENCES ON %1$I.%2$I TO %3$I;', nspname, relname, owner)
		FROM names, tied
	UNION SELECT 12, 'To see whether pg_partman would drop partitions.',
		format('GRANT USAGE ON SCHEMA %s TO %I; GRANT SELECT ON %1$s.part_config, %1$s.part_config_sub TO %2$I;', extnamespace::regnamespace, owner) FROM names, pg_extension WHERE extname = 'pg_partman'
	UNION SELECT 11, 'Rows that a policy hides could not be proven.', format('ALTER ROLE %I BYPASSRLS;', role)
		FROM names, own, unnest(ARRAY[reader, owner]) role WHERE relforcerowsecurity OR relrowsecurity AND role <> owner
)
SELECT '-- ' || why || E'\n' || string_agg(statement, E'\n' ORDER BY statement) FROM steps GROUP BY n, why ORDER BY n`
