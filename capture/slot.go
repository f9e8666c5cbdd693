package capture

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
)

// Slot is the pipeline's slot.
type Slot struct {
	checkpoint.Slot
	// Foreign means that a slot of this name serves another database or plugin.
	Foreign  bool
	Failover bool
}

// Slot reads the slot's state.
func (s Source) Slot(ctx context.Context) (slot Slot, err error) {
	err = s.DB.QueryRow(ctx, `
		SELECT slot_name IS NOT NULL, coalesce(wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL, false),
			coalesce(confirmed_flush_lsn - '0/0', 0)::int8, coalesce(restart_lsn - '0/0', 0)::int8, (pg_current_wal_flush_lsn() - '0/0')::int8,
			slot_name IS NOT NULL AND (database, plugin) IS DISTINCT FROM (current_database(), 'pgoutput'::name),
			coalesce((to_jsonb(s) ->> 'failover')::bool, false)
		FROM (SELECT) one LEFT JOIN pg_replication_slots s ON slot_name = $1`, s.Log).
		Scan(&slot.Exists, &slot.Lost, &slot.Confirmed, &slot.Restart, &slot.Head, &slot.Foreign, &slot.Failover)
	return slot, err
}

// Held is how much log the slot keeps PostgreSQL from removing.
func (s Slot) Held() uint64 {
	if !s.Exists || s.Lost || s.Foreign || s.Restart == 0 {
		return 0
	}
	return s.Restart.Behind(s.Head)
}

// Free waits until no process is using the slot. Only the pipeline's owner may
// call it: a pgsilt session that still has the slot is a former owner's, and is ended.
func (s Source) Free(ctx context.Context) error {
	for began := time.Now(); ; {
		var pid int32
		var ours bool
		err := s.DB.QueryRow(ctx, `
			SELECT active_pid, coalesce(application_name, $2) = $2 FROM pg_replication_slots LEFT JOIN pg_stat_activity ON pid = active_pid
			WHERE slot_name = $1 AND database = current_database() AND active_pid IS NOT NULL`, s.Log, pg.Application).Scan(&pid, &ours)
		switch waited := time.Since(began); {
		case errors.Is(err, pgx.ErrNoRows):
			return nil
		case err != nil:
			return err
		case waited > 10*time.Second || waited > time.Second && !ours:
			return problem.New(fmt.Sprintf("the slot %s is in use by pid %d", s.Log, pid), "stop that process, or give this pipeline another name")
		case waited > 200*time.Millisecond && ours:
			if _, err := s.DB.Exec(ctx, `SELECT pg_terminate_backend($1, 1000) WHERE `+s.Fence, pid); err != nil {
				return err
			}
		default:
			if _, err := s.DB.Exec(ctx, `SELECT pg_sleep(0.005)`); err != nil {
				return err
			}
		}
	}
}

// DropSlot removes the slot, if there is one in this database.
func (s Source) DropSlot(ctx context.Context) error {
	if err := s.Free(ctx); err != nil {
		return err
	}
	_, err := s.DB.Exec(ctx, `
		SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
		WHERE slot_name = $1 AND database = current_database() AND plugin = 'pgoutput' AND `+s.Fence, s.Log)
	return err
}

// Release drops the slot and any copy of it from under whoever reads them, and records why.
func (s Source) Release(ctx context.Context, why string) error {
	if err := ledger.SetReleased(ctx, s.DB, s.Log, why); err != nil {
		return err
	}
	if err := s.Evict(ctx, ChunkSlots); err != nil {
		return err
	}
	return s.DropSlot(ctx)
}

// Renew begins at the head of the log with a new slot, and returns where. The slot comes last: it must be
// younger than the publications, and it alone can fill the source's disk. Publish is called just before it is made.
// A crash on the way leaves no slot, or one ahead of the checkpoint, and so the same gap.
func (s Source) Renew(ctx context.Context, publish func() error) (lsn checkpoint.LSN, err error) {
	if err := s.DropSlot(ctx); err != nil {
		return 0, err
	}
	if err := s.mendPublications(ctx); err != nil {
		return 0, fmt.Errorf("creating the publication: %w", err)
	}
	if err := publish(); err != nil {
		return 0, err
	}
	defer s.warnIfSlow(ctx, "creating the replication slot")()
	if err := s.DB.QueryRow(ctx, `SELECT (lsn - '0/0')::int8 FROM pg_create_logical_replication_slot($1, 'pgoutput')`, s.Log).Scan(&lsn); err != nil {
		return 0, fmt.Errorf("creating the replication slot: %w", err)
	}
	return lsn, ledger.SetReleased(ctx, s.DB, s.Log, "")
}

// Advance confirms lsn while no reader has the slot.
func (s Source) Advance(ctx context.Context, lsn checkpoint.LSN) error {
	if err := s.Free(ctx); err != nil {
		return err
	}
	// One advance moves restart_lsn only to the first place where decoding could
	// start. A second, to the same position, moves it to the last.
	for _, needed := range []string{"confirmed_flush_lsn < lsn", fmt.Sprint("confirmed_flush_lsn = lsn AND lsn - restart_lsn > ", farBehind)} {
		_, err := s.DB.Exec(ctx, `
			SELECT pg_replication_slot_advance(slot_name, lsn) FROM pg_replication_slots, CAST($2::text AS pg_lsn) lsn
			WHERE slot_name = $1 AND `+needed+" AND "+s.Fence, s.Log, lsn.String())
		if err != nil {
			return err
		}
	}
	return nil
}

func (s Source) warnIfSlow(ctx context.Context, what string) (done func()) {
	timer := time.AfterFunc(5*time.Second, func() {
		slog.Info(what+" waits for every transaction that was writing, in any database", "oldest", s.OldestWriter(ctx))
	})
	return func() { timer.Stop() }
}

// OldestWriter names the transaction that a new slot would wait for longest, if one has been open for some seconds.
func (s Source) OldestWriter(ctx context.Context) (name string) {
	_ = s.DB.QueryRow(ctx, `
		SELECT who || ' in database ' || database || ', open for ' || date_trunc('second', now() - since) FROM (
			SELECT 'pid ' || pid, datname, xact_start FROM pg_stat_activity WHERE backend_xid IS NOT NULL
			UNION ALL SELECT 'the prepared transaction ' || quote_literal(gid), database, prepared FROM pg_prepared_xacts
		) open(who, database, since) WHERE since < now() - interval '3 s' ORDER BY since LIMIT 1`).Scan(&name) // it is only a hint
	return name
}
