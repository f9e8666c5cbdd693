package pg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/jackc/pgx/v5"
)

// Lock modes.
const (
	RowExclusive         = "ROW EXCLUSIVE"
	ShareRowExclusive    = "SHARE ROW EXCLUSIVE"
	Share                = "SHARE"
	ShareUpdateExclusive = "SHARE UPDATE EXCLUSIVE"
	AccessExclusive      = "ACCESS EXCLUSIVE"
)

// Lock is a lock on a table, whose name is ready for use in SQL.
type Lock struct {
	Table string
	Mode  string
	// Tree extends it to all the table's partitions.
	Tree bool
}

func (l Lock) statement() string {
	if l.Tree {
		return "LOCK TABLE " + l.Table + " IN " + l.Mode + " MODE"
	}
	return "LOCK TABLE ONLY " + l.Table + " IN " + l.Mode + " MODE"
}

// BusyError means that work under locks did not fit in the budget and was rolled back.
type BusyError struct {
	Reason string
	// Slow means that it had its locks, and the work itself took too long.
	Slow bool
}

func (e *BusyError) Error() string { return e.Reason }

// Busy reports whether err is a BusyError.
func Busy(err error) bool {
	var busy *BusyError
	return errors.As(err, &busy)
}

// Locked takes the locks, runs work and commits, or does nothing. The
// application waits behind it for no longer than the budget.
//
// Only the first lock may wait freely, and then nothing is held. A session that
// never waits while it holds a lock cannot be part of a deadlock, so the
// application is never chosen as the victim of one. For the exception, see mayQueue.
func (db *DB) Locked(ctx context.Context, locks []Lock, work func(context.Context, pgx.Tx) error) error {
	conn, err := db.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	// The last fifth is for the commit or the rollback.
	allowed := db.Budget * 4 / 5
	// The server enforces the limits too, in case this process is frozen.
	tx, err := conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: fmt.Sprintf(
		"BEGIN; SET LOCAL lock_timeout = %d; SET LOCAL statement_timeout = %[2]d; SET LOCAL idle_in_transaction_session_timeout = %[2]d",
		(db.Budget / 2).Milliseconds(), allowed.Milliseconds())})
	if err != nil {
		return err
	}
	timed, cancel := context.WithTimeout(ctx, allowed)
	defer cancel()
	failed, err := db.acquire(timed, tx, locks, time.Now().Add(db.Budget/2))
	if err == nil {
		if err = work(timed, tx); err == nil {
			// Cutting a commit short would only hide how it ended.
			patient, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
			defer cancel()
			err = tx.Commit(patient)
		}
	}
	late := timed.Err() != nil
	_ = tx.Rollback(ctx) // after a commit it does nothing; if it fails, the connection is closed
	switch {
	case err == nil || ctx.Err() != nil || Busy(err):
		return err
	case failed != nil && (late || Is(err, LockNotAvailable, Canceled)):
		return &BusyError{Reason: fmt.Sprintf("could not lock %s within lock_budget (%s)%s", failed.Table, db.Budget, db.holders(ctx, failed.Table))}
	case Is(err, LockNotAvailable):
		return &BusyError{Reason: "something that it needs is in use: " + Message(err)}
	case late || Is(err, Canceled, IdleTimeout):
		return &BusyError{Slow: true, Reason: fmt.Sprintf("did not finish within lock_budget (%s): %s", db.Budget, Message(err))}
	}
	return err
}

// acquire returns the lock that it could not get.
func (db *DB) acquire(ctx context.Context, tx pgx.Tx, locks []Lock, until time.Time) (*Lock, error) {
	// The short timeout covers any lock that a later statement takes unasked.
	if _, err := tx.Exec(ctx, locks[0].statement()+"; SET LOCAL lock_timeout = 1"); err != nil {
		return &locks[0], err
	}
	if len(locks) > 2 { // usually all are free, and one round trip will do
		all := "SAVEPOINT try; "
		for _, lock := range locks[1:] {
			all += lock.statement() + " NOWAIT; "
		}
		if _, err := tx.Exec(ctx, all+"RELEASE try"); !Is(err, LockNotAvailable) {
			return nil, err
		}
		if _, err := tx.Exec(ctx, "ROLLBACK TO try; RELEASE try"); err != nil {
			return nil, err
		}
	}
	for _, lock := range locks[1:] {
		for tries := 1; ; tries++ {
			sql := lock.statement() + " NOWAIT"
			if tries%4 == 0 && db.mayQueue(ctx, tx, lock.Table) {
				sql = fmt.Sprintf("SET LOCAL lock_timeout = %d; %s; SET LOCAL lock_timeout = 1", max(time.Until(until).Milliseconds(), 1), lock.statement())
			}
			_, err := tx.Exec(ctx, "SAVEPOINT try; "+sql+"; RELEASE try")
			if err == nil {
				break
			}
			if !Is(err, LockNotAvailable) || time.Now().After(until) {
				return &lock, err
			}
			if _, err := tx.Exec(ctx, "ROLLBACK TO try; RELEASE try; SELECT pg_sleep(0.003)"); err != nil {
				return &lock, err
			}
		}
	}
	return nil, nil
}

// mayQueue reports whether it is safe to wait for a table that brief queries keep in constant use.
//
// A session looks for a deadlock once, when it has waited for deadlock_timeout, and only the one that
// looks is the victim. If none has been waiting for even half that time, none looks before the budget is spent.
func (db *DB) mayQueue(ctx context.Context, tx pgx.Tx, table string) (safe bool) {
	_ = tx.QueryRow(ctx, `
		WITH locks AS MATERIALIZED (TABLE pg_locks), limits(budget, patience) AS (SELECT $2::interval, current_setting('deadlock_timeout')::interval)
		SELECT budget < patience / 2
			AND NOT EXISTS (SELECT FROM locks WHERE NOT granted AND waitstart < clock_timestamp() - patience / 2)
			AND NOT EXISTS (SELECT FROM pg_db_role_setting, unnest(setconfig) setting WHERE setting LIKE 'deadlock_timeout=%')
			AND NOT EXISTS ( -- waiting for one that is itself waiting, or is in no hurry, would be in vain
				SELECT FROM locks held LEFT JOIN pg_stat_activity a USING (pid) WHERE held.granted AND held.relation = to_regclass($1)
				AND held.pid IS DISTINCT FROM pg_backend_pid()
				AND (a.xact_start < now() - budget OR held.pid IN (SELECT pid FROM locks WHERE NOT granted)))
		FROM limits`, table, db.Budget).Scan(&safe) // after an error the next statement fails too
	return safe
}

// holders names the sessions that have a lock on the table. It leaves out
// their statements, which may hold secrets.
func (db *DB) holders(ctx context.Context, table string) string {
	rows, _ := db.Query(ctx, `
		SELECT coalesce('pid ' || l.pid || ' (' || concat_ws(', ', a.usename, nullif(a.application_name, ''), a.state,
		                'open for ' || date_trunc('second', now() - a.xact_start)) || ')', 'a prepared transaction')
		FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
		WHERE l.granted AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
		  AND l.relation = to_regclass($1) AND l.pid IS DISTINCT FROM pg_backend_pid()
		GROUP BY 1 ORDER BY min(a.xact_start) LIMIT 3`, table)
	names, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil || len(names) == 0 {
		return ""
	}
	return ": in use by " + strings.Join(names, ", ")
}

// Quiet gets autovacuum off a table. It waits, holding nothing, for a lock that
// blocks no reads or writes, and autovacuum yields to a waiter after
// deadlock_timeout. Failing is harmless: the next lock will fail and say why.
func (db *DB) Quiet(ctx context.Context, table string) {
	var busy bool
	err := db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_locks WHERE relation = to_regclass($1) AND mode = 'ShareUpdateExclusiveLock')`, table).
		Scan(&busy)
	if err != nil || !busy {
		return
	}
	_, _ = db.Exec(ctx, `
		SELECT set_config('lock_timeout', (setting::int + 500)::text, true) FROM pg_settings WHERE name = 'deadlock_timeout';`+
		Lock{Table: table, Mode: ShareUpdateExclusive}.statement())
}

// Breathe lets the application catch up between two attempts at a lock.
func (db *DB) Breathe(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(min(db.Budget, time.Second)):
		return nil
	}
}

// Within returns the same database with another budget, unless that is zero.
func (db *DB) Within(budget time.Duration) *DB {
	other := *db
	other.Budget = cmp.Or(budget, db.Budget)
	return &other
}

// Persist calls try until it is not busy, at most 1+retries times, with ever longer pauses.
func Persist(ctx context.Context, retries int, what string, try func() error) error {
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval, pause.Multiplier, pause.MaxInterval = 250*time.Millisecond, 2, 3*time.Second
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := try()
		if err != nil && !Busy(err) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(pause), backoff.WithMaxTries(uint(retries)+1), backoff.WithMaxElapsedTime(0), backoff.WithNotify(func(err error, _ time.Duration) {
		slog.Info("backing off", "table", what, "cause", err)
	}))
	return err
}
