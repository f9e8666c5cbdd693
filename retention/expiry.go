package retention

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// cutoffs are the start of today less each keep.
type cutoffs struct {
	// cutoff is by keep, or without one by the shortest rule. A partition that ends by it may go whole.
	cutoff time.Time
	// No row from latest on has expired. Every row before oldest has, unless where or the lack of keep spares it.
	latest, oldest time.Time
	rules          []time.Time
}

func (p *Policy) readCutoffs(ctx context.Context) error {
	var keeps []string
	for _, rule := range p.Block.Rules {
		keeps = append(keeps, rule.Keep)
	}
	if p.Block.Keep != "" {
		keeps = append(keeps, p.Block.Keep)
	}
	var all []time.Time
	err := p.db.QueryRow(ctx, `
		SELECT array_agg(greatest(date_trunc('day', $1::timestamptz AT TIME ZONE $2) - keep::interval, '0002-01-01') AT TIME ZONE $2 ORDER BY n)
		FROM unnest($3::text[]) WITH ORDINALITY u(keep, n)`, p.Clock.Now, p.Clock.Zone.String(), keeps).Scan(&all)
	if pg.Refused(err) {
		return p.wrong("keep: "+pg.Message(err), "write an interval such as 90 days or 1 year 6 months")
	}
	if err != nil {
		return err
	}
	p.rules, p.latest, p.oldest = all[:len(p.Block.Rules)], slices.MaxFunc(all, time.Time.Compare), slices.MinFunc(all, time.Time.Compare)
	if p.cutoff = p.latest; p.Block.Keep != "" {
		p.cutoff = all[len(all)-1]
	}
	return nil
}

// conditional reports whether more than its time decides if a row has expired.
func (p *Policy) conditional() bool { return p.Block.Where != "" || p.Block.Rules != nil }

// timing is how a table's rows get their time.
type timing struct {
	sql string
	// column is set if sql is a plain column.
	column string
	kind   uint32 // the OID of date, timestamp, timestamptz or, for any integer, int8
	epoch  time.Duration
}

// literal is a time in the timing's own type, so that indexes and constraints apply to it.
func (t *timing) literal(at time.Time, zone *time.Location) string {
	local := at.In(zone)
	switch t.kind {
	case pgtype.DateOID: // a day has expired once its start has
		return "date '" + local.Add(-time.Microsecond).AddDate(0, 0, 1).Format(time.DateOnly) + "'"
	case pgtype.TimestampOID:
		return "timestamp '" + local.Format("2006-01-02 15:04:05.999999") + "'"
	case pgtype.TimestamptzOID:
		return "timestamptz '" + at.UTC().Format("2006-01-02 15:04:05.999999") + "+00'"
	}
	perSecond := int64(time.Second / t.epoch)
	return fmt.Sprintf("'%d'::int8", max(min(at.Unix(), math.MaxInt64/perSecond), math.MinInt64/perSecond)*perSecond)
}

// TimeKeys lists the time columns by which any level is partitioned, the root's first.
func TimeKeys(t *catalog.Table) []string { return rangeKeys(t, "date", "timestamp", "timestamptz") }

func rangeKeys(t *catalog.Table, types ...string) (keys []string) {
	for _, leaf := range append([]*catalog.Leaf{t.Root}, t.Leaves...) {
		if leaf == nil {
			continue
		}
		for r := leaf.Relation; r != nil; r = r.Parent {
			if a := r.Attribute(r.RangeKey); a != nil && !slices.Contains(keys, a.Name) && slices.Contains(types, a.Type.Name) {
				keys = append(keys, a.Name)
			}
		}
	}
	return keys
}

// defaultBy is the table's range partition key, or "".
func (p *Policy) defaultBy(ctx context.Context, n *node) (by string, err error) {
	if keys := TimeKeys(n.Table); len(keys) > 0 {
		return schema.Quote(keys[0]), nil
	}
	if n.Root == nil {
		return "", nil
	}
	err = p.db.QueryRow(ctx, `
		SELECT coalesce((SELECT coalesce(quote_ident(attname), pg_get_expr(partexprs, partrelid))
			FROM pg_partitioned_table LEFT JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
			WHERE partrelid = $1 AND partstrat = 'r'), '')`, n.Root.OID).Scan(&by)
	return by, err
}

func (p *Policy) readTiming(ctx context.Context, n *node) (err error) {
	needed, by := n.By != "" || slices.Contains(p.starts, n), n.By
	wrong := func(cause, fix string) error {
		if !needed {
			return nil
		}
		return p.wrong(cause, fix)
	}
	if by == "" {
		if by, err = p.defaultBy(ctx, n); by == "" && !needed { // a child often has its parent's time column
			by = p.nodes[0].By
		}
		if by == "" {
			return cmp.Or(err, wrong(n.Name.String()+" is not partitioned by range, so nothing says when its rows expire", "add `by:` with its time column"))
		}
	}
	t := &timing{sql: "(" + by + "\n)", epoch: cmp.Or(n.Epoch, time.Second)}
	fields, err := p.describe(ctx, "SELECT "+t.sql+" FROM "+n.sample()+" "+n.alias())
	if pg.Refused(err) {
		return wrong("by: "+pg.Message(err), "name a column of "+n.Name.String()+", or write an expression as in SQL")
	}
	if err != nil {
		return err
	}
	if t.column, err = catalog.Identifier(ctx, p.db, by); err != nil && !problem.Is(err) {
		return err
	}
	switch t.kind = fields[0].DataTypeOID; {
	case slices.Contains([]uint32{pgtype.DateOID, pgtype.TimestampOID, pgtype.TimestamptzOID}, t.kind):
	case t.kind != pgtype.Int4OID && t.kind != pgtype.Int8OID:
		return wrong(by+" is not a date, a timestamp or an integer", "set `by:` to one that is")
	case n.By == "" && n.Epoch == 0: // ids, taken for times, would all have expired
		return wrong(n.Name.String()+" is partitioned by the integer "+by+", which need not be a time",
			"if it counts from 1970, add `epoch: seconds` or `epoch: milliseconds`; otherwise set `by:` to its time column")
	default:
		if t.kind = pgtype.Int8OID; n.Epoch == 0 {
			if odd, err := p.notSeconds(ctx, n, t); odd != "" || err != nil {
				return cmp.Or(err, wrong(fmt.Sprintf("%s has values such as %s, which do not look like seconds since 1970", by, odd),
					"say what it counts with `epoch:`, or turn it into a time in `by:`, as to_date(day::text, 'YYYYMMDD') does"))
			}
		}
	}
	n.timing = t
	return nil
}

// notSeconds returns one of the values, if some rows all lie before 1974 or after the year 5000 when they are read as seconds.
func (p *Policy) notSeconds(ctx context.Context, n *node, t *timing) (odd string, err error) {
	var selects []string
	for _, top := range n.tops() {
		selects = append(selects, "SELECT "+t.sql+" FROM "+top+" "+n.alias())
	}
	err = p.look(ctx, 0, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, "SELECT CASE WHEN max(v) < 126230400 OR min(v) > 1e11 THEN max(v)::text ELSE '' END FROM ("+
			strings.Join(selects, " UNION ALL ")+" LIMIT 1000) u(v) ", pgx.QueryExecModeExec).Scan(&odd)
	})
	return odd, err
}

// setExpired writes the condition for a start's rows. A NULL time, or a NULL cutoff, satisfies no comparison.
func (p *Policy) setExpired(ctx context.Context, n *node) error {
	root, at := p.nodes[0], func(t time.Time) string { return n.timing.literal(t, p.Clock.Zone) }
	if n.expired = n.timing.sql + " < " + at(p.latest); !p.conditional() {
		return nil
	}
	check := func(what, condition string) error {
		_, err := p.describe(ctx, fmt.Sprintf("SELECT FROM %s %s WHERE CASE WHEN %s\nTHEN true END AND (%[3]s\n)", root.sample(), root.alias(), condition))
		if pg.Refused(err) {
			return p.wrong(what+": "+pg.Message(err), "write a condition on "+root.Name.String()+" as in SQL")
		}
		return err
	}
	matched := []string{"NULL"} // least skips NULLs, and the earliest cutoff is the longest life
	for i, rule := range p.Block.Rules {
		if err := check("rule "+rule.Name, rule.Where); err != nil {
			return err
		}
		matched = append(matched, fmt.Sprintf("CASE WHEN (%s\n) THEN %s END", rule.Where, at(p.rules[i])))
	}
	cutoff := "least(" + strings.Join(matched, ", ") + ")"
	switch {
	case p.Block.Rules == nil:
		cutoff = at(p.cutoff)
	case p.Block.Keep != "":
		cutoff = "coalesce(" + cutoff + ", " + at(p.cutoff) + ")"
	}
	if where := p.Block.Where; where != "" {
		if err := check("where", where); err != nil {
			return err
		}
		cutoff = fmt.Sprintf("CASE WHEN (%s\n) THEN %s END", where, cutoff)
	}
	if n != root { // the conditions are about the parent
		e, byParent := root.edges[slices.Index(p.starts, n)], []string{}
		for _, top := range root.tops() {
			byParent = append(byParent, fmt.Sprintf("SELECT %s FROM %s %s WHERE %s", cutoff, top, root.alias(), e.on(n.alias(), root.alias())))
		}
		cutoff = "(SELECT CASE count(*) WHEN count(v) THEN min(v) END FROM (" + strings.Join(byParent, " UNION ALL ") + ") _parents(v))"
	}
	n.expired += " AND " + n.timing.sql + " < " + cutoff
	return nil
}

// describe has the server check a statement, and returns its columns.
func (p *Policy) describe(ctx context.Context, sql string) (fields []pgconn.FieldDescription, err error) {
	err = p.look(ctx, 0, func(ctx context.Context, conn *pgx.Conn) error {
		description, err := conn.PgConn().Prepare(ctx, "", sql, nil)
		if err == nil {
			fields = description.Fields
		}
		return err
	})
	return fields, err
}

// settings makes the user's SQL read times in the config's zone.
func (p *Policy) settings() string {
	return "SET LOCAL timezone = " + pg.Literal(p.Clock.Zone.String())
}

// look reads the source. A limit that is not zero ends each statement with pg.Canceled.
func (p *Policy) look(ctx context.Context, limit time.Duration, work pg.Reading) error {
	return pg.Persist(ctx, min(p.Block.Retries, 3), p.Table.Name.String(), func() error {
		err := p.db.Read(ctx, func(ctx context.Context, conn *pgx.Conn) error {
			if _, err := conn.Exec(ctx, fmt.Sprint(p.settings(), "; SET LOCAL statement_timeout = ", limit.Milliseconds())); err != nil {
				return err
			}
			return work(ctx, conn)
		})
		return busyIfLocked(err)
	})
}

func busyIfLocked(err error) error {
	if pg.Is(err, pg.LockNotAvailable) {
		return &pg.BusyError{Reason: "another session has one of its tables locked"}
	}
	return err
}
