// Package task records each run of retention on a table, and sees to it that there is one at a time.
package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
)

// State is how far a task has come.
type State string

// The states.
const (
	Running State = "running"
	Done    State = "done"
	// Held: it ended with something that was due still there.
	Held      State = "held"
	Failed    State = "failed"
	Cancelled State = "cancelled"
	// Stale: its process died. The table's next task goes on from where it was.
	Stale State = "stale"
)

// Request is what a task was asked to do. A retry asks the same.
type Request struct {
	Partition string `json:"partition,omitempty"`
	Limit     int    `json:"limit,omitempty"`
	Now       string `json:"now,omitempty"`
	Scheduled bool   `json:"scheduled,omitempty"`
}

// Task is one run on one table.
type Task struct {
	ID       int64      `json:"id"`
	Table    string     `json:"table"`
	Request  Request    `json:"request"`
	State    State      `json:"state"`
	Started  time.Time  `json:"started"`
	Ended    *time.Time `json:"ended"`
	Reason   string     `json:"reason"`
	Rows     int64      `json:"rows"`
	Bytes    int64      `json:"bytes_freed"`
	Subtasks []Subtask  `json:"subtasks,omitempty" db:"-"`
}

// Subtask is a task's work on one segment.
type Subtask struct {
	Segment string  `json:"segment"`
	State   string  `json:"state"`
	Rows    int64   `json:"rows"`
	Bytes   int64   `json:"bytes_freed"`
	Seconds float64 `json:"seconds"`
	Reason  string  `json:"reason"`
}

// Log is one pipeline's tasks.
type Log struct {
	DB       *pg.DB
	Pipeline string
}

func (l Log) lock(table string) string { return l.Pipeline + " task " + table }

// Active is a task that this process runs.
type Active struct {
	ID  int64
	log Log
}

// ErrCancelled ends the context of a task that `tasks cancel` names.
var ErrCancelled = errors.New("cancelled by `pgsilt tasks cancel`")

const channel = "pgsilt_tasks"

// Run records a task and runs work, which returns why it held anything back.
// It returns a BusyError if the table has an active task.
func (l Log) Run(ctx context.Context, table string, request Request, work func(context.Context, *Active) (held string, err error)) error {
	owner, err := ledger.Own(ctx, l.DB, l.lock(table))
	if err != nil {
		return err
	}
	if owner == nil {
		return &pg.BusyError{Reason: "another task is active on " + table + "; see `pgsilt tasks`"}
	}
	last := context.WithoutCancel(ctx)
	defer owner.Release(last)
	a := &Active{log: l}
	if err := a.begin(ctx, owner.Conn(), table, request); err != nil {
		return err
	}
	working, stop := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { stop(a.awaitCancel(working, owner.Conn())) })
	reason, err := work(working, a)
	state, stopped := Done, context.Cause(working)
	stop(nil)
	watcher.Wait()
	switch {
	case err != nil && ctx.Err() != nil:
		state, reason = Cancelled, "interrupted"
	case err != nil && errors.Is(stopped, ErrCancelled):
		state, reason, err = Cancelled, stopped.Error(), stopped
	case err != nil:
		err = cmp.Or(stopped, err)
		state, reason = Failed, err.Error()
	case reason != "":
		state = Held
	}
	last, cancel := context.WithTimeout(last, 5*time.Second)
	defer cancel()
	return cmp.Or(err, l.end(last, a.ID, state, reason))
}

func (a *Active) begin(ctx context.Context, conn *pgx.Conn, table string, request Request) error {
	if _, err := conn.Exec(ctx, "LISTEN "+channel); err != nil {
		return err
	}
	err := conn.QueryRow(ctx, `INSERT INTO pgsilt.tasks (pipeline, table_name, request, state) VALUES ($1, $2, $3, $4) RETURNING id`,
		a.log.Pipeline, table, request, Running).Scan(&a.ID)
	if err != nil {
		return err
	}
	rows, _ := conn.Query(ctx, `SELECT id FROM pgsilt.tasks WHERE (pipeline, table_name, state) = ($1, $2, $3) AND id < $4`,
		a.log.Pipeline, table, Running, a.ID)
	dead, err := pgx.CollectRows(rows, pgx.RowTo[int64])
	for i := 0; i < len(dead) && err == nil; i++ {
		err = a.log.end(ctx, dead[i], Stale, fmt.Sprint("its process died; task ", a.ID, " picked it up"))
	}
	return err
}

func (a *Active) awaitCancel(ctx context.Context, conn *pgx.Conn) error {
	for {
		notice, err := conn.WaitForNotification(ctx)
		if err != nil {
			return fmt.Errorf("lost the connection that holds the task: %w", err)
		}
		if notice.Payload == strconv.FormatInt(a.ID, 10) {
			return ErrCancelled
		}
	}
}

func (l Log) end(ctx context.Context, id int64, state State, reason string) error {
	_, err := l.DB.Exec(ctx, `
		WITH unfinished AS (UPDATE pgsilt.subtasks SET state = $2 WHERE task = $1 AND state = $4)
		UPDATE pgsilt.tasks SET state = $2, reason = $3, ended_at = now() WHERE id = $1`, id, state, reason, Running)
	return err
}

// Note adds rows and bytes to a subtask, which it begins if need be, and sets its state and reason.
func (a *Active) Note(ctx context.Context, s Subtask) error {
	_, err := a.log.DB.Exec(context.WithoutCancel(ctx), `
		INSERT INTO pgsilt.subtasks AS s (task, segment, state, row_count, bytes, reason) VALUES ($1, $2, $3, $4, $5, $6)
		ON CONFLICT (task, segment) DO UPDATE
		SET state = $3, row_count = s.row_count + $4, bytes = s.bytes + $5, reason = $6, updated_at = clock_timestamp()`,
		a.ID, s.Segment, s.State, s.Rows, s.Bytes, s.Reason)
	return err
}
