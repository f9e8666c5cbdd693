package app

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/internal/task"
	"github.com/pgsilt/pgsilt/retention"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Receipts lists a table's latest removals and restores, or with "" those of all tables, newest first. It needs no source.
func (a *App) Receipts(ctx context.Context, table string, limit int) ([]*change.Receipt, error) {
	state, err := a.archived(ctx)
	if err != nil {
		return nil, err
	}
	if t := state.Catalog.Find(table); t != nil {
		table = t.Name.String()
	} else if table != "" {
		return nil, problem.Usage("the archive has no table "+table, "name one that `pgsilt status` lists")
	}
	return a.archive.LatestReceipts(ctx, clickhouse.Durable(&state.Checkpoint), table, limit)
}

// Timeline is a table's partitions, past and present, oldest first.
type Timeline struct {
	Table      string      `json:"table"`
	Partitions []Partition `json:"partitions"`
	// Freed is the space that removals have given back to the file system.
	Freed int64    `json:"bytes_freed"`
	Notes []string `json:"notes"`
}

// Partition is one of them.
type Partition struct {
	Name   string `json:"name"`
	Bound  string `json:"bound"`
	State  string `json:"state" enum:"live,due,held,retired"`
	Reason string `json:"reason"`
	// Rows is -1 if it is not known.
	Rows  int64 `json:"rows"`
	Bytes int64 `json:"bytes"`
}

// Timeline changes nothing.
func (a *App) Timeline(ctx context.Context, name string) (*Timeline, error) {
	state, err := a.open(ctx)
	if err != nil {
		return nil, err
	}
	tables, err := a.describe(ctx, state)
	if err == nil {
		tables, err = a.choose(ctx, tables, []string{name})
	}
	if err != nil {
		return nil, err
	}
	line := &Timeline{Table: tables[0].Name.String(), Partitions: []Partition{}, Notes: []string{}}
	if state != nil {
		endings, err := a.archive.Endings(ctx, clickhouse.Durable(&state.Checkpoint), change.Retired, change.Returned)
		if err != nil {
			return nil, err
		}
		line.addRetired(endings)
	}
	if tables[0].Config.Retention == nil {
		return line, a.addUnplanned(ctx, line, tables[0])
	}
	return line, a.addPlanned(ctx, line, name)
}

func (line *Timeline) addRetired(endings []change.Ending) {
	returned := map[schema.SegmentID]bool{}
	for _, e := range endings {
		returned[e.Segment.ID] = e.Reason == change.Returned
	}
	for _, e := range endings {
		r := e.Receipt
		if r.Table != line.Table || r.Echo || returned[e.Segment.ID] {
			continue
		}
		line.Partitions = append(line.Partitions, Partition{r.Name, r.Bound, "retired", fmt.Sprintf("by %s on %s, receipt %d", r.Mode, r.Time.Format(time.DateOnly), r.ID), int64(r.Rows), r.Bytes})
		if r.Mode != change.Detach {
			line.Freed += r.Bytes
		}
	}
}

func (a *App) addUnplanned(ctx context.Context, line *Timeline, t *catalog.Table) error {
	leaves := map[schema.OID]*catalog.Leaf{}
	for _, leaf := range t.Leaves {
		leaves[leaf.OID] = leaf
	}
	// The planner's figures take no lock.
	rows, _ := a.db.Query(ctx, `SELECT oid, reltuples::int8, relpages::int8 * current_setting('block_size')::int FROM pg_class WHERE oid = ANY ($1) ORDER BY relname`, slices.Collect(maps.Keys(leaves)))
	live, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (p Partition, err error) {
		var oid schema.OID
		if err = row.Scan(&oid, &p.Rows, &p.Bytes); err == nil {
			p.Name, p.Bound, p.State, p.Reason = leaves[oid].Name.String(), leaves[oid].Bound, "live", "its table has no retention of its own"
		}
		return p, err
	})
	line.Partitions = append(line.Partitions, live...)
	return err
}

// addPlanned also tells of what only the last task could find, such as a lock that it did not get.
func (a *App) addPlanned(ctx context.Context, line *Timeline, name string) error {
	plan, err := a.Retain(ctx, RetainRequest{Tables: []string{name}})
	if err != nil {
		return err
	}
	last, err := a.LastTask(ctx, line.Table)
	if err != nil {
		return err
	}
	held := map[string]string{}
	for _, s := range last.Subtasks {
		if s.State == string(retention.Held) {
			held[s.Segment] = fmt.Sprintf("in task %d: %s", last.ID, s.Reason)
		}
	}
	for _, item := range plan.Partitions {
		if reason := held[item.Partition]; reason != "" {
			item.Hold(reason)
		}
		state := map[retention.Verdict]string{retention.Due: "due", retention.Held: "held"}[item.Verdict]
		line.Partitions = append(line.Partitions, Partition{item.Partition, item.Leaf.Bound, cmp.Or(state, "live"), item.Reason, item.Rows, item.Bytes})
	}
	line.Notes = slices.Concat(line.Notes, plan.Troubles, plan.Notes)
	return nil
}

// LastTask returns a table's latest task with its subtasks, or an empty one.
func (a *App) LastTask(ctx context.Context, table string) (*task.Task, error) {
	last, err := a.tasks().List(ctx, table, 1)
	if len(last) == 0 {
		return &task.Task{}, err
	}
	return a.Task(ctx, last[0].ID)
}
