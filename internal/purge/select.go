package purge

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// descend settles a table's matches, and then those of its children at any depth, until no table has more. It returns the tables that it has met.
func (j *job) descend(ctx context.Context, tag clickhouse.Tag, tables []*schema.Table, settle func(*schema.Table) error, match func(Link) error) ([]*schema.Table, error) {
	counts := map[*schema.Table]uint64{}
	for queue := slices.Clone(tables); len(queue) > 0; queue = queue[1:] {
		parent := queue[0]
		count, err := j.Count(ctx, tag, parent)
		if err == nil && count > counts[parent] {
			err = settle(parent)
		} else if err == nil {
			continue
		}
		counts[parent] = count
		for _, link := range j.Links {
			if link.Parent != parent || err != nil || len(link.Child.Layouts) == 0 {
				continue
			}
			if err = match(link); err != nil {
				err = fmt.Errorf("following %s to its child %s: %w", parent.Name, link.Child.Name, err)
			}
			if queue = append(queue, link.Child); !slices.Contains(tables, link.Child) {
				tables = append(tables, link.Child)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return tables, nil
}

// begin marks the rows that satisfy a condition, and returns the tables that descend starts from. A child may have outlived
// its parent in the archive. It is marked if the condition can be told from the parent's key, and else goes under unknown.
func (j *job) begin(ctx context.Context, tag, unknown clickhouse.Tag, t *schema.Table, where string) ([]*schema.Table, error) {
	where, err := j.ExactCondition(ctx, t, where)
	if err != nil {
		return nil, err
	}
	tables, err := []*schema.Table{t}, j.Match(ctx, tag, t, where)
	for _, l := range j.Links {
		if err != nil || l.Parent != t || len(t.Layouts) == 0 || len(l.Child.Layouts) == 0 {
			continue
		}
		orphans, theirs, failure := j.Orphans(ctx, l.Child, l.Columns, t, l.Targets, where)
		switch err = failure; {
		case err != nil:
		case theirs != "" && l.Former && tag == matched:
			err = j.Match(ctx, doubtful, l.Child, theirs)
		case theirs != "":
			err = j.Match(ctx, tag, l.Child, theirs)
		case unknown != "":
			err = j.Match(ctx, unknown, l.Child, orphans)
		}
		if !slices.Contains(tables, l.Child) {
			tables = append(tables, l.Child)
		}
	}
	return tables, err
}

// spare marks all that holds freeze.
func (j *job) spare(ctx context.Context) error {
	holds, err := j.Holds(ctx)
	for i := 0; i < len(holds) && err == nil; i++ {
		hold, t := holds[i], j.State.Catalog.Table(holds[i].Table)
		refusal := func(cause string) error {
			return problem.New(fmt.Sprintf("the hold %s cannot be applied, so nothing is taken: %s", hold.Name, cause), "add it again under another name, as the table is now, and release this one")
		}
		for id, name := range hold.Columns {
			if t.ViewName(id) != name {
				return refusal(fmt.Sprintf("its column %s is now %s", schema.Typed(name), schema.Typed(t.ViewName(id))))
			}
		}
		_, err = j.freeze(ctx, hold)
		if clickhouse.Rejected(err) {
			return refusal(clickhouse.Cause(err))
		}
		if inexact, is := errors.AsType[*problem.Problem](err); is {
			return refusal(inexact.Cause + " (" + inexact.Fix + ")")
		}
	}
	return err
}

func (j *job) freeze(ctx context.Context, hold clickhouse.Hold) ([]*schema.Table, error) {
	tables, err := j.begin(ctx, frozen, "", j.State.Catalog.Table(hold.Table), hold.Where)
	if err != nil {
		return nil, err
	}
	return j.descend(ctx, frozen, tables, func(t *schema.Table) error { return j.Widen(ctx, frozen, spared, t) },
		func(l Link) error {
			return j.Match(ctx, frozen, l.Child, j.Referring(l.Columns, l.Parent, l.Targets, true, spared))
		})
}

// Hold puts a hold in force, and returns by table how many versions it freezes now.
func (p *Purger) Hold(ctx context.Context, hold clickhouse.Hold) (counts map[string]uint64, err error) {
	marks, err := p.Archive.NewMarks(ctx, clickhouse.Durable(&p.State.Checkpoint))
	if err != nil {
		return nil, err
	}
	defer func() {
		dropped := marks.Drop(ctx)
		err = cmp.Or(err, dropped)
	}()
	tables, err := (&job{Purger: p, Marks: marks}).freeze(ctx, hold)
	if err != nil {
		return nil, clickhouse.BadFilter(err, p.State.Catalog.Table(hold.Table))
	}
	counts = map[string]uint64{}
	for _, t := range tables {
		bySegment, err := marks.Segments(ctx, spared, t)
		if err != nil {
			return nil, err
		}
		counts[t.Name.String()] = 0
		for _, count := range bySegment {
			counts[t.Name.String()] += count
		}
	}
	hold.Columns = map[schema.ColumnID]string{}
	for _, c := range tables[0].Columns {
		name := tables[0].ViewName(c.ID)
		// A name with a quote in it is written otherwise, so it counts as read.
		if strings.ContainsAny(name, "\"`\\") || regexp.MustCompile(`(^|\W)`+regexp.QuoteMeta(name)+`($|\W)`).MatchString(hold.Where) {
			hold.Columns[c.ID] = name
		}
	}
	return counts, p.Archive.SaveHold(ctx, hold)
}

func (j *job) condemn(ctx context.Context, t *schema.Table) error {
	if err := j.Widen(ctx, matched, lives, t); err != nil {
		return err
	}
	return j.Condemn(ctx, matched, lives, condemned, t)
}

// Erase takes the rows that satisfy a condition in any version, with their children.
func (p *Purger) Erase(ctx context.Context, t *schema.Table, where, reason string) ([]Outcome, error) {
	if err := p.Archive.CheckErasing(ctx); err != nil {
		return nil, err
	}
	record := clickhouse.Purge{Kind: clickhouse.Erasure, Condition: fmt.Sprintf("%x", sha256.Sum256([]byte(where))), Reason: reason}
	return p.run(ctx, record, func(j *job) ([]*schema.Table, error) {
		tables, err := j.begin(ctx, matched, orphaned, t, where)
		if err != nil {
			return nil, clickhouse.BadFilter(err, t)
		}
		// A child stays if it could as well be that of a row which neither matches nor goes.
		referring := func(l Link) (own, others string) {
			return j.Referring(l.Columns, l.Parent, l.Targets, true, matched), j.Referring(l.Columns, l.Parent, l.Targets, false, matched, condemned)
		}
		tables, err = j.descend(ctx, matched, tables, func(t *schema.Table) error { return j.condemn(ctx, t) }, func(l Link) error {
			own, others := referring(l)
			if l.Former {
				return j.Match(ctx, doubtful, l.Child, own)
			}
			return j.Match(ctx, matched, l.Child, own+" AND NOT "+others)
		})
		for _, l := range p.Links {
			if err == nil && slices.Contains(tables, l.Parent) {
				_, others := referring(l)
				err = j.Match(ctx, doubtful, l.Child, others)
			}
		}
		return tables, err
	})
}

// Expire takes a table's rows that retention removed before a time.
func (p *Purger) Expire(ctx context.Context, t *schema.Table, before time.Time) ([]Outcome, error) {
	endings, _, err := p.removals(ctx, t)
	if endings = slices.DeleteFunc(endings, func(e change.Ending) bool { return e.Micros >= before.UnixMicro() }); len(endings) == 0 {
		return nil, err
	}
	return p.run(ctx, clickhouse.Purge{Kind: clickhouse.Expiry}, func(j *job) (_ []*schema.Table, err error) {
		if j.sizes, err = j.Segments(ctx, "", t); err != nil {
			return nil, err
		}
		held, err := j.Segments(ctx, spared, t)
		if err != nil {
			return nil, err
		}
		var partly []schema.SegmentID
		for _, e := range slices.Backward(endings) {
			switch id := e.Segment.ID; {
			case j.sizes[id] == 0 || slices.Contains(partly, id) || slices.ContainsFunc(j.whole, func(w change.Ending) bool { return w.Segment.ID == id }):
			case e.Reason == change.Retired && held[id] == 0:
				j.whole = append(j.whole, e)
			default:
				partly = append(partly, id)
			}
		}
		if len(partly) == 0 {
			return []*schema.Table{t}, nil
		}
		if err := j.Retired(ctx, matched, t, partly, before.UnixMicro()); err != nil {
			return nil, err
		}
		return []*schema.Table{t}, j.condemn(ctx, t)
	})
}

// Clear takes a table's versions that were superseded before a time.
func (p *Purger) Clear(ctx context.Context, t *schema.Table, before time.Time) ([]Outcome, error) {
	tables := []*schema.Table{t}
	// What readers do not see yet has superseded nothing for them.
	_, point, err := p.Archive.Around(ctx, tables, clickhouse.Cut{Bounds: p.State.Visible, Void: p.State.Void}, checkpoint.Point{}, before.UnixMicro())
	if err != nil {
		return nil, err
	}
	return p.run(ctx, clickhouse.Purge{Kind: clickhouse.Clearing}, func(j *job) ([]*schema.Table, error) {
		return tables, j.Superseded(ctx, condemned, t, point)
	})
}
