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
			lines(w, "mended: ", r.Mended)
			fmt.Fprintf(w, "%s %s (%s). The backup in %s is at %s, from %s.\n", verb, problem.Count(r.Files, "file"), size(r.Bytes), r.Place, r.LSN, moment(r.Made))
		})
	}
	cmd := &cobra.Command{
		Use:     "backup [--to DIR|s3://BUCKET/PREFIX]",
		Short:   "Back up the whole archive, writing only what is new; or verify or restore it",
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
Before anything can be read it applies the holds and erasures that were made after
the backup, from their records in PostgreSQL and beside the backup. If PostgreSQL is
gone, add --offline. The next run goes on from the backup's checkpoint.`,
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
	restore.Flags().BoolVar(&c.offline, "offline", false, "leave PostgreSQL alone, and go by the holds and erasures beside the backup")
	cmd.AddCommand(c.reporting(restore), c.backupVerify())
	return c.detachable(cmd)
}

func (c *cli) backupVerify() *cobra.Command {
	var place, scratch string
	cmd := &cobra.Command{
		Use:   "verify [--from DIR|s3://BUCKET/PREFIX]",
		Short: "Read a backup back, against its manifest and the receipts",
		Long: `Verify checks every file against the manifest, restores the backup into a throwaway
archive, and checks the retired rows there against their receipts. It needs no
PostgreSQL, and exits with 3 if it finds a fault.`,
		Example: "  pgsilt backup verify --from s3://vault/pgsilt",
		Args:    cobra.NoArgs,
	}
	cmd.RunE = c.with(func(ctx context.Context, a *app.App, _ []string) error {
		if err := refuseEmpty(cmd, "from", "scratch"); err != nil {
			return err
		}
		v, err := a.VerifyBackup(ctx, place, scratch)
		if err != nil {
			return err
		}
		return show(c, v, len(v.Faults) > 0, func(w io.Writer) {
			lines(w, "fault: ", v.Faults)
			lines(w, "note: ", v.Notes)
			if len(v.Faults) > 0 {
				fmt.Fprintf(w, "The backup in %s has %s. `pgsilt backup` writes what is missing or damaged; `pgsilt audit` checks the archive.\n",
					v.Place, problem.Count(len(v.Faults), "fault"))
				return
			}
			fmt.Fprintf(w, "The backup in %s, from %s, is sound: %s (%s) and %s check out.\n",
				v.Place, moment(v.Made), problem.Count(v.Files, "file"), size(v.Bytes), problem.Count(v.Receipts, "receipt"))
		})
	})
	cmd.Flags().StringVar(&place, "from", "", "the backup's `PLACE` (default: the config's)")
	cmd.Flags().StringVar(&scratch, "scratch", "", "a `FOLDER` with room for the throwaway archive (default: data_dir)")
	return c.reporting(cmd)
}
