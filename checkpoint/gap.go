package checkpoint

import "fmt"

// Slot is the state of a replication slot and of the log behind it.
type Slot struct {
	Exists    bool
	Lost      bool // PostgreSQL has removed log that the slot needs
	Confirmed LSN
	Restart   LSN
	Head      LSN // the end of the log on disk
}

// Gap says why streaming from durable would miss changes, or "" if it would
// not. PostgreSQL reports neither of the last two cases: it skips ahead.
func Gap(durable LSN, slot Slot) string {
	switch {
	case !slot.Exists:
		return "the replication slot is gone"
	case slot.Lost:
		return "PostgreSQL invalidated the replication slot; see max_slot_wal_keep_size"
	case slot.Confirmed > durable:
		return fmt.Sprintf("the slot is at %s, ahead of the checkpoint at %s: it was recreated or advanced, or the archive or the relay is an old copy",
			slot.Confirmed, durable)
	case durable > slot.Head:
		return fmt.Sprintf("the source's log ends at %s, before the checkpoint at %s: the source is an old copy", slot.Head, durable)
	}
	return ""
}

// GapError means that the log cannot be read on from here, and never will be. Only a new start gets past it.
type GapError struct{ Cause string }

func (e *GapError) Error() string { return e.Cause }
