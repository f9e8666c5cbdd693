package api

import (
	"context"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/audit"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/task"
)

// Confirmation is the answer to the question that a table's first run asks if it would remove over half of it.
type Confirmation struct {
	Confirm bool `query:"yes" doc:"Let a table's first run remove over half of its rows."`
}

func (c Confirmation) answer(string) bool { return c.Confirm }

// TaskID names a task.
type TaskID struct {
	ID int64 `path:"id"`
}

func (r router) retention() {
	add(r, "GET /plan", "What retention would do", func(ctx context.Context, a *app.App, in *struct {
		Tables []string `query:"table,explode"`
		Now    string   `query:"now" doc:"Judge as at this time."`
	}) (*app.Retained, error) {
		return a.Retain(ctx, app.RetainRequest{Request: task.Request{Now: in.Now}, Tables: in.Tables})
	})
	add(r, "POST /retain", "Prove and remove what is due; without execute, only plan", func(ctx context.Context, a *app.App, in *struct {
		Confirmation
		Body struct {
			Tables    []string `json:"tables,omitempty" maxItems:"10000"`
			Partition string   `json:"partition,omitempty" minLength:"1"`
			Limit     int      `json:"limit,omitempty" minimum:"1"`
			Now       string   `json:"now,omitempty" minLength:"1"`
			Execute   bool     `json:"execute,omitempty"`
		}
	}) (*app.Retained, error) {
		b := in.Body
		return a.Retain(ctx, app.RetainRequest{Request: task.Request{Partition: b.Partition, Limit: b.Limit, Now: b.Now}, Tables: b.Tables, Execute: b.Execute, Confirm: in.answer})
	})
	add(r, "GET /timeline", "A table's partitions: retired, held, due and live", func(ctx context.Context, a *app.App, in *named) (*app.Timeline, error) {
		return a.Timeline(ctx, in.Table)
	})
	add(r, "GET /tasks", "The latest runs of retention", func(ctx context.Context, a *app.App, in *struct {
		Limit int `query:"limit" default:"50" minimum:"1" maximum:"1000"`
	}) ([]*task.Task, error) {
		return a.Tasks(ctx, in.Limit)
	})
	add(r, "GET /tasks/{id}", "A task with its subtasks", func(ctx context.Context, a *app.App, in *TaskID) (*task.Task, error) { return a.Task(ctx, in.ID) })
	add(r, "POST /tasks/{id}/cancel", "Stop a task", func(ctx context.Context, a *app.App, in *TaskID) (none, error) {
		return none{}, a.CancelTask(ctx, in.ID)
	})
	add(r, "POST /tasks/{id}/retry", "Run a task's request again", func(ctx context.Context, a *app.App, in *struct {
		TaskID
		Confirmation
	}) (*app.Retained, error) {
		return a.RetryTask(ctx, in.ID, in.answer)
	})
	add(r, "GET /receipts", "The latest removals and restores", func(ctx context.Context, a *app.App, in *struct {
		Table string `query:"table" maxLength:"300"`
		Limit int    `query:"limit" default:"200" minimum:"1" maximum:"10000"`
	}) ([]*change.Receipt, error) {
		return a.Receipts(ctx, in.Table, in.Limit)
	})
	add(r, "GET /audit", "Check the archive against a table's receipts", func(ctx context.Context, a *app.App, in *named) (*audit.Report, error) {
		return a.Audit(ctx, in.Table, "", "")
	})
	add(r, "GET /catalog", "The source's tables and foreign keys", func(ctx context.Context, a *app.App, _ *none) ([]app.Outline, error) { return a.Outlines(ctx) })
	add(r, "POST /policy/preview", "Check a retention policy, and write it as YAML", func(ctx context.Context, a *app.App, in *struct {
		Evaluate bool `query:"evaluate" doc:"Also plan it, which runs its SQL on the source."`
		Body     config.Draft
	}) (*app.Preview, error) {
		return a.Preview(ctx, in.Body, in.Evaluate)
	})
}
