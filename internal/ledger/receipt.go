package ledger

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Removals is the table of receipts. It is published, so the stream tells
// retention's removals from the application's.
var Removals = schema.Name{Schema: "pgsilt", Table: "removals"}

// Write adds a receipt. Call it in the transaction that it records, before the
// change. A removal joins its table's chain, so only one at a time may be under way there.
func Write(ctx context.Context, tx pgx.Tx, archive string, r *change.Receipt) error {
	err := tx.QueryRow(ctx, `
		SELECT now(), coalesce((SELECT chain FROM pgsilt.removals WHERE table_name = $2 AND chain <> '' AND archive = $1 AND $3 ORDER BY id DESC LIMIT 1), '')`,
		archive, r.Table, r.Mode.Removes()).Scan(&r.Time, &r.Previous)
	if err != nil {
		return err
	}
	if r.Time = r.Time.UTC(); r.Mode.Removes() {
		r.Chain = r.Link()
	}
	return tx.QueryRow(ctx, `
		INSERT INTO pgsilt.removals (archive, mode, segment, relation, name, bound, row_count, bytes, digest, keys, table_name, previous, chain, form)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14) RETURNING id`,
		archive, r.Mode, r.Segment, r.OID, r.Name, r.Bound, r.Rows, r.Bytes, r.Digest, r.Keys, r.Table, r.Previous, r.Chain, r.Form).Scan(&r.ID)
}

// Trim clears the keys of a table's receipts that are over 30 days old. Call it only when the archive has them all.
// Until then they let an archive that is restored from a backup tell retired rows from deleted ones.
func Trim(ctx context.Context, q pg.Querier, archive string, tables []string) error {
	_, err := q.Exec(ctx, `
		UPDATE pgsilt.removals SET keys = NULL
		WHERE archive = $1 AND table_name = ANY ($2) AND chain <> '' AND keys IS NOT NULL AND made_at < now() - interval '30 days'`, archive, tables)
	return err
}

// Receipts passes an archive's receipts to each, oldest first. Keys is valid only during the call.
func Receipts(ctx context.Context, db *pg.DB, archive string, each func(*change.Receipt) error) error {
	return db.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { return ReceiptsOn(ctx, conn.Conn(), archive, each) })
}

// ReceiptsOn is Receipts as one session sees them.
func ReceiptsOn(ctx context.Context, conn *pgx.Conn, archive string, each func(*change.Receipt) error) error {
	values := make([][]byte, receiptColumns)
	return pg.CopyOut(ctx, conn.PgConn(), `SELECT * FROM pgsilt.removals WHERE archive = `+pg.Literal(archive)+` ORDER BY id`,
		func(tuple []byte) error {
			if err := schema.SplitTuple(tuple, values); err != nil {
				return err
			}
			receipt, _, err := Parse(values)
			if err != nil {
				return err
			}
			return each(receipt)
		})
}

const receiptColumns = 16

// Parse reads a row of the receipts table in wire form. Keys points into values.
func Parse(values [][]byte) (_ *change.Receipt, archive string, _ error) {
	sizes := map[int]int{0: 8, 2: 8, 4: 8, 5: 4, 8: 8, 9: 8}
	for i, size := range sizes {
		if len(values) != receiptColumns || len(values[i]) != size {
			return nil, "", errors.New("pgsilt.removals does not have the columns that pgsilt gave it")
		}
	}
	number := func(i int) int64 { return int64(binary.BigEndian.Uint64(values[i])) }
	return &change.Receipt{
		ID: number(0), Time: time.UnixMicro(number(2) + codec.EpochMicros).UTC(), Mode: change.Mode(values[3]),
		Segment: schema.SegmentID(number(4)), OID: schema.OID(binary.BigEndian.Uint32(values[5])),
		Name: string(values[6]), Bound: string(values[7]), Rows: uint64(number(8)), Bytes: number(9),
		Digest: string(values[10]), Keys: values[11], Table: string(values[12]), Previous: string(values[13]), Chain: string(values[14]),
		Form: schema.Signature(values[15]),
	}, string(values[1]), nil
}

// Holds returns, for each relation that restore wrote to, until when retention must leave it alone.
func Holds(ctx context.Context, q pg.Querier, pipeline string) (map[schema.OID]time.Time, error) {
	holds := map[schema.OID]time.Time{}
	if found, err := Exists(ctx, q); !found {
		return holds, err
	}
	var (
		oid   schema.OID
		until time.Time
	)
	rows, _ := q.Query(ctx, `SELECT relation::oid, until FROM pgsilt.holds WHERE pipeline = $1 AND until > clock_timestamp()`, pipeline)
	_, err := pgx.ForEachRow(rows, []any{&oid, &until}, func() error {
		holds[oid] = until
		return nil
	})
	return holds, err
}

// Hold keeps retention off relations for an interval. It never shortens a hold.
func Hold(ctx context.Context, q pg.Querier, pipeline string, relations []schema.OID, interval string) error {
	_, err := q.Exec(ctx, `
		INSERT INTO pgsilt.holds AS h SELECT DISTINCT $1, unnest($2::oid[]), now() + $3::text::interval
		ON CONFLICT (pipeline, relation) DO UPDATE SET until = greatest(h.until, excluded.until)`, pipeline, relations, interval)
	return err
}

// Unhold ends the holds on relations.
func Unhold(ctx context.Context, q pg.Querier, pipeline string, relations []schema.OID) error {
	_, err := q.Exec(ctx, `DELETE FROM pgsilt.holds WHERE pipeline = $1 AND relation::oid = ANY ($2::oid[])`, pipeline, relations)
	return err
}
