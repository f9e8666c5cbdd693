package capture

import (
	"context"
	"fmt"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// MissesAttached reports whether the source may leave an attached partition's changes out of the log.
// PostgreSQL 14 goes on taking a table that it has seen written to for unpublished, until some publication changes.
func (s Source) MissesAttached() bool { return s.DB.Version == 14 }

// Partitions lists all that lies under the published partitioned tables. It takes no lock on them.
func (s Source) Partitions(ctx context.Context) (oids []schema.OID, err error) {
	err = s.DB.QueryRow(ctx, `
		WITH RECURSIVE tree AS (
			SELECT prrelid AS oid FROM pg_publication_rel JOIN pg_partitioned_table ON partrelid = prrelid
			WHERE prpubid IN (SELECT oid FROM pg_publication WHERE pubname = ANY ($1))
			UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid
		) SELECT array(TABLE tree ORDER BY 1)`, catalog.Publications(s.Log)).Scan(&oids)
	return oids, err
}

// Republish has the log's readers work out anew what is published.
func (s Source) Republish(ctx context.Context) error {
	_, err := s.DB.Exec(ctx, fmt.Sprintf("CREATE PUBLICATION %s; DROP PUBLICATION %[1]s", schema.Quote(s.Name+" refresh")))
	return err
}
