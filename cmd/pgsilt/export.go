package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/problem"
)

func (c *cli) export() *cobra.Command {
	var request app.ExportRequest
	cmd := &cobra.Command{
		Use:   "export TABLE --to DIR|s3://BUCKET/PREFIX",
		Short: "Write a table's rows to a Parquet, CSV or JSON lines file, with a manifest",
		Example: "  pgsilt export orders --partition orders_2026_01 --to s3://lake/orders/2026-01\n" +
			"  pgsilt export orders --where 'customer = 42' --as-of 2026-03-01 --format csv --to request-17",
		Args: cobra.ExactArgs(1),
	}
	cmd.RunE = c.with(func(ctx context.Context, a *app.App, args []string) error {
		if err := refuseEmpty(cmd, "partition", "where", "as-of"); err != nil {
			return err
		}
		request.Table = args[0]
		if request.To == "" {
			return problem.Usage("--to is missing", "name a folder, or s3://bucket/prefix")
		}
		e, err := a.Export(ctx, request)
		if err != nil {
			return err
		}
		return show(c, e, false, func(w io.Writer) {
			fmt.Fprintf(w, "Wrote %s, as of %s, to %s/%s (%s).\n", problem.Count(e.Rows, "row"), e.Position, e.Place, e.Files[0].Name, size(e.Files[0].Bytes))
		})
	})
	flags := cmd.Flags()
	flags.StringVar(&request.To, "to", "", "a folder or an S3 prefix that has no export")
	flags.StringVar(&request.Format, "format", "parquet", "parquet, csv or jsonl")
	flags.StringVar(&request.Partition, "partition", "", "only this partition, live or retired")
	flags.StringVar(&request.Where, "where", "", "only the rows that satisfy this `SQL` condition, as query would read it")
	flags.StringVar(&request.AsOf, "as-of", "", "the table as it stood at this time or LSN")
	flags.BoolVar(&request.Verbatim, "verbatim", false, "in CSV, put no apostrophe before text that a spreadsheet would run")
	return c.detachable(cmd)
}
