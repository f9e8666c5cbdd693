package evolve

import (
	"slices"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/schema"
)

func (w *table) applyLeaf(leaf *catalog.Leaf) {
	s := w.segments[leaf.OID]
	switch retired, back := w.look.Retired(leaf); {
	case s != nil:
	case retired != 0 && !back:
		return
	case retired != 0:
		s = w.add(leaf, schema.Stale, "it was retired, and is back")
		s.Revives = retired
	case w.c.OpenGap() != nil && !w.look.Later:
		s = w.add(leaf, schema.Stale, "it was made during a gap")
	default:
		s = w.add(leaf, schema.Unchecked, "it is new")
		// It can be compared only after a first copy, which may take hours. Readers wait for that only if its changes are being missed.
		s.Unheard = !leaf.Published() || w.look.MissesAttached || !w.copying
	}
	switch {
	case leaf.Problem == nil && leaf.Published():
		s = w.follow(s, leaf)
	case !w.look.Drained && s.Layout != 0: // changes from before the trouble are still to come
	case leaf.Problem != nil:
		s.State, s.Reason = schema.Blocked, leaf.Problem.Line()
	default:
		s.State, s.Reason = schema.Blocked, "it is not published yet"
	}
	if s.State == schema.Blocked && w.look.Drained { // one relation's trouble stops no other
		s.Unheard = false
	}
	s.Name, s.Owner, s.Bound = leaf.Name, leaf.Owner, leaf.Bound
	if s.Parent = leaf.Inherits; leaf.Parent != nil {
		s.Parent = leaf.Parent.Name
	}
}

// add starts a segment for the leaf, and ends any that it has in another table.
func (w *table) add(leaf *catalog.Leaf, state schema.State, reason string) *schema.Segment {
	if other := w.c.Relation(leaf.OID); other != nil {
		w.look.release(w.c, other, "it became part of "+w.t.Name.String())
	}
	s := &schema.Segment{ID: w.c.NewSegmentID(), Table: w.t.ID, OID: leaf.OID}
	w.reopen(s, state, reason)
	w.c.Segments, w.segments[leaf.OID] = append(w.c.Segments, s), s
	return s
}

func (w *table) reopen(s *schema.Segment, state schema.State, reason string) {
	s.Fold = false
	if s.State, s.Reason, s.Suspect = state, reason, w.look.LSN; !s.Loaded && !w.look.Whole(w.t.ID) {
		s.State, s.Reason = schema.Copying, ""
	}
}

// follow fits the segment to its leaf, and returns it or the one that supersedes it.
func (w *table) follow(s *schema.Segment, leaf *catalog.Leaf) *schema.Segment {
	layout := w.layoutFor(leaf)
	attrs := w.attrs(leaf)
	switch {
	case w.look.Drained:
		s.Former = nil
	case s.Layout != 0 && (s.Layout != layout.ID || !slices.Equal(s.Attrs, attrs) || !slices.Equal(s.Ignored, leaf.Ignored)):
		s.Former = append(slices.Clip(s.Former), schema.Form{Attrs: s.Attrs, Ignored: s.Ignored, Until: w.look.LSN})
	}
	lost, gained := differs(s.Attrs, attrs), differs(attrs, s.Attrs)

	switch {
	case s.Layout != 0 && (s.Layout != layout.ID || lost && len(layout.Key) == 0): // a multiset's hashes cover every column
		s.State, s.Reason = schema.Superseded, "its key or the type of a column changed"
		s = w.add(leaf, schema.Stale, s.Reason)
	case s.State == schema.Blocked || s.State == schema.Unproven:
		w.reopen(s, schema.Stale, "it was not being mirrored for a while")
	case s.Layout == 0:
	case s.Print != leaf.Print():
		s.Doubt(schema.Unchecked, w.look.LSN, "it was rewritten, given a column with a default, or published anew")
		s.Unheard = s.Unheard || w.look.MissesAttached && leaf.Parent != nil
	case lost && gained: // to the stream, a column dropped and added again looks untouched
		s.Doubt(schema.Unchecked, w.look.LSN, "its columns changed")
	case slices.ContainsFunc(w.reread, s.Has):
		s.Doubt(schema.Unchecked, w.look.LSN, "the type of a column was altered")
	}
	s.Layout, s.Attrs, s.Ignored, s.Print = layout.ID, attrs, leaf.Ignored, leaf.Print()
	return s
}

func (w *table) attrs(leaf *catalog.Leaf) (attrs []schema.Attr) {
	for i, a := range leaf.Kept {
		attrs = append(attrs, schema.Attr{Num: a.Num, ID: w.ids[leaf][i], Name: a.Name, Type: a.Type.OID, Mod: a.Type.Mod})
	}
	return attrs
}

// differs reports whether a has an attribute that is not the same column in b.
func differs(a, b []schema.Attr) bool {
	return slices.ContainsFunc(a, func(x schema.Attr) bool {
		return !slices.ContainsFunc(b, func(y schema.Attr) bool { return x.Num == y.Num && x.ID == y.ID })
	})
}
