// Package retention decides which rows have expired, and removes them with their children, each with a proof.
package retention

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Policy is a table's retention, worked out for one moment.
type Policy struct {
	Table *catalog.Table
	Block *config.Retention
	Clock pg.Clock

	db *pg.DB
	// nodes lists the table and then its children, each before its own unless there is a cycle.
	nodes []*node
	// starts lists those whose rows expire by their own times.
	starts []*node
	// shares means that a row can belong to two entities.
	shares bool
	cutoffs
}

// node is one of the tables that an entity lies in.
type node struct {
	*catalog.Table
	config.Removal
	edges  []*edge
	leaves map[schema.OID]*catalog.Leaf
	// timing is nil for a child whose rows have no time that pgsilt knows of.
	timing *timing
	// spans is read when a child's leaves are first asked whether they line up.
	spans map[*catalog.Leaf]span
	// expired is the condition on a start's rows.
	expired string
}

// edge ties a child's rows to their parent's.
type edge struct {
	parent, child    *node
	columns, targets []string
	period           schema.Period
	// unique means that no child's row can have two parents.
	unique bool
}

// NewPolicy checks a table's retention block against the source. All lists every configured table.
func NewPolicy(ctx context.Context, db *pg.DB, t *catalog.Table, all []*catalog.Table, clock pg.Clock) (*Policy, error) {
	block := t.Config.Retention
	p := &Policy{Table: t, Block: block, Clock: clock, db: db.Owner().Within(block.LockBudget)}
	root, err := p.add(ctx, t, block.Removal, change.Auto, all)
	if err != nil {
		return nil, err
	}
	if p.starts = []*node{root}; block.ChildFirst {
		p.starts = nil
		for _, e := range root.edges {
			if e.child == root || slices.Contains(p.starts, e.child) {
				return nil, p.wrong("`direction: child_first` cannot have a table as its own child, or as a child twice", "remove one of them")
			}
			e.child.By, e.child.Epoch = cmp.Or(e.child.By, root.By), cmp.Or(e.child.Epoch, root.Epoch)
			p.starts = append(p.starts, e.child)
		}
		root.By = ""
	}
	if err := p.readCutoffs(ctx); err != nil {
		return nil, err
	}
	for _, n := range p.nodes {
		if err := p.readTiming(ctx, n); err != nil {
			return nil, err
		}
	}
	for _, n := range p.starts {
		if err := p.setExpired(ctx, n); err != nil {
			return nil, err
		}
	}
	p.spareShared()
	return p, p.checkModes()
}

func (p *Policy) wrong(cause, fix string) error {
	return problem.Usage(fmt.Sprintf("retention on %s: %s", p.Table.Name, cause), fix)
}

// Tables lists the table and its children.
func (p *Policy) Tables() []*catalog.Table {
	tables := make([]*catalog.Table, len(p.nodes))
	for i, n := range p.nodes {
		tables[i] = n.Table
	}
	return tables
}

// add returns a table's node. A table that is named twice has one, which is how a cycle ends.
func (p *Policy) add(ctx context.Context, t *catalog.Table, removal config.Removal, inherited change.Mode, all []*catalog.Table) (*node, error) {
	switch {
	case t.Problem != nil:
		return nil, t.Problem
	case t.Config.Narrowed() && !t.Config.Unarchived && !p.Block.DiscardExcluded:
		return nil, p.wrong("it would destroy the columns of "+t.Name.String()+" that are left out of the archive",
			"archive every column, or accept that with `discard_excluded: true`")
	}
	n := p.node(t)
	if n == nil {
		n = &node{Table: t, Removal: removal, leaves: map[schema.OID]*catalog.Leaf{}}
		n.Mode, p.nodes = cmp.Or(removal.Mode, inherited), append(p.nodes, n)
		for _, leaf := range t.Leaves {
			n.leaves[leaf.OID] = leaf
		}
	}
	for _, c := range removal.Children {
		name, _, err := catalog.Resolve(ctx, p.db, c.Name)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(all, func(t *catalog.Table) bool { return t.Name == name })
		if i < 0 {
			return nil, p.wrong("there is no table "+name.String(), "correct the child's name")
		}
		child, err := p.add(ctx, all[i], c.Removal, n.Mode, all)
		if err != nil {
			return nil, err
		}
		e := &edge{parent: n, child: child}
		if err := p.join(ctx, e, c.Join); err != nil {
			return nil, err
		}
		n.edges = append(n.edges, e)
	}
	return n, nil
}

func (p *Policy) node(t *catalog.Table) *node {
	if i := slices.IndexFunc(p.nodes, func(n *node) bool { return n.Table == t }); i >= 0 {
		return p.nodes[i]
	}
	return nil
}

// owner returns the node that a relation is part of, at any level, or nil.
func (p *Policy) owner(oid schema.OID) *node {
	for _, n := range p.nodes {
		if n.leaves[oid] != nil || n.Root != nil && n.Root.OID == oid {
			return n
		}
	}
	return nil
}

// join fills in an edge's columns, from the config or else from the one foreign key.
func (p *Policy) join(ctx context.Context, e *edge, pairs [][2]string) error {
	for _, pair := range pairs {
		column, err := catalog.Identifier(ctx, p.db, pair[0])
		if err != nil {
			return err
		}
		target, err := catalog.Identifier(ctx, p.db, pair[1])
		if err != nil {
			return err
		}
		e.columns, e.targets = append(e.columns, column), append(e.targets, target)
	}
	for _, key := range e.child.References {
		toLeaf := slices.ContainsFunc(e.parent.Leaves, func(l *catalog.Leaf) bool { return l.Name == key.To })
		switch {
		case pairs != nil || !toLeaf && (e.parent.Root == nil || e.parent.Root.Name != key.To) || e.is(key.Columns, key.Targets):
		case e.columns != nil:
			return p.wrong(fmt.Sprintf("%s has several foreign keys to %s", e.child.Name, e.parent.Name), "say which with `join: {child_column: parent_column}`")
		default:
			e.columns, e.targets, e.period = key.Columns, key.Targets, key.Period
		}
	}
	if e.columns == nil {
		return p.wrong(fmt.Sprintf("%s has no foreign key to %s", e.child.Name, e.parent.Name), "add `join: {child_column: parent_column}`")
	}
	if root := e.parent.Root; root != nil && len(e.parent.tops()) == 1 {
		e.unique = len(root.PrimaryKey) > 0 && !slices.ContainsFunc(root.PrimaryKey, func(num int16) bool {
			return !slices.Contains(e.targets, root.Attribute(num).Name)
		}) || slices.ContainsFunc(e.child.References, func(key schema.Reference) bool {
			return key.To == root.Name && key.Period.Column == "" && e.is(key.Columns, key.Targets)
		})
	}
	_, err := p.describe(ctx, fmt.Sprintf("SELECT FROM %s c, %s p WHERE %s", e.child.sample(), e.parent.sample(), e.on("c", "p")))
	if pg.Refused(err) {
		return p.wrong(fmt.Sprintf("cannot join %s to %s: %s", e.child.Name, e.parent.Name, pg.Message(err)), "write `join: {child_column: parent_column}`")
	}
	return err
}

// is reports whether a foreign key has the edge's pairs of columns.
func (e *edge) is(columns, targets []string) bool {
	for i, column := range columns {
		if j := slices.Index(e.columns, column); j < 0 || e.targets[j] != targets[i] {
			return false
		}
	}
	return len(columns) == len(e.columns)
}

func (p *Policy) checkModes() error {
	root := p.nodes[0]
	plain := root.Root != nil && root.Root.Kind == catalog.Ordinary && root.Config.PartitionNames == nil && len(root.Leaves) == 1
	if plain && (root.Mode == change.Drop || root.Mode == change.Detach) {
		return p.wrong(fmt.Sprintf("`mode: %s` needs partitions, and it has none", root.Mode), "use auto, delete or rebuild")
	}
	for _, n := range p.nodes {
		switch {
		case n.Mode == change.Detach && n.Root == nil:
			return p.wrong("the members of "+n.Name.String()+" have nothing to be detached from", "give it `mode: drop`")
		case n.Storage != nil && n.Mode != change.Rebuild:
			return p.wrong("storage is set by a rebuild, and "+n.Name.String()+" has another mode", "add `mode: rebuild`, or remove storage")
		}
	}
	return nil
}

// whole is how the node's leaves go when they go whole, or "" if they never do.
func (n *node) whole() change.Mode {
	switch n.Mode {
	case change.Detach, change.Truncate:
		return n.Mode
	case change.DeleteRows:
		return ""
	default:
		return change.Drop
	}
}

// sweeps reports whether its leaves are taken out once they are empty.
func (n *node) sweeps() bool { return n.whole() == change.Drop || n.whole() == change.Detach }
