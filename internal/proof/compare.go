package proof

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// CatchUp returns once all that was committed before the call is durable in the archive.
type CatchUp func(ctx context.Context) (*clickhouse.State, error)

// Moment is a snapshot of the source, and an archive that has caught up with it.
// Comparing at a moment writes nothing and works under live writes.
type Moment struct {
	Snapshot *pg.Snapshot
	State    *clickhouse.State
	sides    *Sides
	began    time.Time
}

// Moment takes a snapshot and waits for the archive. Close it.
func (s *Sides) Moment(ctx context.Context, catchUp CatchUp) (*Moment, error) {
	snapshot, err := s.DB.Snapshot(ctx, "")
	if err != nil {
		return nil, err
	}
	state, err := s.storedState(ctx, catchUp)
	if err != nil {
		snapshot.Close()
		return nil, err
	}
	return &Moment{snapshot, state, s, time.Now()}, nil
}

// storedState catches up, and makes sure that any other process would read the archive by the state that it returns.
// An owner's own state is no evidence of that: it may have been fenced out.
func (s *Sides) storedState(ctx context.Context, catchUp CatchUp) (*clickhouse.State, error) {
	for range 5 {
		state, err := catchUp(ctx)
		if err != nil {
			return nil, err
		}
		current, err := s.Archive.Current(ctx, &state.Checkpoint)
		if current || err != nil {
			return state, err
		}
		if err := s.DB.Breathe(ctx); err != nil {
			return nil, err
		}
	}
	return nil, &Refusal{Reason: "another process has taken over the archive"}
}

// Close releases the snapshot.
func (m *Moment) Close() { m.Snapshot.Close() }

// Old reports whether the snapshot has held vacuum back for long enough.
func (m *Moment) Old() bool { return time.Since(m.began) > time.Minute }

// Comparison is a segment whose two sides have been read.
type Comparison struct {
	*Pair
	*Digests
	Relation *catalog.Relation
}

// Compare reads both sides of a segment of the moment's catalog.
func (m *Moment) Compare(ctx context.Context, segment *schema.Segment) (*Comparison, error) {
	relation, err := m.relation(ctx, segment)
	if err != nil {
		return nil, err
	}
	pair, err := m.sides.Pair(ctx, m.Snapshot, m.State.Catalog, segment, m.cut())
	if err != nil {
		return nil, err
	}
	digests, err := pair.Digest(ctx)
	return &Comparison{pair, digests, relation}, err
}

// relation is the segment's, as the snapshot has it.
func (m *Moment) relation(ctx context.Context, segment *schema.Segment) (*catalog.Relation, error) {
	relations, err := catalog.Relations(ctx, m.Snapshot.Conn(), m.sides.Config.Log(), []schema.OID{segment.OID})
	if err == nil && !Fits(relations[segment.OID], m.State.Catalog, segment) {
		err = pg.ErrChanged
	}
	return relations[segment.OID], err
}

// cut is the archive as of the snapshot.
func (m *Moment) cut() clickhouse.Cut {
	cut := clickhouse.Durable(&m.State.Checkpoint)
	cut.Snapshot, cut.Since = &m.Snapshot.Visibility, m.State.Catalog.SinceEpoch()
	return cut
}

// Fits reports whether the segment accounts for every column of the relation,
// which may be nil. A comparison could not see a column that it does not read.
func Fits(r *catalog.Relation, c *schema.Catalog, s *schema.Segment) bool {
	if r == nil || s.Layout == 0 {
		return false
	}
	shape, stored := c.Shape(s), 0
	for _, a := range r.Attributes {
		if slices.Contains(s.Ignored, a.Name) {
			continue
		}
		i := slices.IndexFunc(shape.Columns, func(c schema.Column) bool { return c.Name == a.Name })
		if stored++; i < 0 || !slices.Contains(s.Attrs, schema.Attr{Num: a.Num, ID: shape.Columns[i].ID, Name: a.Name, Type: a.Type.OID, Mod: a.Type.Mod}) {
			return false
		}
	}
	return stored == len(shape.Columns)
}

// Findings is how two sides differ.
type Findings struct {
	Missing uint64 `json:"missing"`
	Extra   uint64 `json:"extra"`
	Changed uint64 `json:"changed"`
	// Examples names some of the rows.
	Examples []string `json:"examples"`
}

// Explain finds the rows that differ, and names up to limit of them.
func (c *Comparison) Explain(ctx context.Context, limit int) (*Findings, error) {
	f := &Findings{}
	counts := map[Kind]*uint64{Missing: &f.Missing, Extra: &f.Extra, Changed: &f.Changed}
	err := c.Diff(ctx, func(d *Difference) error {
		// The first of each kind is named even past the limit.
		if *counts[d.Kind]++; len(f.Examples) >= limit && *counts[d.Kind] > 1 {
			return nil
		}
		example, err := d.Describe()
		f.Examples = append(f.Examples, example)
		return err
	})
	slices.Sort(f.Examples)
	return f, err
}

// Summary is the counts in words.
func (f *Findings) Summary() string {
	var parts []string
	for i, n := range []uint64{f.Missing, f.Extra, f.Changed} {
		if n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", []Kind{Missing, Extra, Changed}[i]))
		}
	}
	return strings.Join(parts, ", ")
}
