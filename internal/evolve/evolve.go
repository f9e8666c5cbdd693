// Package evolve brings the archive's catalog in line with the source's. The
// log carries no DDL, so all of it is inferred from the difference between the two.
package evolve

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Look is one reading of the source's catalog.
type Look struct {
	Tables []*catalog.Table
	// LSN is the end of the log just after the reading.
	LSN uint64
	// Drained means that the stream has passed the reading. Until it has, a
	// relation that seems gone may still have changes, or a receipt, on their way.
	Drained bool
	// Later means that an earlier reading has been taken in since the stream began, so a relation that is new came after any gap.
	Later bool
	// Previous is a position from before the last drained reading.
	Previous uint64
	// Dropped lists the relations of unproven segments that no longer exist.
	Dropped []schema.OID
	// MissesAttached means that the log can leave out the changes to a partition that has been attached.
	MissesAttached bool
	// Whole reports whether a table's first copy is complete.
	Whole func(schema.TableID) bool
	// Retired returns the segment in which retention dropped or detached the relation, or zero.
	// Back says that it has returned since; otherwise the reading is older than the removal.
	Retired func(*catalog.Leaf) (id schema.SegmentID, back bool)
}

// Apply changes c to match.
func Apply(c *schema.Catalog, look Look) {
	listed := map[schema.TableID]bool{}
	copying := slices.ContainsFunc(c.Segments, func(s *schema.Segment) bool { return s.State == schema.Copying })
	for _, found := range look.Tables {
		t := match(c, look, found)
		if t == nil || listed[t.ID] {
			continue
		}
		listed[t.ID] = true
		if look.Drained || rootOID(found) == t.OID && found.Problem == nil {
			(&table{c: c, look: look, t: t, found: found, copying: copying}).apply()
		}
	}
	if !look.Drained {
		return
	}
	for _, t := range c.Tables {
		if t.Unlisted = !listed[t.ID]; !t.Unlisted {
			noteTies(c, t)
		}
	}
	for _, s := range c.Segments {
		if s.Open() && !listed[s.Table] {
			look.release(c, s, "its table is no longer in the config, or was dropped")
		}
		// Its rows are often copied back between the detach and the drop.
		if s.State == schema.Unproven && !s.Dropped && slices.Contains(look.Dropped, s.OID) {
			s.Dropped, s.Fold = true, s.Foldable()
		}
	}
}

func noteTies(c *schema.Catalog, t *schema.Table) {
	for _, key := range t.References {
		i := slices.IndexFunc(c.Tables, func(parent *schema.Table) bool { return parent.InSource() == key.To })
		if i < 0 {
			continue
		}
		tie := schema.Tie{Columns: t.IDs(key.Columns), To: c.Tables[i].ID, Targets: c.Tables[i].IDs(key.Targets)}
		if tie.Columns != nil && tie.Targets != nil && !slices.ContainsFunc(t.Ties, func(known schema.Tie) bool { return reflect.DeepEqual(known, tie) }) {
			t.Ties = append(slices.Clip(t.Ties), tie)
		}
	}
}

func rootOID(found *catalog.Table) schema.OID {
	if found.Root == nil {
		return 0
	}
	return found.Root.OID
}

// match finds the archive's table by name, else under the name that it had
// before, else adds it. It returns nil for a new table that cannot be mirrored.
func match(c *schema.Catalog, look Look, found *catalog.Table) *schema.Table {
	if t := c.Named(found.Name); t != nil {
		return t
	}
	if found.Problem != nil {
		return nil
	}
	for _, t := range c.Tables {
		stillNamed := slices.ContainsFunc(look.Tables, func(other *catalog.Table) bool { return other.Name == t.Name })
		if t.OID != 0 && t.OID == rootOID(found) && !stillNamed {
			return t
		}
	}
	t := &schema.Table{ID: schema.TableID(len(c.Tables) + 1), Name: found.Name, OID: rootOID(found)}
	c.Tables = append(c.Tables, t)
	return t
}

// release records that a segment's relation left without a receipt.
func (look Look) release(c *schema.Catalog, s *schema.Segment, reason string) {
	s.State, s.Reason, s.Left, s.Fold = schema.Unproven, reason, look.Previous, s.Foldable()
	if s.Layout != 0 {
		c.Table(s.Table).Layout(s.Layout).Keeps = true
	}
}

// table is the work on one table.
type table struct {
	c     *schema.Catalog
	look  Look
	t     *schema.Table
	found *catalog.Table
	// copying means that some table's first copy is under way.
	copying bool

	segments map[schema.OID]*schema.Segment // open or unproven
	ids      map[*catalog.Leaf][]schema.ColumnID
	// reread lists the columns whose stored values no longer read as the source's do.
	reread []schema.ColumnID
}

func (w *table) apply() {
	t, found := w.t, w.found
	w.segments = map[schema.OID]*schema.Segment{}
	for _, s := range w.c.Segments {
		if s.Table == t.ID && !s.Leaving() {
			w.segments[s.OID] = s
		}
	}
	t.Name, t.Listed, t.Trouble = found.Name, found.Config.Name, ""
	t.KeepDeleted, t.AppendOnly = found.Config.KeepDeleted, found.Config.AppendOnly
	t.Readers, t.Indexes = found.Config.Readers, found.Indexes
	if found.Problem != nil {
		w.suspend()
		return
	}
	if t.Renamed = (schema.Name{}); found.Root != nil {
		if t.Owner = found.Root.Owner; found.Root.Name != t.Name {
			t.Renamed = found.Root.Name
		}
	}
	t.References = found.References
	w.assignColumns()
	t.Original = cmp.Or(t.Original, len(t.Columns))
	if len(t.Layouts) == 0 && len(found.Leaves) == 0 && found.Root.Problem == nil {
		w.layoutFor(found.Root) // so that an empty table has its views
	}
	present := map[schema.OID]bool{}
	for _, leaf := range found.Leaves {
		present[leaf.OID] = true
		w.applyLeaf(leaf)
	}
	if !w.look.Drained {
		return
	}
	for oid, s := range w.segments {
		switch {
		case present[oid]:
		case oid == t.OID && oid != 0 && s.Layout != 0:
			s.State, s.Reason = schema.Replaced, "another table took its name"
		case s.Open():
			w.look.release(w.c, s, "someone else dropped or detached it")
		}
	}
	t.OID = rootOID(found)
}

// suspend stops mirroring a table that is gone or that the config gets wrong.
func (w *table) suspend() {
	w.t.Trouble = w.found.Problem.Line()
	for _, s := range w.segments {
		if s.Open() {
			w.look.release(w.c, s, w.found.Problem.Cause)
		}
	}
}
