package pg

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Visibility says which transactions a snapshot sees: those below Xmax that
// were not Running.
type Visibility struct {
	Xmax    uint64
	Running []uint64
	// LSN is the end of the log when the snapshot was taken, or a little later.
	LSN uint64
}

// Snapshot is one moment of the database, which many sessions can read.
type Snapshot struct {
	Visibility
	Taken time.Time // by the server's clock
	db    *DB
	name  string
	conn  *pgxpool.Conn
}

// Snapshot takes a snapshot, or adopts the exported one that is named, and
// holds it until Close.
func (db *DB) Snapshot(ctx context.Context, exported string) (*Snapshot, error) {
	conn, err := db.begin(ctx, exported, "")
	if err != nil {
		return nil, err
	}
	s := &Snapshot{db: db, conn: conn}
	err = conn.QueryRow(ctx, `
		SELECT pg_export_snapshot(), pg_snapshot_xmax(s)::text::int8, array(SELECT pg_snapshot_xip(s)::text::int8),
		       (pg_current_wal_insert_lsn() - '0/0')::int8, now()
		FROM pg_current_snapshot() s`).Scan(&s.name, &s.Xmax, &s.Running, &s.LSN, &s.Taken)
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close lets vacuum clean up behind the snapshot.
func (s *Snapshot) Close() { end(s.conn) }

// Conn is a session that sees the snapshot. It must take no table locks.
func (s *Snapshot) Conn() *pgx.Conn { return s.conn.Conn() }

// begin starts a transaction, and runs the statements in more in the same round trip.
func (db *DB) begin(ctx context.Context, snapshot, more string) (*pgxpool.Conn, error) {
	conn, err := db.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	sql := "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
	if snapshot != "" {
		sql += "; SET TRANSACTION SNAPSHOT " + Literal(snapshot)
	}
	if _, err := conn.Exec(ctx, sql+more); err != nil {
		end(conn)
		return nil, err
	}
	return conn, nil
}

func end(conn *pgxpool.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_, _ = conn.Exec(ctx, "ROLLBACK") // the pool discards a connection that is still in a transaction
	conn.Release()
}
