package app

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/internal/audit"
	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
)

// Audit reports on a table's removals between two times, either of which may be "". It needs no source.
func (a *App) Audit(ctx context.Context, text, from, to string) (*audit.Report, error) {
	state, err := a.archived(ctx)
	if err != nil {
		return nil, err
	}
	auditor := &audit.Auditor{Archive: a.archive, State: state, Progress: a.Progress}
	if auditor.From, err = a.parseTime(from); err != nil {
		return nil, err
	}
	if auditor.To, err = a.parseTime(to); err != nil {
		return nil, err
	}
	name, table := "", state.Catalog.Find(text)
	if table != nil {
		name = table.Name.String()
	}
	reachable := a.openSource(ctx) == nil
	if table == nil && reachable {
		resolved, _, err := catalog.Resolve(ctx, a.db, text)
		if err != nil {
			return nil, err
		}
		name, table = resolved.String(), state.Catalog.Named(resolved)
	}
	report, err := auditor.Audit(ctx, cmp.Or(name, text), table)
	switch {
	case err != nil:
		return nil, err
	case table == nil && report.Head == "":
		return nil, problem.Usage("the archive has no table named "+text+", and no receipts for one", "name one that `pgsilt status` lists")
	case !reachable:
		report.Notes = append(report.Notes, "the source cannot be reached, so its copy of the receipts was not compared")
		return report, nil
	}
	return report, auditor.CrossCheck(ctx, a.db, report)
}

// parseTime reads a time without the source's help.
func (a *App) parseTime(text string) (t time.Time, err error) {
	if text == "" {
		return t, nil
	}
	zone, _ := time.LoadLocation(a.Config.Timezone) // the config has checked it
	for _, layout := range []string{time.DateOnly, "2006-01-02 15:04", time.DateTime, "2006-01-02 15:04:05Z07", "2006-01-02 15:04:05Z07:00"} {
		if t, err = time.ParseInLocation(layout, strings.Replace(text, "T", " ", 1), zone); err == nil {
			return t, nil
		}
	}
	return t, pg.BadTime(text)
}
