package catalog

import (
	"context"
	"errors"
	"fmt"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Table is a configured table as the source has it now.
type Table struct {
	Config *config.Table
	Name   schema.Name
	// Root is nil for a table that is gone, or is only a name mask.
	Root   *Leaf
	Leaves []*Leaf
	// References lists its foreign keys, and those of its partitions.
	References []schema.Reference
	// Indexes names the columns by which its archive is looked up.
	Indexes []string
	// Problem keeps the whole table from being mirrored.
	Problem *problem.Problem

	oid     schema.OID
	members []schema.OID // by name mask
	columns []string     // named in columns or exclude_columns
}

// Problems lists what keeps the table, or parts of it, from being mirrored.
func (t *Table) Problems() []*problem.Problem {
	if t.Problem != nil {
		return []*problem.Problem{t.Problem}
	}
	var all []*problem.Problem
	for _, leaf := range t.Leaves {
		if leaf.Problem != nil {
			all = append(all, leaf.Problem)
		}
	}
	return all
}

// Archived leaves out the tables that retention cleans and nothing archives.
func Archived(tables []*Table) []*Table {
	return slices.DeleteFunc(slices.Clone(tables), func(t *Table) bool { return t.Config.Unarchived })
}

// Describe reads every table that the config names. A table in known, which
// may be nil, is followed when it is renamed.
func Describe(ctx context.Context, db *pg.DB, c *config.Config, known *schema.Catalog) ([]*Table, error) {
	tables, err := expand(ctx, db, c, known)
	if err != nil {
		return nil, err
	}
	var tops []schema.OID
	for _, t := range tables {
		tops = append(append(tops, t.oid), t.members...)
	}
	var (
		trees     map[schema.OID][]schema.OID
		relations map[schema.OID]*Relation
		keys      map[schema.OID][]schema.Reference
	)
	err = pgx.BeginTxFunc(ctx, db, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, func(tx pgx.Tx) error {
		var all []schema.OID
		if trees, all, err = descendants(ctx, tx, tops); err != nil {
			return err
		}
		if keys, err = references(ctx, tx, all); err != nil {
			return err
		}
		relations, err = Relations(ctx, tx, c.Log(), all)
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, t := range tables {
		t.fill(db, trees, relations)
		for _, oid := range slices.Concat(trees[t.oid], t.members) {
			for _, key := range keys[oid] {
				if !slices.ContainsFunc(t.References, func(other schema.Reference) bool { return reflect.DeepEqual(other, key) }) {
					t.References = append(t.References, key)
				}
			}
		}
		if t.Root == nil && len(t.Leaves) == 0 && t.Problem == nil {
			t.Problem = unknownTable(ctx, db, t.Name)
		}
	}
	return separate(tables), nil
}

// expand turns the config's entries into tables: the named ones first, so that
// their settings win over a pattern's.
func expand(ctx context.Context, db *pg.DB, c *config.Config, known *schema.Catalog) ([]*Table, error) {
	var named, matched []*Table
	for i := range c.Tables {
		entry := &c.Tables[i]
		t := &Table{Config: entry, Name: schema.Name{Table: entry.Name}}
		var err error
		if text, ok := entry.Pattern(); ok {
			var more []*Table
			if more, err = expandPattern(ctx, db, entry, text); err == nil {
				matched = append(matched, more...)
				continue
			}
		} else {
			err = t.resolve(ctx, db, known)
		}
		if err != nil && !errors.As(err, &t.Problem) {
			return nil, err
		}
		named = append(named, t)
	}
	return append(named, matched...), nil
}

func (t *Table) resolve(ctx context.Context, db *pg.DB, known *schema.Catalog) (err error) {
	name, oid, err := Resolve(ctx, db, t.Config.Name)
	if err != nil {
		return err
	}
	if t.Name, t.oid = name, oid; oid == 0 && known != nil {
		for _, old := range known.Tables {
			if old.Listed == t.Config.Name && !old.Unlisted {
				t.Name, t.oid = old.Name, old.OID
			}
		}
	}
	for _, text := range slices.Concat(t.Config.Columns, t.Config.ExcludeColumns) {
		column, err := Identifier(ctx, db, text)
		if err != nil {
			return err
		}
		t.columns = append(t.columns, column)
	}
	for _, text := range t.Config.Indexes {
		column, err := Identifier(ctx, db, text)
		if err != nil {
			return err
		}
		t.Indexes = append(t.Indexes, column)
	}
	if t.Config.PartitionNames == nil {
		return nil
	}
	all, err := List(ctx, db, t.Name.Schema)
	for _, l := range all {
		if t.Config.PartitionNames.Pattern.MatchString(l.Name.Table) {
			t.members = append(t.members, l.OID)
		}
	}
	return err
}

func expandPattern(ctx context.Context, db *pg.DB, entry *config.Table, schemaText string) (tables []*Table, err error) {
	inSchema, err := Identifier(ctx, db, schemaText)
	if err != nil {
		return nil, err
	}
	var exists bool
	if err := db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)`, inSchema).Scan(&exists); err != nil {
		return nil, err
	}
	if !exists {
		return nil, problem.Usage(fmt.Sprintf("there is no schema %s in %s", schema.Typed(inSchema), db), "correct "+entry.Name)
	}
	var excluded []string
	for _, text := range entry.Exclude {
		glob, err := exclusion(ctx, db, text, inSchema)
		if err != nil {
			return nil, err
		}
		excluded = append(excluded, glob)
	}
	all, err := List(ctx, db, inSchema)
	for _, l := range all {
		if !l.Child && !slices.ContainsFunc(excluded, func(glob string) bool { return matches(glob, l.Name.Table) }) {
			tables = append(tables, &Table{Config: entry, Name: l.Name, oid: l.OID})
		}
	}
	return tables, err
}

// wildcard stands in for * while PostgreSQL parses a name.
const wildcard = "\uFF0A"

var globSigns = regexp.MustCompile(`[\\?\[]`)

// exclusion reads a table's name, with or without its schema, in which * is any text.
func exclusion(ctx context.Context, db *pg.DB, text, inSchema string) (string, error) {
	parts, err := Identifiers(ctx, db, strings.ReplaceAll(text, "*", wildcard), 2)
	if err != nil {
		return "", err
	}
	if len(parts) == 2 && parts[0] != inSchema {
		return "", problem.Usage(fmt.Sprintf("exclude: %s is not in the schema %s", text, schema.Typed(inSchema)), "name it without a schema")
	}
	return strings.ReplaceAll(globSigns.ReplaceAllString(parts[len(parts)-1], `\$0`), wildcard, "*"), nil
}

func matches(glob, name string) bool {
	ok, _ := path.Match(glob, name) // exclusion escaped whatever could be malformed
	return ok
}

// descendants returns each top with all that is beneath it, oldest first.
func descendants(ctx context.Context, q pg.Querier, tops []schema.OID) (trees map[schema.OID][]schema.OID, all []schema.OID, err error) {
	var top, oid schema.OID
	trees = map[schema.OID][]schema.OID{}
	rows, _ := q.Query(ctx, `
		WITH RECURSIVE tree(top, oid) AS (
			SELECT oid, oid FROM unnest($1::oid[]) oid
			UNION SELECT top, inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid)
		SELECT top, oid FROM tree ORDER BY oid`, tops)
	_, err = pgx.ForEachRow(rows, []any{&top, &oid}, func() error {
		trees[top], all = append(trees[top], oid), append(all, oid)
		return nil
	})
	return trees, all, err
}

func (t *Table) fill(db *pg.DB, trees map[schema.OID][]schema.OID, relations map[schema.OID]*Relation) {
	if t.Problem != nil {
		return
	}
	if root := relations[t.oid]; root != nil {
		if root.Kind != Ordinary && root.Kind != Partitioned || root.OID < 16384 || root.Name.Schema == ControlSchema {
			t.Problem = problem.Usage(root.Name.String()+" is not a table of yours: views, foreign tables and catalogs are not in PostgreSQL's log",
				"remove it from tables")
			return
		}
		t.Root = t.leaf(db, root)
	}
	seen := map[schema.OID]bool{}
	for _, top := range append([]schema.OID{t.oid}, t.members...) {
		for _, oid := range trees[top] {
			if r := relations[oid]; r != nil && r.Kind != Partitioned && !seen[oid] {
				seen[oid] = true
				t.Leaves = append(t.Leaves, t.leaf(db, r))
			}
		}
	}
	t.checkColumns()
	if !t.Config.Unarchived {
		t.choosePublished(db)
	}
}

// checkColumns catches a misspelt name, which would archive a column that was meant to stay out.
func (t *Table) checkColumns() {
	for _, name := range t.columns {
		has := func(l *Leaf) bool { return l != nil && l.Named(name) != nil }
		if (t.Root != nil || len(t.Leaves) > 0) && !has(t.Root) && !slices.ContainsFunc(t.Leaves, has) {
			t.Problem = problem.Usage(fmt.Sprintf("%s has no column %s", t.Name, schema.Typed(name)), "correct columns or exclude_columns")
		}
	}
}

// separate sees to it that no relation, and no name in the archive, belongs to two tables.
func separate(tables []*Table) (kept []*Table) {
	holders, views := map[schema.OID]*Table{}, map[string]*Table{}
	for _, t := range tables {
		var oids []schema.OID
		if t.Root != nil {
			oids = append(oids, t.oid)
		}
		for _, leaf := range t.Leaves {
			oids = append(oids, leaf.OID)
		}
		i := slices.IndexFunc(oids, func(oid schema.OID) bool { return holders[oid] != nil })
		j := slices.IndexFunc(t.Name.Views(), func(view string) bool { return views[view] != nil })
		_, byPattern := t.Config.Pattern()
		switch {
		case i >= 0 && byPattern && holders[t.oid] != nil, t.Config.Implied && j >= 0 && views[t.Name.Views()[j]].Name == t.Name:
			continue
		case i >= 0:
			t.Problem = problem.Usage(fmt.Sprintf("%s is already archived as, or overlaps, %s", t.Name, holders[oids[i]].Name),
				"list each table once, and no partition beside its parent")
		case j >= 0:
			view := t.Name.Views()[j]
			t.Problem = problem.Usage(fmt.Sprintf("%s and %s would both need the name %q in the archive", t.Name, views[view].Name, view),
				"archive one of them with another pipeline, into another ClickHouse database")
		default:
			for _, oid := range oids {
				holders[oid] = t
			}
			for _, view := range t.Name.Views() {
				views[view] = t
			}
		}
		kept = append(kept, t)
	}
	return kept
}
