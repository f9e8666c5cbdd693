package retention

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Verdict is what becomes of a partition. The zero value never permits a removal.
type Verdict string

// The verdicts.
const (
	Live      Verdict = "live"
	Empty     Verdict = "empty" // expired, and truncated already
	Due       Verdict = "due"
	Held      Verdict = "held"
	Dropped   Verdict = "dropped"
	Truncated Verdict = "truncated"
)

// Item is one partition in a plan.
type Item struct {
	Table     string `json:"table"`
	Partition string `json:"partition"`
	// Rows is the planner's estimate, or -1, until the archive or a proof has counted them.
	Rows    int64           `json:"rows"`
	Bytes   int64           `json:"bytes"`
	Verdict Verdict         `json:"verdict"`
	Reason  string          `json:"reason"`
	Receipt *change.Receipt `json:"receipt,omitempty"`

	Leaf *catalog.Leaf `json:"-"`
	// End is the time before which all its rows lie, or zero.
	End    time.Time `json:"-"`
	policy *Policy
}

// Hold keeps a partition that is due, and says why.
func (i *Item) Hold(reason string) {
	if i.Verdict == Due {
		i.Verdict, i.Reason = Held, reason
	}
}

// Expiries judges each partition by its bounds alone, oldest first.
func (p *Policy) Expiries(ctx context.Context, db *pg.DB) ([]*Item, error) {
	ends, err := p.ends(ctx, db)
	if err != nil {
		return nil, err
	}
	var items []*Item
	for _, leaf := range p.Table.Leaves {
		item := &Item{Table: p.Table.Name.String(), Partition: leaf.Name.String(), Leaf: leaf, End: ends[leaf], Verdict: Live, policy: p}
		switch end := p.Clock.Format(item.End); {
		case item.End.IsZero():
			item.Reason = "it has no upper bound, so it never expires whole"
		case item.End.After(p.Cutoff):
			item.Reason = fmt.Sprintf("ends %s, due in about %s", end, problem.Count(p.DaysLeft(item), "day"))
		default:
			item.Verdict, item.Reason = Due, fmt.Sprintf("ends %s, by the cutoff %s", end, p.Clock.Format(p.Cutoff))
		}
		items = append(items, item)
	}
	slices.SortStableFunc(items, func(a, b *Item) int {
		if a.End.IsZero() != b.End.IsZero() {
			return b.End.Compare(a.End) // those with no end go last
		}
		return a.End.Compare(b.End)
	})
	return items, p.measure(ctx, db, items)
}

// DaysLeft is about how long a live partition has. Months differ in length.
func (p *Policy) DaysLeft(item *Item) int64 {
	return int64(math.Ceil(float64(item.End.Unix()-p.Cutoff.Unix()) / 86400))
}

// Plan judges each partition, and holds those that something in the source
// keeps from being removed. It changes nothing.
func (p *Policy) Plan(ctx context.Context, db *pg.DB, pipeline string) ([]*Item, error) {
	items, err := p.Expiries(ctx, db)
	if err != nil {
		return nil, err
	}
	holds, err := ledger.Holds(ctx, db, pipeline)
	if err != nil {
		return nil, err
	}
	var due []*catalog.Leaf
	for _, item := range items {
		if item.Leaf.Problem != nil && !p.Table.Mends(item.Leaf) {
			item.Hold(item.Leaf.Problem.Line())
		}
		if until, held := holds[item.Leaf.OID]; held {
			item.Hold("rows were restored into it, and are held until " + p.Clock.Format(until))
		}
		if item.Verdict == Due {
			due = append(due, item.Leaf)
		}
	}
	ties, err := p.Ties(ctx, db, due)
	if err != nil {
		return nil, err
	}
	for _, item := range items {
		if item.Verdict != Due {
			continue
		}
		if obstacle := ties[item.Leaf.OID].Obstacle; obstacle != nil {
			item.Hold(obstacle.Line())
		} else if referrer := ties[item.Leaf.OID].referrer(ctx, db); referrer != "" {
			item.Hold(referrer)
		}
	}
	return items, nil
}

// measure fills in sizes. It waits for no lock: a table that is locked, or about to be, gets its size from the statistics.
func (p *Policy) measure(ctx context.Context, db *pg.DB, items []*Item) error {
	byOID := map[schema.OID]*Item{}
	for _, item := range items {
		byOID[item.Leaf.OID] = item
	}
	var (
		oid          schema.OID
		count, bytes int64
		empty        bool
	)
	rows, _ := db.Query(ctx, `
		SELECT oid, reltuples::int8,
			coalesce(CASE WHEN l.relation IS NULL THEN pg_total_relation_size(oid) END, relpages::int8 * current_setting('block_size')::int),
			coalesce(CASE WHEN l.relation IS NULL THEN pg_relation_size(oid) = 0 END, false)
		FROM pg_class LEFT JOIN (SELECT DISTINCT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock') l ON l.relation = oid
		WHERE oid = ANY ($1)`, slices.Collect(maps.Keys(byOID)))
	_, err := pgx.ForEachRow(rows, []any{&oid, &count, &bytes, &empty}, func() error {
		item := byOID[oid]
		if item.Rows, item.Bytes = count, bytes; empty {
			item.Rows = 0
		}
		if empty && item.Verdict == Due && p.Mode == change.Truncate {
			item.Verdict, item.Reason = Empty, "expired, with nothing left in it"
		}
		return nil
	})
	return err
}
