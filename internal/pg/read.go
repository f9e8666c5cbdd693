package pg

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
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
	token := rand.Int32()
	setUp := fmt.Sprintf("; SET LOCAL lock_timeout = 1; SELECT pg_advisory_xact_lock_shared(%d, 0)", token)
	if snapshot == "" { // these reads are brief, and may be over before they have a watchdog
		setUp += "; SET LOCAL idle_in_transaction_session_timeout = '10s'"
	}
	conn, err := db.begin(ctx, snapshot, setUp)
	if err != nil {
		return err
	}
	working, stop := context.WithCancel(ctx)
	defer stop()
	session := conn.Conn().PgConn()
	socket, pid := session.Conn(), session.PID()
	// Closing the socket lets go of the locks at once, however slowly the rows are being taken.
	unguarded, abort := context.WithCancel(context.Background())
	defer abort()
	keepSocket := context.AfterFunc(unguarded, func() { _ = socket.Close() })
	busy := make(chan error, 1)
	start := time.AfterFunc(min(db.Budget/8, 25*time.Millisecond), func() {
		err := db.watchdog(ctx, pid, token)
		busy <- err
		if err != nil {
			abort()
			stop()
		}
	})
	err = work(working, conn.Conn())
	if !keepSocket() {
		Hangup(session)
	}
	end(conn)
	if start.Stop() || err == nil {
		return err
	}
	return cmp.Or(<-busy, err)
}

// watchdog ends a reading session once it holds up DDL, because everyone queues behind that. It runs
// in the server, so it works while this process is frozen too. It lasts as long as the session has the token.
func (db *DB) watchdog(ctx context.Context, pid uint32, token int32) error {
	_, err := db.Exec(ctx, fmt.Sprintf(`
		SET LOCAL lock_timeout = %[3]d;
		DO $$ DECLARE waiter record; BEGIN LOOP
			SELECT pid, relation::regclass AS rel INTO waiter FROM pg_locks
			WHERE CASE WHEN NOT granted AND locktype = 'relation' THEN %[2]d = ANY (pg_blocking_pids(pid)) END LIMIT 1;
			IF FOUND AND NOT pg_try_advisory_xact_lock(%[1]d, 0) THEN
				PERFORM pg_terminate_backend(%[2]d);
				RAISE 'stopped reading %% to give way to pid %%, which wants to lock it', waiter.rel, waiter.pid;
			END IF;
			BEGIN
				PERFORM pg_advisory_xact_lock(%[1]d, 0);
				RETURN;
			EXCEPTION WHEN lock_not_available THEN END;
		END LOOP; END $$`, token, pid, min(db.Budget/3, 250*time.Millisecond).Milliseconds()))
	switch {
	case err == nil || ctx.Err() != nil:
		return nil //nolint:nilerr // the read's own context has ended, and the read reports that
	case Is(err, raised):
		return &BusyError{Reason: Message(err)}
	}
	return &BusyError{Reason: "stopped reading, as nothing could watch that the read holds nobody up: " + Message(err)}
}
