package retention

import (
	"context"
	"fmt"
	"maps"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// lineUp returns a leaf with the leaves that hold its children, if those hold nothing else and can go whole. Otherwise it returns nil.
func (p *Policy) lineUp(ctx context.Context, conn *pgx.Conn, leaf *catalog.Leaf) (proof.Set, error) {
	all := proof.Set{leaf: nil}
	for level := maps.Clone(all); len(level) > 0; {
		next := proof.Set{}
		for _, e := range p.downward() {
			parents := e.parent.in(level)
			if len(parents) == 0 {
				continue
			}
			counts, err := e.countTied(ctx, conn, parents, all)
			if err != nil {
				return nil, err
			}
			for child, tied := range counts {
				if _, known := all[child]; known {
					continue
				}
				if goes, err := p.goesWith(ctx, conn, e.child, child, tied); !goes {
					return nil, err
				}
				all[child], next[child] = nil, nil
			}
		}
		level = next
	}
	return all, nil
}

func (e *edge) countTied(ctx context.Context, conn *pgx.Conn, parents, going proof.Set) (map[*catalog.Leaf]int64, error) {
	where, err := e.tied(ctx, conn, parents, going)
	counts := map[*catalog.Leaf]int64{}
	for _, top := range e.child.tops() {
		if err != nil {
			break
		}
		var (
			oid   schema.OID
			count int64
		)
		rows, _ := conn.Query(ctx, "SELECT c.tableoid, count(*) FROM "+top+" c WHERE "+where+" GROUP BY 1", pgx.QueryExecModeExec)
		_, err = pgx.ForEachRow(rows, []any{&oid, &count}, func() error {
			if counts[e.child.leaves[oid]] = count; e.child.leaves[oid] == nil {
				return errNewLeaf
			}
			return nil
		})
	}
	return counts, err
}

// goesWith reports whether a child's leaf has only its tied rows, and is one that the application has done with.
func (p *Policy) goesWith(ctx context.Context, conn *pgx.Conn, n *node, leaf *catalog.Leaf, tied int64) (only bool, err error) {
	if sound := leaf.Problem == nil; !sound || n.whole() == "" || !n.divides(leaf) {
		return false, nil
	}
	if n.spans == nil {
		if n.spans, err = p.spans(ctx, n); err != nil {
			return false, err
		}
	}
	if !n.spans[leaf].past {
		return false, nil
	}
	err = conn.QueryRow(ctx, fmt.Sprintf("SELECT NOT EXISTS (SELECT FROM ONLY %s OFFSET %d)", leaf.Name.SQL(), tied), pgx.QueryExecModeExec).Scan(&only)
	return only, err
}

// stayersError means that a segment cannot go whole after all.
type stayersError struct{ *proof.Refusal }

// survey returns what goes whole with an item, or nil if its children do not line up.
func (p *Policy) survey(ctx context.Context, conn *pgx.Conn, item *Item) (proof.Set, error) {
	n, stay := p.node(item.Leaf.Table), int64(0)
	stays := "(" + n.expired + ") IS NOT TRUE"
	if item.leftover {
		stays = "true"
	}
	if item.leftover || !p.sure(item.span) {
		if err := conn.QueryRow(ctx, "SELECT count(*) FROM "+n.only(item.Leaf)+" WHERE "+stays, pgx.QueryExecModeExec).Scan(&stay); err != nil {
			return nil, err
		}
	}
	if stay > 0 {
		return nil, stayersError{stayers(n, stay)}
	}
	return p.lineUp(ctx, conn, item.Leaf)
}
