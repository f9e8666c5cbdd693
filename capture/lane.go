package capture

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/pg"
)

// maxLanes is as many as keep the decoder busy.
const maxLanes = 2

// lane is a session that decodes by SQL. That consumes what it reads, so it has a temporary copy of the slot.
type lane struct {
	conn          *pgx.Conn
	slot, options string
	// confirmed and restart are its slot's.
	confirmed, restart checkpoint.LSN
}

// openLanes returns the lanes to hang up, also with an error. All but the first leave a slot spare, for snapshots.
func (r *Reader) openLanes(ctx context.Context) (lanes []*lane, err error) {
	var spare int
	if err := r.DB.QueryRow(ctx, `SELECT current_setting('max_replication_slots')::int - count(*) FROM pg_replication_slots`).Scan(&spare); err != nil {
		return nil, err
	}
	for range max(min(maxLanes, r.Workers, spare-1), 1) {
		l := &lane{slot: pg.Literal(r.temporaryName(ChunkSlots)), options: r.joinOptions(func(name, value string) string { return pg.Literal(name) + ", " + value })}
		if l.conn, err = r.DB.Session(ctx); err == nil {
			if err = l.copySlot(ctx, r.Log); err != nil {
				pg.Hangup(l.conn)
			}
		}
		if pg.Is(err, pg.LimitExceeded) || len(lanes) > 0 && pg.Is(err, pg.TooManyConnections) {
			break
		}
		if err != nil {
			return lanes, err
		}
		if lanes = append(lanes, l); l.confirmed > r.Consumer.Through() {
			return lanes, fmt.Errorf("the slot moved to %s, past the checkpoint at %s", l.confirmed, r.Consumer.Through())
		}
	}
	return lanes, nil
}

func (l *lane) copySlot(ctx context.Context, of string) error {
	_, err := l.conn.Exec(ctx, fmt.Sprintf(`SET work_mem = '%s'; SELECT pg_copy_logical_replication_slot(%s, %s, true)`, chunkMemory, pg.Literal(of), l.slot))
	if err != nil {
		return err
	}
	return l.locate(ctx)
}

func (l *lane) locate(ctx context.Context) error {
	return l.conn.QueryRow(ctx, `SELECT (confirmed_flush_lsn - '0/0')::int8, (restart_lsn - '0/0')::int8 FROM pg_replication_slots WHERE slot_name = `+l.slot).
		Scan(&l.confirmed, &l.restart)
}

// decode passes on the messages of the transactions whose commit begins at or after from, and before to.
// It may add the next one, which the next chunk then repeats and the consumer skips.
func (l *lane) decode(ctx context.Context, from, to checkpoint.LSN, each func(message []byte) error) error {
	if l.confirmed < from {
		if _, err := l.conn.Exec(ctx, fmt.Sprintf(`SELECT pg_replication_slot_advance(%s, '%s')`, l.slot, from)); err != nil {
			return err
		}
	}
	query := fmt.Sprintf(`SELECT data FROM pg_logical_slot_get_binary_changes(%s, '%s', NULL, %s)`, l.slot, to, l.options)
	err := pg.CopyOut(ctx, l.conn.PgConn(), query, func(tuple []byte) error {
		return each(tuple[min(len(tuple), 2+4):]) // past the count and the length
	})
	if err != nil {
		return err
	}
	return l.locate(ctx)
}
