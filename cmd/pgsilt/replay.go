package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/problem"
)

func (c *cli) replay() *cobra.Command {
	var from string
	cmd := &cobra.Command{
		Use:   "replay --from LSN|TIME",
		Short: "Apply the relay's stream again",
		Long: `Replay reads the relay from an LSN or a time up to the archive's checkpoint, and
writes the versions that the archive has lost, those of retired rows too.
Applying twice changes nothing.`,
		Example: "  pgsilt replay --from '2026-07-15 08:30'\n  pgsilt replay --from 0/16B3748",
		Args:    cobra.NoArgs,
		RunE: c.with(func(ctx context.Context, a *app.App, _ []string) error {
			if from == "" {
				return problem.Usage("--from is missing", "name an LSN such as 0/16B3748, or a time such as '2026-07-15 08:30'")
			}
			result, err := a.Replay(ctx, from)
			if err != nil {
				return err
			}
			return show(c, result, false, func(w io.Writer) {
				lines(w, "note: ", result.Notes)
				if result.Skipped > 0 {
					fmt.Fprintf(w, "note: the history lacks %s that a copy or a repair stands in for, or whose columns were altered since\n", problem.Count(result.Skipped, "version"))
				}
				fmt.Fprintf(w, "Read %s from %s to %s, and wrote %d that the archive lacked.\n", problem.Count(result.Read, "version"), result.From, result.To, result.Written)
			})
		}),
	}
	cmd.Flags().StringVar(&from, "from", "", "start at this `LSN or TIME`")
	return c.waiting(cmd)
}
