package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/problem"
)

func (c *cli) hold() *cobra.Command {
	list := c.with(func(ctx context.Context, a *app.App, _ []string) error {
		holds, err := a.Holds(ctx)
		if err != nil {
			return err
		}
		return show(c, holds, false, func(w io.Writer) {
			var rows [][]string
			for _, h := range holds {
				rows = append(rows, []string{h.Name, h.Table, moment(h.Since), h.Where, h.Reason})
			}
			table(w, "HOLD\tTABLE\tSINCE\tWHERE\tREASON", rows)
		})
	})
	const example = "  pgsilt hold add customers --where 'id = 42' --name case-17"
	var hold app.Hold
	add := &cobra.Command{
		Use: "add TABLE --where SQL --name NAME", Short: "Freeze the matching rows, present and future, and their children", Example: example, Args: cobra.ExactArgs(1),
		RunE: c.with(func(ctx context.Context, a *app.App, args []string) error {
			hold.Table = args[0]
			counts, err := a.AddHold(ctx, hold)
			if err != nil {
				return err
			}
			return show(c, counts, false, func(w io.Writer) {
				for _, name := range slices.Sorted(maps.Keys(counts)) {
					fmt.Fprintf(w, "%s holds %s of %s.\n", hold.Name, problem.Count(counts[name], "version"), name)
				}
			})
		}),
	}
	add.Flags().StringVar(&hold.Where, "where", "", "the rows that satisfy this `SQL` condition in any version, as query would read it")
	add.Flags().StringVar(&hold.Name, "name", "", "the `NAME` by which it is released")
	add.Flags().StringVar(&hold.Reason, "reason", "", "what the list is to say")
	cmd := c.reporting(&cobra.Command{Use: "hold", Short: "Freeze rows against erase, archive_keep and history",
		Example: example + "\n  pgsilt hold release case-17", Args: cobra.NoArgs, RunE: list})
	cmd.AddCommand(c.detachable(add),
		c.reporting(&cobra.Command{Use: "list", Short: "Show the holds in force", Example: "  pgsilt hold list --json", Args: cobra.NoArgs, RunE: list}),
		c.detachable(&cobra.Command{
			Use: "release NAME", Short: "End a hold", Example: "  pgsilt hold release case-17", Args: cobra.ExactArgs(1),
			RunE: c.with(func(ctx context.Context, a *app.App, args []string) error {
				if err := a.ReleaseHold(ctx, args[0]); err != nil {
					return err
				}
				return show(c, map[string]string{"released": args[0]}, false, func(io.Writer) {})
			}),
		}))
	return cmd
}
