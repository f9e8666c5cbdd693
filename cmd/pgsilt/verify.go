package main

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
)

func (c *cli) verify() *cobra.Command {
	var repair bool
	cmd := &cobra.Command{
		Use:   "verify [TABLE...]",
		Short: "Compare the source with the archive, value by value",
		Long: `Verify compares every value that is in PostgreSQL with the archive, under live
writes, and names the rows that differ. It exits with 3 if any do.`,
		Example: "  pgsilt verify\n  pgsilt verify orders --repair",
		RunE: c.with(func(ctx context.Context, a *app.App, tables []string) error {
			results, err := a.Verify(ctx, tables, repair)
			if err != nil {
				return err
			}
			found := slices.ContainsFunc(results, func(v *app.Verified) bool { return !v.OK() })
			return show(c, results, found, func(w io.Writer) { printVerified(w, results) })
		}),
	}
	cmd.Flags().BoolVar(&repair, "repair", false, "append what makes the archive equal, and compare again")
	return c.waiting(cmd)
}

func printVerified(w io.Writer, results []*app.Verified) {
	var rows [][]string
	for _, v := range results {
		rows = append(rows, []string{v.Table, number(v.Rows), v.Result})
	}
	table(w, "TABLE\tROWS\tRESULT", rows)
	for _, v := range results {
		for _, d := range v.Differences {
			fmt.Fprintf(w, "\n%s: %s\n", d.Relation, d.Summary())
			lines(w, "  ", d.Examples)
		}
		lines(w, "not verified: ", v.Troubles)
	}
}
