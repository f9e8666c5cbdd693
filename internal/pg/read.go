package pg

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

// Reading is read-only work on a session that is in a transaction.
type Reading func(ctx context.Context, conn *pgx.Conn) error

// Read runs work at the snapshot, as DB.Read does.
func (s *Snapshot) Read(ctx context.Context, work Reading) error { return s.db.read(ctx, s.name, work) }

// Read runs work at a snapshot of its own. It waits for no lock, so it is never
// part of a deadlock, and it stops with a BusyError once it holds someone up.
func (db *DB) Read(ctx context.Context, work Reading) error { return db.read(ctx, "", work) }

func (db *DB) read(ctx context.Context, snapshot string, work Reading) error {
	conn, err := db.begin(ctx, snapshot)
	if err != nil {
		return err
	}
	defer end(conn)
	ctx, stop := context.WithCancel(ctx)
	var watching sync.WaitGroup
	var busy error
	pid, socket := conn.Conn().PgConn().PID(), conn.Conn().PgConn().Conn()
	watching.Go(func() {
		if busy = db.awaitWaiter(ctx, pid); busy != nil {
			// The server may be deep in a query, and work may be blocked on its rows.
			_, _ = db.Exec(context.WithoutCancel(ctx), `SELECT pg_terminate_backend($1)`, pid)
			stop()
			_ = socket.Close()
		}
	})
	err = work(ctx, conn.Conn())
	stop()
	watching.Wait()
	if err != nil && busy != nil {
		return busy
	}
	return err
}

// awaitWaiter returns an error once a read holds up DDL, because everyone queues behind that.
func (db *DB) awaitWaiter(ctx context.Context, pid uint32) error {
	ticker := time.NewTicker(min(db.Budget/2, time.Second))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		var waiter uint32
		var table string
		err := db.QueryRow(context.WithoutCancel(ctx), `
			SELECT pid, relation::regclass::text FROM pg_locks
			WHERE CASE WHEN NOT granted AND locktype = 'relation' THEN $1 = ANY (pg_blocking_pids(pid)) END LIMIT 1`, pid).Scan(&waiter, &table)
		if err == nil {
			return &BusyError{Reason: fmt.Sprintf("stopped reading %s to give way to pid %d, which wants to lock it", table, waiter)}
		}
	}
}
