package restore

import (
	"context"
	"fmt"
	"slices"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

type planner struct {
	*Restorer
	request Request
	cut     clickhouse.Cut
	plan    *Plan
	// now and then are the endings up to the present, and up to the cut.
	now, then []change.Ending
	// undone has the removals that only another server made, by the keys of their receipts.
	undone map[string]change.Ending
}

func (p *planner) readEndings(ctx context.Context) (err error) {
	reasons := []change.Reason{change.Retired, change.Truncated, change.Superseded, change.Returned, change.Thinned}
	if p.now, err = p.Archive.Endings(ctx, clickhouse.Durable(&p.State.Checkpoint), reasons...); err != nil {
		return err
	}
	if p.undone, err = p.Archive.LastEndings(ctx, clickhouse.Durable(&p.State.Checkpoint), change.Undone); err != nil {
		return err
	}
	p.then, err = p.Archive.Endings(ctx, p.cut, reasons...)
	return err
}

func hidden(t *schema.Table, endings []change.Ending) map[schema.SegmentID]bool {
	ids := map[schema.SegmentID]bool{}
	for _, e := range endings {
		ids[e.Segment.ID] = ids[e.Segment.ID] || slices.Contains(change.Hiding(t), e.Reason)
	}
	return ids
}

// parts lists what the table's view had at the cut, oldest first: the rows that
// stood in each segment, and the versions that tombstones kept.
func (p *planner) parts(t *schema.Table) (parts []*Part) {
	then, now := hidden(t, p.then), hidden(t, p.now)
	add := func(part Part) {
		if t.KeepDeleted {
			parts = append(parts, &Part{Ending: part.Ending, State: "deleted", shown: true, kept: &clickhouse.Kept{By: change.Delete}})
		}
		if !then[part.Segment.ID] {
			parts = append(parts, &part)
		}
	}
	for _, run := range clickhouse.Thinnings(t, p.then) {
		parts = append(parts, &Part{Ending: run.Ending, State: string(change.Retired), shown: true, kept: &run.Kept})
	}
	for _, e := range p.now {
		if e.Segment.Table == t.ID && e.Shape != nil {
			add(Part{Ending: e, State: string(e.Reason), shown: !now[e.Segment.ID]})
		}
	}
	for _, s := range p.State.Catalog.Segments {
		if s.Table == t.ID && s.Layout != 0 {
			part := Part{State: "live", shown: s.State == schema.Unproven}
			if part.Describe(t, s); part.shown {
				part.State = string(s.State)
			}
			add(part)
		}
	}
	slices.SortStableFunc(parts, func(a, b *Part) int { return int(a.Segment.ID) - int(b.Segment.ID) })
	return parts
}

// add plans a job for the table's rows that satisfy a condition.
func (p *planner) add(ctx context.Context, t *schema.Table, filter string) error {
	whole, copied := p.State.Whole[uint32(t.ID)]
	first := len(p.plan.jobs) == 0
	if tooEarly := p.request.AsOf != "" && (whole.LSN > p.cut.Bounds.LSN() || p.cut.Until != 0 && whole.Micros > p.cut.Until); tooEarly ||
		!copied && (p.request.Partition == "" || !first) {
		return problem.New(fmt.Sprintf("the archive does not have all of %s as it stood then", t.Name), "choose a moment after its first copy was finished")
	}
	purges, err := p.Archive.Purges(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(purges, func(one clickhouse.Purge) bool { return one.Table == t.ID && one.Blurs(p.cut) }) {
		return problem.New(fmt.Sprintf("`history` has cleared versions that %s had then", t.Name), "choose a later moment")
	}
	j := &job{table: t, into: t.InSource()}
	if p.request.Into != "" {
		if j.into, _, err = catalog.Resolve(ctx, p.Target, p.request.Into); err != nil {
			return err
		}
	}
	j.home = p.Settle != nil && j.into == t.InSource()
	parts := p.parts(t)
	if first && p.request.Partition != "" {
		name, err := catalog.Identifiers(ctx, p.Target, p.request.Partition, 2)
		if err != nil {
			return err
		}
		if parts = slices.DeleteFunc(parts, func(part *Part) bool { return !part.Segment.Name.Is(name) && !part.Segment.Parent.Is(name) }); len(parts) == 0 {
			return problem.Usage(fmt.Sprintf("the archive of %s has no partition %s", t.Name, p.request.Partition),
				"leave out --partition to see those that it has")
		}
	}
	exact := p.Archive.ExactFilters(ctx, t, filter)
	for _, part := range parts {
		part.From, part.Into = part.Segment.Name.String(), j.into.String()
		part.selection = p.selection(t, part, filter)
		if first && filter != "" { // it is the user's
			part.selection.Filter, err = exact(part.Shape)
			if err != nil {
				return clickhouse.BadFilter(err, t)
			}
		}
		if part.kept != nil { // of several rows that had one key, only the latest can have it again
			part.kept.Latest = p.request.Into == ""
		}
		j.selected = append(j.selected, part.selection)
		if err := p.count(ctx, j, part); err != nil {
			return err
		}
	}
	p.plan.jobs, p.plan.Parts = append(p.plan.jobs, j), append(p.plan.Parts, j.parts...)
	return nil
}

// count adds a part to the job if it has rows to give.
func (p *planner) count(ctx context.Context, j *job, part *Part) (err error) {
	if j.home && part.State == "live" && p.request.AsOf == "" {
		return nil // PostgreSQL has these
	}
	if part.Rows, err = p.Archive.Count(ctx, part.selection); err != nil && p.request.Where != "" {
		return clickhouse.BadFilter(err, j.table)
	}
	switch {
	case err != nil || part.Rows == 0 && (p.request.Partition == "" || part.selection.Filter != "" || part.Reason != change.Retired || part.kept != nil):
	case j.home && part.shown && p.request.AsOf != "":
		// Older values would take the place of the ones that only the archive has.
		p.plan.note("%s has left PostgreSQL and is left out; restore it without --as-of, or --into a new table", part.From)
	case j.home && j.table.KeepDeleted && part.State == "live":
		p.plan.note("%s keeps its deleted rows, so its past would double them; restore it without --as-of, or --into a new table", part.From)
	default:
		j.parts = append(j.parts, part)
	}
	if err != nil || !slices.Contains(j.parts, part) || part.Receipt == nil {
		return err
	}
	if _, isUndone := p.undone[part.Receipt.Key()]; isUndone {
		p.plan.note("%s has %s that another server retired, before a failover or while a copy was adopted; --receipt takes only the rows of one removal",
			part.From, problem.Count(part.Rows, "row"))
	}
	return p.checkWhole(ctx, j, part)
}

// checkWhole keeps rows that are known not to be the removed ones out of their own table.
func (p *planner) checkWhole(ctx context.Context, j *job, part *Part) error {
	c := p.State.Catalog
	if _, doubted := c.Unaudited[part.Receipt.Table]; !doubted && !slices.ContainsFunc(c.Losses, func(l schema.Loss) bool { return l.Table == part.Receipt.Table }) {
		return nil
	}
	purges, err := p.Archive.Purges(ctx)
	if err != nil {
		return err
	}
	for _, removal := range clickhouse.Removals(&p.State.Checkpoint, j.table, p.then, purges) {
		if !slices.ContainsFunc(removal.Receipts, func(r *change.Receipt) bool { return r.Key() == part.Receipt.Key() }) {
			continue
		}
		got, err := p.Archive.Sum(ctx, removal.Rows, func() {})
		if err != nil || got == removal.Sum() {
			return err
		}
		cause := fmt.Sprintf("%s had %s when it was removed, and this archive has %d, not all with those values", part.From, problem.Count(removal.Sum().Rows, "row"), got.Rows)
		if p.plan.note("%s", cause); p.request.Into == "" && j.home {
			return problem.New(cause, "use a newer backup of the archive, or restore --into a new table to get what this one has")
		}
	}
	return nil
}

func (p *planner) selection(t *schema.Table, part *Part, filter string) clickhouse.Selection {
	return clickhouse.Selection{Shape: part.Shape, Segment: part.Segment.ID, Cut: p.cut, Filter: filter, Table: t, Kept: part.kept}
}
