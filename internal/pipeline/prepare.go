package pipeline

import (
	"context"
	"errors"
	"log/slog"

	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// prepare makes the storage and the views that the committed catalog calls for. What ClickHouse refuses for one table marks only that table.
// The tracker must be locked.
func (t *tracker) prepare(ctx context.Context) error {
	c := t.state.Catalog
	refusals, err := t.archive.Prepare(ctx, c)
	if err != nil {
		return err
	}
	if len(t.state.Whole) == 0 && len(refusals) == len(c.Tables) {
		for _, refusal := range refusals { // a first run that can archive nothing has failed
			return refusal
		}
	}
	for id, refusal := range refusals {
		if !refusal.Storage {
			continue
		}
		if repairable, err := t.repairable(ctx, &t.state, c.Table(id)); !repairable || err != nil {
			return errors.Join(refusal, err)
		}
	}
	t.unstorable = map[schema.Name]*problem.Problem{}
	for _, table := range c.Tables {
		t.mark(table, refusals[table.ID])
	}
	t.prepared, t.edited = c.Clone().Tables, true
	return nil
}

// mark records how preparing a table went. The refusal is nil if it went well.
func (t *tracker) mark(table *schema.Table, refusal *clickhouse.Refusal) {
	if refusal == nil || !refusal.Storage {
		for _, layout := range table.Layouts {
			layout.Created = true
		}
	}
	if refusal == nil {
		table.Refused = ""
		return
	}
	p := problem.New(refusal.Cause, "mend that in ClickHouse; pgsilt tries again every minute")
	if table.Refused == "" {
		slog.Warn("ClickHouse refuses a table; the others go on", "table", table.Name, "cause", refusal.Cause)
	}
	table.Refused = p.Line()
	if !refusal.Storage {
		return
	}
	t.unstorable[table.Name] = p
	for _, s := range t.state.Catalog.Where(func(s *schema.Segment) bool { return s.Table == table.ID && s.Open() }) {
		s.State, s.Reason, s.Unheard = schema.Blocked, p.Line(), false
	}
	t.version.Add(1)
}
