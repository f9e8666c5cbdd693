package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
)

func (c *cli) suspend() *cobra.Command {
	return c.waiting(&cobra.Command{
		Use:   "suspend",
		Short: "Archive all that is committed, then drop the slot and keep all else",
		Long: `Suspend readies the source for a major upgrade, or a dump and restore. Stop run
first. Afterwards run --adopt-source goes on, and compares every table, so writes
in between are not lost.`,
		Example: "  pgsilt suspend && pg_upgrade ... && pgsilt run --adopt-source",
		Args:    cobra.NoArgs,
		RunE: c.with(func(ctx context.Context, a *app.App, _ []string) error {
			caught, err := a.Suspend(ctx)
			if err != nil {
				return err
			}
			return c.showCaught(caught, "The slot and the publications are gone. `pgsilt run` goes on; after an upgrade add --adopt-source.\n")
		}),
	})
}
