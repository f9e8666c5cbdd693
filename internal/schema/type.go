package schema

import "slices"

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
	BaseMod int32  `json:"base_mod"` // for money, how many digits follow the point
	BaseSQL string `json:"base_sql"`
	// Extension names the extension that supplies it, if any.
	Extension string `json:"extension,omitempty"`
	// Parts holds an array's element, a range's subtype or a composite's attributes.
	Parts []Type `json:"parts,omitempty"`
	// Labels holds an enum's labels or a composite's attribute names.
	Labels []string `json:"labels,omitempty"`
	// Members holds what identifies each label through renames: its OID, or its attribute number.
	Members []uint32 `json:"members,omitempty"`
	// Home names the database in which those numbers hold. Another can give the same ones to other members.
	Home string `json:"home,omitempty"`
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

// Alterable reports whether ALTER TYPE can change what its values mean without touching a row.
func (t Type) Alterable() bool {
	return t.Kind == Enum || t.Kind == Composite || slices.ContainsFunc(t.Parts, Type.Alterable)
}

// Reads reports whether values written as old mean the same as t. In another database only the labels can tell.
func (t Type) Reads(old Type) bool {
	if t.Kind != old.Kind || !slices.EqualFunc(t.Parts, old.Parts, Type.Reads) {
		return false
	}
	switch same := t.is(old); {
	case t.Kind == Composite && same:
		return slices.Equal(t.Members, old.Members)
	case t.Kind == Composite:
		return slices.Equal(t.Labels, old.Labels)
	}
	return !slices.ContainsFunc(old.Labels, func(label string) bool { return t.Relabel(old, label) != label })
}

func (t Type) is(old Type) bool { return t.BaseOID == old.BaseOID && t.Home == old.Home }

// Relabel is what an enum now calls the member that had a label when it was old.
func (t Type) Relabel(old Type, label string) string {
	if i := slices.Index(t.Members, old.Members[slices.Index(old.Labels, label)]); i >= 0 && t.is(old) {
		return t.Labels[i]
	}
	return label
}

// RejectsEmpty reports whether PostgreSQL writes the type's empty value in a binary form that it cannot read back.
func (t Type) RejectsEmpty() bool {
	return t.Kind == Base && t.Extension == "" && slices.Contains([]string{"tsquery", "int2vector", "oidvector"}, t.Name)
}

// NestsRejection reports whether such a type lies within this one.
func (t Type) NestsRejection() bool {
	return slices.ContainsFunc(t.Parts, func(part Type) bool { return part.RejectsEmpty() || part.NestsRejection() })
}
