// Package feed gives the archive's changes in commit order, with no load on the source.
//
// The rows at one point plus the changes up to another are the rows there. A
// start from which that would not hold is refused: there is no partial answer.
package feed

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Feed is the archive's changes, up to one checkpoint.
type Feed struct {
	Archive *clickhouse.Archive
	State   *clickhouse.State
	purges  []clickhouse.Purge
}

// Open returns the feed at a state.
func Open(ctx context.Context, archive *clickhouse.Archive, state *clickhouse.State) (*Feed, error) {
	purges, err := archive.Purges(ctx)
	return &Feed{archive, state, purges}, err
}

// Moment is a point, or else a time in microseconds.
type Moment struct {
	checkpoint.Point
	Micros int64
}

// Head is the current position.
func (f *Feed) Head() checkpoint.Point { return f.State.Visible.End() }

// Text writes a point as the last LSN before it. Once the source's LSNs have gone back, it says which history that is in.
func (f *Feed) Text(p checkpoint.Point) string {
	text := (p.LSN - 1).String()
	if f.State.Since == 0 {
		return text
	}
	return fmt.Sprint(text, "@", p.Epoch)
}

// Parse undoes Text. It reports false for what is no LSN.
func (f *Feed) Parse(text string) (_ checkpoint.Point, is bool, _ error) {
	text, suffix, placed := strings.Cut(text, "@")
	lsn, err := checkpoint.ParseLSN(text)
	epoch, unread := strconv.ParseUint(suffix, 10, 24)
	if is = err == nil && (!placed || unread == nil && epoch > 0); !is {
		return checkpoint.Point{}, false, nil
	}
	p, since := f.State.Point(min(lsn, math.MaxUint64-1)+1), f.State.Since
	if placed {
		p.Epoch = checkpoint.Epoch(epoch)
	} else if since > 1 && p.LSN <= slices.Max(f.State.Visible[:min(int(since)-1, len(f.State.Visible))]) {
		return p, true, resync(fmt.Sprintf("the source's LSNs have gone back, so %s may be from before that (if it is not, write %s)", lsn, f.Text(p)))
	}
	return p, true, nil
}

// ErrResync is in the error for a start from which the feed would not be whole.
var ErrResync = errors.New("resync needed")

func resync(cause string) error {
	return fmt.Errorf("%w: %w", ErrResync, problem.New(cause, "start again from `pgsilt changes TABLE --snapshot`; `pgsilt position` shows the oldest valid position"))
}

// Ready refuses a table whose first copy is not whole.
func (f *Feed) Ready(t *schema.Table) error {
	if !f.State.IsWhole(t.ID) {
		return problem.New("the first copy of "+t.Name.String()+" is not finished", "`pgsilt status` shows how far it is")
	}
	return nil
}

// Reached reports whether a moment is in the archive's past.
func (f *Feed) Reached(m Moment) bool {
	if m.Micros != 0 {
		return m.Micros <= f.State.Shown.UnixMicro()
	}
	return m.Epoch <= f.Head().Epoch && m.LSN <= f.State.Visible[m.Epoch-1]
}

// Check refuses a moment at which the archive does not know the table. As a start, it must also have every change since.
func (f *Feed) Check(t *schema.Table, m Moment, start bool) error {
	if err := f.Ready(t); err != nil {
		return err
	}
	name, whole := f.Text(m.Point), f.State.Whole[uint32(t.ID)]
	if m.Micros != 0 {
		name = time.UnixMicro(m.Micros).UTC().Format(time.RFC3339Nano)
	}
	refuse := resync
	if !start {
		refuse = func(cause string) error {
			return problem.New(cause, "name a later moment; `pgsilt position` shows the oldest valid one")
		}
	}
	switch present := m.Epoch >= f.State.Since; {
	case !f.Reached(m) && start && m.Micros == 0:
		return resync(fmt.Sprintf("the archive is at %s, and does not have %s: it is behind, or is an older copy", f.Text(f.Head()), name))
	case !f.Reached(m):
		return problem.New(fmt.Sprintf("the archive has not reached %s; it is at %s", name, f.Text(f.Head())), "name an earlier LSN or time, or none")
	case m.Micros != 0 && m.Micros < whole.Micros, m.Micros == 0 && present && m.LSN < whole.LSN:
		return refuse(fmt.Sprintf("%s is before the first copy of %s was finished", name, t.Name))
	case m.Micros == 0 && slices.ContainsFunc(f.State.Catalog.Gaps, func(g schema.Gap) bool { return f.inside(g, m.Point) }):
		return refuse(name + " lies in a gap in the log")
	}
	for _, p := range f.purges {
		lost := p.First.Point().Compare(m.Point) < 0 && m.Compare(p.Last.Point()) <= 0
		if m.Micros != 0 {
			lost = p.First.Micros <= m.Micros && m.Micros < p.Last.Micros
		}
		if p.Table == t.ID && lost && (start || p.Kind == clickhouse.Clearing) {
			return refuse(fmt.Sprintf("`%s` has taken out versions of %s that changed after %s", p.Kind, t.Name, name))
		}
	}
	return nil
}

func (f *Feed) inside(g schema.Gap, p checkpoint.Point) bool {
	from, _ := checkpoint.ParseLSN(g.From) // one that is not known holds nothing
	to, _ := checkpoint.ParseLSN(g.To)
	return checkpoint.Epoch(g.Epoch) >= f.State.Since && p.Epoch >= checkpoint.Epoch(g.Epoch) && from < p.LSN && p.LSN < to
}

// Oldest is the first point from which the table's changes can be had.
func (f *Feed) Oldest(t *schema.Table) checkpoint.Point {
	candidates := []checkpoint.Point{f.State.Point(f.State.Whole[uint32(t.ID)].LSN)}
	for _, p := range f.purges {
		candidates = append(candidates, checkpoint.Point{Epoch: max(p.Last.Epoch, 1), LSN: p.Last.LSN + 1})
	}
	slices.SortFunc(candidates, checkpoint.Point.Compare)
	if i := slices.IndexFunc(candidates, func(p checkpoint.Point) bool { return f.Check(t, Moment{Point: p}, true) == nil }); i >= 0 {
		return candidates[i]
	}
	return f.Head()
}

// Cut is what counts at a moment that Check has passed.
func (f *Feed) Cut(m Moment) clickhouse.Cut {
	if m.Micros != 0 {
		return clickhouse.Cut{Bounds: f.State.Visible, Void: f.State.Void, Until: m.Micros}
	}
	return clickhouse.Cut{Bounds: f.State.Visible.UpTo(m.Point), Void: f.State.Void}
}

// Locate gives a moment both its forms: the point before the first change to the tables after a time, or the time of the last change before a point.
func (f *Feed) Locate(ctx context.Context, tables []*schema.Table, m Moment) (Moment, error) {
	micros, point, err := f.Archive.Around(ctx, tables, f.Cut(Moment{Point: f.Head()}), m.Point, m.Micros)
	if m.Micros != 0 {
		return Moment{point, m.Micros}, err
	}
	return Moment{m.Point, micros}, err
}

// Gaps lists the gaps after a start. The changes across one add up, but lack the versions in between.
func (f *Feed) Gaps(m Moment) []schema.Gap {
	return slices.DeleteFunc(slices.Clone(f.State.Catalog.Gaps), func(g schema.Gap) bool {
		return m.Micros == 0 && checkpoint.Epoch(g.Epoch) <= m.Epoch || m.Micros > g.Found.UnixMicro()
	})
}
