package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/internal/audit"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/problem"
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
	missed := func(each func(*change.Receipt) error) error {
		return ledger.ReceiptsOn(ctx, s.bridge.Conn(), state.Catalog.Signer(), func(r *change.Receipt) error {
			if saved(r) || r.Time.Before(state.Catalog.Leader.Since) {
				return nil
			}
			return each(r)
		})
	}
	lastRemoval, unaudited := map[string]int64{}, map[string]time.Time{}
	err = missed(func(r *change.Receipt) error {
		if _, noted := unaudited[r.Table]; r.Digest != "" && !noted {
			unaudited[r.Table] = r.Time
		}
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
	err = decoder.Bridge(ctx, func(each func(*change.Receipt) error) error {
		err := missed(func(r *change.Receipt) error {
			// Rows that went back and left again within the gap are only here as they were before, so that must stay.
			if !r.Mode.Removes() && r.ID < lastRemoval[r.Table] {
				r.Keys, rewound = []byte{}, true
			}
			return each(r)
		})
		s.tracker.Edit(func(c *schema.Catalog) {
			gap := c.OpenGap()
			if maps.Copy(unaudited, gap.Unaudited); rewound {
				gap.Rewound = cmp.Or(gap.Rewound, gap.Epoch)
			}
			gap.Unaudited = unaudited
		})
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

// auditGaps reads back the rows of the removals that fell into gaps. An archive from an old backup lacks some.
func (s *session) auditGaps(ctx context.Context) error {
	state := s.feed.latest()
	for _, gap := range state.Catalog.Gaps {
		if len(gap.Unaudited) == 0 {
			continue
		}
		lost := slices.Clone(gap.Lost)
		for _, name := range slices.Sorted(maps.Keys(gap.Unaudited)) {
			var table *schema.Table
			if i := slices.IndexFunc(state.Catalog.Tables, func(t *schema.Table) bool { return t.Name.String() == name }); i >= 0 {
				table = state.Catalog.Tables[i]
			} else if s.sides.Config.Follows() {
				continue
			}
			report, err := (&audit.Auditor{Archive: s.sides.Archive, State: state, Progress: s.sides.Progress, From: gap.Unaudited[name]}).Audit(ctx, name, table)
			if err != nil {
				return err
			}
			for _, fault := range report.Faults {
				slog.Error("the archive lacks retired rows; find a newer backup of it", "table", name, "cause", fault)
			}
			if len(report.Faults) > 0 {
				lost = append(lost, fmt.Sprintf("%s (%s in `pgsilt audit %s`)", report.Faults[0], problem.Count(len(report.Faults), "fault"), name))
			}
		}
		err := s.tracker.Update(ctx, func(state *clickhouse.State) {
			audited := &state.Catalog.Gaps[slices.IndexFunc(state.Catalog.Gaps, func(g schema.Gap) bool { return g.Found.Equal(gap.Found) })]
			audited.Unaudited, audited.Lost = nil, lost
		})
		if err != nil {
			return err
		}
	}
	return nil
}
