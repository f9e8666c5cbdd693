package capture

import (
	"context"
	"crypto/rand"
	"strings"

	"github.com/jackc/pglogrepl"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/pg"
)

// Temporary is a kind of temporary slot.
type Temporary string

// The kinds. The slot's reader makes the first, and the archive's owner the second.
const (
	ChunkSlots    Temporary = "_tmp_c"
	SnapshotSlots Temporary = "_tmp_s"
)

func (s Source) temporaryName(kind Temporary) string {
	return s.Name + string(kind) + strings.ToLower(rand.Text()[:10])
}

// Evict ends the sessions that have temporary slots of a kind. A frozen process's would hold the log for ever.
func (s Source) Evict(ctx context.Context, kind Temporary) error {
	_, err := s.DB.Exec(ctx, `
		SELECT pg_terminate_backend(active_pid, 1000) FROM pg_replication_slots
		WHERE temporary AND database = current_database() AND starts_with(slot_name, $1) AND `+s.Fence, s.Name+string(kind))
	return err
}

// Snapshot returns a snapshot that sees exactly the transactions below its LSN.
func (s Source) Snapshot(ctx context.Context) (*pg.Snapshot, checkpoint.LSN, error) {
	defer s.warnIfSlow(ctx, "taking a snapshot to copy from")()
	conn, err := s.DB.Replication(ctx)
	if err != nil {
		return nil, 0, err
	}
	defer pg.Hangup(conn) // which drops the slot; the snapshot outlives it
	slot, err := pglogrepl.CreateReplicationSlot(ctx, conn, s.temporaryName(SnapshotSlots), "pgoutput",
		pglogrepl.CreateReplicationSlotOptions{Temporary: true, SnapshotAction: "EXPORT_SNAPSHOT", Mode: pglogrepl.LogicalReplication})
	if err != nil {
		return nil, 0, err
	}
	lsn, err := checkpoint.ParseLSN(slot.ConsistentPoint)
	if err != nil {
		return nil, 0, err
	}
	snapshot, err := s.DB.Snapshot(ctx, slot.SnapshotName)
	return snapshot, lsn, err
}
