package ledger

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/pg"
)

// Owner holds an advisory lock that lets one process at a time write a pipeline's archive, or run a table's task.
type Owner struct {
	conn *pgx.Conn
	name string
}

// Conn is the session that holds the lock.
func (o *Owner) Conn() *pgx.Conn { return o.conn }

const ownerKey = `hashtextextended('pgsilt pipeline ' || $1, 0)`

// Own takes the pipeline, or returns nil if another process has it.
func Own(ctx context.Context, db *pg.DB, name string) (*Owner, error) {
	if owned, err := Owned(ctx, db, name); owned || err != nil {
		return nil, err
	}
	conn, err := db.Session(ctx)
	if err != nil {
		return nil, err
	}
	var got bool
	if err := conn.QueryRow(ctx, `SELECT pg_try_advisory_lock(`+ownerKey+`)`, name).Scan(&got); !got {
		pg.Hangup(conn)
		return nil, err
	}
	return &Owner{conn, name}, nil
}

// Owned reports whether any process has the pipeline.
func Owned(ctx context.Context, q pg.Querier, name string) (owned bool, err error) {
	err = q.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
			AND (classid::int8 << 32 | objid::int8) = `+ownerKey+`)`, name).Scan(&owned)
	return owned, err
}

// Check fails if the lock has been lost.
func (o *Owner) Check(ctx context.Context) error { return o.conn.Ping(ctx) }

// Watch returns when the lock is lost or ctx ends.
func (o *Owner) Watch(ctx context.Context) error {
	_, err := o.conn.WaitForNotification(ctx) // it listens to nothing
	return fmt.Errorf("lost the connection that owns the pipeline: %w", err)
}

// Release gives up the pipeline. The next process can take it as soon as Release returns.
func (o *Owner) Release(ctx context.Context) {
	_, _ = o.conn.Exec(ctx, `SELECT pg_advisory_unlock_all()`) // hanging up releases it too, a moment later
	pg.Hangup(o.conn)
}
