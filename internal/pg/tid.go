package pg

import (
	"encoding/binary"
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
