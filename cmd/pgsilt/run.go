package main

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/problem"
)

func (c *cli) run() *cobra.Command {
	var (
		once, adopt bool
		role        string
	)
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Set up, copy, stream, and run the schedules",
		Long: `Run sets up the publication and the slot, copies each table, and then keeps the
archive current. It removes rows only from tables whose retention has a schedule.
A second run waits, and takes over when the first ends or freezes.
SIGHUP has it read the config again.`,
		Example: "  pgsilt run\n  pgsilt run --once\n  pgsilt run --role capture",
		Args:    cobra.NoArgs,
	}
	cmd.RunE = c.with(func(ctx context.Context, a *app.App, _ []string) error {
		if err := refuseEmpty(cmd, "role"); err != nil {
			return err
		}
		half := app.Role(strings.ToLower(role))
		a.Config.AdoptSource, a.Config.IsRun = adopt, true
		if !once {
			return c.serve(ctx, a.Config, half)
		}
		caught, err := a.RunOnce(ctx, half)
		if err != nil {
			return err
		}
		if half == app.Capture {
			return show(c, caught, false, func(w io.Writer) { fmt.Fprintf(w, "The relay is at %s.\n", caught.LSN) })
		}
		return c.showCaught(caught, "")
	})
	cmd.Flags().BoolVar(&once, "once", false, "exit when all that was committed before the start is archived")
	cmd.Flags().StringVar(&role, "role", "", "with a relay, run only this `HALF`: capture or apply")
	cmd.Flags().BoolVar(&adopt, "adopt-source", false, "let this server take the source's place, after an upgrade, a move or a recovery")
	return c.waiting(cmd)
}

func (c *cli) showCaught(caught *app.Caught, more string) error {
	return show(c, caught, len(caught.Troubles) > 0 || caught.Unpublished != "", func(w io.Writer) {
		if caught.Unpublished != "" {
			fmt.Fprintln(w, "not published: "+caught.Unpublished)
		}
		lines(w, "not archived: ", caught.Troubles)
		fmt.Fprintf(w, "The archive of %s is at %s.\n%s", problem.Count(caught.Tables, "table"), caught.LSN, more)
	})
}
