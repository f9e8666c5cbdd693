package app

import (
	"context"
	"io"

	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Query runs read-only SQL on the archive. It needs no source. A role, if given, is one of the embedded archive's.
func (a *App) Query(ctx context.Context, sql, format, role string, w io.Writer) error {
	exists, err := a.startEngine(ctx, false)
	switch {
	case err != nil:
		return err
	case !exists:
		return clickhouse.ErrEmpty
	case role != "" && (a.engine == nil || a.engine.Roles[role] == ""):
		return problem.Usage("the embedded archive has no user for the role "+role,
			"name a role from `readers`, and restart pgsilt if it is new; on a server, query runs as the user in archive")
	case a.engine != nil:
		return clickhouse.Query(ctx, a.engine.ReaderURL(role), sql, format, w)
	}
	return clickhouse.Query(ctx, a.Config.Archive, sql, format, w)
}
