package retention

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
)

// sampleBytes is about how much of a table Share reads.
const sampleBytes = 4 << 20

// Share is about what part of one of the policy's tables a plan removes, from 0 to 1.
func (p *Policy) Share(ctx context.Context, t *catalog.Table, plan []*Item) (float64, error) {
	n := p.node(t)
	if !slices.Contains(p.starts, n) {
		return p.sampleShare(ctx, n)
	}
	var going, all int64
	for _, item := range plan {
		if item.Leaf.Table != t {
			continue
		}
		all += max(item.Rows, item.Expired, 0)
		if item.Verdict == Due {
			going += max(item.Expired, 0)
		}
	}
	return float64(going) / float64(max(all, 1)), nil
}

// sampleShare tries a sample of the rows of a table that loses them with another's.
func (p *Policy) sampleShare(ctx context.Context, n *node) (float64, error) {
	items, err := p.items(ctx, n)
	if err != nil {
		return 0, err
	}
	var bytes, going, all int64
	for _, item := range items {
		bytes += item.Bytes
	}
	percent := min(100*sampleBytes/float64(max(bytes, 1)), 100)
	err = p.look(ctx, 0, func(ctx context.Context, conn *pgx.Conn) error {
		for _, top := range n.tops() {
			var sampled, expired int64
			sql := fmt.Sprintf("SELECT count(*), count(*) FILTER (WHERE %s) FROM %s _sampled TABLESAMPLE SYSTEM (%g) REPEATABLE (1)", p.follows(n, "_sampled"), top, percent)
			if err := conn.QueryRow(ctx, sql, pgx.QueryExecModeExec).Scan(&sampled, &expired); err != nil {
				return err
			}
			all, going = all+sampled, going+expired
		}
		return nil
	})
	return float64(going) / float64(max(all, 1)), err
}

// follows is true of a node's rows, under an alias, that go because rows of another table have expired.
func (p *Policy) follows(n *node, alias string) string {
	expired, staying := []string{"false"}, []string{"false"}
	if n == p.nodes[0] { // with child_first, a parent goes with its last child
		for _, e := range n.edges {
			tied := e.on(e.child.alias(), alias) + " AND (" + e.child.expired + ")"
			expired = append(expired, e.child.has(e.child.alias(), tied))
			staying = append(staying, e.child.has(e.child.alias(), tied+" IS NOT TRUE"))
		}
	}
	for _, e := range p.downward() {
		if e.child == n {
			expired = append(expired, p.hasParent(e, alias, "", []*edge{e}))
		}
	}
	return fmt.Sprintf("(%s) AND NOT (%s)", strings.Join(expired, " OR "), strings.Join(staying, " OR "))
}
