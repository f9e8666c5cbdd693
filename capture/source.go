// Package capture reads PostgreSQL's log: the publication, the slot, the two
// readers, the decoder that they share, and snapshots that match an LSN.
package capture

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Source is one pipeline's side of a database.
type Source struct {
	DB   *pg.DB
	Name string
	// Log names the slot and the publication. It is Name, unless the pipeline follows another.
	Log string
	// Fence is a condition in SQL without which the slot is left alone, so that a former owner that wakes cannot touch it.
	Fence string
}

// NewSource returns the configured pipeline's side of db.
func NewSource(db *pg.DB, c *config.Config) Source {
	return Source{DB: db, Name: c.Name, Log: c.Log(), Fence: "true"}
}

// Identify says which database this is, in which history.
func (s Source) Identify(ctx context.Context) (id schema.Source, err error) {
	conn, err := s.DB.Replication(ctx)
	if err != nil {
		return id, err
	}
	defer pg.Hangup(conn)
	system, err := pglogrepl.IdentifySystem(ctx, conn)
	if err != nil {
		return id, err
	}
	id.System, id.Timeline, id.Address = system.SystemID, system.Timeline, s.DB.Address()
	err = s.DB.QueryRow(ctx, `SELECT oid, `+pg.StartedSQL+` FROM pg_database WHERE datname = current_database()`).Scan(&id.Database, &id.Started)
	return id, err
}

// Head is the end of the log on disk.
func (s Source) Head(ctx context.Context) (lsn checkpoint.LSN, err error) {
	err = s.DB.QueryRow(ctx, `SELECT (pg_current_wal_flush_lsn() - '0/0')::int8`).Scan(&lsn)
	return lsn, err
}

// Now is the source's clock.
func (s Source) Now(ctx context.Context) (now time.Time, err error) {
	err = s.DB.QueryRow(ctx, `SELECT now()`).Scan(&now)
	return now, err
}

// XID is a recent 64-bit transaction id.
func (s Source) XID(ctx context.Context) (xid uint64, err error) {
	err = s.DB.QueryRow(ctx, `SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int8`).Scan(&xid)
	return xid, err
}

func markerPrefix(pipeline string) string { return "pgsilt:" + pipeline }

// Mark commits a marker. Everything that committed before the call lies below
// the LSN that it returns, and the owner checkpoints promptly on seeing it.
func (s Source) Mark(ctx context.Context, request change.Request) (lsn checkpoint.LSN, err error) {
	content, err := json.Marshal(request)
	if err != nil {
		return 0, err
	}
	err = s.DB.QueryRow(ctx, `SELECT (pg_logical_emit_message(true, $1::text, $2::text) - '0/0')::int8`,
		markerPrefix(s.Name), string(content)).Scan(&lsn)
	if err != nil {
		return 0, fmt.Errorf("writing a marker to the log: %w", err)
	}
	return lsn, nil
}
