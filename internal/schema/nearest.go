package schema

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// Nearest is Then for a signature from alterations that the archive never saw, as when it is an older backup.
// It returns the segment without the columns that had been dropped, and the number of columns that had been added.
// If the signature differs in any other way, it returns the segment as it is.
func (t *Table) Nearest(s *Segment, signature Signature) (then *Segment, added int) {
	if !signature.SameKey(t.Signature(s)) {
		return s, 0
	}
	_, list, _ := strings.Cut(string(signature), ";")
	var kept []Attr
	for column := range strings.SplitSeq(list, ",") {
		var number int16
		var kind OID
		if _, err := fmt.Sscanf(column, "%d:%d", &number, &kind); err != nil {
			return s, 0
		}
		i := slices.IndexFunc(s.Attrs, func(a Attr) bool { return a.Num >= number })
		switch {
		case i < 0:
			added++
		case s.Attrs[i].Num == number && s.Attrs[i].Type == kind:
			kept = append(kept, s.Attrs[i])
		default:
			return s, 0
		}
	}
	then = new(*s)
	then.Attrs = kept
	return then, added
}

// AppendPadded appends a tuple with some NULLs after its own values.
func AppendPadded(dst, tuple []byte, nulls int) []byte {
	dst = binary.BigEndian.AppendUint16(dst, binary.BigEndian.Uint16(tuple)+uint16(nulls))
	dst = append(dst, tuple[2:]...)
	for range nulls {
		dst = AppendValue(dst, nil)
	}
	return dst
}
