package retention

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// This file follows the edges from some rows to all that belongs with them. In
// its sets, a leaf with no ids stands for all its rows.

// alias is the table's own name, so that the user's SQL can use it for any leaf.
func (n *node) alias() string { return schema.Quote(n.Name.Table) }

func (n *node) only(leaf *catalog.Leaf) string { return "ONLY " + leaf.Name.SQL() + " " + n.alias() }

// sample is a relation that has the table's columns.
func (n *node) sample() string {
	if n.Root != nil {
		return "ONLY " + n.Root.Name.SQL()
	}
	return "ONLY " + n.Leaves[0].Name.SQL()
}

// tops lists the relations through which each of the table's rows is read once.
func (n *node) tops() (tops []string) {
	if n.Root != nil && n.Root.Kind == catalog.Partitioned && n.Config.PartitionNames == nil {
		return []string{n.Root.Name.SQL()}
	}
	for _, leaf := range n.Leaves {
		tops = append(tops, "ONLY "+leaf.Name.SQL())
	}
	return tops
}

func qualified(alias string, columns []string) string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = alias + "." + schema.Quote(column)
	}
	return strings.Join(names, ", ")
}

// on is the edge's join condition.
func (e *edge) on(child, parent string) string {
	return joined(child, parent, e.columns, e.targets, e.period)
}

func joined(child, parent string, columns, targets []string, period schema.Period) string {
	equal := "(" + qualified(child, columns) + ") = (" + qualified(parent, targets) + ")"
	if period.Column == "" {
		return equal
	}
	return fmt.Sprintf("%s AND %s.%s && %s.%s", equal, child, schema.Quote(period.Column), parent, schema.Quote(period.Target))
}

// refersTo is true of the rows, as c, whose columns match the targets in any of the set's rows.
func refersTo(set proof.Set, columns, targets []string, period schema.Period) string {
	if period.Column == "" {
		return "(" + qualified("c", columns) + ") IN (" + valuesIn(set, targets) + ")"
	}
	rows := valuesIn(set, append(slices.Clip(targets), period.Target))
	return fmt.Sprintf("EXISTS (SELECT FROM (%s) v WHERE %s)", rows, joined("c", "v", columns, targets, period))
}

// at is true of a leaf's rows that are in the set.
func at(alias string, ids []pg.TID) string {
	if ids == nil {
		return "true"
	}
	return alias + ".ctid = ANY (" + pg.TIDs(ids) + ")"
}

// among is true of any row that is in the set.
func among(alias string, set proof.Set) string {
	conditions := []string{"false"}
	for _, leaf := range set.Leaves() {
		conditions = append(conditions, fmt.Sprintf("%s.tableoid = %d::oid AND %s", alias, leaf.OID, at(alias, set[leaf])))
	}
	return "(" + strings.Join(conditions, " OR ") + ")"
}

// valuesIn selects columns from the set's rows.
func valuesIn(set proof.Set, columns []string) string {
	var selects []string
	for _, leaf := range set.Leaves() {
		selects = append(selects, fmt.Sprintf("SELECT %s FROM ONLY %s s WHERE %s", qualified("s", columns), leaf.Name.SQL(), at("s", set[leaf])))
	}
	return strings.Join(selects, " UNION ALL ")
}

func subset(set proof.Set, keep func(*catalog.Leaf) bool) proof.Set {
	part := maps.Clone(set)
	maps.DeleteFunc(part, func(leaf *catalog.Leaf, _ []pg.TID) bool { return !keep(leaf) })
	return part
}

// in is the node's share of a set.
func (n *node) in(set proof.Set) proof.Set {
	return subset(set, func(leaf *catalog.Leaf) bool { return leaf.Table == n.Table })
}

// noneOutside is true if no row of the node, as o, satisfies a condition without being in the set.
func (n *node) noneOutside(set proof.Set, condition string) (all string) {
	for _, top := range n.tops() {
		all += fmt.Sprintf(" AND NOT EXISTS (SELECT FROM %s o WHERE %s AND NOT %s)", top, condition, among("o", n.in(set)))
	}
	return all
}

// tied is true of the child's rows, as c, that belong to some parents and to no parent outside going.
func (e *edge) tied(ctx context.Context, conn *pgx.Conn, parents, going proof.Set) (string, error) {
	where := refersTo(parents, e.columns, e.targets, e.period)
	// Spelling out the range of a partition key spares planning, locking and probing every other partition.
	for _, key := range rangeKeys(e.child.Table, "date", "timestamp", "timestamptz", "int4", "int8") {
		i := slices.Index(e.columns, key)
		if i < 0 || len(e.child.Leaves) == 0 || e.child.Leaves[0].Named(key).Type.Name != parents.Leaves()[0].Named(e.targets[i]).Type.Name {
			continue
		}
		var low, high string
		err := conn.QueryRow(ctx, "SELECT quote_nullable(min(v)), quote_nullable(max(v)) FROM ("+valuesIn(parents, e.targets[i:i+1])+") u(v)",
			pgx.QueryExecModeExec).Scan(&low, &high)
		if err != nil {
			return "", err
		}
		where += fmt.Sprintf(" AND c.%s BETWEEN %s AND %s", schema.Quote(key), low, high)
	}
	if !e.unique {
		where += e.parent.noneOutside(going, e.on("c", "o"))
	}
	return where, nil
}

var errNewLeaf = &proof.Refusal{Reason: "one of its tables has a partition that is newer than this run", Outdated: true}

// find adds to a set the node's rows that a query's FROM and WHERE give.
func (n *node) find(ctx context.Context, conn *pgx.Conn, into proof.Set, alias, rest string) error {
	values := make([][]byte, 2)
	err := pg.CopyOut(ctx, conn.PgConn(), fmt.Sprintf("SELECT %s.tableoid, %[1]s.ctid FROM %s", alias, rest), func(tuple []byte) error {
		if err := schema.SplitTuple(tuple, values); err != nil {
			return err
		}
		leaf := n.leaves[schema.OID(binary.BigEndian.Uint32(values[0]))]
		if leaf == nil {
			return errNewLeaf
		}
		into[leaf] = append(into[leaf], pg.ParseTID(values[1]))
		return nil
	})
	for leaf, ids := range into {
		slices.Sort(ids)
		into[leaf] = slices.Compact(ids)
	}
	return err
}

// findAll is find over the whole table, as c.
func (n *node) findAll(ctx context.Context, conn *pgx.Conn, into proof.Set, where string) error {
	for _, top := range n.tops() {
		if err := n.find(ctx, conn, into, "c", top+" c WHERE "+where); err != nil {
			return err
		}
	}
	return nil
}

// downward lists the edges along which rows follow their parents.
func (p *Policy) downward() (edges []*edge) {
	for i, n := range p.nodes {
		if i > 0 || !p.Block.ChildFirst {
			edges = append(edges, n.edges...)
		}
	}
	return edges
}

// entities returns the rows with all that goes with them, level by level. With
// freeze it locks each level, without waiting, before it reads the next, so that a foreign key lets no row join it.
func (p *Policy) entities(ctx context.Context, conn *pgx.Conn, rows proof.Set, freeze bool) (proof.Set, error) {
	all, lock := maps.Clone(rows), ""
	if freeze {
		lock = " FOR UPDATE OF c NOWAIT"
	}
	for level := rows; len(level) > 0; {
		next := proof.Set{}
		for _, e := range p.downward() {
			if parents := e.parent.in(level); len(parents) > 0 {
				where, err := e.tied(ctx, conn, parents, all)
				if err == nil {
					err = e.child.findAll(ctx, conn, next, where+lock)
				}
				if err != nil {
					return nil, err
				}
			}
		}
		level = merge(all, next)
	}
	if !p.Block.ChildFirst {
		return all, nil
	}
	parents, err := p.childless(ctx, conn, all, lock)
	merge(all, parents)
	return all, err
}

// merge adds more to all, and returns the rows that were new.
func merge(all, more proof.Set) proof.Set {
	added := proof.Set{}
	for leaf, ids := range more {
		known := all[leaf]
		if ids = slices.DeleteFunc(ids, func(id pg.TID) bool { _, found := slices.BinarySearch(known, id); return found }); len(ids) > 0 {
			added[leaf], all[leaf] = ids, slices.Sorted(slices.Values(slices.Concat(known, ids)))
		}
	}
	return added
}

// childless returns the parents whose last children are going.
func (p *Policy) childless(ctx context.Context, conn *pgx.Conn, going proof.Set, lock string) (proof.Set, error) {
	root, touched, childless, none := p.nodes[0], proof.Set{}, proof.Set{}, ""
	for _, e := range root.edges {
		none += e.child.noneOutside(going, e.on("o", "c"))
		if children := e.child.in(going); len(children) > 0 {
			referred := refersTo(children, e.targets, e.columns, schema.Period{Column: e.period.Target, Target: e.period.Column})
			if err := root.findAll(ctx, conn, touched, referred+lock); err != nil {
				return nil, err
			}
		}
	}
	for leaf, ids := range touched {
		if err := root.find(ctx, conn, childless, "c", "ONLY "+leaf.Name.SQL()+" c WHERE "+at("c", ids)+none); err != nil {
			return nil, err
		}
	}
	return childless, nil
}
