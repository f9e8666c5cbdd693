package pipeline

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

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

// Locate does not trust a receipt's own number, which may be another archive's.
func (t *tracker) Locate(ctx context.Context, r *change.Receipt) ([]schema.SegmentID, error) {
	if !r.Mode.Removes() {
		return t.locateRestore(ctx, r)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.state.Catalog
	lives := c.Where(func(s *schema.Segment) bool {
		return s.Layout != 0 && s.State != schema.Replaced && r.Concerns(s) && (r.Mode != change.DeleteRows || r.Form.SameKey(c.Table(s.Table).Signature(s)))
	})
	if slices.ContainsFunc(lives, func(s *schema.Segment) bool { return s.OID == r.OID }) {
		lives = slices.DeleteFunc(lives, func(s *schema.Segment) bool { return s.OID != r.OID })
	}
	if len(lives) == 0 {
		return nil, nil
	}
	// An archive that is behind may have taken in an alteration that came after the removal, or not yet have copied the rows after one.
	own := len(lives) - 1
	for i, s := range lives {
		if _, had := c.Table(s.Table).Then(s, r.Form); had {
			own = i
		}
	}
	ids := []schema.SegmentID{lives[own].ID}
	for _, s := range lives[:own] {
		if s.State == schema.Superseded && !lives[own].Loaded {
			ids = append(ids, s.ID)
		}
	}
	return ids, nil
}

func (t *tracker) locateRestore(ctx context.Context, r *change.Receipt) ([]schema.SegmentID, error) {
	if _, err := t.Shape(ctx, r.Segment); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.state.Catalog
	own := c.Segment(r.Segment)
	if e, ended := t.ended[r.Segment]; ended {
		own = &e.Segment
	}
	if own != nil && c.Leader.Archive == "" && r.Concerns(own) {
		return []schema.SegmentID{own.ID}, nil
	}
	endings, err := t.archive.Endings(ctx, clickhouse.Durable(&t.state.Checkpoint), change.Retired, change.Thinned)
	for _, e := range slices.Backward(endings) {
		if e.Receipt.Segment == r.Segment && !e.Receipt.Echo && r.Concerns(&e.Segment) {
			return []schema.SegmentID{e.Segment.ID}, nil
		}
	}
	for _, s := range slices.Backward(c.Segments) {
		if s.Layout != 0 && !s.Leaving() && r.Concerns(s) && (r.Mode != change.Restore || s.State == schema.Unproven) {
			return []schema.SegmentID{s.ID}, err
		}
	}
	return nil, err
}

// suspect notes a removal that was not proven against the archive as it is, so that its rows are read back.
func (t *tracker) suspect(r *change.Receipt) {
	c := t.state.Catalog
	if r.Digest == "" {
		return
	}
	t.suspected[r.Table] = t.state.Counter
	if since, noted := c.Unaudited[r.Table]; !noted || r.Time.Before(since) {
		unaudited := map[string]time.Time{}
		maps.Copy(unaudited, c.Unaudited)
		unaudited[r.Table], c.Unaudited, t.edited = r.Time, unaudited, true
	}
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
		if e.Receipt != nil {
			t.suspect(e.Receipt)
		}
		return e.Receipt != nil
	}
	table, then := c.Table(s.Table), s
	if r := e.Receipt; r != nil && r.Mode.Removes() {
		var had bool
		if then, had = table.Then(s, r.Form); !had || !s.Trusted() || r.Time.Before(t.began) {
			t.suspect(r)
		}
		if !had && r.OID == s.OID {
			then, e.Added = table.Nearest(s, r.Form)
		}
	}
	if e.Reason == change.Thinned {
		t.thinned(s)
		e.Outline(table, then)
		return true
	}
	if e.Describe(table, then); e.Reason == change.Restored {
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
