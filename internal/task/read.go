package task

import (
	"context"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/problem"
)

// List returns the latest tasks, newest first, of one table or with "" of all.
func (l Log) List(ctx context.Context, table string, limit int) ([]*Task, error) {
	return l.read(ctx, table, 0, limit)
}

func (l Log) read(ctx context.Context, table string, id int64, limit int) ([]*Task, error) {
	if found, err := ledger.Exists(ctx, l.DB); !found {
		return []*Task{}, err
	}
	rows, _ := l.DB.Query(ctx, `
		SELECT id, table_name, request, state, started_at, ended_at, reason, coalesce(rows, 0)::int8, coalesce(bytes, 0)::int8
		FROM pgsilt.tasks, LATERAL (SELECT sum(row_count) AS rows, sum(bytes) AS bytes FROM pgsilt.subtasks WHERE task = id) sums
		WHERE pipeline = $1 AND $2 IN ('', table_name) AND $3::int8 IN (0, id) ORDER BY id DESC LIMIT $4`, l.Pipeline, table, id, limit)
	tasks, err := pgx.CollectRows(rows, pgx.RowToAddrOfStructByPos[Task])
	for i := 0; i < len(tasks) && err == nil; i++ {
		if t := tasks[i]; t.State == Running {
			err = l.checkAlive(ctx, t)
		}
	}
	return tasks, err
}

// checkAlive shows a task as stale if nobody has its lock, and it did not end in the meantime.
func (l Log) checkAlive(ctx context.Context, t *Task) error {
	alive, err := ledger.Owned(ctx, l.DB, l.lock(t.Table))
	if err != nil || alive {
		return err
	}
	err = l.DB.QueryRow(ctx, `SELECT state, ended_at, reason FROM pgsilt.tasks WHERE id = $1`, t.ID).Scan(&t.State, &t.Ended, &t.Reason)
	if t.State == Running {
		t.State, t.Reason = Stale, "its process died; the table's next task picks it up"
	}
	return err
}

// Show returns a task with its subtasks.
func (l Log) Show(ctx context.Context, id int64) (*Task, error) {
	tasks, err := l.read(ctx, "", id, 1)
	if err != nil {
		return nil, err
	}
	if len(tasks) == 0 || id == 0 {
		return nil, problem.Usage(fmt.Sprint("there is no task ", id), "name one that `pgsilt tasks` lists")
	}
	rows, _ := l.DB.Query(ctx, `
		SELECT segment, CASE state WHEN $2 THEN $3 ELSE state END, row_count, bytes, extract(epoch FROM updated_at - started_at)::float8, reason
		FROM pgsilt.subtasks WHERE task = $1 ORDER BY started_at`, id, Running, tasks[0].State)
	tasks[0].Subtasks, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Subtask])
	return tasks[0], err
}

// Cancel asks a running task to stop. What it has removed stays removed.
func (l Log) Cancel(ctx context.Context, id int64) error {
	t, err := l.Show(ctx, id)
	switch {
	case err != nil:
		return err
	case t.State == Stale && t.Ended == nil:
		return l.end(ctx, id, Cancelled, ErrCancelled.Error())
	case t.State != Running:
		return problem.New(fmt.Sprintf("task %d is not running: it is %s", id, t.State), "")
	}
	_, err = l.DB.Exec(ctx, `SELECT pg_notify($1, $2)`, channel, strconv.FormatInt(id, 10))
	return err
}

// Experienced reports whether a task has ever removed anything from the table, by its own policy or as another's child.
func (l Log) Experienced(ctx context.Context, table string) (yes bool, err error) {
	if found, err := ledger.Exists(ctx, l.DB); !found {
		return false, err
	}
	err = l.DB.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pgsilt.tasks JOIN pgsilt.subtasks ON task = id WHERE (pipeline, table_name) = ($1, $2) AND row_count > 0)
			OR EXISTS (SELECT FROM pgsilt.removals JOIN pgsilt.pipelines p USING (archive) WHERE p.name = $1 AND table_name = $2 AND chain <> '' AND row_count > 0)`,
		l.Pipeline, table).Scan(&yes)
	return yes, err
}
