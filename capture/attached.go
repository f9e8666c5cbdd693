package capture

import (
	"context"
	"fmt"
	"slices"

	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// MissesAttached reports whether the source may leave an attached partition's changes out of the log.
// PostgreSQL 14 goes on taking a table that it has seen written to for unpublished, until some publication changes.
func (s Source) MissesAttached() bool { return s.DB.Version == 14 }

// Republish has the log's readers work out anew what is published.
func (s Source) Republish(ctx context.Context) error {
	_, err := s.DB.Exec(ctx, fmt.Sprintf("CREATE PUBLICATION %s; DROP PUBLICATION %[1]s", schema.Quote(s.Name+" refresh")))
	return err
}

// Arrivals tells, from a quick look at the source's catalog, whether a relation may have joined a table.
type Arrivals struct {
	// horizon is the oldest transaction that the last look may not have seen, and recent is what it found from there on.
	horizon uint64
	recent  []string
}

// Since reports whether a relation has got a parent since the last call, or with named whether a table has been made or renamed. The first call says yes.
func (a *Arrivals) Since(ctx context.Context, db *pg.DB, named bool) (bool, error) {
	before := *a
	a.recent = nil
	err := db.QueryRow(ctx, `
		SELECT pg_snapshot_xmin(pg_current_snapshot())::text::int8, array(
			SELECT concat(oid, ' ', xmin) FROM (
				SELECT inhrelid AS oid, xmin FROM pg_inherits
				UNION ALL SELECT oid, xmin FROM pg_class WHERE $2 AND relkind = 'r' AND relpersistence = 'p' AND NOT relispartition
			) r WHERE $1::int8 > 0 AND age(xmin) <= (SELECT age(($1 & 4294967295)::text::xid)))`, before.horizon, named).Scan(&a.horizon, &a.recent)
	if err != nil {
		return false, err
	}
	slices.Sort(a.recent)
	return before.horizon == 0 || slices.ContainsFunc(a.recent, func(row string) bool { _, seen := slices.BinarySearch(before.recent, row); return !seen }), nil
}
