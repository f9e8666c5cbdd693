package restore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// descendants lists root and every table that refers to it at any depth, parents first. A cycle is cut where it closes.
func descendants(c *schema.Catalog, root *schema.Table) (order []*schema.Table) {
	seen := map[*schema.Table]bool{}
	var visit func(*schema.Table)
	visit = func(parent *schema.Table) {
		seen[parent] = true
		for _, child := range c.Tables {
			if !seen[child] && slices.ContainsFunc(child.References, func(key schema.Reference) bool { return key.To == parent.InSource() }) {
				visit(child)
			}
		}
		order = append(order, parent)
	}
	visit(root)
	slices.Reverse(order)
	return order
}

// refers selects the rows of t that refer to a row that is in the plan.
func (p *planner) refers(t *schema.Table) string {
	conditions := []string{"false"}
	for _, key := range t.References {
		for _, parent := range p.plan.jobs {
			if parent.table.InSource() != key.To {
				continue
			}
			condition := p.Archive.Refers(key.Columns, parent.selected, key.Targets)
			if parent.home && p.request.AsOf == "" { // a live row does not get the children of a retired one that had its key
				var chosen, retired []clickhouse.Selection
				for _, part := range parent.parts {
					chosen = append(chosen, part.selection)
				}
				for _, part := range slices.DeleteFunc(p.parts(parent.table), func(part *Part) bool { return !part.shown }) {
					retired = append(retired, p.selection(parent.table, part, ""))
				}
				condition += fmt.Sprintf(" AND (%s OR NOT %s)", p.Archive.Refers(key.Columns, chosen, key.Targets), p.Archive.Refers(key.Columns, retired, key.Targets))
			}
			conditions = append(conditions, condition)
		}
	}
	return strings.Join(conditions, " OR ")
}

func selfReferences(t *schema.Table) []schema.Reference {
	return slices.DeleteFunc(slices.Clone(t.References), func(key schema.Reference) bool { return key.To != t.InSource() })
}

// addOwnChildren adds the rows of the last job's table that refer to that job's rows, at any depth.
func (p *planner) addOwnChildren(ctx context.Context) error {
	j := p.plan.jobs[len(p.plan.jobs)-1]
	keys := selfReferences(j.table)
	if len(keys) == 0 {
		return nil
	}
	var first string
	for level, filter := j.selected, ""; ; {
		var conditions []string
		for _, key := range keys {
			values, err := p.Archive.Values(ctx, append(slices.Clip(j.selected), level...), key.Targets)
			if err != nil {
				return err
			}
			conditions, first = append(conditions, clickhouse.In(key.Columns, values)), cmp.Or(first, clickhouse.In(key.Targets, values))
		}
		wider := "(" + strings.Join(conditions, " OR ") + ") AND NOT " + first
		if wider == filter {
			return p.add(ctx, j.table, filter)
		}
		filter, level = wider, nil
		for _, part := range p.parts(j.table) {
			level = append(level, p.selection(j.table, part, filter))
		}
	}
}
