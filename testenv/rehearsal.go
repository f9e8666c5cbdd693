package testenv

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Rehearsing has retention rehearse as it does for users.
//
// A rehearsal takes seconds, and each test has an archive of its own. So otherwise, on the tests' own
// engine, the archive is given the record of one before the first removal.
func (e *Env) Rehearsing() *Env {
	e.rehearsing = true
	return e
}

// spareRehearsal writes that record before a command that may remove rows. If it cannot, the command only takes longer.
func (e *Env) spareRehearsal(args []string) {
	if e.rehearsing || e.Archive == "" || os.Getenv(outsideVariable) != "" || !slices.Contains(args, "retain") || !slices.Contains(args, "--execute") {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	archive, err := clickhouse.Open(ctx, e.Archive, &config.Config{Name: e.Name})
	if err != nil {
		return
	}
	defer archive.Close()
	if state, err := archive.Load(ctx, nil); err != nil || state == nil && archive.Create(ctx) != nil {
		return
	}
	scratch, err := archive.Scratch(ctx, e.Archive)
	if err != nil {
		return
	}
	defer scratch.Close()
	if _, conditions, err := scratch.Conditions(ctx); err == nil {
		_ = archive.NoteRehearsal(ctx, conditions)
	}
}
