package main

import (
	"context"
	"errors"
	"io"
	"os"
	"regexp"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/problem"
)

// formats gives ClickHouse's name for each of ours.
var formats = map[string]string{"table": "TabSeparatedWithNames", "tsv": "TabSeparated", "csv": "CSVWithNames", "json": "JSONEachRow"}

var formatClause = regexp.MustCompile(`(?i)\sFORMAT\s+(JSON|CSV|TSV|Tab|Pretty|Vertical|Parquet|Values|Native)\w*[\s;]*$`)

func (c *cli) query() *cobra.Command {
	var format, role string
	cmd := &cobra.Command{
		Use:   "query SQL",
		Short: "Run read-only ClickHouse SQL on the archive",
		Long: `Query reads the archive as it stands; it needs no PostgreSQL. It prints a table
on a terminal, and TSV with no header when piped.`,
		Example: "  pgsilt query 'SELECT count(), sum(amount) FROM orders'\n" +
			"  pgsilt query --format json \"SELECT * FROM orders__at(time = '2026-03-01 12:00') WHERE id = 7\"",
		Args: cobra.ExactArgs(1),
		RunE: c.with(func(ctx context.Context, a *app.App, args []string) error {
			switch format = strings.ToLower(format); {
			case c.json:
				format = "json"
			case format == "" && term.IsTerminal(int(os.Stdout.Fd())):
				format = "table"
			case format == "":
				format = "tsv"
			case formats[format] == "":
				return problem.Usage("there is no format "+format, "choose table, tsv, csv or json")
			}
			if formatClause.MatchString(args[0]) {
				return problem.Usage("the query has a FORMAT clause", "remove it, and use --format table, tsv, csv or json")
			}
			var out io.Writer = os.Stdout
			columns := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			if format == "table" {
				out = columns
			}
			return errors.Join(a.Query(ctx, args[0], formats[format], role, out), columns.Flush())
		}),
	}
	cmd.Flags().StringVar(&format, "format", "", "table, tsv, csv (with a header) or json (an object per line)")
	cmd.Flags().StringVar(&role, "role", "", "read the embedded archive with this `ROLE`, which a table names in readers")
	return c.reporting(cmd)
}
