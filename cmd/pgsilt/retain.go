package main

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/retention"
)

func (c *cli) retain() *cobra.Command {
	var request app.RetainRequest
	cmd := &cobra.Command{
		Use:   "retain [TABLE...]",
		Short: "Show which partitions have expired; with --execute, prove and remove them",
		Long: `Retain prints the plan and changes nothing. With --execute it compares each
expired partition with the archive, value by value, and removes it only if they
are equal. It exits with 3 if a partition that is due is held.`,
		Example: "  pgsilt retain\n  pgsilt retain orders --limit 1 --execute",
	}
	cmd.RunE = c.with(func(ctx context.Context, a *app.App, tables []string) error {
		if err := refuseEmpty(cmd, "partition", "now"); err != nil {
			return err
		}
		if cmd.Flag("limit").Changed && request.Limit < 1 {
			return problem.Usage("--limit must be at least 1", "leave it out to remove all that is due")
		}
		request.Tables = tables
		result, err := a.Retain(ctx, request)
		if result == nil {
			return err
		}
		found := result.Count(retention.Held) > 0 || len(result.Troubles) > 0
		return cmp.Or(err, show(c, result, found, func(w io.Writer) { printRetained(w, result) }))
	})
	flags := cmd.Flags()
	flags.BoolVar(&request.Execute, "execute", false, "prove and remove what is due")
	flags.StringVar(&request.Partition, "partition", "", "consider only this partition")
	flags.IntVar(&request.Limit, "limit", 0, "remove at most `N` partitions")
	flags.StringVar(&request.Now, "now", "", "judge expiry as at this `TIME`; a future one is for plans only")
	return c.waiting(cmd)
}

func printRetained(w io.Writer, result *app.Retained) {
	var rows [][]string
	for _, item := range result.Partitions {
		rows = append(rows, []string{item.Partition, number(item.Rows), size(item.Bytes), string(item.Verdict), item.Reason})
	}
	table(w, "PARTITION\tROWS\tSIZE\tVERDICT\tREASON", rows)
	lines(w, "trouble: ", result.Troubles)
	due, held := result.Count(retention.Due), result.Count(retention.Held)
	switch {
	case result.Executed:
		fmt.Fprintf(w, "\nRemoved %s; %d held.\n", problem.Count(result.Count(retention.Dropped, retention.Truncated), "partition"), held)
	case due > 0:
		fmt.Fprintf(w, "\n%d due, %d held. Nothing was changed; --execute proves and removes what is due.\n", due, held)
	default:
		fmt.Fprintf(w, "\nNone due, %d held.\n", held)
	}
}
