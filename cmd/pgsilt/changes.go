package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
)

func (c *cli) changes() *cobra.Command {
	var request app.ChangesRequest
	cmd := &cobra.Command{
		Use:   "changes TABLE...",
		Short: "Print the change feed as lines of JSON",
		Long: `Changes prints what was committed after --from and up to --to, in commit order.
If the archive does not have all of that, it prints nothing and fails with
"resync needed". A consumer gets the same changes again until it acknowledges.`,
		Example: "  pgsilt changes orders --from '2026-07-15 08:30' --net\n" +
			"  pgsilt changes orders --snapshot --consumer warehouse > rows.jsonl && load rows.jsonl && pgsilt consumer ack warehouse\n" +
			"  pgsilt changes orders --consumer warehouse > new.jsonl && load new.jsonl && pgsilt consumer ack warehouse",
		Args: cobra.MinimumNArgs(1),
	}
	cmd.RunE = c.with(func(ctx context.Context, a *app.App, args []string) error {
		if err := refuseEmpty(cmd, "from", "to", "consumer"); err != nil {
			return err
		}
		request.Tables = args
		var position string
		if err := a.Changes(ctx, request, os.Stdout, func(reached string) { position = reached }); err != nil {
			return err
		}
		if fmt.Fprintf(os.Stderr, "position %s\n", position); request.Consumer != "" && !request.Ack {
			fmt.Fprintf(os.Stderr, "once that is stored, run: pgsilt consumer ack %s\n", request.Consumer)
		}
		return nil
	})
	flags := cmd.Flags()
	flags.StringVar(&request.From, "from", "", "start after this `LSN or TIME` (default: the consumer's position, or the oldest valid one)")
	flags.StringVar(&request.To, "to", "", "end with this `LSN or TIME` (default: the current position)")
	flags.BoolVar(&request.Net, "net", false, "give only the net change of each key")
	flags.BoolVar(&request.Snapshot, "snapshot", false, "give the rows to start from, with their position")
	flags.StringVar(&request.Consumer, "consumer", "", "keep the position under this `NAME`")
	flags.BoolVar(&request.Ack, "ack", false, "acknowledge as soon as all is printed")
	return c.detachable(cmd)
}

func (c *cli) position() *cobra.Command {
	var at string
	cmd := &cobra.Command{
		Use:     "position [TABLE...]",
		Short:   "Show the feed's current and oldest valid positions; map a time to an LSN and back",
		Example: "  pgsilt position orders\n  pgsilt position --at '2026-07-15 08:30'",
	}
	cmd.RunE = c.with(func(ctx context.Context, a *app.App, args []string) error {
		if err := refuseEmpty(cmd, "at"); err != nil {
			return err
		}
		p, err := a.Positions(ctx, args, at)
		if err != nil {
			return err
		}
		return show(c, p, false, func(w io.Writer) {
			if p.At != nil {
				fmt.Fprintf(w, "%s\t%s\n", p.At.LSN, map[bool]string{false: p.At.Time.Format(time.RFC3339Nano), true: "before any change"}[p.At.Time.IsZero()])
				return
			}
			var rows [][]string
			for _, t := range p.Tables {
				rows = append(rows, []string{t.Table, cmp.Or(t.Oldest, "not copied yet"), p.Current.LSN, moment(p.Current.Time)})
			}
			table(w, "TABLE\tOLDEST\tCURRENT\tAS OF", rows)
		})
	})
	cmd.Flags().StringVar(&at, "at", "", "print the LSN and the time of this `LSN or TIME`")
	return c.detachable(cmd)
}
