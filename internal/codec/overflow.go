package codec

import (
	"encoding/binary"
	"slices"

	"github.com/pgsilt/pgsilt/internal/schema"
)

// Spill says where to find the values of a numeric column that are too precise or too large for its stored type.
type Spill struct {
	ID schema.ColumnID
	// Overflow is the stored column that has them. Their entry starts with Start, and follows at most Before others.
	Overflow string
	Start    []byte
	Before   int
	// Key means that such a value is stored as the type's bound, and not as NULL.
	Key   bool
	Array bool
}

// Spills returns, in order of id, one for each of a layout's columns that can have such values.
func Spills(layout *schema.Layout) (spills []Spill) {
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
		if vector := vectorFor(field.Type, key); vector.name == unbounded.String() {
			start := binary.AppendUvarint(nil, uint64(field.ID))
			spills = append(spills, Spill{ID: field.ID, Overflow: overflow, Start: start, Before: entries[overflow], Key: key, Array: vector.array})
		}
		entries[overflow]++
	}
	return spills
}
