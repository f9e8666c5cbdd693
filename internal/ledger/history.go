package ledger

import (
	"context"
	"time"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/pg"
)

// Term is the number of the pipeline's latest owner. The pipeline must have an entry.
func Term(ctx context.Context, q pg.Querier, name string) (term uint32, err error) {
	err = q.QueryRow(ctx, `SELECT term FROM pgsilt.pipelines WHERE name = $1`, name).Scan(&term)
	return term, err
}

// LacksAny reports whether the source lacks any of the receipts that were written after a time.
func LacksAny(ctx context.Context, q pg.Querier, receipts []*change.Receipt, since time.Time) (lacking bool, err error) {
	var (
		ids   []int64
		times []time.Time
	)
	for _, r := range receipts {
		ids = append(ids, r.ID)
		times = append(times, r.Time)
	}
	err = q.QueryRow(ctx, `
		SELECT EXISTS (
			SELECT FROM unnest($1::int8[], $2::timestamptz[]) archived(id, made_at)
			WHERE made_at > $3 AND NOT EXISTS (SELECT FROM pgsilt.removals r WHERE r.id = archived.id AND r.made_at = archived.made_at))`,
		ids, times, since).Scan(&lacking)
	return lacking, err
}
