package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/replica"
)

func (c *cli) replicate() *cobra.Command {
	var request app.ReplicateRequest
	cmd := &cobra.Command{
		Use:   "replicate [TABLE...] --to URL",
		Short: "Keep tables in another PostgreSQL in step",
		Long: `Replicate creates and loads the tables at the target, and then applies the feed:
whole transactions, in order. Retired rows stay. A row that was changed at the
target is recorded in pgsilt_replica.conflicts there, and settled by on_conflict.`,
		Example: "  pgsilt replicate --to postgres://me@reports/shop\n  pgsilt replicate orders --to postgres://me@reports/shop --once --on-conflict stop",
	}
	cmd.RunE = c.with(func(ctx context.Context, a *app.App, args []string) error {
		if request.Tables = args; request.To == "" {
			return problem.Usage("--to is missing", "name the target, as in --to postgres://user@host/database")
		}
		result, err := a.Replicate(ctx, request)
		if errors.Is(err, replica.ErrStopped) {
			fmt.Fprintln(os.Stderr, "pgsilt:", err)
			return errFound
		}
		if err != nil {
			return err
		}
		return show(c, result, false, func(w io.Writer) {
			fmt.Fprintf(w, "The replica of %s is at %s: %s loaded, %s applied, %s.\n", problem.Count(result.Tables, "table"), result.Position,
				problem.Count(result.Loaded, "row"), problem.Count(result.Changes, "change"), problem.Count(result.Conflicts, "conflict"))
		})
	})
	flags := cmd.Flags()
	flags.StringVar(&request.To, "to", "", "the target's `URL`")
	flags.BoolVar(&request.Once, "once", false, "exit when the target has all that was committed before the start")
	flags.StringVar(&request.OnConflict, "on-conflict", "", "source_wins, target_wins or stop, whatever the config says")
	flags.BoolVar(&request.Resync, "resync", false, "replace the rows of the tables that cannot go on")
	return c.detachable(cmd)
}
