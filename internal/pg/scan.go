package pg

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// ErrChanged means that a table was rewritten, truncated, altered or dropped
// after the snapshot. A new snapshot will do.
var ErrChanged = errors.New("the table was altered, truncated or dropped while it was being read")

// Scan reads one physical table at a snapshot, in ranges of blocks that can be
// read side by side. Reading a range again gives the same rows in the same order.
type Scan struct {
	// Ranges is how many there are. Bytes is the table's size on disk, and
	// Rows the planner's estimate, or -1.
	Ranges int
	Bytes  int64
	Rows   int64

	snapshot *Snapshot
	oid      uint32
	table    string
	columns  string
	step     int64
}

const (
	smallestRange = 16 << 20
	largestRange  = 1 << 30
)

// Scan prepares to read the given expressions from a table.
func (s *Snapshot) Scan(ctx context.Context, oid uint32, expressions []string, workers int) (*Scan, error) {
	scan := &Scan{snapshot: s, oid: oid, columns: strings.Join(expressions, ", ")}
	var blockSize int64
	err := s.db.QueryRow(ctx, `
		SELECT oid::regclass::text, coalesce(pg_relation_size(oid), 0), reltuples::int8, current_setting('block_size')::int8
		FROM pg_class WHERE oid = $1`, oid).Scan(&scan.table, &scan.Bytes, &scan.Rows, &blockSize)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, ErrChanged
	}
	if err != nil {
		return nil, err
	}
	scan.step = min(max(scan.Bytes/int64(workers), smallestRange), largestRange)/blockSize + 1
	scan.Ranges = int(scan.Bytes/blockSize/scan.step) + 1
	return scan, nil
}

// Small reports whether the table is too small to be split.
func (s *Scan) Small() bool { return s.Bytes < smallestRange }

// Read passes each row of one range to row, as CopyOut does. It stops with a
// BusyError if the application starts to wait for it.
func (s *Scan) Read(ctx context.Context, part int, row func(tuple []byte) error) error {
	err := s.snapshot.Read(ctx, func(ctx context.Context, conn *pgx.Conn) error { return s.read(ctx, conn, part, row) })
	if Is(err, UndefinedTable, UndefinedColumn, UndefinedSchema) {
		return ErrChanged
	}
	if Is(err, LockNotAvailable) {
		return &BusyError{Reason: "could not read " + s.table + s.snapshot.db.holders(context.WithoutCancel(ctx), s.table)}
	}
	return err
}

func (s *Scan) read(ctx context.Context, conn *pgx.Conn, part int, row func([]byte) error) error {
	if _, err := conn.Exec(ctx, fmt.Sprintf(`
		SET LOCAL enable_indexonlyscan = off; SET LOCAL enable_indexscan = off; SET LOCAL enable_seqscan = %t;
		SET LOCAL lock_timeout = '30s'; LOCK TABLE ONLY %s IN ACCESS SHARE MODE`, s.Ranges == 1, s.table)); err != nil {
		return err
	}
	// A snapshot older than a rewrite sees the table as empty, with no error.
	// pg_class is read at the snapshot; the two functions see the present.
	var same bool
	err := conn.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_class WHERE oid = $1 AND oid = to_regclass($2) AND relfilenode = pg_relation_filenode(oid))`,
		s.oid, s.table).Scan(&same)
	if err != nil {
		return err
	}
	if !same {
		return ErrChanged
	}
	query := "SELECT " + s.columns + " FROM ONLY " + s.table
	if s.Ranges > 1 {
		query += fmt.Sprintf(" WHERE ctid >= '(%d,0)'", int64(part)*s.step)
		if part < s.Ranges-1 {
			query += fmt.Sprintf(" AND ctid < '(%d,0)'", int64(part+1)*s.step)
		}
	}
	return CopyOut(ctx, conn.PgConn(), query, row)
}
