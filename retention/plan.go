package retention

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// items lists a node's leaves, oldest first, with their sizes.
func (p *Policy) items(ctx context.Context, n *node) ([]*Item, error) {
	spans, err := p.spans(ctx, n)
	if err != nil {
		return nil, err
	}
	items := make([]*Item, len(n.Leaves))
	for i, leaf := range n.Leaves {
		items[i] = &Item{Table: n.Name.String(), Partition: leaf.Name.String(), Leaf: leaf, span: spans[leaf], Verdict: Live}
	}
	slices.SortStableFunc(items, func(a, b *Item) int {
		if a.span.end.IsZero() != b.span.end.IsZero() {
			return b.span.end.Compare(a.span.end) // those with no end go last
		}
		return a.span.end.Compare(b.span.end)
	})
	return items, p.measure(ctx, items)
}

// measure fills in sizes. It waits for no lock: a table that is locked, or about to be, gets its size from the statistics.
func (p *Policy) measure(ctx context.Context, items []*Item) error {
	byOID := map[schema.OID]*Item{}
	for _, item := range items {
		byOID[item.Leaf.OID] = item
	}
	var (
		oid          schema.OID
		count, bytes int64
	)
	rows, _ := p.db.Query(ctx, `
		SELECT oid, CASE WHEN l.relation IS NULL AND pg_relation_size(oid) = 0 THEN 0 ELSE coalesce(nullif(reltuples::int8, 0), -1) END,
			coalesce(CASE WHEN l.relation IS NULL THEN pg_total_relation_size(oid) END, relpages::int8 * current_setting('block_size')::int)
		FROM pg_class LEFT JOIN (SELECT DISTINCT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock') l ON l.relation = oid
		WHERE oid = ANY ($1)`, slices.Collect(maps.Keys(byOID)))
	_, err := pgx.ForEachRow(rows, []any{&oid, &count, &bytes}, func() error {
		byOID[oid].Rows, byOID[oid].Bytes = count, bytes
		return nil
	})
	return err
}

// NextExpiry says, from bounds alone, when the next segment expires.
func (p *Policy) NextExpiry(ctx context.Context) (string, error) {
	items, err := p.items(ctx, p.starts[0])
	due := 0
	for _, item := range items {
		switch {
		case item.span.past && (item.Rows != 0 || p.starts[0].sweeps()):
			due++
		case !item.span.past && due == 0 && !item.span.end.IsZero():
			return fmt.Sprintf("%s in about %s", item.Leaf.Name.Table, p.timeLeft(item)), err
		case !item.span.bounded && len(items) == 1:
			return "rows before " + p.Clock.Format(p.latest), err
		}
	}
	if due == 0 {
		return "none", err
	}
	return problem.Count(due, "partition") + " due now", err
}

// timeLeft is about how long a live partition has. Months differ in length.
func (p *Policy) timeLeft(item *Item) string {
	return problem.Count(int64(math.Ceil(float64(item.span.end.Unix()-p.cutoff.Unix())/86400)), "day")
}

// Plan judges each segment, and holds those that something in the source keeps from being removed. It changes nothing.
func (p *Policy) Plan(ctx context.Context, pipeline string) (items []*Item, err error) {
	for _, n := range p.starts {
		more, err := p.items(ctx, n)
		for i := 0; i < len(more) && err == nil; i++ {
			err = p.judge(ctx, n, more[i])
		}
		if items = append(items, more...); err != nil {
			return nil, err
		}
	}
	leftovers, err := p.leftovers(ctx)
	if err != nil {
		return nil, err
	}
	for _, leftover := range leftovers {
		if i := slices.IndexFunc(items, func(item *Item) bool { return item.Leaf == leftover.Leaf }); i < 0 {
			items = append(items, leftover)
		} else if items[i].Verdict != Due {
			items[i] = leftover
		}
	}
	return items, p.foresee(ctx, pipeline, items)
}

// judge chooses the cheapest means that the mode allows.
func (p *Policy) judge(ctx context.Context, n *node, item *Item) error {
	s, cutoff := item.span, p.Clock.Format(p.cutoff)
	ends := "ends before the cutoff " + cutoff
	if !s.end.IsZero() {
		ends = fmt.Sprintf("ends %s, by the cutoff %s", p.Clock.Format(s.end), cutoff)
	}
	deletes := n.Mode == change.Auto || n.Mode == change.Rebuild || n.Mode == change.DeleteRows || p.Block.ChildFirst
	exact := deletes && (n.Mode != change.Auto || p.conditional())
	goesWhole := n.whole() != "" && !p.Block.ChildFirst && (s.past && n.divides(item.Leaf) || !s.bounded && n.Mode == change.Truncate)
	switch {
	case s.future && s.certain, s.bounded && !s.past && !exact:
		switch item.Reason = "has not ended by the cutoff " + cutoff; {
		case !s.end.IsZero():
			item.Reason = fmt.Sprintf("ends %s, due in about %s", p.Clock.Format(s.end), p.timeLeft(item))
		case s.certain:
			item.Reason = "it has no upper bound, so it never expires whole"
		}
		if !s.future {
			item.Reason += "; its older rows wait for it, unless the mode is delete"
		}
		return nil
	case !goesWhole && !deletes:
		item.Reason = fmt.Sprintf("it has no upper bound, so it never expires whole, and mode %s deletes no rows", n.Mode)
		return nil
	case goesWhole && n.Mode == change.Truncate && item.Rows == 0:
		item.Verdict, item.Reason = Empty, "has nothing left in it"
		return nil
	case goesWhole && p.sure(s):
		item.due(n.whole(), ends)
		return nil
	}
	counted, err := p.count(ctx, n, item)
	switch {
	case pg.Busy(err) || pg.Refused(err):
		item.Verdict, item.Reason = Held, "cannot count its expired rows: "+pg.Message(err)
	case err != nil:
		return err
	case goesWhole && s.past && !counted:
		item.due(n.whole(), ends+"; if some rows turn out to stay, it does not go whole")
	case goesWhole && item.Expired == item.Rows && (s.past || item.Rows > 0):
		item.due(n.whole(), map[bool]string{true: ends + ", and all", false: "all"}[s.past]+" its rows have expired")
	case item.Expired == 0 && counted:
		item.Reason = "has no expired rows"
	case deletes:
		p.byRows(n, item, counted)
	case s.past:
		item.Verdict, item.Reason = Held, stayers(n, item.Rows-item.Expired).Reason
	default:
		item.Reason = "not all its rows have expired, and mode truncate deletes no rows"
	}
	return nil
}

// sure reports whether the bounds alone show that all of a leaf's rows have expired.
func (p *Policy) sure(s span) bool {
	return s.dead && s.certain && p.Block.Where == "" && p.Block.Keep != "" && !p.shares
}

func stayers(n *node, count int64) *proof.Refusal {
	return &proof.Refusal{Reason: fmt.Sprintf("%s of it must stay, and mode %s removes only whole segments; use auto, delete or rebuild",
		problem.Count(count, "row"), n.Mode)}
}

func (p *Policy) byRows(n *node, item *Item, counted bool) {
	action, why := change.DeleteRows, "it has no bounds in time"
	switch {
	case n.Mode == change.Rebuild:
		action, why = n.Mode, "the mode is rebuild, which locks it for as long as rewriting the others takes"
	case n.Mode == change.DeleteRows:
		why = "the mode is delete"
	case p.Block.ChildFirst:
		why = "each parent goes with its last child"
	case !n.divides(item.Leaf):
		why = "it is a plain table"
	case item.Leaf.Bound == "DEFAULT":
		why = "it is the default partition"
	case item.span.bounded:
		why = "the others must stay"
	}
	item.due(action, fmt.Sprintf("%s%s of its rows expired, and %s", map[bool]string{false: "about "}[counted], humanize.Comma(item.Expired), why))
}

// planLimit is how long a plan lets one query take. Then it makes do with an estimate.
const planLimit = 2 * time.Second

// count sets a leaf's rows and expired rows, and reports whether it counted them.
func (p *Policy) count(ctx context.Context, n *node, item *Item) (bool, error) {
	if item.Rows == 0 {
		return true, nil
	}
	from := " FROM " + n.only(item.Leaf)
	err := p.look(ctx, planLimit, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, "SELECT count(*), count(*) FILTER (WHERE "+n.expired+")"+from, pgx.QueryExecModeExec).Scan(&item.Rows, &item.Expired)
	})
	if !pg.Is(err, pg.Canceled) {
		return true, err
	}
	return false, p.look(ctx, 0, func(ctx context.Context, conn *pgx.Conn) error {
		var plans [1]struct {
			Plan struct {
				Rows int64 `json:"Plan Rows"`
			}
		}
		err := conn.QueryRow(ctx, "EXPLAIN (FORMAT json) SELECT"+from+" WHERE "+n.expired, pgx.QueryExecModeExec).Scan(&plans)
		item.Expired = plans[0].Plan.Rows
		return err
	})
}

// leftovers lists the children's partitions that are empty and past the cutoff, and the rebuilds that are still to do.
func (p *Policy) leftovers(ctx context.Context) (found []*Item, err error) {
	pending, err := ledger.Rebuilds(ctx, p.db)
	for _, n := range slices.Backward(p.nodes) {
		sweeps := (n != p.nodes[0] || p.Block.ChildFirst) && n.sweeps()
		if err != nil || !sweeps && n.Mode != change.Rebuild {
			continue
		}
		var items []*Item
		items, err = p.items(ctx, n)
		for _, item := range items {
			empty := false
			if sweeps && item.span.past && n.divides(item.Leaf) && err == nil {
				empty, err = p.isEmpty(ctx, item.Leaf)
			}
			switch item.leftover = true; {
			case empty:
				item.Rows = 0
				item.due(n.whole(), "it ends by the cutoff, and all its rows have gone")
			case n.Mode == change.Rebuild && slices.Contains(pending, item.Leaf.OID):
				item.due(change.Rebuild, "its expired rows are gone, and their space is still to be returned")
			default:
				continue
			}
			found = append(found, item)
		}
	}
	return found, err
}

func (p *Policy) isEmpty(ctx context.Context, leaf *catalog.Leaf) (empty bool, err error) {
	err = p.look(ctx, 0, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, "SELECT NOT EXISTS (SELECT FROM ONLY "+leaf.Name.SQL()+")", pgx.QueryExecModeExec).Scan(&empty)
	})
	if pg.Busy(err) || pg.Refused(err) { // it is gone, or is left for another run
		return false, nil
	}
	return empty, err
}
