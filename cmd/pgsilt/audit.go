package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/audit"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/problem"
)

func (c *cli) audit() *cobra.Command {
	var from, to string
	cmd := &cobra.Command{
		Use:   "audit TABLE",
		Short: "List a table's removals, and check the archive against their receipts",
		Long: `Audit lists every removal with its bounds, count and digest, checks their SHA-256
chain, and reads the removed rows back from the archive. It needs no PostgreSQL.
It exits with 3 if anything does not check out.`,
		Example: "  pgsilt audit orders --from 2026-01-01 --to 2027-01-01 --json",
		Args:    cobra.ExactArgs(1),
		RunE: c.with(func(ctx context.Context, a *app.App, args []string) error {
			report, err := a.Audit(ctx, args[0], from, to)
			if err != nil {
				return err
			}
			return show(c, report, len(report.Faults) > 0, func(w io.Writer) { printAudit(w, report) })
		}),
	}
	cmd.Flags().StringVar(&from, "from", "", "only what happened at this `TIME` or later")
	cmd.Flags().StringVar(&to, "to", "", "only what happened before this `TIME`")
	return c.reporting(cmd)
}

func printAudit(w io.Writer, report *audit.Report) {
	var rows [][]string
	var total uint64
	for _, r := range report.Removals {
		total += r.Rows
		rows = append(rows, []string{
			fmt.Sprint(r.ID), moment(r.Time), string(r.Mode), r.Name, cmp.Or(strings.TrimPrefix(r.Bound, "FOR VALUES "), "-"),
			number(r.Rows), cmp.Or(r.Digest, "-"), fmt.Sprintf("%.16s", r.Chain), r.Check,
		})
	}
	table(w, "RECEIPT\tTIME\tBY\tPARTITION\tBOUNDS\tROWS\tDIGEST\tCHAIN\tARCHIVE", rows)
	fmt.Fprintln(w)
	for _, r := range report.Restores {
		what := map[bool]string{false: "restored", true: "lost by the source, and retired again"}[r.Mode == change.RestoreUndone]
		fmt.Fprintf(w, "%s: %s, %s of %s\n", what, moment(r.Time), problem.Count(r.Rows, "row"), r.Name)
	}
	for _, e := range report.Erasures {
		fmt.Fprintf(w, "erased: %s, %s by %s %s %s\n", moment(e.Time), problem.Count(e.Versions, "version"), e.By, e.ID, strings.Map(visible, e.Reason))
	}
	for _, gap := range report.Gaps {
		fmt.Fprintf(w, "gap: %s, from %s to %s: %s\n", moment(gap.Found), cmp.Or(gap.From, "?"), cmp.Or(gap.To, "?"), gap.Cause)
	}
	for _, u := range report.Unproven {
		fmt.Fprintf(w, "unproven: %s: %s\n", u.Name, u.Reason)
	}
	lines(w, "note: ", report.Notes)
	lines(w, "fault: ", report.Faults)
	fmt.Fprintf(w, "%s of %s; %s. The chain ends in %s.\n", problem.Count(len(report.Removals), "removal"), problem.Count(total, "row"),
		problem.Count(len(report.Faults), "fault"), cmp.Or(report.Head, "nothing yet"))
}
