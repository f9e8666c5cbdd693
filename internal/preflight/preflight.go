// Package preflight finds, without changing anything, all that would keep a pipeline from working.
package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/evolve"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/retention"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
	"github.com/pgsilt/pgsilt/sink/jetstream"
)

// Report is what the checks found.
type Report struct {
	// Problems keep the pipeline from starting.
	Problems []*problem.Problem `json:"problems"`
	// Troubles arose in tables that it already has. They stop only those tables.
	Troubles []*problem.Problem `json:"troubles"`
	Notes    []*problem.Problem `json:"notes"`
	Tables   int                `json:"tables"`

	Estimate *Estimate `json:"first_copy,omitempty"`
	// Gap says why the log cannot be read on from the archive's checkpoint.
	Gap string `json:"gap,omitempty"`

	// replicates means that the role and the server allow it. adopting means that the archive was filled from another database.
	replicates, adopting bool
}

func (r *Report) fail(cause, fix string) { r.Problems = append(r.Problems, problem.New(cause, fix)) }

// Err is all the problems, or nil.
func (r *Report) Err() error {
	errs := make([]error, len(r.Problems))
	for i, p := range r.Problems {
		errs[i] = p
	}
	return errors.Join(errs...)
}

// keep adds err to list if it is a problem, and else returns it.
func keep(list *[]*problem.Problem, err error) error {
	var p *problem.Problem
	if !errors.As(err, &p) {
		return err
	}
	if !slices.ContainsFunc(*list, func(other *problem.Problem) bool { return *other == *p }) {
		*list = append(*list, p)
	}
	return nil
}

// CheckCapture runs the checks that need no archive. The relay may be nil.
func CheckCapture(ctx context.Context, db *pg.DB, relay *jetstream.Relay, c *config.Config) (*Report, error) {
	r := &Report{Problems: []*problem.Problem{}, Troubles: []*problem.Problem{}, Notes: []*problem.Problem{}}
	if err := r.server(ctx, capture.NewSource(db, c), c); err != nil || relay == nil {
		return r, err
	}
	stream, err := relay.Open(ctx)
	if err == nil {
		defer stream.Close()
		var last *jetstream.Header
		if last, err = stream.Last(ctx); err == nil && r.replicates {
			err = Feeds(ctx, capture.NewSource(db, c), c, stream, last)
		}
	} else if errors.Is(err, jetstream.ErrNoStream) && !c.Follows() {
		return r, nil
	} else if errors.Is(err, jetstream.ErrNoStream) {
		err = problem.New("there is no "+relay.String()+" to follow", "run the pipeline "+c.Log()+" with this relay first")
	}
	return r, keep(&r.Problems, err)
}

// Check runs every check. The archive is nil if it is embedded and not made yet.
func Check(ctx context.Context, db *pg.DB, archive *clickhouse.Archive, relay *jetstream.Relay, c *config.Config) (*Report, error) {
	r, err := CheckCapture(ctx, db, relay, c)
	if err != nil {
		return nil, err
	}
	source, replicates := capture.NewSource(db, c), r.replicates
	var state *clickhouse.State
	if archive != nil {
		if err = archive.Check(ctx); err == nil && c.Roles() != nil {
			err = archive.CheckReaders(ctx)
		}
		if err == nil {
			state, err = archive.Load(ctx, nil)
		}
		if err != nil {
			replicates = false // nothing is known of the archive, so it cannot be matched with the source
			if err := keep(&r.Problems, err); err != nil {
				return nil, err
			}
		}
	}
	if replicates {
		if err := keep(&r.Problems, r.pairing(ctx, source, c, archive, state)); err != nil {
			return nil, err
		}
	}
	return r, r.tables(ctx, db, archive, c, state)
}

func (r *Report) pairing(ctx context.Context, source capture.Source, c *config.Config, archive *clickhouse.Archive, state *clickhouse.State) error {
	now, err := source.Origin(ctx)
	if err != nil {
		return problem.New("cannot open a replication connection: "+pg.Message(err), "allow it in pg_hba.conf, and connect to PostgreSQL's own port")
	}
	r.Gap, err = Admit(ctx, source, c, archive, state, now)
	if err != nil && state == nil && archive != nil {
		// Another process may have begun the first run since the archive was read.
		if state, _ = archive.Load(ctx, nil); state != nil {
			r.Gap, err = Admit(ctx, source, c, archive, state, now)
		}
	}
	if err != nil {
		return err
	}
	if slot, err := source.Slot(ctx); err == nil && c.MaxWALHeld != 0 && slot.Held() > c.MaxWALHeld {
		r.Notes = append(r.Notes, problem.New("the slot holds more than max_wal_held, so `run` would give it up", "raise that for one run to keep the history"))
	}
	r.adopting = state != nil && !state.Catalog.Source.SameDatabase(now.Source)
	if r.Gap != "" {
		r.Notes = append(r.Notes, problem.New("there is a gap in the log: "+r.Gap, "`pgsilt run` mends it by comparing every table"))
	}
	return nil
}

func (r *Report) tables(ctx context.Context, db *pg.DB, archive *clickhouse.Archive, c *config.Config, state *clickhouse.State) error {
	known := &schema.Catalog{}
	if state != nil {
		known = state.Catalog
	}
	if r.adopting {
		known = known.Clone()
		if err := evolve.Adopt(ctx, db, c.Log(), known); err != nil {
			return err
		}
		for _, t := range known.Tables {
			if old := state.Catalog.Table(t.ID); t.OID == 0 && old.OID != 0 && !old.Unlisted && old.Trouble == "" {
				r.fail(fmt.Sprintf("%s has no table %s, which the archive mirrors", db, t.InSource()), "point source at the upgraded database, once it is restored whole")
			}
		}
	}
	tables, err := catalog.Describe(ctx, db, c, known)
	if err != nil {
		return err
	}
	clock, err := db.Clock(ctx, c.Timezone, "")
	if err != nil {
		return keep(&r.Problems, err)
	}
	var views []string
	lists := map[string]*[]*problem.Problem{}
	for _, t := range tables {
		list := &r.Problems
		_, byPattern := t.Config.Pattern()
		if old := known.Named(t.Name); old != nil && !old.Unlisted && old.Listed == t.Config.Name || byPattern && slices.ContainsFunc(known.Tables,
			func(old *schema.Table) bool { return old.Listed == t.Config.Name }) {
			list = &r.Troubles
		}
		if err := checkTable(ctx, db, t, tables, clock, list); err != nil {
			return err
		}
		if !t.Config.Unarchived {
			views = append(views, t.Name.Views()...)
			for _, view := range t.Name.Views() {
				lists[view] = list
			}
		}
	}
	if r.Tables = len(catalog.Archived(tables)); archive == nil {
		return nil
	}
	taken, err := archive.Taken(ctx, views)
	for _, view := range taken {
		cause := fmt.Sprintf("the archive %s already has a %q that is not this pipeline's", archive, view)
		*lists[view] = append(*lists[view], problem.New(cause, "rename it, or use another ClickHouse database"))
	}
	return err
}

func checkTable(ctx context.Context, db *pg.DB, t *catalog.Table, all []*catalog.Table, clock pg.Clock, list *[]*problem.Problem) error {
	if t.Problem != nil {
		return keep(list, t.Problem)
	}
	for _, leaf := range t.Leaves {
		if leaf.Problem != nil && !t.Mends(leaf) {
			*list = append(*list, leaf.Problem)
		}
	}
	for _, name := range t.Indexes {
		if leaves := append([]*catalog.Leaf{t.Root}, t.Leaves...); !slices.ContainsFunc(leaves, func(l *catalog.Leaf) bool { return l != nil && l.Named(name) != nil }) {
			*list = append(*list, problem.Usage(fmt.Sprintf("%s has no column %s", t.Name, schema.Typed(name)), "correct indexes"))
		}
	}
	if t.Config.Retention == nil {
		return nil
	}
	policy, err := retention.NewPolicy(ctx, db, t, all, clock)
	if err == nil && t.Config.Retention.Bounds != "" {
		_, err = policy.NextExpiry(ctx)
	}
	if pg.Busy(err) { // it is checked again when it runs
		return nil
	}
	if err != nil {
		return keep(list, err)
	}
	for _, table := range policy.Tables() {
		if i := slices.IndexFunc(table.Leaves, func(l *catalog.Leaf) bool { return !l.Owned }); i >= 0 {
			return keep(list, table.Leaves[i].NotOwned(db, "remove its rows"))
		}
	}
	return nil
}
