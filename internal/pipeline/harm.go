package pipeline

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/internal/ledger"
)

// spareApplication unpublishes the tables that have lost their replica identity, until ctx ends.
//
// The caretaker does that too, and may give a table another identity instead, so it gets the first chance.
// But it can be busy with a copy for hours, or unable to start for want of an archive.
func spareApplication(ctx context.Context, source capture.Source) {
	var before []string
	for pause := time.Second; sleep(ctx, pause) == nil; {
		began := time.Now()
		now, err := source.Harmful(ctx)
		pause = min(max(200*time.Since(began), time.Second), 2*time.Second)
		for _, table := range now {
			if err == nil && slices.Contains(before, table) {
				err = unpublish(ctx, source, table)
			}
		}
		if err != nil && len(now) > 0 && ctx.Err() == nil {
			slog.Warn("cannot unpublish a table whose updates fail", "cause", err)
		}
		before = now
	}
}

func unpublish(ctx context.Context, source capture.Source, table string) error {
	entry, err := ledger.Read(ctx, source.DB, source.Log)
	if entry == nil { // the publication is someone else's
		return err
	}
	slog.Warn("it has no replica identity, so it leaves the publication", "table", table)
	return source.Unpublish(ctx, table)
}
