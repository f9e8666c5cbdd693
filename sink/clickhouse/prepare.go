package clickhouse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink"
)

// durable makes ClickHouse sync to disk, which by default it does not.
const durable = `fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1,
	min_compressed_bytes_to_fsync_after_merge = 1, min_compressed_bytes_to_fsync_after_fetch = 1, non_replicated_deduplication_window = 0`

// tuning keeps a look-up of large values from reading many, writes each insert
// as one file to sync, and merges more parts at a time so as to rewrite rows less often. The last lets recompress do more than one part in four hours.
const tuning = "index_granularity_bytes = 1048576, min_bytes_for_wide_part = 134217728, merge_selector_base = 16, merge_with_recompression_ttl_timeout = 5"

// recompress packs a part tighter once all its rows are an hour old. Doing so at once would slow every insert and small merge.
const recompress = "toDateTime(_committed_at) + toIntervalHour(1) RECOMPRESS CODEC(ZSTD(1))"

// object is a view or table with what defines it. A view may declare its columns, which spares ClickHouse planning it to find them.
type object struct{ database, name, definition, columns string }

// comment marks an object as this pipeline's, and shows whether it is up to date.
func (a *Archive) comment(o object) string {
	return fmt.Sprintf("%s%016x", a.mark(), xxh3.HashString(o.definition))
}

func (a *Archive) mark() string { return "made by pgsilt from " + a.store + ", " }

// comments returns the comment of everything in the two databases, by database and name.
func (a *Archive) comments(ctx context.Context) (map[[2]string]string, error) {
	rows, err := records(ctx, a.t, 3, fmt.Sprintf("SELECT database, name, comment FROM system.tables WHERE database IN (%s, %s)",
		literal(a.database), literal(a.store)))
	found := map[[2]string]string{}
	for _, row := range rows {
		if name, own := a.own(row[1]); own {
			found[[2]string{row[0], name}] = row[2]
		}
	}
	return found, err
}

// Taken returns the names among views that something else has in the archive's database.
func (a *Archive) Taken(ctx context.Context, views []string) ([]string, error) {
	found, err := a.comments(ctx)
	return slices.DeleteFunc(slices.Clone(views), func(view string) bool { return !a.foreign(found, view) }), err
}

func (a *Archive) foreign(found map[[2]string]string, view string) bool {
	comment, exists := found[[2]string{a.database, view}]
	return exists && !strings.HasPrefix(comment, a.mark())
}

const privileges = "SELECT, INSERT, CREATE DATABASE, CREATE TABLE, CREATE VIEW, DROP VIEW, DROP TABLE, ALTER TABLE"

func (a *Archive) denied(err error) error {
	user := identifier(a.user())
	return problem.New("the archive's user lacks a privilege: "+err.Error(), fmt.Sprintf(
		"GRANT %s ON %s.* TO %s; GRANT %[1]s ON %[4]s.* TO %[3]s; GRANT CREATE TEMPORARY TABLE ON *.* TO %[3]s;",
		privileges, identifier(a.database), user, identifier(a.store)))
}

// Check refuses a server that is too old, or a user who could not do the whole job. It changes nothing.
func (a *Archive) Check(ctx context.Context) error {
	version, err := texts(ctx, a.t, "SELECT version()")
	if err != nil {
		return err
	}
	var year int
	if _, err := fmt.Sscanf(strings.Join(version, ""), "%d.", &year); err != nil || year < 25 {
		return problem.New(fmt.Sprintf("ClickHouse %s is too old for the archive's views", version), "upgrade to 25.1 or later")
	}
	for _, database := range []string{a.database, a.store} {
		if granted, err := a.granted(ctx, privileges+" ON "+identifier(database)+".*"); !granted {
			return cmp.Or(err, a.denied(fmt.Errorf("it needs all of %s on %s", privileges, database)))
		}
	}
	return a.checkPlacement(ctx)
}

// common defines the tables that every archive has, with a place for the engine.
var common = map[string]string{
	endingsTable: `(table_id UInt32, segment UInt32, _epoch UInt32, _lsn UInt64, _seq UInt64, micros Int64, reason String, record String CODEC(ZSTD))
		%s ORDER BY (table_id, segment, _epoch, _lsn, _seq)`,
	// Merges leave two rows: the newest with a catalog, and the newest without.
	stateTable: `(version UInt64, format UInt32, has_catalog Bool, checkpoint String, catalog String) %s ORDER BY has_catalog`,
	notesTable: `(_epoch UInt32, _lsn UInt64, _seq UInt64, _xid UInt64, _committed_at DateTime64(6, 'UTC'), name String, content String CODEC(ZSTD))
		%s ORDER BY (_epoch, _lsn, _seq)`,
	journalTable: `(kind String, table_id UInt32, name String, record String, version Int64) %s ORDER BY (kind, table_id, name)`,
	erasedTable:  `(layout UInt32, pos UInt128) %s ORDER BY (layout, pos)`,
}

// Create makes the databases and the tables that every archive has.
func (a *Archive) Create(ctx context.Context) error {
	statements := []string{"CREATE DATABASE IF NOT EXISTS " + identifier(a.database) + a.onCluster, "CREATE DATABASE IF NOT EXISTS " + identifier(a.store) + a.onCluster}
	for _, name := range slices.Sorted(maps.Keys(common)) {
		engine, more := a.engine(name, "ReplacingMergeTree"), ""
		if strings.Contains(common[name], "version ") {
			engine, more = a.engine(name, "ReplacingMergeTree", "version"), ", old_parts_lifetime = 30"
		}
		statements = append(statements, "CREATE TABLE IF NOT EXISTS "+a.stored(name)+a.onCluster+" "+fmt.Sprintf(common[name], engine)+" SETTINGS "+durable+more)
	}
	for _, sql := range statements {
		if err := a.exec(ctx, sql); err != nil {
			return fmt.Errorf("creating the archive: %w", err)
		}
	}
	return nil
}

// Prepare makes the storage tables and the views match the catalog, which must
// have been committed: only then are its ids certain not to be used again.
// It returns, by table, what the server refuses for that table alone.
func (a *Archive) Prepare(ctx context.Context, c *schema.Catalog) (map[schema.TableID]*Refusal, error) {
	found, err := a.comments(ctx)
	if err != nil {
		return nil, err
	}
	indexes, err := a.indexes(ctx)
	if err != nil {
		return nil, err
	}
	for _, view := range a.sharedViews() {
		if err := a.prepareView(ctx, view, found); err != nil {
			return nil, err
		}
	}
	var mu sync.Mutex
	refusals, current := map[schema.TableID]*Refusal{}, map[string]bool{}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for _, t := range c.Tables {
		for _, view := range viewNames(a.database, t.Name) {
			current[view] = true
		}
		group.Go(func() error {
			err := a.prepareTable(ctx, t, found, indexes)
			if refusal, ok := errors.AsType[*Refusal](err); ok {
				mu.Lock()
				refusals[t.ID] = refusal
				mu.Unlock()
				err = a.dropViews(ctx, t, found)
			}
			if err != nil {
				return fmt.Errorf("preparing the archive of %s: %w", t.Name, err)
			}
			return nil
		})
	}
	for at := range found { // the views of a table that has been renamed
		if at[0] == a.database && !current[at[1]] && !a.foreign(found, at[1]) {
			group.Go(func() error { return a.dropView(ctx, at[1]) })
		}
	}
	return refusals, group.Wait()
}

func (a *Archive) dropView(ctx context.Context, name string) error {
	return a.exec(ctx, "DROP VIEW IF EXISTS "+a.qualified(a.database, name)+a.onCluster)
}

// dropViews leaves a table that was refused without views. Those that it has may be out of date, and give wrong answers.
func (a *Archive) dropViews(ctx context.Context, t *schema.Table, found map[[2]string]string) error {
	for _, view := range viewNames(a.database, t.Name) {
		if a.foreign(found, view) {
			continue
		}
		if err := a.dropView(ctx, view); err != nil {
			return err
		}
	}
	return nil
}

// prepareTable returns a *Refusal for what concerns only this table.
func (a *Archive) prepareTable(ctx context.Context, t *schema.Table, found map[[2]string]string, indexes map[string][]string) error {
	refused := func(what string, storage bool, err error) error {
		if !Lasting(err) {
			return err
		}
		return &Refusal{Cause: fmt.Sprintf("cannot make the %s of %s: %s", what, t.Name, Cause(err)), Storage: storage}
	}
	for _, layout := range t.Layouts {
		if err := a.prepareLayout(ctx, layout, found); err != nil {
			return refused("storage", true, err)
		}
	}
	if err := a.prepareIndexes(ctx, t, indexes); err != nil {
		return refused("indexes", false, err)
	}
	names := viewNames(a.database, t.Name)
	for _, view := range names {
		if a.foreign(found, view) {
			return &Refusal{Cause: fmt.Sprintf("%s needs the name %s.%s, which something else has", t.Name, a.database, view)}
		}
	}
	for _, view := range a.views(t) {
		if view.database == a.store {
			view.definition = a.readersOnly(t, view.definition)
		} else {
			view.name = names[view.name]
		}
		if err := a.prepareView(ctx, view, found); err != nil {
			return refused("views", false, err)
		}
	}
	return nil
}

// prepareView makes a view again if it has changed.
func (a *Archive) prepareView(ctx context.Context, view object, found map[[2]string]string) error {
	comment, security := a.comment(object{definition: view.columns + view.definition + a.user()}), "SQL SECURITY INVOKER"
	old, exists := found[[2]string{view.database, view.name}]
	if old == comment {
		return nil
	}
	create := "CREATE OR REPLACE"
	if !exists && a.onCluster == "" { // replacing takes three writes to disk; another replica may have the view
		create = "CREATE"
	}
	if view.database == a.store {
		security = "DEFINER = CURRENT_USER SQL SECURITY DEFINER"
	}
	return a.exec(ctx, fmt.Sprintf("%s VIEW %s %s %s AS (%s) COMMENT %s",
		create, a.qualified(view.database, view.name)+a.onCluster, view.columns, security, view.definition, literal(comment)))
}

func (a *Archive) prepareLayout(ctx context.Context, layout *schema.Layout, found map[[2]string]string) error {
	definitions, _ := codec.Storage(layout)
	columns := join(definitions, func(d codec.Definition) string { return d.Name + " " + d.Type })
	table := object{database: a.store, name: rowsTable(layout.ID), definition: fmt.Sprint(columns, a.storage)}
	var sql string
	switch comment, exists := found[[2]string{table.database, table.name}]; {
	case comment == a.comment(table):
		return nil
	case exists:
		sql = "ALTER TABLE " + a.stored(table.name) + " " + join(definitions, func(d codec.Definition) string { return "ADD COLUMN IF NOT EXISTS " + d.Name + " " + d.Type })
	case layout.Created:
		return a.missing(table.name)
	default:
		sql = fmt.Sprintf(`CREATE TABLE %s%s (
			_replaces Bool MATERIALIZED _op NOT IN ('copy', 'insert'), _segment UInt32, _epoch UInt32, _lsn UInt64,
			_seq UInt64 CODEC(Delta, LZ4), _xid UInt64, _committed_at DateTime64(6, 'UTC'), _op %s, %s,
			INDEX by_lsn _lsn TYPE minmax GRANULARITY 8, INDEX by_time _committed_at TYPE minmax GRANULARITY 8
		) %s ORDER BY (_replaces, %s, _epoch, _lsn, _seq) TTL %s SETTINGS %s, %s`,
			a.stored(table.name), a.onCluster, sink.OpType, columns, a.engine(table.name, "ReplacingMergeTree"), keyOf(layout), recompress, tuning, durable)
		if a.storage.Policy == "" { // nothing is left to do
			return a.exec(ctx, sql+" COMMENT "+literal(a.comment(table)))
		}
	}
	if err := a.exec(ctx, sql); err != nil {
		return err
	}
	if err := a.tier(ctx, table.name); err != nil {
		return err
	}
	return a.exec(ctx, "ALTER TABLE "+a.stored(table.name)+a.onCluster+" MODIFY COMMENT "+literal(a.comment(table)))
}

func (a *Archive) missing(table string) error {
	return problem.New(fmt.Sprintf("the storage table %s.%s is missing", a.store, table),
		"rename it back, or restore it from a backup; pgsilt does not put an empty table in its place")
}
