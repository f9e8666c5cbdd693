package app

import (
	"context"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/replay"
)

// Replay applies the relay's stream again, from an LSN or a time up to the archive's checkpoint.
func (a *App) Replay(ctx context.Context, from string) (result *replay.Result, err error) {
	if a.Config.Relay == nil {
		return nil, problem.Usage("there is no relay to replay", "`pgsilt verify --repair` mends the archive from the source")
	}
	replayer := &replay.Replayer{Progress: a.Progress}
	if replayer.LSN, err = checkpoint.ParseLSN(from); err != nil {
		if replayer.Time, err = a.parseTime(from); err != nil {
			return nil, problem.Usage("--from is neither an LSN nor a time: "+from, "write it as 0/16B3748, or 2026-07-15 08:30")
		}
	}
	state, err := a.archived(ctx)
	if err != nil {
		return nil, err
	}
	r, err := a.start(ctx)
	if err != nil {
		return nil, err
	}
	defer r.stop(&err)
	var tables []string
	for _, t := range state.Catalog.Tables {
		tables = append(tables, t.Name.String())
	}
	err = a.leased(ctx, "replay", tables, func(ctx context.Context) (err error) {
		if replayer.State, err = r.Settle(ctx); err != nil {
			return err
		}
		if replayer.Stream, err = a.relay.Open(ctx); err != nil {
			return err
		}
		defer replayer.Stream.Close()
		replayer.Archive, replayer.Source = a.archive, a.source()
		if result, err = replayer.Run(ctx); err != nil || len(result.Touched) == 0 {
			return err
		}
		_, err = r.Settle(ctx, result.Touched...)
		return err
	})
	return result, err
}
