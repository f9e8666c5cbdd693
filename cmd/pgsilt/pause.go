package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/ledger"
)

func (c *cli) pause() *cobra.Command {
	var mirroring bool
	cmd := &cobra.Command{
		Use:   "pause",
		Short: "Stop retention, in every process, until resume",
		Long: `Pause holds all removal from the next partition or wave of rows on. With
--mirroring nothing is written to the archive either, and the log grows meanwhile.`,
		Example: "  pgsilt pause\n  pgsilt pause --mirroring",
		Args:    cobra.NoArgs,
		RunE: c.with(func(ctx context.Context, a *app.App, _ []string) error {
			if mirroring {
				return a.Pause(ctx, ledger.PauseMirroring)
			}
			return a.Pause(ctx, ledger.PauseRetention)
		}),
	}
	cmd.Flags().BoolVar(&mirroring, "mirroring", false, "pause mirroring too")
	return cmd
}

func (c *cli) resume() *cobra.Command {
	return &cobra.Command{Use: "resume", Short: "End a pause", Example: "  pgsilt resume", Args: cobra.NoArgs,
		RunE: c.with(func(ctx context.Context, a *app.App, _ []string) error { return a.Pause(ctx, "") })}
}
