package codec

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/schema"
)

// Spill says where to find the values of a column that its stored type cannot hold.
type Spill struct {
	ID schema.ColumnID
	// Overflow is the stored column that has them. Their entry starts with Start, and follows at most Before others.
	Overflow string
	Start    []byte
	Before   int
	// Key means that such a value is stored as the type's bound, and not as NULL.
	Key   bool
	Array bool

	storedType string
}

// Spills returns, in order of id, one for each of a layout's numeric columns that can have values too precise or too large for its type.
func Spills(layout *schema.Layout) []Spill {
	return slices.DeleteFunc(allSpills(layout), func(s Spill) bool { return s.storedType != unbounded.String() })
}

// StandIn returns the spill of a date, a time, a numeric or an array, and the ways in which its entry can start if the column
// has a stand-in: for a moment outside the years 1 to 9999, for NaN, for an infinity, or for an array that is not stored as it is.
func StandIn(layout *schema.Layout, id schema.ColumnID) (spill Spill, starts [][]byte) {
	spills := allSpills(layout)
	i := slices.IndexFunc(spills, func(s Spill) bool { return s.ID == id })
	if i < 0 {
		return spill, nil
	}
	spill = spills[i]
	switch {
	case spill.Array, spill.storedType == date.name, spill.storedType == timestamp.name:
		starts = append(starts, spill.Start)
	case strings.HasPrefix(spill.storedType, "Decimal"):
		for _, sign := range []uint16{notANumber, plusInfinity, minusInfinity} {
			noDigits := slices.Concat(spill.Start, []byte{numericHeader, 0, 0, 0, 0})
			starts = append(starts, binary.BigEndian.AppendUint16(noDigits, sign))
		}
	}
	return spill, starts
}

func allSpills(layout *schema.Layout) (spills []Spill) {
	entries := map[string]int{}
	byID := func(a, b schema.Field) int { return int(a.ID) - int(b.ID) }
	for _, field := range slices.SortedFunc(slices.Values(layout.Fields), byID) {
		if total(field.Type) {
			continue
		}
		key, overflow := slices.Contains(layout.Key, field.ID), overflowName
		if key {
			overflow = keyOverflowName
		}
		vector := vectorFor(field.Type, key)
		spills = append(spills, Spill{ID: field.ID, Overflow: overflow, Start: binary.AppendUvarint(nil, uint64(field.ID)),
			Before: entries[overflow], Key: key, Array: vector.array, storedType: vector.name})
		entries[overflow]++
	}
	return spills
}
