package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/backup"
	"github.com/pgsilt/pgsilt/internal/problem"
)

func (c *cli) backup() *cobra.Command {
	var (
		place string
		full  bool
	)
	report := func(verb string, r *backup.Result) error {
		return show(c, r, false, func(w io.Writer) {
			fmt.Fprintf(w, "%s %s (%s). The backup in %s is at %s, from %s.\n", verb, problem.Count(r.Files, "file"), size(r.Bytes), r.Place, r.LSN, moment(r.Made))
		})
	}
	cmd := &cobra.Command{
		Use:     "backup [--to DIR|s3://BUCKET/PREFIX]",
		Short:   "Back up the whole archive, writing only what is new; or restore it",
		Example: "  pgsilt backup --to s3://vault/pgsilt\n  pgsilt backup restore --from s3://vault/pgsilt",
		Args:    cobra.NoArgs,
	}
	cmd.RunE = c.with(func(ctx context.Context, a *app.App, _ []string) error {
		if err := refuseEmpty(cmd, "to"); err != nil {
			return err
		}
		result, err := a.Backup(ctx, place, full)
		if err != nil {
			return err
		}
		return report("Wrote", result)
	})
	cmd.Flags().StringVar(&place, "to", "", "the backup's `PLACE` (default: the config's)")
	cmd.Flags().BoolVar(&full, "full", false, "write everything again, and then delete the old files")
	restore := &cobra.Command{
		Use:   "restore [--from DIR|s3://BUCKET/PREFIX]",
		Short: "Fill an empty archive from a backup",
		Long: `Restore fills the config's archive, embedded or on a server, which must be empty.
It needs no PostgreSQL. The next run goes on from the backup's checkpoint.`,
		Example: "  pgsilt backup restore --from /mnt/vault && pgsilt run",
		Args:    cobra.NoArgs,
	}
	restore.RunE = c.with(func(ctx context.Context, a *app.App, _ []string) error {
		if err := refuseEmpty(restore, "from"); err != nil {
			return err
		}
		result, err := a.RestoreBackup(ctx, place)
		if err != nil {
			return err
		}
		return report("Read", result)
	})
	restore.Flags().StringVar(&place, "from", "", "the backup's `PLACE` (default: the config's)")
	cmd.AddCommand(c.reporting(restore))
	return c.detachable(cmd)
}
