package ledger

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/pg"
)

// Owner holds an advisory lock that lets one process at a time write a pipeline's archive, or run a table's task.
type Owner struct {
	name string
	mu   sync.Mutex // guards conn while Keep runs
	conn *pgx.Conn
	stop func()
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
	o := &Owner{conn: conn, name: name, stop: func() {}}
	if got, err := o.Take(ctx, name); !got {
		pg.Hangup(conn)
		return nil, err
	}
	return o, nil
}

// OwnWhole is Own for both halves.
func OwnWhole(ctx context.Context, db *pg.DB, name string) (*Owner, error) {
	o, err := Own(ctx, db, name)
	if o == nil {
		return nil, err
	}
	if got, err := o.Take(ctx, Capture.Lock(name)); !got {
		o.Release(ctx)
		return nil, err
	}
	return o, nil
}

// Take adds a lock to those that it holds, unless another process has it.
func (o *Owner) Take(ctx context.Context, name string) (got bool, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	err = o.conn.QueryRow(ctx, `SELECT pg_try_advisory_lock(`+ownerKey+`)`, name).Scan(&got)
	return got, err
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
func (o *Owner) Check() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), silenceLimit)
	defer cancel()
	if err := o.conn.Ping(ctx); err != nil {
		return fmt.Errorf("lost the connection that owns the pipeline: %w", err)
	}
	return nil
}

// The server takes the lock from an owner that is frozen or cut off for silenceLimit.
const checkEvery, silenceLimit = 500 * time.Millisecond, 8 * time.Second

// Keep makes the lock last only while this process is heard from, and calls lost if it ends.
// It returns a condition in SQL that is true for as long as the lock is held.
func (o *Owner) Keep(ctx context.Context, lost func(error)) (fence string, err error) {
	var pid int32
	err = o.conn.QueryRow(ctx, `
		SELECT pg_backend_pid() FROM set_config('idle_session_timeout', $1, false) a, set_config('idle_in_transaction_session_timeout', $1, false) b`,
		fmt.Sprint(silenceLimit.Milliseconds())).Scan(&pid)
	if err != nil {
		return "", err
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	o.stop = func() { close(stop); <-stopped }
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			case <-time.After(checkEvery):
			}
			if err := o.Check(); err != nil {
				lost(err)
				return
			}
		}
	}()
	return fmt.Sprintf("EXISTS (SELECT FROM pg_locks l WHERE l.pid = %d AND l.locktype = 'advisory')", pid), nil
}

// Release gives up the pipeline. The next process can take it as soon as Release returns.
func (o *Owner) Release(ctx context.Context) {
	o.stop()
	_, _ = o.conn.Exec(ctx, `SELECT pg_advisory_unlock_all()`) // hanging up releases it too, a moment later
	pg.Hangup(o.conn)
}
