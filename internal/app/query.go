package app

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"time"

	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Query runs read-only SQL on the archive. It needs no source. A role, if given, is one of the embedded archive's.
func (a *App) Query(ctx context.Context, sql, format, role string, w io.Writer) error {
	url, err := a.readerURL(ctx, role)
	if err != nil {
		return err
	}
	a.warnIfStalled(ctx)
	err = clickhouse.Query(ctx, url, a.Config.Name, sql, format, w)
	if !errors.Is(err, clickhouse.ErrOldViews) {
		return err
	}
	if err := a.openArchive(ctx, false); err != nil {
		return errors.Join(clickhouse.ErrOldViews, err)
	}
	if err := a.archive.RenewViews(ctx); err != nil {
		return errors.Join(clickhouse.ErrOldViews, err)
	}
	return clickhouse.Query(ctx, url, a.Config.Name, sql, format, w)
}

// warnIfStalled says so if the views are well behind what the archive has stored. A user who may only read the views cannot tell.
func (a *App) warnIfStalled(ctx context.Context) {
	state, err := a.archived(ctx)
	if err == nil && !state.Shown.IsZero() && state.Time.Sub(state.Shown) > 10*time.Second {
		slog.Warn("the views stand still during a repair, so this answer is an older one; `pgsilt status` says why", "as_of", state.Shown)
	}
}

func (a *App) readerURL(ctx context.Context, role string) (string, error) {
	if a.Config.Archive == "" {
		if _, err := a.archived(ctx); err != nil { // the folder may hold only another config's archive
			return "", err
		}
	}
	switch {
	case role != "" && (a.engine == nil || a.engine.Roles[role] == ""):
		return "", problem.Usage("the embedded archive has no user for the role "+role,
			"name a role from `readers`, and restart pgsilt if it is new; on a server, query runs as the user in archive")
	case a.engine != nil:
		return a.engine.ReaderURL(role), nil
	}
	return a.Config.Archive, nil
}

// renewForReaders has the embedded archive's views made again if an earlier release made them. Its readers can connect from now on.
func (a *App) renewForReaders(ctx context.Context) {
	if err := a.archive.RenewViews(ctx); err != nil {
		slog.Warn("the archive's views could not be brought up to date", "cause", err)
	}
}
