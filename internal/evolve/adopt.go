package evolve

import (
	"context"
	"slices"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Adopt ties the catalog to a database that has other OIDs and column numbers:
// tables by name, segments by name and bounds, and columns by name. A segment that has no match stays, as unproven.
func Adopt(ctx context.Context, db *pg.DB, log string, c *schema.Catalog) error {
	var names []string
	for _, t := range c.Tables {
		names = append(names, t.InSource().SQL())
	}
	for _, s := range c.Segments {
		names = append(names, s.Name.SQL())
	}
	var oids []schema.OID
	err := db.QueryRow(ctx, `SELECT array(SELECT coalesce(to_regclass(name)::oid, 0) FROM unnest($1::text[]) WITH ORDINALITY u(name, n) ORDER BY n)`, names).Scan(&oids)
	if err != nil {
		return err
	}
	relations, err := catalog.Relations(ctx, db, log, oids)
	if err != nil {
		return err
	}
	for i, t := range c.Tables {
		if t.OID != 0 {
			t.OID, t.Attrs = oids[i], renumber(t.Attrs, relations[oids[i]])
		}
	}
	for i, s := range c.Segments {
		r := relations[oids[len(c.Tables)+i]]
		switch s.OID = 0; {
		case r != nil && s.Open() && r.Bound == s.Bound, r != nil && s.State == schema.Unproven && !s.Dropped && r.Bound == "":
			s.OID, s.Attrs = r.OID, renumber(s.Attrs, r)
		case s.Open():
			Look{}.release(c, s, "the adopted database has nothing with its name and bounds")
		}
	}
	return nil
}

func renumber(attrs []schema.Attr, r *catalog.Relation) []schema.Attr {
	attrs = slices.Clone(attrs)
	for i := range attrs {
		if attrs[i].Num = 0; r != nil && r.Named(attrs[i].Name) != nil {
			attrs[i].Num = r.Named(attrs[i].Name).Num
		}
	}
	return attrs
}
