package ledger

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Removals is the table of receipts. It is published, so the stream tells
// retention's removals from the application's.
var Removals = schema.Name{Schema: "pgsilt", Table: "removals"}

// Write adds a receipt. Call it in the transaction that it records, before the change.
func Write(ctx context.Context, tx pgx.Tx, archive string, r *change.Receipt) error {
	return tx.QueryRow(ctx, `
		INSERT INTO pgsilt.removals (archive, mode, segment, relation, name, bound, row_count, bytes, digest, keys)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) RETURNING id, made_at`,
		archive, r.Mode, r.Segment, r.OID, r.Name, r.Bound, r.Rows, r.Bytes, r.Digest, r.Keys).Scan(&r.ID, &r.Time)
}

// Receipts passes an archive's receipts to each, oldest first. Keys is valid only during the call.
func Receipts(ctx context.Context, db *pg.DB, archive string, each func(*change.Receipt) error) error {
	conn, err := db.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	values := make([][]byte, receiptColumns)
	return pg.CopyOut(ctx, conn.Conn().PgConn(), `SELECT * FROM pgsilt.removals WHERE archive = `+pg.Literal(archive)+` ORDER BY id`,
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

const receiptColumns = 12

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
		ID: number(0), Time: time.UnixMicro(number(2) + codec.EpochMicros).UTC(), Mode: string(values[3]),
		Segment: schema.SegmentID(number(4)), OID: schema.OID(binary.BigEndian.Uint32(values[5])),
		Name: string(values[6]), Bound: string(values[7]), Rows: uint64(number(8)), Bytes: number(9),
		Digest: string(values[10]), Keys: values[11],
	}, string(values[1]), nil
}

// Holds returns, for each relation that restore wrote to, until when retention must leave it alone.
func Holds(ctx context.Context, q pg.Querier, pipeline string) (map[schema.OID]time.Time, error) {
	holds := map[schema.OID]time.Time{}
	if found, err := exists(ctx, q); !found {
		return holds, err
	}
	var (
		oid   schema.OID
		until time.Time
	)
	rows, _ := q.Query(ctx, `SELECT relation, until FROM pgsilt.holds WHERE pipeline = $1 AND until > clock_timestamp()`, pipeline)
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
