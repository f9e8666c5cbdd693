package checkpoint

// Stretch names an unbroken run of the log in a relay. Each gap starts another.
type Stretch struct {
	// Seq is the number of its first message. ID is random, and tells it from one in another stream.
	Seq uint64 `json:"seq"`
	ID  string `json:"id"`
}

// Bookmark is a place in a relay: the first transaction of a stretch that is at LSN or later.
type Bookmark struct {
	Stretch
	LSN LSN `json:"lsn"`
}

// Nowhere is the bookmark of an archive that needs nothing that the relay has.
var Nowhere = Bookmark{Stretch: Stretch{ID: "nowhere"}}

// Mark is a place between two of the log's messages.
type Mark struct {
	// Through is the LSN below which every transaction is whole.
	Through LSN `json:"lsn"`
	// Count is how many messages of the transaction at Through lie before it, and Hash their hash.
	Count uint64 `json:"count,omitempty"`
	Hash  uint64 `json:"hash,omitempty"`
}

// Next is the lowest LSN from which no transaction has begun before the mark.
func (m Mark) Next() LSN { return m.Through + LSN(min(m.Count, 1)) }
