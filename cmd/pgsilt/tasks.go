package main

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/task"
)

func (c *cli) tasks() *cobra.Command {
	var limit int
	list := c.reporting(&cobra.Command{
		Use:     "tasks",
		Short:   "List the runs of retention; show, cancel or retry one",
		Example: "  pgsilt tasks\n  pgsilt tasks show 7",
		Args:    cobra.NoArgs,
		RunE: c.with(func(ctx context.Context, a *app.App, _ []string) error {
			tasks, err := a.Tasks(ctx, max(limit, 1))
			if err != nil {
				return err
			}
			return show(c, tasks, false, func(w io.Writer) { printTasks(w, tasks...) })
		}),
	})
	list.Flags().IntVar(&limit, "limit", 50, "list the latest `N`")
	list.AddCommand(
		c.reporting(c.onTask("show", "Show a task's work on each segment", func(ctx context.Context, a *app.App, id int64) error {
			t, err := a.Task(ctx, id)
			if err != nil {
				return err
			}
			return show(c, t, false, func(w io.Writer) { printTask(w, t) })
		})),
		c.onTask("cancel", "Ask a task to stop; what it has removed stays removed", func(ctx context.Context, a *app.App, id int64) error {
			return a.CancelTask(ctx, id)
		}),
		c.asking(c.onTask("retry", "Run a new task with the same request", func(ctx context.Context, a *app.App, id int64) error {
			return c.showRetained(a.RetryTask(ctx, id, c.confirm(ctx)))
		})),
	)
	return list
}

func (c *cli) onTask(verb, short string, work func(context.Context, *app.App, int64) error) *cobra.Command {
	return &cobra.Command{
		Use: verb + " ID", Short: short, Example: "  pgsilt tasks " + verb + " 7", Args: cobra.ExactArgs(1),
		RunE: c.with(func(ctx context.Context, a *app.App, args []string) error {
			id, err := strconv.ParseInt(args[0], 10, 64)
			if err != nil {
				return problem.Usage(fmt.Sprintf("%q is not a task's number", args[0]), "name one that `pgsilt tasks` lists")
			}
			return work(ctx, a, id)
		}),
	}
}

func printTasks(w io.Writer, tasks ...*task.Task) {
	var rows [][]string
	for _, t := range tasks {
		took := "-"
		if t.Ended != nil {
			took = t.Ended.Sub(t.Started).Round(10 * time.Millisecond).String()
		}
		rows = append(rows, []string{
			fmt.Sprint(t.ID), t.Table, map[bool]string{true: "schedule", false: "hand"}[t.Request.Scheduled], string(t.State),
			moment(t.Started), took, number(t.Rows), size(t.Bytes), t.Reason,
		})
	}
	table(w, "ID\tTABLE\tBY\tSTATE\tSTARTED\tTOOK\tROWS\tFREED\tREASON", rows)
}

func printTask(w io.Writer, t *task.Task) {
	printTasks(w, t)
	fmt.Fprintln(w)
	var rows [][]string
	for _, s := range t.Subtasks {
		rows = append(rows, []string{s.Segment, s.State, number(s.Rows), size(s.Bytes), fmt.Sprintf("%.2fs", s.Seconds), s.Reason})
	}
	table(w, "SEGMENT\tSTATE\tROWS\tFREED\tTOOK\tREASON", rows)
}
