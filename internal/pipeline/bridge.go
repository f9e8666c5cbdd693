package pipeline

import (
	"cmp"
	"context"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/reconcile"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// cross squares the archive's receipts with the source's, as one transaction at the end of a gap.
// The repairs that follow could not tell retention's removals from deletes.
func (s *session) cross(ctx context.Context, decoder *capture.Decoder) error {
	state := s.feed.latest()
	saved, err := s.sides.Archive.Receipts(ctx, clickhouse.Durable(&state.Checkpoint))
	if err != nil {
		return err
	}
	redo, err := s.reconciler().Redo(ctx, state, s.start)
	if err != nil {
		return err
	}
	missed := func(each func(*change.Receipt) error) error {
		return ledger.ReceiptsOn(ctx, s.bridge.Conn(), state.Catalog.Signer(), func(r *change.Receipt) error {
			if saved(r) || redo.Has(r) || r.Time.Before(state.Catalog.Leader.Since) {
				return nil
			}
			return each(r)
		})
	}
	lastRemoval := map[string]int64{}
	err = missed(func(r *change.Receipt) error {
		if r.Mode.Removes() {
			lastRemoval[r.Table] = r.ID
		}
		return nil
	})
	if err != nil {
		return err
	}
	rewound, err := s.reconciler().KeepRestored(ctx, state, s.start, s.tracker.thin)
	if err != nil {
		return err
	}
	s.tracker.Edit(redo.Supersede) // first, as a receipt from the gap may be about a later partition with the same name
	err = decoder.Bridge(ctx, func(each func(*change.Receipt) error) error {
		err := missed(func(r *change.Receipt) error {
			// Rows that went back and left again within the gap are only here as they were before, so that must stay.
			if !r.Mode.Removes() && r.ID < lastRemoval[r.Table] {
				r.Keys, rewound = []byte{}, true
			}
			return each(r)
		})
		if rewound {
			s.tracker.Edit(func(c *schema.Catalog) { c.OpenGap().Rewound = cmp.Or(c.OpenGap().Rewound, c.OpenGap().Epoch) })
		}
		if redo.Epoch != 0 {
			s.tracker.Edit(func(c *schema.Catalog) {
				c.OpenGap().Rewound = min(cmp.Or(c.OpenGap().Rewound, c.OpenGap().Epoch), uint32(redo.Epoch))
			})
		}
		return err
	})
	if err == nil {
		_, err = s.feed.await(ctx, func(state *clickhouse.State) bool { return state.Durable.LSN() >= s.start })
	}
	if err == nil {
		s.bridge.Close()
		s.bridge = nil
	}
	return err
}

func (s *session) reconciler() *reconcile.Reconciler {
	return &reconcile.Reconciler{Source: s.source, Sides: s.sides, Owner: s}
}
