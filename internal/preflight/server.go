package preflight

import (
	"context"
	"fmt"
	"strings"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// server checks the source's settings and the role.
func (r *Report) server(ctx context.Context, source capture.Source, c *config.Config) error {
	var (
		walLevel, standbys, keepSize, role, database string
		recovering, replication, create, setUp       bool
		freeSlots, freeSenders                       int
	)
	err := source.DB.QueryRow(ctx, `
		SELECT current_setting('wal_level'), current_setting('synchronous_standby_names'), current_setting('max_slot_wal_keep_size'),
			current_user, current_database(), pg_is_in_recovery(),
			(SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = current_user)
				OR EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')),
			has_database_privilege(current_database(), 'CREATE'), EXISTS (SELECT FROM pg_publication WHERE pubname = $1::text),
			current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots WHERE NOT starts_with(slot_name, $1 || '_tmp_') AND slot_name <> $1),
			current_setting('max_wal_senders')::int - (SELECT count(*) FROM pg_stat_replication WHERE application_name <> 'pgsilt')`, source.Log).
		Scan(&walLevel, &standbys, &keepSize, &role, &database, &recovering, &replication, &create, &setUp, &freeSlots, &freeSenders)
	if err != nil {
		return err
	}
	role, before := schema.Typed(role), len(r.Problems)
	if recovering {
		r.fail("the source is a standby", "connect to the primary")
	}
	if walLevel != "logical" {
		r.fail("wal_level is "+walLevel+", not logical", "ALTER SYSTEM SET wal_level = logical; then restart PostgreSQL")
	}
	if !replication {
		r.fail("role "+role+" may not replicate", "ALTER ROLE "+role+" REPLICATION; `pgsilt check --sql` prints all the grants, for RDS too")
	}
	if owner := source.DB.Owner(); owner != source.DB {
		var member bool
		if err := owner.QueryRow(ctx, `SELECT pg_has_role($1::name, 'USAGE')`, source.DB.Config().ConnConfig.User).Scan(&member); err != nil {
			return err
		}
		if name := schema.Typed(owner.Config().ConnConfig.User); !member {
			r.fail("role "+name+" of removal_source may not use pgsilt's publication and schema", "GRANT "+role+" TO "+name+";")
		}
	}
	for setting, free := range map[string]int{"max_replication_slots": freeSlots, "max_wal_senders": freeSenders} {
		if free < 2 {
			r.fail(fmt.Sprintf("%s leaves %d for pgsilt, which needs one to stream and one to copy", setting, max(free, 0)),
				fmt.Sprintf("raise it by %d with ALTER SYSTEM; then restart PostgreSQL", 2-free))
		}
	}
	r.replicates = len(r.Problems) == before
	if !create && !setUp {
		r.fail("role "+role+" may not create a publication and a schema",
			fmt.Sprintf("GRANT CREATE ON DATABASE %s TO %s;", schema.Typed(database), role))
	}
	if strings.Contains(standbys, "*") {
		r.fail("synchronous_standby_names has *, so pgsilt would count as a standby and the application's commits could wait for it",
			"list the real standbys by name")
	}
	if writer := source.OldestWriter(ctx); writer != "" {
		r.Notes = append(r.Notes, problem.New("a copy or a repair would wait for "+writer, "end it, if it has been forgotten"))
	}
	if keepSize == "-1" {
		r.Notes = append(r.Notes, problem.New("max_slot_wal_keep_size is unlimited, so the log grows for as long as pgsilt is down",
			"ALTER SYSTEM SET max_slot_wal_keep_size to what the disk can spare; pgsilt mends the gap if it is passed"))
		if c.MaxWALHeld != 0 {
			r.Notes[len(r.Notes)-1].Cause += "; max_wal_held acts only while it is up"
		}
	}
	return nil
}
