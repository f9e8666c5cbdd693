package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/retention"
)

func (c *cli) retain() *cobra.Command {
	var request app.RetainRequest
	cmd := &cobra.Command{
		Use:   "retain [TABLE...]",
		Short: "Show what has expired; with --execute, prove and remove it",
		Long: `Retain prints the plan and changes nothing. With --execute it compares what has
expired with the archive, value by value, and removes it only if they are equal.
It exits with 3 if something that is due is held.`,
		Example: "  pgsilt retain\n  pgsilt retain orders --limit 1 --execute",
	}
	cmd.RunE = c.with(func(ctx context.Context, a *app.App, tables []string) error {
		if err := refuseEmpty(cmd, "partition", "now"); err != nil {
			return err
		}
		if cmd.Flag("limit").Changed && request.Limit < 1 {
			return problem.Usage("--limit must be at least 1", "leave it out to remove all that is due")
		}
		request.Tables, request.Confirm = tables, c.confirm(ctx)
		return c.showRetained(a.Retain(ctx, request))
	})
	flags := cmd.Flags()
	flags.BoolVar(&request.Execute, "execute", false, "prove and remove what is due")
	flags.StringVar(&request.Partition, "partition", "", "consider only this partition")
	flags.IntVar(&request.Limit, "limit", 0, "work on at most `N` partitions of each table")
	flags.StringVar(&request.Now, "now", "", "judge expiry as at this `TIME`; a future one is for plans only")
	return c.asking(cmd)
}

// asking gives a command --yes.
func (c *cli) asking(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "on a terminal, do not ask before a first run takes over half of a table")
	return c.waiting(cmd)
}

// confirm returns a way to ask the user, or nil if there is nobody to ask.
func (c *cli) confirm(ctx context.Context) func(string) bool {
	if c.yes || !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stderr.Fd())) {
		return nil
	}
	return func(question string) bool {
		fmt.Fprintf(os.Stderr, "Careful: %s. Go on? [y/N] ", question)
		answers := make(chan string, 1)
		go func() {
			line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // no answer is a no
			answers <- strings.ToLower(strings.TrimSpace(line))
		}()
		select {
		case <-ctx.Done():
			return false
		case answer := <-answers:
			return answer == "y" || answer == "yes"
		}
	}
}

func (c *cli) showRetained(result *app.Retained, err error) error {
	if result == nil {
		return err
	}
	found := result.Count(retention.Held) > 0 || len(result.Troubles) > 0
	return cmp.Or(err, show(c, result, found, func(w io.Writer) { printRetained(w, result) }))
}

func printRetained(w io.Writer, result *app.Retained) {
	var rows [][]string
	var removed, returned, reusable int64
	for _, item := range result.Partitions {
		space := "-"
		switch {
		case item.Verdict == retention.Held:
		case item.Returned > 0:
			space = size(item.Returned) + " returned"
		case item.Reusable > 0:
			space = size(item.Reusable) + " reusable"
		}
		if removed += item.Removed; item.Verdict != retention.Held && item.Verdict != retention.Due {
			returned, reusable = returned+item.Returned, reusable+item.Reusable
		}
		rows = append(rows, []string{item.Partition, number(item.Rows), size(item.Bytes), string(item.Verdict), cmp.Or(string(item.Action), "-"), space, item.Reason})
	}
	table(w, "PARTITION\tROWS\tSIZE\tVERDICT\tBY\tSPACE\tREASON", rows)
	lines(w, "trouble: ", result.Troubles)
	lines(w, "note: ", result.Notes)
	due, held := result.Count(retention.Due), result.Count(retention.Held)
	switch {
	case result.Executed:
		fmt.Fprintf(w, "\nRemoved %s and %s in all; %s returned, %s reusable; %d held.\n",
			problem.Count(result.Count(retention.Dropped, retention.Detached, retention.Truncated), "partition"), problem.Count(removed, "row"),
			size(returned), size(reusable), held)
	case due > 0:
		fmt.Fprintf(w, "\n%d due, %d held. Nothing was changed; --execute proves and removes what is due.\n", due, held)
	default:
		fmt.Fprintf(w, "\nNone due, %d held.\n", held)
	}
}
