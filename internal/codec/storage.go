package codec

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/schema"
)

// The stored columns that are not the source's.
const (
	// overflowName holds what the natural types cannot: for each such value,
	// the column's id and a length as varints, then that many bytes.
	overflowName = "_overflow"
	// keyOverflowName is the same for the key, and is part of it: infinity and
	// 9999-12-31 read alike but are different keys.
	keyOverflowName = "_key_overflow"
	// hashName is the key of a multiset: the hash of the row.
	hashName = "_row"
)

// Name is the stored name of a column.
func Name(id schema.ColumnID) string { return fmt.Sprint("c", id) }

func vectorFor(t schema.Type, key bool) *Vector {
	if t.Kind == schema.Array && !key {
		return &Vector{scalar: scalarFor(t.Parts[0]), array: true, nullable: true}
	}
	// The log does not say when NOT NULL is dropped, so only keys go without Nullable.
	return &Vector{scalar: scalarFor(t), nullable: !key}
}

// total reports whether every value of the type fits its natural type.
func total(t schema.Type) bool {
	s, ok := natural(t)
	return ok && s.name != date.name && s.name != timestamp.name && !strings.HasPrefix(s.name, "Decimal")
}

// Binary reports whether the type's values, or an array's elements, are stored as bytes that need not be text.
func Binary(t schema.Type) bool {
	if t.Kind == schema.Array {
		return t.Parts[0].Kind != schema.Array && Binary(t.Parts[0])
	}
	_, ok := natural(t)
	return baseName(t) == "bytea" || !ok && rendererFor(t) == nil
}

// Alike reports whether values of type b can be stored in a field made for a.
func Alike(a, b schema.Type) bool {
	if a.Kind != b.Kind {
		return false
	}
	if a.Kind == schema.Array {
		return a.Parts[0].OID == b.Parts[0].OID && Alike(a.Parts[0], b.Parts[0])
	}
	plainText := []string{"text", "varchar"}
	if slices.Contains(plainText, baseName(a)) && slices.Contains(plainText, baseName(b)) {
		return true
	}
	return a.BaseOID == b.BaseOID && scalarFor(a).name == scalarFor(b).name
}

// Definition is a column of a storage table.
type Definition struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

// Storage lists a layout's stored columns, and the ones that make up its key.
func Storage(layout *schema.Layout) (columns []Definition, key []string) {
	block := NewBlock(layout.Shape())
	for _, c := range block.Columns() {
		columns = append(columns, Definition{c.Name, string(c.Data.Type())})
	}
	for _, c := range block.Key() {
		key = append(key, c.Name)
	}
	return columns, key
}

// Common is a ClickHouse type in which values stored as either a or b read
// unchanged. It is String if nothing else will do.
func Common(a, b string) string {
	if a == b {
		return a
	}
	if x, ok := unwrap(a, "Array"); ok {
		if y, ok := unwrap(b, "Array"); ok {
			return "Array(" + Common(x, y) + ")"
		}
	}
	a, _ = unwrap(a, "Nullable")
	b, _ = unwrap(b, "Nullable")
	return "Nullable(" + commonScalar(a, b) + ")"
}

// Optional is a ClickHouse type like t whose default value stands for NULL.
func Optional(t string) string {
	if strings.HasPrefix(t, "Array(") || strings.HasPrefix(t, "Nullable(") {
		return t
	}
	return "Nullable(" + t + ")"
}

func unwrap(t, wrapper string) (string, bool) {
	if inner, ok := strings.CutPrefix(t, wrapper+"("); ok {
		return inner[:len(inner)-1], true
	}
	return t, false
}

// widening lists types that each hold all the values of those before.
var widening = [][]string{{"Int16", "Int32", "Int64"}, {"Int16", "Float32", "Float64"}, {"Int32", "Float64"}}

func commonScalar(a, b string) string {
	if a == b {
		return a
	}
	for _, chain := range widening {
		if i, j := slices.Index(chain, a), slices.Index(chain, b); i >= 0 && j >= 0 {
			return chain[max(i, j)]
		}
	}
	if x, y := asDecimal(a), asDecimal(b); x.precision > 0 && y.precision > 0 {
		scale := max(x.scale, y.scale)
		if precision := max(x.precision-x.scale, y.precision-y.scale) + scale; precision <= maxPrecision {
			return decimal{precision, scale}.String()
		}
	}
	if min(a, b) == date.name && max(a, b) == timestamp.name {
		return timestamp.name
	}
	return "String"
}

// asDecimal is the zero decimal for a type that is not an exact number.
func asDecimal(t string) (d decimal) {
	if _, err := fmt.Sscanf(t, "Decimal(%d, %d)", &d.precision, &d.scale); err != nil {
		return decimal{precision: map[string]int{"Int16": 5, "Int32": 10, "Int64": 19}[t]}
	}
	return d
}

var widths = map[string]int{
	"Bool": 1, "Enum8": 1, "Int16": 2, "Int32": 4, "UInt32": 4, "Float32": 4, "Date32": 4,
	"Int64": 8, "UInt64": 8, "Float64": 8, "DateTime64": 8, "UUID": 16, "UInt128": 16,
}

// Opaque returns a vector that can carry any column of the archive from one place to another.
func Opaque(d Definition) Named {
	v := &Vector{}
	v.name, v.array = unwrap(d.Type, "Array")
	v.name, v.nullable = unwrap(v.name, "Nullable")
	family, _, _ := strings.Cut(v.name, "(")
	if v.width = widths[family]; family == "Decimal" {
		v.width = asDecimal(v.name).width()
	}
	return Named{d.Name, v}
}
