package retention

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/internal/task"
)

// Execution is what carrying out a plan needs.
type Execution struct {
	Sides   *proof.Sides
	CatchUp proof.CatchUp
	Task    *task.Active
	// Safeguard is called with proven rows before they go. They stay unless it returns nil.
	Safeguard func(context.Context, []proof.Proven) error
	// Limit, if positive, is the most segments to work on.
	Limit int
}

// run is one execution of a policy.
type run struct {
	*Policy
	Execution
	// sides has the policy's lock budget.
	sides *proof.Sides
	// items is the plan, and grows by the children's segments that lose rows.
	items []*Item
	// removed counts the rows that each leaf has lost in this run.
	removed map[*catalog.Leaf]int64
}

// Execute removes what is due in a plan, or holds it and says why, and returns the plan with the
// children's segments added. It returns an error only for trouble that would stop the next segment too.
func (p *Policy) Execute(ctx context.Context, e Execution, plan []*Item) ([]*Item, error) {
	sides := *e.Sides
	sides.DB = p.db
	r := &run{Policy: p, Execution: e, sides: &sides, items: plan, removed: map[*catalog.Leaf]int64{}}
	r.dropOldWatches(ctx)
	limit, beyond := p.limit(e.Limit)
	worked := 0
	for _, item := range plan {
		if item.Verdict != Due || item.leftover {
			continue
		}
		if worked == limit {
			item.Reason += beyond
			continue
		}
		if err := r.work(ctx, item); err != nil {
			return r.items, err
		}
		if item.Verdict != Held || r.removed[item.Leaf] > 0 {
			worked++
		}
	}
	if worked == 0 && !slices.ContainsFunc(plan, func(item *Item) bool { return item.Verdict == Due && item.leftover }) {
		return r.items, nil
	}
	err := r.tidy(ctx, true)
	return r.items, err
}

// dropOldWatches clears up after a run that was killed during a proof.
func (r *run) dropOldWatches(ctx context.Context) {
	var oids []schema.OID
	for _, t := range r.Tables() {
		for _, leaf := range t.Leaves {
			oids = append(oids, leaf.OID)
		}
	}
	r.sides.Unwatch(ctx, oids...)
}

// tidy drops the children's partitions that have been emptied, and at the end rebuilds.
func (r *run) tidy(ctx context.Context, last bool) error {
	leftovers, err := r.leftovers(ctx)
	if err == nil {
		err = r.foresee(ctx, r.sides.Config.Name, leftovers)
	}
	for _, leftover := range leftovers {
		if err != nil || !last && (leftover.Action == change.Rebuild || leftover.Verdict != Due) {
			continue
		}
		if leftover.Verdict == Due {
			err = r.work(ctx, leftover)
		}
		if leftover.Verdict == Held && last {
			result := r.result(leftover.Leaf)
			result.Verdict, result.Reason = Held, leftover.Reason
		}
	}
	return err
}

// work carries out one item.
func (r *run) work(ctx context.Context, item *Item) error {
	err := r.note(ctx, item, 0, 0)
	if err == nil {
		err = r.act(ctx, item)
	}
	var refusal *proof.Refusal
	switch {
	case err == nil:
		if item.Verdict != Due || item.leftover {
			return nil
		}
		if item.Verdict, item.Action, item.Returned = Deleted, change.DeleteRows, 0; r.removed[item.Leaf] == 0 {
			item.Verdict, item.Action, item.Expired, item.Reusable, item.Reason = Live, "", 0, 0, "has no expired rows"
		}
		return r.note(ctx, item, 0, 0)
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !errors.As(err, &refusal) && !pg.Busy(err) && !pg.Refused(err):
		return err
	}
	item.Verdict, item.Reason = Held, pg.Message(err)
	if removed := r.removed[item.Leaf]; removed > 0 {
		item.Reason = fmt.Sprintf("after %s had been deleted: %s", problem.Count(removed, "row"), item.Reason)
	}
	if refusal != nil && refusal.Differs {
		item.Rows = -1 // that was the archive's count
		if err := ledger.RecordProof(ctx, r.db, r.sides.Config.Name, item.Table, false); err != nil {
			return err
		}
	}
	return r.note(ctx, item, 0, 0)
}

func (r *run) act(ctx context.Context, item *Item) error {
	if item.leftover && item.Action == change.Rebuild {
		return r.rebuild(ctx, item)
	}
	if err := r.awaitReplicas(ctx); err != nil {
		return err
	}
	if err := r.checkDelay(ctx, item); err != nil {
		return err
	}
	if !item.Whole() {
		return r.deleteRows(ctx, item)
	}
	err, n := r.removeWhole(ctx, item), r.node(item.Leaf.Table)
	var stay stayersError
	switch {
	case !errors.As(err, &stay):
		return err
	case item.leftover: // it has rows again
		item.Verdict, item.Reason = Live, "it has new rows"
		return r.note(ctx, item, 0, 0)
	case n.Mode != change.Auto && n.Mode != change.Rebuild:
		return stay.Refusal
	}
	item.Action = change.DeleteRows
	return r.deleteRows(ctx, item)
}

// result is the leaf's item in the plan, which it adds if need be.
func (r *run) result(leaf *catalog.Leaf) *Item {
	if i := slices.IndexFunc(r.items, func(item *Item) bool { return item.Leaf == leaf }); i >= 0 {
		return r.items[i]
	}
	item := &Item{Table: leaf.Table.Name.String(), Partition: leaf.Name.String(), Leaf: leaf, Rows: -1}
	r.items = append(r.items, item)
	return item
}

func (r *run) note(ctx context.Context, item *Item, rows, bytes int64) error {
	state := string(item.Verdict)
	if item.Verdict == Due {
		state = string(task.Running)
	}
	return r.Task.Note(ctx, task.Subtask{Segment: item.Partition, State: state, Rows: rows, Bytes: bytes, Reason: item.Reason})
}

func evidence(leaf *catalog.Leaf) string {
	if leaf.Table.Config.Unarchived {
		return "without proof, as it has `archive: false`"
	}
	return "every value is in the archive"
}

// gone records that a leaf has been removed whole.
func (r *run) gone(ctx context.Context, leaf *catalog.Leaf, receipt *change.Receipt) error {
	item, rows := r.result(leaf), int64(receipt.Rows)
	r.removed[leaf] += rows
	item.Removed += rows
	item.Verdict = map[change.Mode]Verdict{change.Drop: Dropped, change.Detach: Detached, change.Truncate: Truncated}[receipt.Mode]
	item.Action, item.Receipt, item.Rows, item.Expired = receipt.Mode, receipt, r.removed[leaf], r.removed[leaf]
	item.Bytes, item.Returned, item.Reusable, item.Reason = receipt.Bytes, receipt.Bytes, 0, evidence(leaf)
	if receipt.Digest != "" && rows > 0 {
		item.Reason += "; digest " + receipt.Digest
	}
	if receipt.Mode == change.Detach {
		item.Returned = 0
	}
	if n := r.node(leaf.Table); receipt.Mode != change.Truncate { // later queries must not name it
		n.Leaves = slices.DeleteFunc(slices.Clone(n.Leaves), func(other *catalog.Leaf) bool { return other == leaf })
	}
	slog.Info(string(item.Verdict), "partition", item.Partition, "rows", rows)
	if err := r.note(ctx, item, rows, item.Returned); err != nil {
		return err
	}
	return r.proven(ctx, leaf)
}

// thinned records that rows have been deleted.
func (r *run) thinned(ctx context.Context, deleted map[*catalog.Leaf]int64) error {
	ctx = context.WithoutCancel(ctx)
	for leaf, rows := range deleted {
		item := r.result(leaf)
		if item.Verdict == "" {
			if err := r.measure(ctx, []*Item{item}); err != nil {
				return err
			}
		}
		r.removed[leaf] += rows
		item.Removed += rows
		item.Expired, item.Reason = r.removed[leaf], fmt.Sprintf("deleted %s; %s", problem.Count(r.removed[leaf], "row"), evidence(leaf))
		item.Reusable = int64(float64(item.Bytes) * float64(item.Expired) / float64(max(item.Rows, item.Expired)))
		if item.Verdict != Due { // one that is due stays so until its own work has ended
			item.Verdict, item.Action, item.Returned = Deleted, change.DeleteRows, 0
		}
		if err := r.note(ctx, item, rows, 0); err != nil {
			return err
		}
		if err := r.proven(ctx, leaf); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) proven(ctx context.Context, leaf *catalog.Leaf) error {
	if leaf.Table.Config.Unarchived {
		return nil
	}
	return ledger.RecordProof(context.WithoutCancel(ctx), r.db, r.sides.Config.Name, leaf.Table.Name.String(), true)
}
