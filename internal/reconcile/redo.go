package reconcile

import (
	"context"
	"log/slog"
	"slices"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// A source can have a removal again that an earlier one lacked: production, after a copy of it was adopted, or an old primary after
// a failback. The rows that it removed are those that were proven then, whatever became of them on the server in between.
// So the receipt is not applied a second time. Instead PairOff takes back the tombstones with which it cancelled those rows.

// Redo is the removals that the source has again.
type Redo struct {
	receipts map[string]*change.Receipt
	// Epoch is the earliest in which one of them was undone, or zero if there are none.
	Epoch checkpoint.Epoch
}

// Has reports whether a receipt is one of them.
func (r *Redo) Has(receipt *change.Receipt) bool { return r.receipts[receipt.Key()] != nil }

// Supersede takes out of the view the partitions that the removals dropped or detached, as the server in between had them.
func (r *Redo) Supersede(c *schema.Catalog) {
	for _, receipt := range r.receipts {
		if receipt.Mode != change.Drop && receipt.Mode != change.Detach {
			continue
		}
		for _, s := range c.Where(func(s *schema.Segment) bool { return s.Open() && s.Layout != 0 && receipt.Concerns(s) }) {
			s.State, s.Reason = schema.Superseded, "the source has its removal again"
		}
	}
}

// Redo finds them, and records that they count again. It writes just before start, the first position after a gap.
func (r *Reconciler) Redo(ctx context.Context, state *clickhouse.State, start checkpoint.LSN) (*Redo, error) {
	undone, err := r.Sides.Archive.LastEndings(ctx, clickhouse.Durable(&state.Checkpoint), change.Undone)
	redo := &Redo{receipts: map[string]*change.Receipt{}}
	if err != nil || len(undone) == 0 {
		return redo, err
	}
	t := r.beforeStart(state, start, redoneOrdinals)
	var endings []change.Ending
	err = ledger.Receipts(ctx, r.Source.DB, state.Catalog.Signer(), func(receipt *change.Receipt) error {
		e := undone[receipt.Key()]
		if !e.Reversible {
			return nil
		}
		if redo.Epoch == 0 || e.Epoch < redo.Epoch {
			redo.Epoch = e.Epoch
		}
		redo.receipts[receipt.Key()] = e.Receipt
		endings = append(endings, change.Ending{Position: t.reserve(1), Reason: change.Redone, Receipt: e.Receipt})
		return nil
	})
	if err != nil || len(endings) == 0 {
		return redo, err
	}
	slog.Warn("the source has removals again that had been undone, so their rows are retired as they were then", "receipts", len(endings))
	return redo, r.Sides.Archive.End(ctx, t.cut.Bounds.Epoch(), endings)
}

// takenBack lists the pair-offs that the open gap's own replaces.
func takenBack(c *schema.Catalog) (lsns []checkpoint.LSN) {
	for _, earlier := range c.PairOffs {
		if earlier.Epoch >= c.OpenGap().Rewound {
			lsns = append(lsns, checkpoint.LSN(earlier.LSN))
		}
	}
	return lsns
}

// redone lists a table's removals that count again. Endings must have all that have a receipt.
func redone(c *checkpoint.Checkpoint, table *schema.Table, endings []change.Ending, again map[string]change.Ending) []clickhouse.Removal {
	endings = slices.DeleteFunc(slices.Clone(endings), func(e change.Ending) bool {
		_, counts := again[e.Receipt.Key()]
		return !counts
	})
	return clickhouse.Removals(c, table, endings, nil)
}
