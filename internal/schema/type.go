package schema

// Kind is how a type's values are built.
type Kind string

// The kinds of type. A domain has the kind of what lies beneath it.
const (
	Base       Kind = "base"
	Enum       Kind = "enum"
	Array      Kind = "array"
	Range      Kind = "range"
	Multirange Kind = "multirange"
	Composite  Kind = "composite"
	// TextOnly is a base type with no binary form. Its values travel as text.
	TextOnly Kind = "text_only"
)

// Type is a PostgreSQL type, with enough detail to read its values and to
// create it again when the source is gone.
type Type struct {
	// As declared.
	OID OID    `json:"oid"`
	Mod int32  `json:"mod"`
	SQL string `json:"sql"`

	// Beneath any domains.
	Kind    Kind   `json:"kind"`
	Name    string `json:"name"` // pg_type.typname
	BaseOID OID    `json:"base_oid"`
	BaseMod int32  `json:"base_mod"`
	BaseSQL string `json:"base_sql"`
	// Extension names the extension that supplies it, if any.
	Extension string `json:"extension,omitempty"`
	// Parts holds an array's element, a range's subtype or a composite's attributes.
	Parts []Type `json:"parts,omitempty"`
	// Labels holds an enum's labels or a composite's attribute names.
	Labels []string `json:"labels,omitempty"`
}

// Unstreamable reports whether pgoutput fails on the type: it calls the
// container's binary output, which finds that a part has none.
func (t Type) Unstreamable() bool {
	for _, part := range t.Parts {
		if part.Kind == TextOnly || part.Unstreamable() {
			return true
		}
	}
	return false
}

// Reads reports whether values written as old read the same as t. Renaming an
// enum's label or altering a composite changes values without touching a row.
func (t Type) Reads(old Type) bool {
	if t.Kind != old.Kind || len(t.Parts) != len(old.Parts) {
		return false
	}
	for i, part := range t.Parts {
		if !part.Reads(old.Parts[i]) {
			return false
		}
	}
	rest := old.Labels // must all be there still, in the same order
	for _, label := range t.Labels {
		if len(rest) > 0 && rest[0] == label {
			rest = rest[1:]
		}
	}
	return len(rest) == 0
}
