package app

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/purge"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// archiveResource is the lease under which backups, holds and purges take turns.
const archiveResource = "pgsilt.archive"

// exclusively runs work on the current archive, after any purge that was cut short. It takes a lease on
// the tables that leased names, to keep retention and restore away. Offline, the user vouches for all that.
func (a *App) exclusively(ctx context.Context, job string, leased func(*schema.Catalog) []*schema.Table, work func(context.Context, *purge.Purger) error) error {
	state, err := a.archived(ctx)
	if err == nil && len(state.Durable) == 0 {
		err = clickhouse.ErrEmpty
	}
	if err != nil {
		return err
	}
	run := func(ctx context.Context) error {
		p, err := a.purger(ctx)
		if err != nil {
			return err
		}
		p.Execute = true
		p.Recorded = func(ctx context.Context) error { return a.recordOutside(ctx, p) }
		if err := a.catchUpOnRecords(ctx, p); err != nil {
			return err
		}
		return work(ctx, p)
	}
	if a.Offline {
		return run(ctx)
	}
	if err := a.openSource(ctx); err != nil {
		return fmt.Errorf("%w\n  if the source is gone and no other pgsilt command is at work, add --offline", err)
	}
	if _, err := a.gap(ctx, state); err != nil { // a lease in another database would keep nothing away
		return err
	}
	resources := []string{archiveResource + "." + a.Config.Name}
	if leased != nil {
		for _, t := range leased(state.Catalog) {
			resources = append(resources, t.Name.String())
		}
	}
	return a.leased(ctx, job, resources, run)
}

func (a *App) purger(ctx context.Context) (*purge.Purger, error) {
	state, err := a.current(ctx)
	if err == nil && len(state.Visible) == 0 {
		err = clickhouse.ErrEmpty
	}
	if err != nil {
		return nil, err
	}
	p := &purge.Purger{Archive: a.archive, State: state, Links: a.links(state.Catalog)}
	return p, p.ReapplyHolds(ctx)
}

// links lists the archive's foreign keys, past ones too, and the joins that retention blocks name.
func (a *App) links(c *schema.Catalog) (links []purge.Link) {
	stored := func(t *schema.Table, names []string) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return !t.Stores(name) })
	}
	add := func(l purge.Link) {
		if l.Child != nil && l.Parent != nil && len(l.Columns) > 0 && stored(l.Child, l.Columns) && stored(l.Parent, l.Targets) {
			links = append(links, l)
		}
	}
	var addChildren func(parent *schema.Table, children []config.Child)
	addChildren = func(parent *schema.Table, children []config.Child) {
		for _, child := range children {
			l := purge.Link{Child: c.Find(child.Name), Parent: parent}
			for _, pair := range child.Join {
				l.Columns, l.Targets = append(l.Columns, strings.Join(schema.Split(pair[0]), ".")), append(l.Targets, strings.Join(schema.Split(pair[1]), "."))
			}
			add(l)
			addChildren(l.Child, child.Children)
		}
	}
	for _, t := range c.Tables {
		for _, key := range t.References {
			if i := slices.IndexFunc(c.Tables, func(parent *schema.Table) bool { return parent.InSource() == key.To }); i >= 0 {
				add(purge.Link{Child: t, Parent: c.Tables[i], Columns: key.Columns, Targets: key.Targets})
			}
		}
		if policy := a.entryOf(t).Retention; policy != nil {
			addChildren(t, policy.Children)
		}
	}
	for _, t := range c.Tables {
		for _, tie := range t.Ties {
			l := purge.Link{Child: t, Parent: c.Table(tie.To), Columns: t.ViewNames(tie.Columns), Targets: c.Table(tie.To).ViewNames(tie.Targets), Former: true}
			if !slices.ContainsFunc(links, func(now purge.Link) bool {
				return now.Child == t && now.Parent == l.Parent && slices.Equal(now.Columns, l.Columns) && slices.Equal(now.Targets, l.Targets)
			}) {
				add(l)
			}
		}
	}
	return links
}

// family returns a table and all that refer to it, at any depth.
func (a *App) family(c *schema.Catalog, name string) []*schema.Table {
	tables, _ := find(c, name) // the work says so if there is none
	for i, links := 0, a.links(c); i < len(tables); i++ {
		for _, l := range links {
			if l.Parent == tables[i] && !slices.Contains(tables, l.Child) {
				tables = append(tables, l.Child)
			}
		}
	}
	return tables
}

// Purged is what a purge would take, or took.
type Purged struct {
	Executed bool            `json:"executed"`
	Tables   []purge.Outcome `json:"tables"`
	// Copies names the places that may have the rows too, and that an erasure cannot reach.
	Copies []string `json:"copies,omitempty"`
}

// Short reports whether anything that matched stays.
func (p *Purged) Short() bool {
	return slices.ContainsFunc(p.Tables, func(o purge.Outcome) bool {
		return o.Held+o.Live+o.Unmatched+o.Doubtful > 0 || o.Orphans > 0 && p.Tables[0].Versions == 0
	})
}

// purge plans, or with execute carries out, work.
func (a *App) purge(ctx context.Context, job string, execute bool, leased func(*schema.Catalog) []*schema.Table, work func(context.Context, *purge.Purger) error) error {
	if execute {
		return a.exclusively(ctx, job, leased, work)
	}
	p, err := a.purger(ctx)
	if err != nil {
		return err
	}
	return work(ctx, p)
}

// EraseRequest says which rows to erase.
type EraseRequest struct {
	Table, Where, Reason string
	Execute              bool
}

// Erase plans an erasure. Only with Execute does it take anything.
func (a *App) Erase(ctx context.Context, request EraseRequest) (*Purged, error) {
	if strings.TrimSpace(request.Where) == "" {
		return nil, problem.Usage("--where is missing", "name the rows, as in --where 'customer_id = 42'")
	}
	result := &Purged{Executed: request.Execute}
	family := func(c *schema.Catalog) []*schema.Table { return a.family(c, request.Table) }
	return result, a.purge(ctx, "erase", request.Execute, family, func(ctx context.Context, p *purge.Purger) error {
		tables, err := find(p.State.Catalog, request.Table)
		if err != nil {
			return err
		}
		if !slices.Equal(p.State.Visible, p.State.Durable) || p.State.Catalog.Unfinished != nil && !a.Offline {
			return problem.New("the archive is being copied or repaired, which could bring the rows back", "erase when `pgsilt status` no longer says so")
		}
		p.Before = func(t *schema.Table, tally clickhouse.Tally) { a.awaitConsumers(ctx, t, tally.Last.Point()) }
		if result.Tables, err = p.Erase(ctx, tables[0], request.Where, request.Reason); err == nil {
			result.Copies, err = a.copies(ctx, p.State, family(p.State.Catalog))
		}
		return err
	})
}

// awaitConsumers gives those that are at work a moment to take the last changes of rows that are about to be erased. Without them they need a resync.
func (a *App) awaitConsumers(ctx context.Context, t *schema.Table, last checkpoint.Point) {
	for began := time.Now(); time.Since(began) < 8*time.Second; time.Sleep(100 * time.Millisecond) {
		consumers, _ := a.archive.Consumers(ctx, "") // if they cannot be read, nor can the purge be recorded
		if !slices.ContainsFunc(consumers, func(c clickhouse.Consumer) bool {
			return c.Table == t.ID && c.Acked.Compare(last) <= 0 && time.Since(c.Seen) < time.Minute && strings.Contains(c.Name, ":")
		}) {
			return
		}
	}
}

func (a *App) copies(ctx context.Context, state *clickhouse.State, tables []*schema.Table) ([]string, error) {
	var ids []schema.TableID
	for _, t := range tables {
		ids = append(ids, t.ID)
	}
	copies, err := a.archive.Copies(ctx, ids)
	if err != nil {
		return nil, err
	}
	for i, text := range copies {
		if strings.HasPrefix(text, "the backup") {
			copies[i] += ", until the next `pgsilt backup` there; `backup restore` erases the rows again"
		}
	}
	consumers, err := a.archive.Consumers(ctx, "")
	for _, c := range consumers {
		if slices.Contains(ids, c.Table) {
			copies = append(copies, "what the consumer "+c.Name+" has been given")
		}
	}
	if a.Config.Relay != nil || state.Catalog.Relay.ID != "" {
		copies = append(copies, "the relay, until its `keep` has passed, and any other archive that follows it")
	}
	if a.Config.Archive != "" {
		copies = append(copies, "the ClickHouse server's own backups and query log")
	}
	slices.Sort(copies)
	return append(slices.Compact(copies), "PostgreSQL's backups, replicas and log; the keys of deleted rows in pgsilt.removals, for 30 days",
		"tables that `restore` has filled, copies of data_dir, and what the application has put into its logical messages"), err
}

// Prune plans what `history` and `archive_keep` take from the named tables, or all. Only with execute does it take anything.
func (a *App) Prune(ctx context.Context, names []string, now string, execute bool) (*Purged, error) {
	at, err := a.parseTime(now)
	switch {
	case err != nil:
		return nil, err
	case now == "":
		at = time.Now()
	case execute && at.After(time.Now()):
		return nil, problem.Usage("--now is in the future, so it would take what has not expired", "drop --execute to see that plan")
	}
	limited := func(c *schema.Catalog) []*schema.Table {
		tables, _ := find(c, names...) // the work says so if there is none
		return slices.DeleteFunc(tables, func(t *schema.Table) bool { return !a.entryOf(t).Limited() || len(t.Layouts) == 0 })
	}
	result := &Purged{Executed: execute, Tables: []purge.Outcome{}}
	return result, a.purge(ctx, "prune", execute, limited, func(ctx context.Context, p *purge.Purger) error {
		_, err := find(p.State.Catalog, names...)
		for _, t := range limited(p.State.Catalog) {
			for _, limit := range []struct {
				config.Age
				apply func(context.Context, *schema.Table, time.Time) ([]purge.Outcome, error)
			}{{a.entryOf(t).ArchiveKeep, p.Expire}, {a.entryOf(t).History, p.Clear}} {
				if limit.Age != (config.Age{}) && err == nil {
					var outcomes []purge.Outcome
					outcomes, err = limit.apply(ctx, t, limit.Before(at))
					result.Tables = append(result.Tables, outcomes...)
				}
			}
		}
		return err
	})
}
