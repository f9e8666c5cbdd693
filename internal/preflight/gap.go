package preflight

import (
	"context"
	"fmt"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
	"github.com/pgsilt/pgsilt/sink/jetstream"
)

// Gap says why the source's log does not go on from the archive's checkpoint, or returns "". With a relay the slot may be ahead of that.
func Gap(ctx context.Context, source capture.Source, state *clickhouse.State, now capture.Origin, relayed bool) (_ string, err error) {
	if state == nil || len(state.Durable) == 0 {
		return "", nil
	}
	c := state.Catalog
	if open := c.OpenGap(); open != nil && open.To == "" {
		return open.Cause, nil
	}
	var slot capture.Slot
	if !relayed {
		if slot, err = source.Slot(ctx); err != nil {
			return "", err
		}
	}
	then := capture.Origin{Source: c.Source, Publications: c.Publications}
	return source.Gap(ctx, now, capture.Progress{Origin: then, Half: ledger.Apply, LSN: state.Durable.LSN(), Beat: state.Beat, Term: state.Term}, slot.Confirmed)
}

// currentGap is Gap for a process that may not be the owner. The owner commits
// before it confirms, so a slot that is merely ahead of an earlier reading is no gap.
func currentGap(ctx context.Context, source capture.Source, archive *clickhouse.Archive, state *clickhouse.State, now capture.Origin, relayed bool) (string, error) {
	for {
		gap, err := Gap(ctx, source, state, now, relayed)
		if err != nil || gap == "" {
			return "", err
		}
		newer, err := archive.Load(ctx, state)
		if err != nil || newer == nil || newer.Durable.LSN() == state.Durable.LSN() {
			return gap, err
		}
		state = newer
	}
}

// Head returns the relay's last message, or nil, and says why the source's log does not go on from that.
// The slot is read first, as capture confirms only what it has stored.
func Head(ctx context.Context, source capture.Source, stream *jetstream.Stream) (last *jetstream.Header, gap string, err error) {
	slot, err := source.Slot(ctx)
	if err != nil {
		return nil, "", err
	}
	if last, err = stream.Last(ctx); last == nil {
		return nil, "", err
	}
	if slot.Exists && slot.Confirmed == 0 {
		return last, "the replication slot is being made anew", nil
	}
	now, err := source.Origin(ctx)
	if err == nil {
		gap, err = source.Gap(ctx, now, last.Progress(), slot.Confirmed)
	}
	return last, gap, err
}

// Feeds refuses a stream, by its last message, that is filled from another database or another copy of this one.
func Feeds(ctx context.Context, source capture.Source, c *config.Config, stream *jetstream.Stream, last *jetstream.Header) error {
	now, err := source.Identify(ctx)
	if err != nil || last == nil {
		return err
	}
	if now.SameDatabase(last.Source) {
		if adopting(source, c, now) || c.Follows() || now.Address == last.Source.Address {
			return nil
		}
		_, gap, err := Head(ctx, source, stream)
		if err != nil {
			return err
		}
		return checkAddress(ctx, source, c, last.Source, now, gap)
	}
	entry, err := ledger.Read(ctx, source.DB, source.Log)
	switch {
	case err != nil || adopting(source, c, now) && (entry == nil || entry.Archive == last.Archive):
		return err
	case entry != nil && entry.Archive == last.Archive:
		return OtherDatabase("the "+stream.String(), source)
	}
	return problem.New(fmt.Sprintf("the %s is another pipeline's, and is filled from another database", stream),
		"set another `stream:` under relay; or, if nothing uses it, delete it")
}
