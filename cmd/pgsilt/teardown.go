package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
)

func (c *cli) teardown() *cobra.Command {
	return c.reporting(&cobra.Command{
		Use:   "teardown",
		Short: "Remove the slot, the publications and the control schema; never the archive",
		Long: `Teardown removes all that pgsilt made in PostgreSQL, so that no more WAL is held.
The archive stays, and query and restore --to still work. A later run sets up
again and compares every table.`,
		Example: "  pgsilt teardown",
		Args:    cobra.NoArgs,
		RunE: c.with(func(ctx context.Context, a *app.App, _ []string) error {
			result, err := a.Teardown(ctx)
			if err != nil {
				return err
			}
			return show(c, result, result.Kept != "", func(w io.Writer) {
				switch {
				case result.Kept != "":
					fmt.Fprintln(w, "Removed the slot and the publications. The control schema stays:", result.Kept)
				case result.Found && a.Config.Follows():
					fmt.Fprintln(w, "The relay no longer keeps anything for this pipeline. The archive is untouched.")
				case result.Found:
					fmt.Fprintln(w, "Removed the slot, the publications and the control schema. The archive is untouched.")
				default:
					fmt.Fprintf(w, "PostgreSQL has no pipeline named %s.\n", a.Config.Name)
				}
			})
		}),
	})
}
