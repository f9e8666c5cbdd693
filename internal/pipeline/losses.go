package pipeline

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/pgsilt/pgsilt/internal/audit"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// findLosses reads back the rows of the removals that are in doubt. An archive from an old backup, or a follower, may lack some.
func (s *session) findLosses(ctx context.Context) error {
	state := s.feed.latest()
	for name, since := range state.Catalog.Unaudited {
		var table *schema.Table
		if i := slices.IndexFunc(state.Catalog.Tables, func(t *schema.Table) bool { return t.Name.String() == name }); i >= 0 {
			table = state.Catalog.Tables[i]
		}
		var found []schema.Loss
		if table != nil || !s.sides.Config.Follows() {
			report, err := (&audit.Auditor{Archive: s.sides.Archive, State: state, Progress: s.sides.Progress, From: since}).Audit(ctx, name, table)
			if err != nil {
				return err
			}
			for _, fault := range report.Faults {
				slog.Error("the archive does not have retired rows as they were removed", "table", name, "cause", fault)
			}
			if len(report.Faults) > 0 {
				found = []schema.Loss{{Found: time.Now().UTC(), Table: name,
					Cause: fmt.Sprintf("%s (%s; see `pgsilt audit %s`)", report.Faults[0], problem.Count(len(report.Faults), "fault"), name)}}
			}
		}
		err := s.tracker.Update(ctx, func(now *clickhouse.State) {
			c := now.Catalog
			if found != nil { // one for each table is enough to send the user to audit
				c.Losses = append(slices.DeleteFunc(slices.Clone(c.Losses), func(l schema.Loss) bool { return l.Table == name }), found...)
			}
			if s.tracker.suspected[name] < state.Counter {
				c.Unaudited = maps.Clone(c.Unaudited)
				delete(c.Unaudited, name)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}
