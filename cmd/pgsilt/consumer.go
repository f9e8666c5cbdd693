package main

import (
	"cmp"
	"context"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/problem"
)

func (c *cli) consumer() *cobra.Command {
	list := c.with(func(ctx context.Context, a *app.App, _ []string) error {
		consumers, err := a.Consumers(ctx)
		if err != nil {
			return err
		}
		return show(c, consumers, false, func(w io.Writer) {
			var rows [][]string
			for _, one := range consumers {
				rows = append(rows, []string{one.Name, one.Table, cmp.Or(one.Acked, "-"), map[bool]string{false: size(one.LagBytes), true: "resync needed"}[one.Resync], moment(one.Seen)})
			}
			table(w, "CONSUMER\tTABLE\tACKNOWLEDGED\tLAG\tLAST SEEN", rows)
		})
	})
	cmd := c.reporting(&cobra.Command{Use: "consumer", Short: "List the feed's consumers; acknowledge for one, or drop it",
		Example: "  pgsilt consumer list\n  pgsilt consumer ack warehouse", Args: cobra.NoArgs, RunE: list})
	cmd.AddCommand(
		c.reporting(&cobra.Command{Use: "list", Short: "Show how far each consumer is", Example: "  pgsilt consumer list --json", Args: cobra.NoArgs, RunE: list}),
		&cobra.Command{
			Use: "ack NAME [LSN]", Short: "Acknowledge all that the consumer was last given, or up to an LSN", Example: "  pgsilt consumer ack warehouse", Args: cobra.RangeArgs(1, 2),
			RunE: c.with(func(ctx context.Context, a *app.App, args []string) error {
				if len(args) == 2 && args[1] == "" {
					return problem.Usage("the LSN is empty", "give it a value, or leave it out")
				}
				return a.Ack(ctx, args[0], strings.Join(args[1:], ""))
			}),
		},
		&cobra.Command{
			Use: "drop NAME", Short: "Forget the consumer's positions", Example: "  pgsilt consumer drop warehouse", Args: cobra.ExactArgs(1),
			RunE: c.with(func(ctx context.Context, a *app.App, args []string) error { return a.DropConsumer(ctx, args[0]) }),
		})
	return cmd
}
