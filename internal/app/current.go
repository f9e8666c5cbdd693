package app

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/feed"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pipeline"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// current returns the archive's state, caught up if the source allows. Positions say how far it is, so being behind is no error.
func (a *App) current(ctx context.Context) (*clickhouse.State, error) {
	state, err := a.archived(ctx)
	if err != nil || a.Offline {
		return state, err
	}
	if err := a.catchUp(ctx); ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		slog.Warn("the archive could not be caught up, so it is read as it stands", "cause", err)
	}
	return a.archive.Load(ctx, state)
}

// catchUp waits for the pipeline's owner, or does its work if it has none.
func (a *App) catchUp(ctx context.Context) (err error) {
	if err := a.openSource(ctx); err != nil {
		return err
	}
	owned, err := ledger.Owned(ctx, a.db, a.Config.Name)
	if err != nil {
		return err
	}
	if owned {
		if err := a.unpaused(ctx, ledger.PauseMirroring); err != nil {
			return err
		}
		r := a.keep(ctx, nil, pipeline.Options{ForReader: true})
		defer r.stop(&err)
		_, err = r.SettleBriefly(ctx) // the log alone does not have what DDL has done
		return err
	}
	r, err := a.startWith(ctx, pipeline.Options{ForReader: true})
	if err != nil {
		return err
	}
	defer r.stop(&err)
	_, err = r.Settle(ctx)
	return err
}

// openFeed returns the feed at the archive's current state.
func (a *App) openFeed(ctx context.Context) (*feed.Feed, error) {
	state, err := a.current(ctx)
	if err == nil && len(state.Visible) == 0 {
		err = clickhouse.ErrEmpty
	}
	if err != nil {
		return nil, err
	}
	return feed.Open(ctx, a.archive, state)
}

// find returns the archive's tables with the names, or with none all that are mirrored. It needs no source.
func find(c *schema.Catalog, names ...string) (tables []*schema.Table, err error) {
	if len(names) == 0 {
		return slices.DeleteFunc(slices.Clone(c.Tables), func(t *schema.Table) bool { return t.Unlisted }), nil
	}
	for _, text := range names {
		t := c.Find(text)
		if t == nil {
			return nil, problem.Usage("the archive has no one table named "+text, "write it with its schema, as `pgsilt status` lists it")
		}
		if !slices.Contains(tables, t) {
			tables = append(tables, t)
		}
	}
	return tables, nil
}

// entryOf returns the config's entry for one of the archive's tables, or an empty one.
func (a *App) entryOf(t *schema.Table) *config.Table {
	if i := slices.IndexFunc(a.Config.Tables, func(entry config.Table) bool { return entry.Name == t.Listed }); i >= 0 {
		return &a.Config.Tables[i]
	}
	return &config.Table{}
}

// moment reads an LSN or a time; "" is the current position.
func (a *App) moment(f *feed.Feed, flag, text string) (feed.Moment, error) {
	if text == "" {
		return feed.Moment{Point: f.Head()}, nil
	}
	if point, is, err := f.Parse(text); is {
		return feed.Moment{Point: point}, err
	}
	t, err := a.parseTime(text)
	if err != nil {
		return feed.Moment{}, problem.Usage(fmt.Sprintf("%s is neither an LSN nor a time: %q", flag, text), "write it as 0/16B3748, or 2026-07-15 08:30")
	}
	return feed.Moment{Micros: max(t.UnixMicro(), 1)}, nil
}
