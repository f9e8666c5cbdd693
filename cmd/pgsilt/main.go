// Command pgsilt mirrors PostgreSQL into ClickHouse, and drops expired
// partitions once it has proven that the archive can give every row back.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/embedded"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/progress"
)

// The exit statuses.
const (
	exitFailed = 1
	exitUsage  = 2
	exitFound  = 3
)

// errFound means that the command ran, and has reported a difference or something held back.
var errFound = errors.New("found")

// beforeExit is for leaks.go.
var beforeExit = func() {}

func main() {
	embedded.Main()
	// The heap is mostly large buffers without pointers, so collecting often is cheap.
	debug.SetGCPercent(25)
	// Pages that are never touched take no memory, and keep a small heap from being collected all the time.
	ballast := make([]byte, 64<<20)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once, which is safe too
	status := execute(ctx)
	runtime.KeepAlive(ballast)
	beforeExit()
	os.Exit(status)
}

// cli is what all commands share.
type cli struct {
	path     string
	json     bool
	yes      bool
	offline  bool
	jsonLogs bool
	wait     time.Duration
	display  *progress.Display
	// started means that the command line was accepted.
	started bool
}

func execute(ctx context.Context) int {
	c := &cli{display: progress.New(os.Stderr)}
	c.logAs(false)
	root := &cobra.Command{
		Use:     "pgsilt",
		Version: app.Version(),
		Short:   "Mirror PostgreSQL into ClickHouse, and drop expired partitions with proof",
		Long: `pgsilt mirrors PostgreSQL tables into ClickHouse, and drops expired partitions
once it has proven, value by value, that the archive can give every row back.

Exit status: 0 done; 1 failed; 2 bad usage or config; 3 found a difference or
held back something that was due.`,
		Example:          "  pgsilt demo\n  pgsilt init --source postgres://archiver@db/shop && pgsilt run",
		SilenceUsage:     true,
		SilenceErrors:    true,
		PersistentPreRun: func(*cobra.Command, []string) { c.started = true },
	}
	cobra.EnableCommandSorting = false
	root.PersistentFlags().StringVarP(&c.path, "config", "c", config.DefaultFile, "the config `FILE`")
	root.AddCommand(c.demo(), c.init(), c.check(), c.run(), c.status(), c.verify(), c.retain(), c.query(), c.restore(),
		c.changes(), c.position(), c.consumer(), c.replicate(), c.export(), c.backup(), c.erase(), c.hold(), c.prune(),
		c.tasks(), c.lease(), c.audit(), c.replay(), c.pause(), c.resume(), c.suspend(), c.teardown(), c.token(), c.schema())

	command, err := root.ExecuteContextC(ctx)
	var p *problem.Problem
	var job *exec.ExitError
	switch {
	case err == nil:
		return 0
	case errors.As(err, &job) && command.Parent().Name() == "lease":
		return max(job.ExitCode(), exitFailed)
	case errors.Is(err, errFound):
		return exitFound
	case ctx.Err() != nil:
		fmt.Fprintln(os.Stderr, "pgsilt: interrupted")
		return exitFailed
	case !c.started:
		fmt.Fprintf(os.Stderr, "pgsilt: %s\n  see `%s --help`\n", problem.Text(err), command.CommandPath())
		return exitUsage
	}
	if c.jsonLogs {
		slog.Error("failed", "cause", problem.Text(err))
	} else {
		fmt.Fprintln(os.Stderr, "pgsilt:", problem.Text(err))
	}
	if errors.As(err, &p) && p.Usage {
		return exitUsage
	}
	return exitFailed
}

func (c *cli) logAs(inJSON bool) {
	// A name reads the same in both formats.
	options := &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if value, ok := a.Value.Any().(fmt.Stringer); ok && a.Value.Kind() != slog.KindTime {
			a.Value = slog.StringValue(value.String())
		}
		return a
	}}
	var handler slog.Handler = slog.NewTextHandler(c.display, options)
	if c.jsonLogs = inJSON; inJSON {
		handler = slog.NewJSONHandler(c.display, options)
	}
	slog.SetDefault(slog.New(handler))
}

// with runs a command's work on the configured pipeline.
func (c *cli) with(work func(ctx context.Context, a *app.App, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		loaded, err := config.Load(c.path)
		if err != nil {
			return err
		}
		c.logAs(loaded.JSONLogs)
		a := &app.App{Config: loaded, Progress: c.display, Patience: c.wait, Offline: c.offline}
		defer a.Close()
		return work(cmd.Context(), a, args)
	}
}

// reporting gives a command --json.
func (c *cli) reporting(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&c.json, "json", false, "print the result as JSON")
	return cmd
}

// waiting gives a command --wait.
func (c *cli) waiting(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().DurationVar(&c.wait, "wait", app.DefaultPatience, "give up on a lease, or on a process that runs the pipeline and makes no progress, after this long")
	return c.reporting(cmd)
}

// detachable gives a command --offline.
func (c *cli) detachable(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&c.offline, "offline", false, "use the archive as it stands, and leave PostgreSQL alone")
	return c.waiting(cmd)
}

// refuseEmpty keeps an empty variable in a script from widening a request to everything.
func refuseEmpty(cmd *cobra.Command, flags ...string) error {
	for _, name := range flags {
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
			return problem.Usage("--"+name+" is empty", "give it a value, or leave it out")
		}
	}
	return nil
}
