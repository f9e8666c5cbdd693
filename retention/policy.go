// Package retention decides which partitions have expired and removes them, each with a proof.
package retention

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
)

// Policy is a table's retention, worked out for one moment.
type Policy struct {
	Table *catalog.Table
	Clock pg.Clock
	Mode  string
	// Column is the time column, and Cutoff the start of today less keep.
	Column string
	Cutoff time.Time
	zoned  bool // the column has a time zone
}

// NewPolicy checks a table's retention block against the table.
func NewPolicy(ctx context.Context, db *pg.DB, t *catalog.Table, clock pg.Clock) (p *Policy, err error) {
	block, root := t.Config.Retention, t.Root
	p = &Policy{Table: t, Clock: clock, Mode: change.Drop}
	if block.Truncate {
		p.Mode = change.Truncate
	}
	if root == nil || root.Kind != catalog.Partitioned {
		return nil, problem.Usage(fmt.Sprintf("retention on %s cannot be handled yet: it is not a partitioned table", t.Name),
			"remove its retention block to only mirror it, or partition it by range on a time column")
	}
	keys := RangeKeys(t)
	switch {
	case block.By != "":
		if p.Column, err = catalog.Identifier(ctx, db, block.By); err != nil && !problem.Is(err) {
			return nil, err
		}
	case len(keys) > 0:
		p.Column = keys[0]
	}
	if !slices.Contains(keys, p.Column) {
		fix := "remove its retention block to only mirror it"
		if len(keys) > 0 {
			fix = "set `by: " + keys[0] + "`"
		}
		return nil, problem.Usage(fmt.Sprintf("retention on %s cannot be handled yet: it is not partitioned by range on %s",
			t.Name, cmp.Or(block.By, "one column of type date, timestamp or timestamptz")), fix)
	}
	p.zoned = root.Named(p.Column).Type.Name == "timestamptz"
	err = db.QueryRow(ctx, `SELECT (date_trunc('day', $1::timestamptz AT TIME ZONE $2) - $3::text::interval) AT TIME ZONE $2`,
		clock.Now, clock.Zone.String(), block.Keep).Scan(&p.Cutoff)
	if pg.Refused(err) {
		return nil, problem.Usage(fmt.Sprintf("keep on %s: %s", t.Name, pg.Message(err)), "write an interval such as 90 days or 1 year 6 months")
	}
	return p, err
}

// RangeKeys lists the time columns by which any level is partitioned, the root's first.
func RangeKeys(t *catalog.Table) (keys []string) {
	for _, leaf := range append([]*catalog.Leaf{t.Root}, t.Leaves...) {
		for r := leaf.Relation; r != nil; r = r.Parent {
			if a := r.Attribute(r.RangeKey); a != nil && !slices.Contains(keys, a.Name) &&
				slices.Contains([]string{"date", "timestamp", "timestamptz"}, a.Type.Name) {
				keys = append(keys, a.Name)
			}
		}
	}
	return keys
}

// upperBound matches the end of a bound as pg_get_expr prints it. MAXVALUE and DEFAULT do not match.
var upperBound = regexp.MustCompile(`\) TO \('([^']+)'\)$`)

// ends returns, for each leaf that has one, the time before which all its rows
// lie. Only the catalog's bounds decide, never a name or the usual interval.
func (p *Policy) ends(ctx context.Context, db *pg.DB) (map[*catalog.Leaf]time.Time, error) {
	var (
		leaves []int
		bounds []string
	)
	for i, leaf := range p.Table.Leaves {
		for r := leaf.Relation; r.Parent != nil; r = r.Parent {
			key, match := r.Parent.Attribute(r.Parent.RangeKey), upperBound.FindStringSubmatch(r.Bound)
			if key != nil && key.Name == p.Column && match != nil {
				leaves, bounds = append(leaves, i), append(bounds, match[1])
			}
		}
	}
	var (
		i   int
		end time.Time
	)
	ends := map[*catalog.Leaf]time.Time{}
	rows, _ := db.Query(ctx, `
		SELECT leaf, min(CASE WHEN $3 THEN bound::timestamptz ELSE bound::timestamp AT TIME ZONE $4 END)
		FROM unnest($1::int[], $2::text[]) u(leaf, bound) WHERE bound NOT LIKE '%infinity' GROUP BY leaf`,
		leaves, bounds, p.zoned, p.Clock.Zone.String())
	_, err := pgx.ForEachRow(rows, []any{&i, &end}, func() error {
		ends[p.Table.Leaves[i]] = end
		return nil
	})
	return ends, err
}
