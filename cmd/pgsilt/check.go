package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/problem"
)

func (c *cli) check() *cobra.Command {
	return c.reporting(&cobra.Command{
		Use:     "check",
		Short:   "List every problem with its fix, changing nothing",
		Example: "  pgsilt check --config shop.yaml",
		Args:    cobra.NoArgs,
		RunE: c.with(func(ctx context.Context, a *app.App, _ []string) error {
			report, err := a.Check(ctx)
			if err != nil {
				return err
			}
			problems := slices.Concat(report.Problems, report.Troubles)
			err = show(c, report, false, func(w io.Writer) {
				for _, p := range problems {
					fmt.Fprintln(w, "problem:", p)
				}
				for _, p := range report.Notes {
					fmt.Fprintln(w, "note:", p)
				}
				if len(problems) == 0 {
					fmt.Fprintf(w, "Ready to mirror %s.\n", problem.Count(report.Tables, "table"))
				}
			})
			if len(problems) > 0 {
				err = errors.Join(err, &problem.Problem{Cause: "found " + problem.Count(len(problems), "problem"), Usage: problems[0].Usage})
			}
			return err
		}),
	})
}
