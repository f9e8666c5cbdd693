package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/problem"
)

func (c *cli) run() *cobra.Command {
	var once bool
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Set up, copy, stream, and run the schedules",
		Long: `Run sets up the publication and the slot, copies each table, and then keeps the
archive current. It removes rows only from tables whose retention has a schedule.
A second run waits, and takes over when the first ends.`,
		Example: "  pgsilt run\n  pgsilt run --once",
		Args:    cobra.NoArgs,
		RunE: c.with(func(ctx context.Context, a *app.App, _ []string) error {
			if !once {
				return a.Run(ctx)
			}
			caught, err := a.RunOnce(ctx)
			if err != nil {
				return err
			}
			return show(c, caught, len(caught.Troubles) > 0, func(w io.Writer) {
				lines(w, "not archived: ", caught.Troubles)
				fmt.Fprintf(w, "The archive of %s is at %s.\n", problem.Count(caught.Tables, "table"), caught.LSN)
			})
		}),
	}
	cmd.Flags().BoolVar(&once, "once", false, "exit when all that was committed before the start is archived")
	return c.waiting(cmd)
}
