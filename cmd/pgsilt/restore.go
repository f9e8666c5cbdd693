package main

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/restore"
)

func (c *cli) restore() *cobra.Command {
	var (
		request restore.Request
		to      string
	)
	cmd := &cobra.Command{
		Use:   "restore TABLE",
		Short: "Show what the archive can put back; with --execute, put it back",
		Long: `Restore prints the plan and changes nothing. With --execute it writes archived
rows to PostgreSQL in one transaction. It never overwrites a row. With --to it
needs only the archive, not the source.`,
		Example: "  pgsilt restore orders --partition orders_2026_01 --execute\n" +
			"  pgsilt restore orders --where 'customer = 42' --children --execute\n" +
			"  pgsilt restore orders --as-of '2026-03-01 12:00' --to postgres://me@scratch/db --into orders_then --execute",
		Args: cobra.ExactArgs(1),
	}
	cmd.RunE = c.with(func(ctx context.Context, a *app.App, args []string) error {
		if err := refuseEmpty(cmd, "partition", "where", "as-of", "receipt", "to", "into"); err != nil {
			return err
		}
		request.Table = args[0]
		result, err := a.Restore(ctx, to, request)
		if result == nil {
			return err
		}
		return cmp.Or(err, show(c, result, false, func(w io.Writer) { printRestored(w, result) }))
	})
	flags := cmd.Flags()
	flags.BoolVar(&request.Execute, "execute", false, "write the rows")
	flags.StringVar(&request.Partition, "partition", "", "only this partition, which is recreated if it is gone")
	flags.StringVar(&request.Where, "where", "", "only the rows that satisfy this `SQL` condition, as query would read it")
	flags.StringVar(&request.AsOf, "as-of", "", "the table as it stood at this time or LSN")
	flags.StringVar(&request.Receipt, "receipt", "", "the rows of the removal with this `NUMBER` or chain link, as they were removed")
	flags.BoolVar(&request.Children, "children", false, "also the rows that refer to them by foreign keys, at any depth")
	flags.StringVar(&to, "to", "", "write to the PostgreSQL at this `URL` instead of the source")
	flags.StringVar(&request.Into, "into", "", "write to this `TABLE`, which is created if need be")
	flags.StringVar(&request.Hold, "hold", restore.DefaultHold, "keep retention off what was restored for this long")
	return c.waiting(cmd)
}

func printRestored(w io.Writer, result *restore.Plan) {
	var rows [][]string
	var written, skipped uint64
	for _, part := range result.Parts {
		rows = append(rows, []string{part.From, part.State, number(part.Rows), part.Into})
		written, skipped = written+part.Written, skipped+part.Rows-part.Written
	}
	table(w, "FROM\tSTATE\tROWS\tINTO", rows)
	lines(w, "note: ", result.Notes)
	if result.Executed {
		fmt.Fprintf(w, "\nRestored %s; skipped %s whose key the table had, or got from a later row.\n", problem.Count(written, "row"), problem.Count(skipped, "row"))
	} else {
		fmt.Fprintln(w, "\nNothing was changed; --execute writes the rows that are not there already.")
	}
}
