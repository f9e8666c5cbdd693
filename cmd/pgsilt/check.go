package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/preflight"
	"github.com/pgsilt/pgsilt/internal/problem"
)

func (c *cli) check() *cobra.Command {
	var (
		sql, rehearse bool
		role          string
	)
	cmd := &cobra.Command{
		Use:     "check",
		Short:   "List every problem with its fix, and estimate the first copy, changing nothing",
		Example: "  pgsilt check --config shop.yaml\n  pgsilt check --sql --role archiver\n  pgsilt check --rehearse",
		Args:    cobra.NoArgs,
		RunE: c.with(func(ctx context.Context, a *app.App, _ []string) error {
			if sql || role != "" {
				grants, err := a.Grants(ctx, role)
				if err != nil {
					return err
				}
				return show(c, map[string]string{"sql": grants}, false, func(w io.Writer) { fmt.Fprint(w, grants) })
			}
			a.Config.IsRun = true
			report, err := a.Survey(ctx)
			if err != nil {
				return err
			}
			result := checked{Report: report}
			if rehearse {
				result.Rehearsal, err = a.Rehearse(ctx)
				if err != nil && !problem.Is(err) {
					return err
				}
				report.Problems = append(report.Problems, problem.All(err)...)
			}
			problems := slices.Concat(report.Problems, report.Troubles)
			err = show(c, result, false, func(w io.Writer) { printReport(w, result, problems) })
			if len(problems) > 0 {
				err = errors.Join(err, &problem.Problem{Cause: "found " + problem.Count(len(problems), "problem"), Usage: problems[0].Usage})
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&sql, "sql", false, "print the grants for a role that is no superuser")
	cmd.Flags().BoolVar(&rehearse, "rehearse", false, "also run the whole job on a scratch table in the archive's ClickHouse")
	cmd.Flags().StringVar(&role, "role", "", "print them for this `ROLE` instead of the source's")
	return c.reporting(cmd)
}

// checked is what check reports.
type checked struct {
	*preflight.Report
	Rehearsal *app.Rehearsal `json:"rehearsal,omitempty"`
}

func printReport(w io.Writer, report checked, problems []*problem.Problem) {
	for _, p := range problems {
		fmt.Fprintln(w, "problem:", p)
	}
	for _, p := range report.Notes {
		fmt.Fprintln(w, "note:", p)
	}
	if r := report.Rehearsal; r != nil && len(r.Passed) > 0 {
		fmt.Fprintf(w, "The rehearsal on ClickHouse %s passed these steps: %s.\n", r.Version, strings.Join(r.Passed, ", "))
	}
	if e := report.Estimate; e != nil {
		length := fmt.Sprintf("about %.1f hours", e.Hours)
		if e.Hours < 1 {
			length = "under " + problem.Count(int(e.Hours*60)+1, "minute")
		}
		fmt.Fprintf(w, "The first copy of %s (%s) should take %s, and about %s in the archive.\n", problem.Count(e.Tables, "table"), size(e.Bytes), length, size(e.DiskBytes))
	}
	if len(problems) == 0 {
		fmt.Fprintf(w, "Ready to mirror %s.\n", problem.Count(report.Tables, "table"))
	}
}
