package publish

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// cursor is an event's place, and as text its message id. The same change always has the same one.
type cursor struct {
	// At is the change's place. In a snapshot it is the snapshot's point, with the table's id for an ordinal.
	At, Tie  clickhouse.Place
	Snapshot bool
}

// The event that ends a transaction has the highest ordinal, and the one that ends a snapshot the highest tie.
const lastSeq, lastEpoch = 1<<40 - 1, 1<<24 - 1

func (c cursor) compare(other cursor) int {
	return cmp.Or(c.At.Compare(other.At), c.Tie.Compare(other.Tie))
}

func (c cursor) id(archive string) string {
	id := append(append(make([]byte, 0, 80), archive[:8]...), "-c"...)
	if c.Snapshot {
		id[len(id)-1] = 's'
	}
	for _, p := range [...]clickhouse.Place{c.At, c.Tie} {
		id = strconv.AppendUint(append(id, '-'), uint64(p.Epoch), 16)
		id = strconv.AppendUint(append(strconv.AppendUint(append(id, '.'), uint64(p.LSN), 16), '.'), p.Seq, 16)
	}
	return string(id)
}

func parseCursor(archive, id string) (c cursor, ok bool) {
	var kind rune
	_, err := fmt.Sscanf(id, archive[:8]+"-%c-%x.%x.%x-%x.%x.%x", &kind, &c.At.Epoch, &c.At.LSN, &c.At.Seq, &c.Tie.Epoch, &c.Tie.LSN, &c.Tie.Seq)
	c.Snapshot = kind == 's'
	return c, err == nil && c.At.Epoch > 0
}
