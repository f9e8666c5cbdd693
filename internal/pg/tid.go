package pg

import (
	"encoding/binary"
	"fmt"
	"strconv"
)

// TID is a row version's place in its table: the block, times 65,536, plus the item.
type TID uint64

// ParseTID reads the six bytes of its wire form.
func ParseTID(wire []byte) TID {
	return TID(binary.BigEndian.Uint32(wire))<<16 | TID(binary.BigEndian.Uint16(wire[4:]))
}

// TIDs is a literal of type tid[].
func TIDs(ids []TID) string {
	text := []byte("'{")
	for i, id := range ids {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendUint(append(text, `"(`...), uint64(id>>16), 10)
		text = append(strconv.AppendUint(append(text, ','), uint64(id&0xffff), 10), `)"`...)
	}
	return string(append(text, "}'::tid[]"...))
}

// Covering is a condition on ctid that is true of all the ids, which are in order, and of few other rows.
// Where they lie close together it is a range, which the server need not parse and sort.
func Covering(ctid string, ids []TID) string {
	first, last := ids[0], ids[len(ids)-1]
	if int(last>>16-first>>16)*8 > len(ids) {
		return ctid + " = ANY (" + TIDs(ids) + ")"
	}
	return fmt.Sprintf("%s >= '(%d,%d)' AND %[1]s <= '(%[4]d,%d)'", ctid, first>>16, first&0xffff, last>>16, last&0xffff)
}
