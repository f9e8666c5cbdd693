// Package purge takes versions out of the archive: for a legal request, or when the limits that the user has set are reached.
//
// It first marks what is to go, then records that with what each receipt is to
// lose, and only then takes it. So one that is cut short can be finished, and
// receipts always add up to what is left.
package purge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/digest"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// The sets that a purge builds.
const (
	matched   clickhouse.Tag = "matched"
	lives     clickhouse.Tag = "lives"
	condemned clickhouse.Tag = "condemned"
	doubtful  clickhouse.Tag = "doubtful"
	orphaned  clickhouse.Tag = "orphaned"
	// A hold matches frozen, which comes to spared.
	frozen clickhouse.Tag = "frozen"
	spared clickhouse.Tag = "spared"
)

// Purger works on one state of the archive. Only one at a time may execute.
type Purger struct {
	Archive *clickhouse.Archive
	State   *clickhouse.State
	Links   []Link
	Execute bool
	// Before, if set, is called with each table's tally just before anything is taken.
	Before func(*schema.Table, clickhouse.Tally)
	// Recorded, if set, is called once an erasure is recorded in the archive. Nothing is taken unless it returns nil.
	Recorded func(context.Context) error

	begun string
}

// Link ties a child's rows to their parent's, by the names of columns.
type Link struct {
	Child, Parent    *schema.Table
	Columns, Targets []string
	// Former means that the foreign key was dropped. That is tie enough to keep a row, and not to take it.
	Former bool
}

// Outcome is one table's share of a purge.
type Outcome struct {
	Table string               `json:"table"`
	By    clickhouse.PurgeKind `json:"by"`
	clickhouse.Tally
	// Doubtful counts the versions that stay because they may be the children of another row with the same key, or of none.
	Doubtful uint64 `json:"doubtful"`
	// Orphans counts the versions whose parent the archive no longer has, if the condition cannot be told from the parent's key.
	Orphans uint64 `json:"orphans"`
	// Unlisted means that the table is no longer mirrored, so its live rows may be gone from PostgreSQL.
	Unlisted bool `json:"unlisted,omitempty"`
	// ID names the record, if anything was taken.
	ID string `json:"id,omitempty"`

	table *schema.Table
}

// job is one purge.
type job struct {
	*Purger
	*clickhouse.Marks
	record clickhouse.Purge
	// whole has the endings of the segments that go without being marked, and sizes how many versions each segment has.
	whole []change.Ending
	sizes map[schema.SegmentID]uint64
}

// run has mark condemn versions and name their tables, and then takes those that no hold spares.
func (p *Purger) run(ctx context.Context, record clickhouse.Purge, mark func(*job) ([]*schema.Table, error)) (outcomes []Outcome, err error) {
	marks, err := p.Archive.NewMarks(ctx, clickhouse.Durable(&p.State.Checkpoint))
	if err != nil {
		return nil, err
	}
	j, recorded := &job{Purger: p, Marks: marks, record: record}, false
	defer func() {
		if !recorded {
			err = errors.Join(err, marks.Drop(ctx))
		}
	}()
	if err := j.spare(ctx); err != nil {
		return nil, err
	}
	tables, err := mark(j)
	if err == nil {
		err = j.Doom(ctx, condemned, spared)
	}
	records := map[schema.TableID]*clickhouse.Purge{}
	for i := 0; i < len(tables) && err == nil; i++ {
		outcomes = append(outcomes, Outcome{Table: tables[i].Name.String(), By: record.Kind, Unlisted: tables[i].Unlisted, table: tables[i]})
		if err = j.tally(ctx, &outcomes[i]); err == nil && p.Execute && outcomes[i].Versions > 0 {
			outcomes[i].ID = j.ID
			records[tables[i].ID], err = j.describe(ctx, outcomes[i])
		}
	}
	if err != nil || len(records) == 0 {
		return outcomes, err
	}
	for _, o := range outcomes {
		if p.Before != nil && o.Versions > 0 {
			p.Before(o.table, o.Tally)
		}
	}
	recorded, p.begun = true, j.ID // also if the answer is lost
	if err := p.Archive.SavePurges(ctx, j.ID, records); err != nil {
		return nil, err
	}
	if record.Kind == clickhouse.Erasure && p.Recorded != nil {
		if err := p.Recorded(ctx); err != nil {
			return nil, unfinished(record.Kind, j.ID, err)
		}
	}
	return outcomes, p.Finish(ctx)
}

func unfinished(kind clickhouse.PurgeKind, id string, cause error) error {
	return fmt.Errorf("the %s %s is recorded and not finished; `pgsilt prune --execute` finishes it: %w", kind, id, cause)
}

// knows reports whether the state has a table. Another process can record something of a newer one.
func (p *Purger) knows(id schema.TableID) bool { return int(id) <= len(p.State.Catalog.Tables) }

func (j *job) tally(ctx context.Context, o *Outcome) (err error) {
	life := lives
	if j.record.Kind == clickhouse.Clearing {
		life = condemned
	}
	if o.Tally, err = j.Tally(ctx, matched, life, condemned, o.table); err != nil {
		return err
	}
	if j.record.Kind != clickhouse.Erasure {
		o.Live, o.Unmatched, o.First = 0, 0, clickhouse.Mark{}
	}
	for _, e := range j.whole {
		o.Rows, o.Versions = o.Rows+e.Receipt.Rows, o.Versions+j.sizes[e.Segment.ID]
		if place := (clickhouse.Place{Epoch: e.Epoch, LSN: e.LSN, Seq: e.Seq}); place.Compare(o.Last.Place) > 0 {
			o.Last = clickhouse.Mark{Place: place, Micros: max(e.Micros, o.Last.Micros)}
		}
	}
	if j.record.Kind != clickhouse.Erasure {
		return nil
	}
	if o.Doubtful, err = j.Count(ctx, doubtful, o.table); err == nil {
		o.Orphans, err = j.Count(ctx, orphaned, o.table)
	}
	return err
}

// removals returns a table's, with what they have lost so far.
func (p *Purger) removals(ctx context.Context, t *schema.Table) ([]change.Ending, []clickhouse.Removal, error) {
	endings, err := p.Archive.Endings(ctx, clickhouse.Durable(&p.State.Checkpoint), change.Retired, change.Thinned)
	if err != nil {
		return nil, nil, err
	}
	purges, err := p.Archive.Purges(ctx)
	endings = slices.DeleteFunc(endings, func(e change.Ending) bool { return e.Segment.Table != t.ID })
	return endings, clickhouse.Removals(&p.State.Checkpoint, t, endings, purges), err
}

// describe makes a table's record.
func (j *job) describe(ctx context.Context, o Outcome) (*clickhouse.Purge, error) {
	r := j.record
	r.ID, r.Table, r.Time, r.Versions, r.First, r.Last, r.Taken = j.ID, o.table.ID, time.Now().UTC(), o.Versions, o.First, o.Last, map[string]digest.Sum{}
	for _, e := range j.whole {
		r.Segments = append(r.Segments, e.Segment.ID)
	}
	if r.Kind == clickhouse.Clearing { // which takes no row that a receipt covers
		return &r, nil
	}
	touched, err := j.Segments(ctx, clickhouse.Doomed, o.table)
	if err != nil {
		return nil, err
	}
	_, removals, err := j.removals(ctx, o.table)
	for i := 0; i < len(removals) && err == nil; i++ {
		if removal := removals[i]; slices.Contains(r.Segments, removal.Rows.Segment) {
			r.Taken[removal.Key()] = removal.Sum()
		} else if touched[removal.Rows.Segment] > 0 {
			r.Taken[removal.Key()], err = j.Loses(ctx, o.table, removal)
		}
	}
	return &r, err
}

// Finish carries out the purges that are recorded and not done.
func (p *Purger) Finish(ctx context.Context) error {
	return p.finish(ctx, func(clickhouse.Purge) bool { return true })
}

func (p *Purger) finish(ctx context.Context, wanted func(clickhouse.Purge) bool) error {
	purges, err := p.Archive.Purges(ctx)
	if err != nil {
		return err
	}
	for i := range purges {
		r := &purges[i]
		if r.Done || !wanted(*r) {
			continue
		}
		if r.ID != p.begun && r.Reapplied == "" {
			slog.Warn("finishing what was cut short",
				"kind", r.Kind, "record", r.ID, "table", p.State.Catalog.Table(r.Table).Name, "versions", r.Versions)
		}
		if err := p.Archive.Carry(ctx, p.State, r); err != nil {
			return unfinished(r.Kind, r.ID, err)
		}
		r.Done = true
		if err := p.Archive.SavePurges(ctx, r.ID, map[schema.TableID]*clickhouse.Purge{r.Table: r}); err != nil {
			return err
		}
		if err := p.dropMarks(ctx, r.ID, purges); err != nil {
			return err
		}
	}
	return nil
}

// dropMarks deletes a purge's marks once it is done with all its tables.
func (p *Purger) dropMarks(ctx context.Context, id string, purges []clickhouse.Purge) error {
	var needed []string
	for _, other := range purges {
		if !other.Done {
			needed = append(needed, other.ID)
		}
	}
	if slices.Contains(needed, id) {
		return nil
	}
	return p.Archive.DropMarks(ctx, id, needed)
}
