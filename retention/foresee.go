package retention

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// foresee holds the due items that would be held when their turn came, and says what goes with the others.
func (p *Policy) foresee(ctx context.Context, pipeline string, items []*Item) error {
	holds, err := ledger.Holds(ctx, p.db, pipeline)
	if err != nil {
		return err
	}
	var whole []*catalog.Leaf
	for _, item := range items {
		if leaf := item.Leaf; leaf.Problem != nil && !leaf.Table.Mends(leaf) {
			item.Hold(leaf.Problem.Line())
		}
		if until, held := holds[item.Leaf.OID]; held {
			item.Hold("rows were restored into it, and are held until " + p.Clock.Format(until))
		}
		if item.Verdict == Due && item.Whole() {
			whole = append(whole, item.Leaf)
		}
	}
	ways, err := p.ways(ctx, whole, func(oid schema.OID) bool { return p.owner(oid) != nil })
	// Looking at rows only informs the plan, so a long plan does without it after a while.
	until := time.Now().Add(planLimit / 2)
	for i := 0; i < len(items) && err == nil; i++ {
		item, w := items[i], ways[items[i].Leaf]
		if w != nil && w.obstacle != nil {
			item.Hold(w.obstacle.Line())
		}
		if item.Verdict == Due && !item.leftover && time.Now().Before(until) && (w == nil || w.referenced || len(p.downward()) > 0 || p.Block.ChildFirst) {
			err = p.preview(ctx, pipeline, item)
		}
		p.noteOthers(item)
	}
	return err
}

// noteOthers says what a due item means for the policy's tables that the user may not expect.
func (p *Policy) noteOthers(item *Item) {
	if item.Verdict != Due {
		return
	}
	for _, n := range p.nodes {
		own := n.Table == item.Leaf.Table
		if n.Config.Unarchived && (own || !item.leftover) {
			item.Reason += "; " + n.Name.String() + " has `archive: false`, so its rows go without proof and for good"
		}
		if n != p.nodes[0] && n.Config.Retention != nil && !item.leftover {
			item.Reason += "; the retention block of " + n.Name.String() + " does not keep its rows that go with them"
		}
		if !own && n.Mode == change.Rebuild && !item.leftover {
			item.Reason += "; " + n.Name.String() + " is rebuilt too, under a long lock"
		}
	}
	if n := p.node(item.Leaf.Table); p.Block.ChildFirst && item.Expired == item.Rows && item.span.past && n.divides(item.Leaf) && !item.leftover && n.sweeps() {
		item.Reason += "; once empty, it goes by " + string(n.whole())
	}
}

// NoteLimit says, in a plan, which due items one run would not get to.
func (p *Policy) NoteLimit(items []*Item, asked int) {
	limit, note := p.limit(asked)
	for _, item := range items {
		if item.Verdict == Due && !item.leftover {
			if limit--; limit < 0 {
				item.Reason += note
			}
		}
	}
}

// limit is the most segments that a run works on, and what to say of the others.
func (p *Policy) limit(asked int) (int, string) {
	limit := min(cmp.Or(asked, math.MaxInt), cmp.Or(p.Block.MaxSegments, math.MaxInt))
	return limit, "; left for another run by " + map[bool]string{true: "--limit", false: "max_segments"}[limit == asked]
}

// preview tries some of an item's rows against what is outside the policy.
func (p *Policy) preview(ctx context.Context, pipeline string, item *Item) error {
	n, linedUp := p.node(item.Leaf.Table), proof.Set(nil)
	err := p.look(ctx, planLimit, func(ctx context.Context, conn *pgx.Conn) (err error) {
		if item.Whole() {
			if linedUp, err = p.lineUp(ctx, conn, item.Leaf); err != nil {
				return err
			}
			if linedUp != nil {
				if err := p.guardAll(ctx, conn, linedUp); err != nil {
					return err
				}
				return p.checkHolds(ctx, conn, pipeline, linedUp.Leaves())
			}
		}
		rows := proof.Set{}
		if err := n.find(ctx, conn, rows, n.alias(), n.only(item.Leaf)+" WHERE "+n.expired+" LIMIT 10000"); err != nil {
			return err
		}
		if rows, err = p.entities(ctx, conn, rows, false); err != nil {
			return err
		}
		if err := p.guardAll(ctx, conn, rows); err != nil {
			return err
		}
		if err := p.checkTriggers(ctx, conn, p.toDelete(item, rows)); err != nil {
			return err
		}
		return p.checkHolds(ctx, conn, pipeline, rows.Leaves())
	})
	var refusal *proof.Refusal
	switch refused := errors.As(err, &refusal); {
	case refused && !refusal.Outdated, pg.Refused(err):
		item.Hold(pg.Message(err))
		return nil
	case refused || pg.Busy(err) || pg.Is(err, pg.Canceled):
		return nil
	case err != nil:
		return err
	case len(linedUp) > 1:
		item.Reason += "; " + problem.Count(len(linedUp)-1, "partition") + " of its children line up, and go in the same transaction"
	}
	if linedUp != nil {
		return nil
	}
	switch {
	case item.Whole() && p.childrenFirst():
		item.Reason += "; its children do not line up, so their rows are deleted first"
	case item.Whole():
		item.Reason += "; its children do not line up, so its rows are first deleted together with theirs"
	case len(p.downward()) > 0 && !p.Block.ChildFirst:
		item.Reason += "; their children go with them"
	}
	hints, err := p.unindexed(ctx, n, item.Leaf)
	item.Reason = strings.Join(append([]string{item.Reason}, hints...), "; ")
	return err
}

func (p *Policy) guardAll(ctx context.Context, conn *pgx.Conn, set proof.Set) error {
	g, err := p.newGuard(ctx, conn, set)
	if err != nil {
		return err
	}
	return g.check(ctx, conn, set)
}

// childrenFirst reports whether the children of a segment that goes whole may go before it.
func (p *Policy) childrenFirst() bool {
	root := p.nodes[0]
	cyclic := slices.ContainsFunc(p.downward(), func(e *edge) bool { return e.child == root })
	return !cyclic && (root.Mode == change.Detach || root.Mode == change.Drop && !p.conditional())
}

// toDelete leaves out of an item's entities the rows that are to go whole afterwards.
func (p *Policy) toDelete(item *Item, entities proof.Set) proof.Set {
	return subset(entities, func(leaf *catalog.Leaf) bool { return leaf != item.Leaf || !item.Whole() || !p.childrenFirst() })
}
