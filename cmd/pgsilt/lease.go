package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/lease"
	"github.com/pgsilt/pgsilt/internal/problem"
)

const keyVariable = "PGSILT_LEASE_KEY"

func (c *cli) lease() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lease",
		Short: "Take turns on tables with retention, restore and other jobs",
		Long: `A lease covers a set of tables, exclusively or shared. Requests are granted whole,
in the order in which they came. Retention and restore take leases too.`,
		Example: "  pgsilt lease run orders,lines -- ./nightly-load.sh\n  pgsilt lease list",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(c.leaseRun(), c.leaseAcquire(), c.leaseRenew(), c.leaseRelease(), c.leaseList())
	return cmd
}

// resourceName matches one of a list of names. A comma in double quotes is part of its name.
var resourceName = regexp.MustCompile(`(?:"[^"]*"?|[^,"])+`)

// requesting gives a command the flags of a request, and returns a way to get it.
func requesting(cmd *cobra.Command, ttl time.Duration) func(tables, job string) (lease.Request, error) {
	var r lease.Request
	cmd.Flags().BoolVar(&r.Shared, "shared", false, "let other shared leases have the tables too")
	cmd.Flags().DurationVar(&r.TTL, "ttl", ttl, "how long the lease lasts unless it is renewed")
	cmd.Flags().DurationVar(&r.Wait, "wait", 0, "give up after this long in the queue (default: never)")
	cmd.Flags().StringVar(&r.Holder, "holder", "", "the name that lease list shows")
	return func(tables, job string) (lease.Request, error) {
		r.Holder = cmp.Or(r.Holder, lease.Holder(job))
		if r.Resources = resourceName.FindAllString(tables, -1); len(r.Resources) == 0 {
			return r, problem.Usage("no table is named", "list them with commas between, such as orders,lines")
		}
		return r, checkTTL(r.TTL)
	}
}

func checkTTL(ttl time.Duration) error {
	if ttl < time.Second {
		return problem.Usage("--ttl must be at least 1s", "give the job time to renew it")
	}
	return nil
}

func (c *cli) leaseRun() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run TABLE[,TABLE...] -- COMMAND [ARG...]",
		Short: "Run a command under a lease, renewing it meanwhile",
		Long: `Run waits for the lease, runs the command, releases the lease with its outcome, and
exits with its status. If the lease is lost, the command is stopped.`,
		Example: "  pgsilt lease run orders,lines --shared -- psql -f report.sql",
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errors.New("write the tables with commas between, then --, then the command")
			}
			return nil
		},
	}
	request := requesting(cmd, time.Minute)
	cmd.RunE = c.with(func(ctx context.Context, a *app.App, args []string) error {
		r, err := request(args[0], filepath.Base(args[1])) // its arguments may hold secrets
		if err != nil {
			return err
		}
		if _, err := exec.LookPath(args[1]); err != nil {
			return problem.Usage(err.Error(), "name a program that can be run")
		}
		return a.UnderLease(ctx, r, func(ctx context.Context, l *lease.Lease) error {
			job := exec.CommandContext(ctx, args[1], args[2:]...)
			job.Stdin, job.Stdout, job.Stderr, job.Env = os.Stdin, os.Stdout, os.Stderr, append(os.Environ(), keyVariable+"="+l.Key)
			// The job must not outlive its lease, even if this process is killed.
			job.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
			job.Cancel, job.WaitDelay = func() error { return job.Process.Signal(syscall.SIGTERM) }, r.TTL/6
			return job.Run()
		})
	})
	return cmd
}

func (c *cli) leaseAcquire() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "acquire TABLE[,TABLE...]",
		Short:   "Wait for a lease, and print its secret key",
		Example: "  export " + keyVariable + "=$(pgsilt lease acquire orders,lines --ttl 30m)",
		Args:    cobra.ExactArgs(1),
	}
	request := requesting(cmd, 10*time.Minute)
	cmd.RunE = c.with(func(ctx context.Context, a *app.App, args []string) error {
		r, err := request(args[0], "lease acquire")
		if err != nil {
			return err
		}
		l, err := a.AcquireLease(ctx, r)
		if err != nil {
			return err
		}
		return show(c, l, false, func(w io.Writer) { fmt.Fprintln(w, l.Key) })
	})
	return c.reporting(cmd)
}

// withKey runs work on the lease whose key is the argument, or else in the environment.
func (c *cli) withKey(work func(ctx context.Context, client *lease.Client, key string) error) func(*cobra.Command, []string) error {
	return c.with(func(ctx context.Context, a *app.App, args []string) error {
		key := cmp.Or(strings.Join(args, ""), os.Getenv(keyVariable))
		if key == "" {
			return problem.Usage("the lease's key is missing", "pass what `lease acquire` printed, or set $"+keyVariable)
		}
		return a.Leases(ctx, func(client *lease.Client) error { return work(ctx, client, key) })
	})
}

func (c *cli) leaseRenew() *cobra.Command {
	var ttl time.Duration
	cmd := &cobra.Command{
		Use: "renew [KEY]", Short: "Give a lease its TTL again", Example: "  pgsilt lease renew --ttl 1h", Args: cobra.MaximumNArgs(1),
		RunE: c.withKey(func(ctx context.Context, client *lease.Client, key string) error {
			if err := checkTTL(cmp.Or(ttl, time.Second)); err != nil {
				return err
			}
			expires, err := client.Renew(ctx, key, ttl)
			if err != nil {
				return err
			}
			return show(c, map[string]time.Time{"expires": expires}, false, func(w io.Writer) { fmt.Fprintf(w, "The lease expires at %s.\n", moment(expires)) })
		}),
	}
	cmd.Flags().DurationVar(&ttl, "ttl", 0, "a new TTL")
	return c.reporting(cmd)
}

func (c *cli) leaseRelease() *cobra.Command {
	var failed bool
	cmd := &cobra.Command{
		Use: "release [KEY]", Short: "End a lease", Example: "  pgsilt lease release --failed", Args: cobra.MaximumNArgs(1),
		RunE: c.withKey(func(ctx context.Context, client *lease.Client, key string) error {
			return client.Release(ctx, key, !failed)
		}),
	}
	cmd.Flags().BoolVar(&failed, "failed", false, "record that the job failed")
	return cmd
}

func (c *cli) leaseList() *cobra.Command {
	return c.reporting(&cobra.Command{
		Use: "list", Short: "Show each table's holders, queue and last use", Example: "  pgsilt lease list --json", Args: cobra.NoArgs,
		RunE: c.with(func(ctx context.Context, a *app.App, _ []string) error {
			return a.Leases(ctx, func(client *lease.Client) error {
				resources, err := client.List(ctx)
				if err != nil {
					return err
				}
				return show(c, resources, false, func(w io.Writer) { printResources(w, resources) })
			})
		}),
	})
}

func printResources(w io.Writer, resources []lease.Resource) {
	who := func(entries []lease.Entry) string {
		var names []string
		for _, e := range entries {
			names = append(names, e.Holder+map[bool]string{true: " [shared]"}[e.Shared])
		}
		return cmp.Or(strings.Join(names, ", "), "-")
	}
	var rows [][]string
	for _, r := range resources {
		last := "-"
		if use := r.LastUse; use != nil {
			last = fmt.Sprintf("%s %s: %s", moment(use.Ended), use.Outcome, use.Holder)
		}
		rows = append(rows, []string{r.Name, who(r.Holders), who(r.Queue), last})
	}
	table(w, "RESOURCE\tHELD BY\tQUEUE\tLAST USE", rows)
}
