package schema

import (
	"fmt"
	"slices"
	"strings"
)

// Signature is a relation's key and columns, by their numbers and types: "1;1:23,2:25" has the key 1, an int, beside a text.
type Signature string

// Signature returns a segment's as it is now.
func (t *Table) Signature(s *Segment) Signature {
	var key, all []string
	for _, id := range t.Layout(s.Layout).Key {
		if i := slices.IndexFunc(s.Attrs, func(a Attr) bool { return a.ID == id }); i >= 0 {
			key = append(key, fmt.Sprint(s.Attrs[i].Num))
		}
	}
	for _, a := range s.Attrs {
		all = append(all, fmt.Sprint(a.Num, ":", a.Type))
	}
	return Signature(strings.Join(key, ",") + ";" + strings.Join(all, ","))
}

// SameKey reports whether the two have the same columns as their key, of whatever type.
func (s Signature) SameKey(other Signature) bool {
	own, _, _ := strings.Cut(string(s), ";")
	return strings.HasPrefix(string(other), own+";")
}

// Then returns the segment as it was when it had a signature. If it is not known to have had that, it returns the segment and false.
func (t *Table) Then(s *Segment, signature Signature) (*Segment, bool) {
	if t.Signature(s) == signature {
		return s, true
	}
	for _, form := range s.Former {
		then := *s
		if then.Attrs, then.Ignored = form.Attrs, form.Ignored; t.Signature(&then) == signature {
			return &then, true
		}
	}
	return s, false
}
