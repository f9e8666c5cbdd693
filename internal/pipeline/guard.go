package pipeline

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/internal/ledger"
)

// Guard keeps the pipeline from harming the source, until ctx ends or stop is called. It needs neither the archive nor the relay.
// It unpublishes tables whose updates would fail, and gives up the slot whenever that holds more than limit bytes of log. A limit of zero is none.
func Guard(ctx context.Context, source capture.Source, limit uint64) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var guarding sync.WaitGroup
	stop = func() { cancel(); guarding.Wait() }
	if source.Name == source.Log {
		guarding.Go(func() { spareApplication(ctx, source) })
	}
	if limit == 0 {
		return stop
	}
	check := func() {
		if err := guard(ctx, source, limit); err != nil && ctx.Err() == nil {
			slog.Warn("cannot keep to max_wal_held just now", "cause", err)
		}
	}
	check() // before a command can fail on its archive
	guarding.Go(func() {
		for sleep(ctx, 2*time.Second) == nil {
			check()
		}
	})
	return stop
}

func guard(ctx context.Context, source capture.Source, limit uint64) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	slot, err := source.Slot(ctx)
	if err != nil || slot.Held() <= limit {
		return err
	}
	if entry, err := ledger.Read(ctx, source.DB, source.Name); entry == nil { // the slot is someone else's
		return err
	}
	why := fmt.Sprintf("pgsilt gave up its slot, which held %s of log, more than max_wal_held (%s)", humanize.Bytes(slot.Held()), humanize.Bytes(limit))
	if err := source.Release(ctx, why); err != nil {
		return err
	}
	slog.Error(why + "; it will compare every table when it can go on")
	return nil
}
