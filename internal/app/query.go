package app

import (
	"context"
	"io"

	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Query runs read-only SQL on the archive. It needs no source.
func (a *App) Query(ctx context.Context, sql, format string, w io.Writer) error {
	exists, err := a.startEngine(ctx, false)
	switch {
	case err != nil:
		return err
	case !exists:
		return clickhouse.ErrEmpty
	case a.engine != nil:
		return clickhouse.Query(ctx, a.engine.ReaderURL(), sql, format, w)
	}
	return clickhouse.Query(ctx, a.Config.Archive, sql, format, w)
}
