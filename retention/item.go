package retention

import (
	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
)

// Verdict is what becomes of a segment. The zero value never permits a removal.
type Verdict string

// The verdicts.
const (
	Live      Verdict = "live"
	Empty     Verdict = "empty" // expired, and emptied already
	Due       Verdict = "due"
	Held      Verdict = "held"
	Dropped   Verdict = "dropped"
	Detached  Verdict = "detached"
	Truncated Verdict = "truncated"
	Deleted   Verdict = "deleted"
	Rebuilt   Verdict = "rebuilt"
)

// Item is one segment in a plan: a partition, a member of a name mask, or a plain table.
type Item struct {
	Table     string `json:"table"`
	Partition string `json:"partition"`
	// Rows is the planner's estimate, or -1, until something has counted them. Expired is how many go, or have gone.
	Rows    int64 `json:"rows"`
	Expired int64 `json:"expired_rows"`
	// Removed is how many have gone in this run, even if it was then held.
	Removed int64       `json:"removed_rows"`
	Bytes   int64       `json:"bytes"`
	Verdict Verdict     `json:"verdict"`
	Action  change.Mode `json:"action,omitempty"`
	// Returned is the space that goes back to the file system. Reusable is about what only vacuum can use again.
	Returned int64  `json:"returned_bytes"`
	Reusable int64  `json:"reusable_bytes"`
	Reason   string `json:"reason"`
	// Receipt is set once it has gone whole.
	Receipt *change.Receipt `json:"receipt,omitempty"`

	Leaf *catalog.Leaf `json:"-"`
	span span
	// leftover marks work that earlier removals have left to do.
	leftover bool
}

// Hold keeps a segment that is due, and says why.
func (i *Item) Hold(reason string) {
	if i.Verdict == Due {
		i.Verdict, i.Reason = Held, reason
	}
}

// Whole reports whether its action takes the segment as a whole.
func (i *Item) Whole() bool {
	return i.Action != "" && i.Action != change.DeleteRows && i.Action != change.Rebuild
}

// SetRows takes a better count of its rows.
func (i *Item) SetRows(rows int64) {
	if i.Rows = rows; i.Whole() {
		i.Expired = rows
	}
}

func (i *Item) due(action change.Mode, reason string) {
	i.Verdict, i.Action, i.Reason = Due, action, reason
	i.SetRows(i.Rows)
	share := int64(float64(i.Bytes) * min(float64(max(i.Expired, 0))/float64(max(i.Rows, 1)), 1))
	switch i.Returned, i.Reusable = 0, 0; action {
	case change.Drop, change.Truncate:
		i.Returned = i.Bytes
	case change.Rebuild:
		i.Returned = share
	case change.DeleteRows:
		i.Reusable = share
	default:
	}
}
