package capture

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Catalog is the archive's catalog, as the decoder needs it.
type Catalog interface {
	// Version changes whenever the catalog does. It is never zero.
	Version() uint64
	// View calls read with the catalog locked.
	View(read func(*schema.Catalog))
	// Edit changes the catalog. The next checkpoint stores the change.
	Edit(edit func(*schema.Catalog))
	// Refresh takes in what is new in the source's catalog.
	Refresh(ctx context.Context) error
	// Stray reports whether a relation that no segment stands for may have been part of an archived table.
	Stray(ctx context.Context, oid schema.OID) (bool, error)
	// Shape returns the shape of a segment, also of one that has ended, or nil.
	Shape(ctx context.Context, id schema.SegmentID) (*schema.Shape, error)
	// Locate returns the segment that a receipt is about, if any, and then those that may still have its rows as they were before an alteration.
	Locate(ctx context.Context, receipt *change.Receipt) ([]schema.SegmentID, error)
}

// route says where a relation's changes go.
type route struct {
	segment schema.SegmentID // zero: nowhere
	// shape is nil if the relation does not fit the segment.
	shape *schema.Shape
	// from has, for each column of shape, its index in the relation or -1.
	from []int
	// exact means that the relation has every column of shape.
	exact bool
	// leaf means that it is a partition, so a delete may be half of a move.
	leaf bool
}

// route returns the relation's route. The archive's catalog is tried before
// the source's, because in a backlog the relation may be older than the source is now.
func (d *Decoder) route(ctx context.Context, r *relation) (*route, error) {
	if r.route != nil && r.version == d.catalog.Version() {
		return r.route, nil
	}
	first := r.route == nil
	d.bind(r, (*schema.Segment).Open)
	if r.route.exact {
		return r.route, nil
	}
	if first {
		if err := d.catalog.Refresh(ctx); err != nil {
			return nil, err
		}
		d.bind(r, (*schema.Segment).Open)
	}
	if r.route.segment == 0 {
		d.bind(r, func(s *schema.Segment) bool { return !s.Leaving() })
	}
	if r.route.segment == 0 && first {
		if stray, err := d.catalog.Stray(ctx, r.oid); !stray {
			return r.route, err
		}
		d.catalog.Edit(func(c *schema.Catalog) { adopt(c, r) })
		d.bind(r, func(s *schema.Segment) bool { return !s.Leaving() })
	}
	return r.route, nil
}

func (d *Decoder) bind(r *relation, eligible func(*schema.Segment) bool) {
	r.route, r.version = &route{}, d.catalog.Version()
	d.catalog.View(func(c *schema.Catalog) {
		for _, s := range c.Segments {
			if s.OID == r.oid && eligible(s) {
				r.route = fit(c, s, r)
			}
		}
		// Another relation may have had the catalog brought up to date while this one's older changes were still to come.
		for _, s := range c.Segments {
			for i := 0; s.OID == r.oid && i < len(s.Former) && !r.route.exact; i++ {
				then := *s
				then.Attrs, then.Ignored = s.Former[i].Attrs, s.Former[i].Ignored
				if to := fit(c, &then, r); to.exact && uint64(d.at.LSN) < s.Former[i].Until {
					r.route = to
				}
			}
		}
	})
	r.route.segment = d.latest(r.route.segment)
}

// latest follows a segment through its truncations, which the catalog learns of only when they are stored.
func (d *Decoder) latest(id schema.SegmentID) schema.SegmentID {
	for d.successors[id] != 0 {
		id = d.successors[id]
	}
	return id
}

// fit matches the relation's columns to the segment's, by name and type.
func fit(c *schema.Catalog, s *schema.Segment, r *relation) *route {
	misfit := &route{segment: s.ID}
	if s.Layout == 0 || s.State == schema.Blocked {
		return misfit
	}
	table := c.Table(s.Table)
	shape := table.Shape(s)
	to := &route{segment: s.ID, shape: shape, from: slices.Repeat([]int{-1}, len(shape.Columns)), leaf: s.Bound != ""}
	// Columns never change places, so an order other than the segment's means that they swapped names.
	next, unknown := 0, false
	for i, rc := range r.columns {
		at, j := slices.IndexFunc(s.Attrs, func(a schema.Attr) bool { return a.Name == rc.name }), -1
		if at >= 0 {
			j = slices.IndexFunc(shape.Columns, func(c schema.Column) bool { return c.ID == s.Attrs[at].ID })
		}
		switch {
		case !r.full && !table.AppendOnly && rc.key != slices.Contains(shape.Key, j):
			return misfit
		case j >= 0 && at >= next && s.Attrs[at].Type == rc.oid && s.Attrs[at].Mod == rc.mod:
			to.from[j], next = i, at+1
		case j < 0 && slices.Contains(s.Ignored, rc.name):
		case j < 0 && slices.ContainsFunc(table.Columns, func(c schema.Column) bool { return c.Dropped && c.Name == rc.name }):
			unknown = true // it may have been added again since
		default:
			return misfit
		}
	}
	if len(shape.Key) == 0 && !r.full && !table.AppendOnly || slices.ContainsFunc(shape.Key, func(j int) bool { return to.from[j] < 0 }) {
		return misfit
	}
	to.exact = !unknown && !slices.Contains(to.from, -1)
	return to
}

// adopt finds a home for a partition that was created, written and dropped
// before pgsilt saw it. The log does not name its parent, so it goes to the only
// table with such columns or, among several, the one whose name it carries.
// A follower need not have all the tables in its log, so it always goes by the name.
func adopt(c *schema.Catalog, r *relation) {
	siblings := map[schema.TableID]*schema.Segment{}
	for _, s := range c.Segments {
		if s.Open() && s.Bound != "" && siblings[s.Table] == nil && fit(c, s, r).exact {
			siblings[s.Table] = s
		}
	}
	var sibling *schema.Segment
	longest := -1
	for id, s := range siblings {
		if name := c.Table(id).Name.Table; len(siblings) == 1 && c.Leader.Archive == "" || strings.HasPrefix(r.name.Table, name) && len(name) > longest {
			sibling, longest = s, len(name)
		}
	}
	if sibling == nil {
		cause := "the log has changes to " + r.name.String() + ", which is gone and fits no archived table"
		if c.Leader.Archive == "" && !slices.ContainsFunc(c.Gaps, func(g schema.Gap) bool { return g.Cause == cause }) {
			slog.Warn(cause)
			c.Gaps = slices.Insert(c.Gaps, 0, schema.Gap{Found: time.Now(), Mended: time.Now(), Epoch: 1, Cause: cause})
		}
		return
	}
	c.Table(sibling.Table).Layout(sibling.Layout).Keeps = true
	c.Segments = append(c.Segments, &schema.Segment{
		ID: c.NewSegmentID(), Table: sibling.Table, Layout: sibling.Layout, OID: r.oid, Name: r.name, Owner: sibling.Owner,
		Attrs: sibling.Attrs, Ignored: sibling.Ignored, State: schema.Unproven, Reason: "it was dropped before pgsilt saw it",
	})
}
