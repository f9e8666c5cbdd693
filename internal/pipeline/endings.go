package pipeline

import (
	"cmp"
	"context"
	"slices"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

func (t *tracker) Shape(ctx context.Context, id schema.SegmentID) (*schema.Shape, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.state.Catalog.Segment(id); s != nil {
		return t.state.Catalog.Shape(s), nil
	}
	if _, known := t.ended[id]; !known { // restore can take kept rows out of any segment
		endings, err := t.archive.Endings(ctx, clickhouse.Durable(&t.state.Checkpoint), change.Truncated, change.Superseded, change.Returned)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(endings, func(e change.Ending) bool { return e.Segment.ID == id && e.Shape != nil }); i >= 0 {
			t.ended[id] = endings[i]
		}
	}
	return t.ended[id].Shape, nil
}

// Locate trusts a receipt's own number only if that is the relation's here too.
func (t *tracker) Locate(ctx context.Context, r *change.Receipt) (schema.SegmentID, error) {
	if !r.Mode.Removes() {
		if _, err := t.Shape(ctx, r.Segment); err != nil {
			return 0, err
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.state.Catalog
	own := c.Segment(r.Segment)
	if e, ended := t.ended[r.Segment]; ended && !r.Mode.Removes() {
		own = &e.Segment
	}
	if own != nil && c.Leader.Archive == "" && r.Concerns(own) {
		return own.ID, nil
	}
	if !r.Mode.Removes() {
		endings, err := t.archive.Endings(ctx, clickhouse.Durable(&t.state.Checkpoint), change.Retired, change.Thinned)
		for _, e := range slices.Backward(endings) {
			if e.Receipt.Segment == r.Segment && r.Concerns(&e.Segment) {
				return e.Segment.ID, nil
			}
		}
		if err != nil {
			return 0, err
		}
	}
	var found schema.SegmentID
	for _, s := range c.Segments {
		if s.Layout != 0 && !s.Leaving() && r.Concerns(s) && (found == 0 || s.OID == r.OID) && (r.Mode != change.Restore || s.State == schema.Unproven) {
			found = s.ID
		}
	}
	return found, nil
}

// thin notes, before any is visible, that a segment has rows that tombstones retired.
func (t *tracker) thin(id schema.SegmentID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.thinned(t.state.Catalog.Segment(id))
}

func (t *tracker) thinned(s *schema.Segment) {
	if layout := t.state.Catalog.Table(s.Table).Layout(s.Layout); !layout.Thinned {
		layout.Thinned, layout.Keeps, t.edited, t.viewsReady = true, true, true, false
	}
}

// end applies an ending to the catalog and fills it in. It reports false if there is nothing to store.
func (t *tracker) end(e *change.Ending) bool {
	c := t.state.Catalog
	s := c.Segment(e.Segment.ID)
	if old, ok := t.ended[e.Segment.ID]; ok && (e.Reason == change.Returned || e.Reason == change.Restored) {
		e.Segment = old.Segment
		return true
	}
	if s == nil {
		e.Reason, e.Segment, e.Next = change.Discarded, schema.Segment{}, 0
		return e.Receipt != nil
	}
	table := c.Table(s.Table)
	if e.Reason == change.Thinned {
		t.thinned(s)
		e.Outline(table, s)
		return true
	}
	if e.Describe(table, s); e.Reason == change.Restored {
		return true
	}
	if e.Reason == change.Retired {
		t.ended[s.ID], table.Layout(s.Layout).Keeps = *e, true
	}
	// The successor inherits the segment's state, and any doubt with it.
	if s.ID = cmp.Or(e.Next, s.ID); e.Next == 0 {
		c.Remove(s.ID)
	}
	t.edited = true
	t.version.Add(1)
	return true
}
