package retention

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// span is where a leaf's period lies among the cutoffs.
type span struct {
	// end is the time before which its rows lie, or zero if that is not known.
	end time.Time
	// bounded: it is for a period, not for all times. certain: PostgreSQL sees to that, and lets in no NULL.
	bounded, certain bool
	// future: it starts at or after the latest cutoff. past: it ends by the main one. dead: by the oldest.
	future, past, dead bool
}

func (p *Policy) between(start, end time.Time, certain bool) span {
	ends := func(cutoff time.Time) bool { return !end.IsZero() && !end.After(cutoff) }
	return span{
		end: end, bounded: !start.IsZero() || !end.IsZero(), certain: certain,
		future: !start.IsZero() && !start.Before(p.latest), past: ends(p.cutoff), dead: ends(p.oldest),
	}
}

// spans places each of the node's leaves. Only the catalog's bounds are taken on trust; a name, a constraint or
// a user's function only says where to look, and then the rows decide.
func (p *Policy) spans(ctx context.Context, n *node) (map[*catalog.Leaf]span, error) {
	spans := map[*catalog.Leaf]span{}
	if p.Block.Bounds != "" && n == p.nodes[0] {
		return spans, p.spansByFunction(ctx, n, spans)
	}
	if err := p.spansByBounds(ctx, n, spans); err != nil {
		return nil, err
	}
	for _, leaf := range n.Leaves {
		if _, known := spans[leaf]; known {
			continue
		}
		if mask := n.Config.PartitionNames; mask != nil && mask.Pattern.MatchString(top(leaf).Name.Table) {
			start, end := mask.Period(top(leaf).Name.Table, p.Clock.Zone)
			spans[leaf] = p.between(start, end, false)
		} else if n.timing != nil && n.divides(leaf) {
			var err error
			if spans[leaf], err = p.spanByConstraints(ctx, n, leaf); err != nil {
				return nil, err
			}
		}
	}
	return spans, nil
}

// divides reports whether a leaf is a part of the table, rather than the table itself.
func (n *node) divides(leaf *catalog.Leaf) bool { return n.Root == nil || leaf.OID != n.Root.OID }

func top(leaf *catalog.Leaf) *catalog.Relation {
	r := leaf.Relation
	for r.Parent != nil {
		r = r.Parent
	}
	return r
}

// rangeBound matches a bound as pg_get_expr prints it. MINVALUE and MAXVALUE leave their group empty.
var rangeBound = regexp.MustCompile(`^FOR VALUES FROM \((?:MINVALUE|'?([^']+)'?)\) TO \((?:MAXVALUE|'?([^']+)'?)\)$`)

func (p *Policy) spansByBounds(ctx context.Context, n *node, spans map[*catalog.Leaf]span) error {
	if n.timing == nil {
		return nil
	}
	var (
		leaves      []int
		lows, highs []string
	)
	for i, leaf := range n.Leaves {
		for r := leaf.Relation; r.Parent != nil; r = r.Parent {
			if key := r.Parent.Attribute(r.Parent.RangeKey); key != nil && key.Name == n.timing.column {
				if match := rangeBound.FindStringSubmatch(r.Bound); match != nil {
					leaves, lows, highs = append(leaves, i), append(lows, match[1]), append(highs, match[2])
				}
				spans[leaf] = span{}
			}
		}
	}
	toTime := "%s::timestamptz"
	if n.timing.kind == pgtype.Int8OID {
		toTime = fmt.Sprintf("to_timestamp(greatest(least(ceil(%%s::numeric / %d), 1e11), -1e10))", time.Second/n.timing.epoch)
	}
	read := func(bound string) string {
		return fmt.Sprintf("CASE WHEN %s !~ '^$|infinity' THEN "+toTime+" END", bound, bound)
	}
	return p.readSpans(ctx, n, spans, true, `SELECT leaf, max(`+read("low")+`), min(`+read("high")+`)
		FROM unnest($1::int[], $2::text[], $3::text[]) u(leaf, low, high) GROUP BY leaf`, leaves, lows, highs)
}

func (p *Policy) spansByFunction(ctx context.Context, n *node, spans map[*catalog.Leaf]span) error {
	name, err := catalog.Identifiers(ctx, p.db, p.Block.Bounds, 2)
	if err != nil {
		return err
	}
	var oids []schema.OID
	for _, leaf := range n.Leaves {
		oids = append(oids, leaf.OID)
	}
	err = p.readSpans(ctx, n, spans, false, `
		SELECT n - 1, nullif(lower(r)::timestamptz, '-infinity'),
			nullif(upper(r)::timestamptz, 'infinity') + CASE WHEN upper_inc(r) THEN interval '1 us' ELSE '0' END
		FROM unnest($1::oid[]) WITH ORDINALITY u(leaf, n), `+pgx.Identifier(name).Sanitize()+`(leaf::regclass) r`, oids)
	if pg.Refused(err) {
		return p.wrong("bounds: "+pg.Message(err), "name a function that takes a regclass and returns a tstzrange, a tsrange or a daterange")
	}
	return err
}

// readSpans runs a query that gives a leaf's index, its start and its end.
func (p *Policy) readSpans(ctx context.Context, n *node, spans map[*catalog.Leaf]span, certain bool, sql string, args ...any) error {
	return p.look(ctx, 0, func(ctx context.Context, conn *pgx.Conn) error {
		var (
			i          int
			start, end pgtype.Timestamptz
		)
		rows, _ := conn.Query(ctx, sql, args...)
		_, err := pgx.ForEachRow(rows, []any{&i, &start, &end}, func() error {
			if n.timing != nil && n.timing.kind == pgtype.Int8OID && n.Epoch == 0 && start.Time.Year() > 5000 {
				return p.wrong("the bounds of "+n.Leaves[i].Name.String()+" are too large for seconds since 1970", "set `epoch:` to their unit")
			}
			spans[n.Leaves[i]] = p.between(start.Time, end.Time, certain)
			return nil
		})
		return err
	})
}

// spanByConstraints asks the planner what the leaf's constraints rule out. That
// covers inheritance, lists, and partitioning by an expression or by several columns.
func (p *Policy) spanByConstraints(ctx context.Context, n *node, leaf *catalog.Leaf) (s span, err error) {
	err = p.look(ctx, 0, func(ctx context.Context, conn *pgx.Conn) (err error) {
		never := func(comparison string, at time.Time) bool {
			var results []*pgconn.Result
			if err == nil {
				results, err = conn.PgConn().Exec(ctx, fmt.Sprintf("SET LOCAL constraint_exclusion = on; EXPLAIN SELECT FROM %s WHERE %s %s %s",
					n.only(leaf), n.timing.sql, comparison, n.timing.literal(at, p.Clock.Zone))).ReadAll()
			}
			return err == nil && slices.ContainsFunc(results[1].Rows, func(row [][]byte) bool { return bytes.Contains(row[0], []byte("One-Time Filter: false")) })
		}
		if s.bounded = never(">=", p.Clock.Now.AddDate(200, 0, 0)); s.bounded {
			s.past = never(">=", p.cutoff)
			s.future = !s.past && never("<", p.latest)
		}
		return err
	})
	if pg.Refused(err) { // the plan will say why it cannot be read
		return span{}, nil
	}
	return s, err
}
