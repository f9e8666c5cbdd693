package ledger

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Proof is the outcome of the latest comparison of a table.
type Proof struct {
	Table string    `json:"-"`
	At    time.Time `json:"at"`
	Equal bool      `json:"equal"`
}

// RecordProof notes a comparison, for status.
func RecordProof(ctx context.Context, q pg.Querier, pipeline, table string, equal bool) error {
	_, err := q.Exec(ctx, `
		INSERT INTO pgsilt.proofs VALUES ($1, $2, now(), $3)
		ON CONFLICT (pipeline, table_name) DO UPDATE SET proved_at = now(), equal = $3`, pipeline, table, equal)
	return err
}

// Proofs lists the latest comparison of each table.
func Proofs(ctx context.Context, q pg.Querier, pipeline string) ([]Proof, error) {
	if found, err := Exists(ctx, q); !found {
		return nil, err
	}
	rows, _ := q.Query(ctx, `SELECT table_name, proved_at, equal FROM pgsilt.proofs WHERE pipeline = $1`, pipeline)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Proof])
}

// Rebuilds lists the relations that have had rows deleted and are still to be rewritten.
func Rebuilds(ctx context.Context, q pg.Querier) (oids []schema.OID, err error) {
	if found, err := Exists(ctx, q); !found {
		return nil, err
	}
	err = q.QueryRow(ctx, `SELECT array(SELECT relation::oid FROM pgsilt.rebuilds)`).Scan(&oids)
	return oids, err
}

// SetRebuild adds a relation to Rebuilds, or takes it out.
func SetRebuild(ctx context.Context, q pg.Querier, oid schema.OID, pending bool) error {
	sql := `DELETE FROM pgsilt.rebuilds WHERE relation = $1::oid`
	if pending {
		sql = `INSERT INTO pgsilt.rebuilds VALUES ($1::oid) ON CONFLICT DO NOTHING`
	}
	_, err := q.Exec(ctx, sql, oid)
	return err
}
