package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
)

func (c *cli) prune() *cobra.Command {
	var (
		now     string
		execute bool
	)
	cmd := &cobra.Command{
		Use:   "prune [TABLE...]",
		Short: "Show what history and archive_keep take out of the archive; with --execute, take it now",
		Long: `Prune applies each table's history and archive_keep, as run does at prune_schedule.
With --execute it also finishes an erasure that was cut short.`,
		Example: "  pgsilt prune --now 2031-01-01\n  pgsilt prune orders --execute",
	}
	cmd.RunE = c.with(func(ctx context.Context, a *app.App, args []string) error {
		if err := refuseEmpty(cmd, "now"); err != nil {
			return err
		}
		result, err := a.Prune(ctx, args, now, execute)
		if err != nil {
			return err
		}
		return c.showPurged(result)
	})
	cmd.Flags().StringVar(&now, "now", "", "judge as at this `TIME`; a future one is for plans only")
	cmd.Flags().BoolVar(&execute, "execute", false, "take it")
	return c.detachable(cmd)
}
