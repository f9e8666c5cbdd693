// Package restore puts archived rows back into PostgreSQL. All that it needs
// to know of a table is in the archive, so it works with the source gone.
package restore

import (
	"context"
	"fmt"
	"slices"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/progress"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// DefaultHold is how long retention leaves restored rows alone.
const DefaultHold = "7 days"

// Request says which rows to restore, and where to.
type Request struct {
	Table, Partition, Where, AsOf string
	Receipt                       string
	Children                      bool
	Into, Hold                    string
	Execute                       bool
}

// Restorer restores from one archive to one database.
type Restorer struct {
	Archive  *clickhouse.Archive
	State    *clickhouse.State
	Target   *pg.DB
	Config   *config.Config
	Progress *progress.Display
	// Settle is set if the target is the archive's source. It returns once the
	// pipeline has taken in all that the source has.
	Settle func(context.Context) error
}

// Plan is what a restore would write, or wrote.
type Plan struct {
	Executed bool     `json:"executed"`
	Parts    []*Part  `json:"parts"`
	Notes    []string `json:"notes"`

	jobs []*job
	hold string
	// made lists the relations that were made again for it.
	made []schema.OID
}

// Part is one segment's share.
type Part struct {
	From string `json:"from"`
	// State is live, retired, unproven, truncated, superseded or deleted.
	State   string `json:"state"`
	Rows    uint64 `json:"rows"`
	Into    string `json:"into"`
	Written uint64 `json:"written"`

	change.Ending `json:"-"`
	selection     clickhouse.Selection
	// shown means that the table's view has the rows now, though PostgreSQL does not.
	shown bool
	kept  *clickhouse.Kept
}

// job is one table's share.
type job struct {
	table *schema.Table
	into  schema.Name
	// home means that the rows return to the mirrored table, and so to the archive.
	home  bool
	parts []*Part
	// selected is all its rows that the request names, also those that PostgreSQL still has.
	selected []clickhouse.Selection
}

// Check finds the mistakes in a request that catching up could not mend.
func (r *Restorer) Check(ctx context.Context, request Request) error {
	if request.Children && request.Into != "" {
		return problem.Usage("--into names one table, and --children writes to several", "use --to with another database instead")
	}
	if request.Receipt != "" && (request.Children || request.Partition != "" || request.AsOf != "") {
		return problem.Usage("--receipt names its rows by itself", "leave out --partition, --as-of and --children")
	}
	if !config.IsInterval(request.Hold) {
		return problem.Usage(fmt.Sprintf("--hold cannot be %q", request.Hold), "write a number and a unit from hours to years, such as 7 days")
	}
	_, err := r.cut(ctx, request.AsOf)
	return err
}

// Plan works out the parts and counts their rows. It changes nothing.
func (r *Restorer) Plan(ctx context.Context, request Request) (*Plan, error) {
	tables, err := r.Tables(request)
	if err != nil {
		return nil, err
	}
	cut, err := r.cut(ctx, request.AsOf)
	if err != nil {
		return nil, err
	}
	p := &planner{Restorer: r, request: request, cut: cut, plan: &Plan{Parts: []*Part{}, Notes: []string{}, hold: request.Hold}}
	if err := p.readEndings(ctx); err != nil {
		return nil, err
	}
	if request.Receipt != "" {
		if err := p.addReceipt(ctx, tables[0]); err != nil {
			return nil, err
		}
		return p.plan, nil
	}
	for i, table := range tables {
		filter := request.Where
		if i > 0 {
			filter = p.refers(table)
		}
		err := p.add(ctx, table, filter)
		if err == nil && request.Children && (filter != "" || request.Partition != "") {
			err = p.addOwnChildren(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
	return p.plan, nil
}

// Tables lists the tables that a request reads, parents first.
func (r *Restorer) Tables(request Request) ([]*schema.Table, error) {
	root, err := r.find(request.Table)
	if err != nil || !request.Children {
		return []*schema.Table{root}, err
	}
	return descendants(r.State.Catalog, root), nil
}

func (r *Restorer) find(text string) (*schema.Table, error) {
	if t := r.State.Catalog.Find(text); t != nil {
		return t, nil
	}
	return nil, problem.Usage("the archive has no one table named "+text, "write it with its schema, as `pgsilt status` lists it; for a partition, use --partition")
}

// cut is what readers see, now or as of a time or an LSN.
func (r *Restorer) cut(ctx context.Context, asOf string) (clickhouse.Cut, error) {
	cut := clickhouse.Cut{Bounds: slices.Clone(r.State.Visible), Void: r.State.Void}
	if lsn, err := checkpoint.ParseLSN(asOf); err == nil {
		cut.Bounds = r.State.AsOf(lsn)
		return cut, nil
	}
	if asOf == "" {
		return cut, nil
	}
	clock, err := r.Target.Clock(ctx, r.Config.Timezone, asOf)
	cut.Until = max(clock.Now.UnixMicro(), 1)
	return cut, err
}
