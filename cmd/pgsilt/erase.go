package main

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/problem"
)

func (c *cli) erase() *cobra.Command {
	var request app.EraseRequest
	cmd := &cobra.Command{
		Use:   "erase TABLE --where SQL",
		Short: "Show which rows a legal request covers; with --execute, take them out of the archive for good",
		Long: `Erase prints the plan. With --execute it physically removes every version of the
matching rows and of their children from the archive, and records that it did.
It never touches PostgreSQL. It exits with 3 if anything that matches stays.`,
		Example: "  pgsilt erase customers --where 'id = 42'\n  pgsilt erase customers --where 'id = 42' --reason 'request 17' --execute",
		Args:    cobra.ExactArgs(1),
		RunE: c.with(func(ctx context.Context, a *app.App, args []string) error {
			request.Table = args[0]
			result, err := a.Erase(ctx, request)
			if err != nil {
				return err
			}
			return c.showPurged(result)
		}),
	}
	cmd.Flags().StringVar(&request.Where, "where", "", "the rows that satisfy this `SQL` condition in any version, as query would read it")
	cmd.Flags().StringVar(&request.Reason, "reason", "", "what the record is to say; the condition itself is not kept")
	cmd.Flags().BoolVar(&request.Execute, "execute", false, "erase them")
	return c.detachable(cmd)
}

func (c *cli) showPurged(p *app.Purged) error {
	return show(c, p, p.Executed && p.Short(), func(w io.Writer) {
		var rows [][]string
		var stays []string
		var versions uint64
		for i, o := range p.Tables {
			again, live := "erase again", "still in PostgreSQL, in the present version; delete or anonymise there, and "
			if i > 0 {
				again += ", naming them in this table or their parent by its key"
			}
			if o.Unlisted {
				live = "that PostgreSQL had when the table left the config; list it again, `pgsilt run --once`, and "
			}
			versions, rows = versions+o.Versions, append(rows, []string{o.Table, string(o.By), number(o.Rows), number(o.Versions), cmp.Or(o.ID, "-")})
			for _, left := range []struct {
				count     uint64
				noun, why string
			}{
				{o.Held, "version", "under a hold; see `pgsilt hold list`, release it, and " + again},
				{o.Live, "row", live + again},
				{o.Unmatched, "retired row", "that matched only in an earlier version, in the last one; to erase that too, name its key"},
				{o.Doubtful, "version", "whose parent's key is also that of a row that stays, or whose foreign key was dropped; to erase those too, name them in this table"},
				{o.Orphans, "version", "whose parent the archive no longer has, and who may or may not be meant; to reach those, name the parent by its key"},
			} {
				if left.count > 0 {
					stays = append(stays, fmt.Sprintf("%s: %s %s", o.Table, problem.Count(left.count, left.noun), left.why))
				}
			}
		}
		table(w, "TABLE\tBY\tROWS\tVERSIONS\tRECORD", rows)
		lines(w, "stays: ", stays)
		lines(w, "not reached: ", p.Copies)
		if p.Executed {
			fmt.Fprintf(w, "\nTook %s out of the archive.\n", problem.Count(versions, "version"))
		} else {
			fmt.Fprintf(w, "\nNothing was changed; --execute takes %s out of the archive for good.\n", problem.Count(versions, "version"))
		}
	})
}
