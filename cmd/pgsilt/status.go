package main

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
)

func (c *cli) status() *cobra.Command {
	return c.reporting(&cobra.Command{
		Use:     "status",
		Short:   "Show lag, WAL held, and each table's state, last proof and next expiry",
		Example: "  pgsilt status --json",
		Args:    cobra.NoArgs,
		RunE: c.with(func(ctx context.Context, a *app.App, _ []string) error {
			status, err := a.Status(ctx)
			if err != nil {
				return err
			}
			return show(c, status, false, func(w io.Writer) {
				printPipeline(w, status)
				printTables(w, status.Tables)
			})
		}),
	})
}

func printPipeline(w io.Writer, s *app.Status) {
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(w, "%-9s %s\n", name, value)
		}
	}
	field("source", s.Source)
	field("archive", s.Archive)
	field("read it", s.Reader)
	field("pipeline", map[bool]string{true: "running", false: "not running" + map[bool]string{true: ", or waiting to try again"}[s.Error != ""]}[s.Running])
	field("error", s.Error)
	if s.LSN != "" {
		field("lag", fmt.Sprintf("%s, %.1f s (at %s)", size(s.LagBytes), s.LagSeconds, s.LSN))
		field("WAL held", size(s.WALHeld))
	}
	field("waiting", s.Stalled)
	if s.Gap != "" {
		field("gap", s.Gap+"; retention is held until `pgsilt run` has mended it")
	}
	for _, gap := range s.Gaps {
		if !gap.Mended.IsZero() {
			field("past gap", moment(gap.Found)+": "+gap.Cause)
		}
	}
	fmt.Fprintln(w)
}

func printTables(w io.Writer, tables []app.TableStatus) {
	var rows [][]string
	for _, t := range tables {
		proof := "never"
		if p := t.LastProof; p != nil {
			proof = moment(p.At) + map[bool]string{true: " equal", false: " differs"}[p.Equal]
		}
		rows = append(rows, []string{t.Name, t.State, number(t.Segments), number(t.Retired), number(t.Unproven), proof, cmp.Or(t.NextExpiry, "-")})
	}
	table(w, "TABLE\tSTATE\tSEGMENTS\tRETIRED\tUNPROVEN\tLAST PROOF\tNEXT EXPIRY", rows)
	for _, t := range tables {
		lines(w, "trouble: ", t.Troubles)
	}
}
