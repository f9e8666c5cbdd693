package capture

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/progress"
)

// PostgreSQL gathers a whole chunk in memory before it sends any of it, and
// rereads the log from the slot's restart_lsn for each.
const (
	chunkLog    = 160 << 20
	chunkMemory = "256MB"
	// maxReread is where rereading costs about as much as chunks save. It is lower inside a huge
	// transaction, which is decoded again for each chunk and shows as chunks that bring little.
	maxReread, maxBarrenReread = 3 << 30, 1 << 30
	confirmEvery               = 15 * time.Second
)

// readChunks decodes until near the head. Reading by SQL consumes what it
// reads, so it works on a temporary copy of the slot.
func (r *Reader) readChunks(ctx context.Context) error {
	conn, err := r.DB.Session(ctx)
	if err != nil {
		return err
	}
	defer pg.Hangup(conn)
	name := pg.Literal(r.temporaryName(ChunkSlots))
	_, err = conn.Exec(ctx, fmt.Sprintf(`SET work_mem = '%s'; SELECT pg_copy_logical_replication_slot(%s, %s, true)`, chunkMemory, pg.Literal(r.Log), name))
	if pg.Is(err, pg.LimitExceeded) {
		slog.Info("no replication slot is spare, so the backlog is read by the slower protocol")
		r.chunksPay = false
		return nil
	}
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	finished := make(chan struct{})
	group.Go(func() error {
		defer close(finished)
		return r.readChunksFrom(ctx, conn, name)
	})
	group.Go(func() error {
		for {
			select {
			case <-finished:
				return r.skipAhead(ctx)
			case <-time.After(confirmEvery):
			}
			if err := r.Advance(ctx, r.Durable()); err != nil {
				return err
			}
		}
	})
	return group.Wait()
}

func (r *Reader) readChunksFrom(ctx context.Context, conn *pgx.Conn, slot string) error {
	task, began := r.Progress.Start("catching up on the log", progress.Bytes, 0), r.Consumer.Through()
	defer task.Done()
	options := r.joinOptions(func(name, value string) string { return pg.Literal(name) + ", " + value })
	var brought int                   // by the last chunk
	for aim := checkpoint.LSN(0); ; { // the head before the last chunk
		var confirmed, restart, head checkpoint.LSN
		var micros int64
		err := conn.QueryRow(ctx, `
			SELECT (confirmed_flush_lsn - '0/0')::int8, (restart_lsn - '0/0')::int8, (pg_current_wal_flush_lsn() - '0/0')::int8,
			       (extract(epoch FROM now()) * 1e6)::int8
			FROM pg_replication_slots WHERE slot_name = `+slot).Scan(&confirmed, &restart, &head, &micros)
		if err != nil {
			return err
		}
		if aim == 0 && confirmed > r.Consumer.Through() {
			return fmt.Errorf("the slot moved to %s, past the checkpoint at %s", confirmed, r.Consumer.Through())
		}
		if confirmed < head {
			micros = 0
		}
		r.Consumer.Idle(confirmed, micros)
		task.Set(int64(began.Behind(confirmed)), int64(began.Behind(head)))
		left, reread := confirmed.Behind(head), restart.Behind(confirmed)
		r.chunksPay, brought = reread < maxBarrenReread || reread < maxReread && brought > chunkLog/8, 0
		// A command's marker lies below aim, so it need not wait for the stream to start.
		if !r.chunksPay || left == 0 || aim != 0 && confirmed >= aim && left < farBehind/2 {
			return nil
		}
		aim = head
		// Equal chunks leave no small one at the end, which would cost a whole rereading.
		query := fmt.Sprintf(`SELECT data FROM pg_logical_slot_get_binary_changes(%s, '%s', NULL, %s)`,
			slot, confirmed+checkpoint.LSN(left/(left/chunkLog+1)), options)
		var failure error // the decoder's, which is no sign of an undecodable log
		err = pg.CopyOut(ctx, conn.PgConn(), query, func(tuple []byte) error {
			brought += len(tuple)
			failure = r.Consumer.Decode(ctx, tuple[min(len(tuple), 2+4):]) // past the count and the length
			return failure
		})
		switch {
		case failure != nil:
			return failure
		case pg.Is(err, pg.LimitExceeded) && !r.Consumer.Open(): // temp_file_limit
			r.chunksPay = false
			return nil
		case err != nil:
			return classify(err)
		}
	}
}

// skipAhead moves the slot past what the chunks have brought. The stream would
// otherwise read all of that again, ten times slower, only to skip it.
func (r *Reader) skipAhead(ctx context.Context) error {
	for r.Consumer.Flush(); r.Durable() < r.Consumer.Through(); {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
	return r.Advance(ctx, r.Durable())
}
