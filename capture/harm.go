package capture

import (
	"context"
	"log/slog"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// harmfulSQL lists the members of a publication that have a table, or a partition, without a usable replica identity. It takes no lock.
const harmfulSQL = `
WITH RECURSIVE tree(member, oid) AS (
	SELECT prrelid, prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1
	UNION ALL
	SELECT member, inhrelid FROM tree JOIN pg_partitioned_table ON partrelid = tree.oid JOIN pg_inherits ON inhparent = tree.oid
)
SELECT DISTINCT member::regclass::text FROM tree JOIN pg_class c USING (oid)
WHERE relkind = 'r' AND CASE relreplident
	WHEN 'f' THEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped)
	WHEN 'd' THEN NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate AND indisvalid)
	WHEN 'i' THEN NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisreplident AND indisvalid)
	ELSE true END`

// Harmful lists the tables whose updates and deletes fail for as long as they are published.
func (s Source) Harmful(ctx context.Context) ([]string, error) {
	rows, _ := s.DB.Query(ctx, harmfulSQL, s.Log)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

// Unpublish takes a table, by its name in SQL, out of the publication that has updates and deletes. One that is busy or gone is left as it is.
func (s Source) Unpublish(ctx context.Context, table string) error {
	_, err := s.unpublish(ctx, s.Log, table)
	return err
}

func (s Source) unpublish(ctx context.Context, publication, table string) (done bool, err error) {
	err = s.alter(ctx, pg.Lock{Table: table, Mode: pg.ShareUpdateExclusive}, "ALTER PUBLICATION "+schema.Quote(publication)+" DROP TABLE ONLY "+table)
	if pg.Busy(err) || pg.Refused(err) {
		slog.Warn("cannot unpublish yet", "table", table, "cause", pg.Message(err))
		return false, nil
	}
	return err == nil, err
}
