package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/problem"
)

func (c *cli) init() *cobra.Command {
	var source string
	cmd := &cobra.Command{
		Use:     "init --source URL [TABLE...]",
		Short:   "Write a commented config from the database's catalog",
		Example: "  pgsilt init --source postgres://archiver@db/shop orders customers",
		RunE: func(cmd *cobra.Command, tables []string) error {
			if source == "" {
				return problem.Usage("init needs --source", "add --source postgres://user@host/database")
			}
			written, err := app.Init(cmd.Context(), c.path, source, tables)
			if err != nil {
				return err
			}
			return show(c, written, false, func(w io.Writer) {
				lines(w, "commented out: ", written.Skipped)
				fmt.Fprintf(w, "Wrote %s with %s. Next: pgsilt check\n", written.Path, problem.Count(written.Tables, "table"))
			})
		},
	}
	cmd.Flags().StringVar(&source, "source", "", "the PostgreSQL `URL`")
	return c.reporting(cmd)
}
