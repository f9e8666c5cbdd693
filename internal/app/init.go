package app

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v3"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/retention"
)

// Written is what Init wrote.
type Written struct {
	Path   string `json:"path"`
	Tables int    `json:"tables"`
	// Skipped says which tables are there only as comments, and why.
	Skipped []string `json:"skipped"`
}

const configHeader = `# pgsilt mirrors these tables into ClickHouse. Next: pgsilt check, then pgsilt run.

# ${VAR} is expanded, and PG* variables and ~/.pgpass work, so no password need be here.
source: %s

# Without this line the archive is an embedded ClickHouse in data_dir.
# archive: clickhouse://user:${CH_PASSWORD}@host:9000/database

# name: pgsilt             # of the slot, the publication and this pipeline
# data_dir: pgsilt-data    # relative to this file
# timezone: UTC            # of cutoffs
# lock_budget: 200ms       # the longest that the application may wait for pgsilt
# copy: {workers: 2, max_rate: 100MB/s}

tables:
`

// Init writes a commented config for the named tables, or for all. It never overwrites a file.
func Init(ctx context.Context, path, source string, names []string) (*Written, error) {
	exists := problem.Usage(path+" exists", "move it away, or name another file with --config")
	if _, err := os.Lstat(path); err == nil {
		return nil, exists
	}
	header := fmt.Sprintf(configHeader, yamlText(source))
	c, err := config.Parse("--source", []byte(header+"  - any"))
	if err != nil {
		return nil, err
	}
	a := &App{Config: c}
	defer a.Close()
	tables, err := a.candidates(ctx, names)
	if err != nil {
		return nil, err
	}
	written, text := &Written{Path: path, Skipped: []string{}}, header
	for _, t := range tables {
		entry, err := a.entry(ctx, t, tables)
		if err != nil {
			return nil, err
		}
		if problems := t.Problems(); len(problems) > 0 {
			written.Skipped = append(written.Skipped, problems[0].Line())
			entry = "  # " + oneLine(problems[0].Line()) + "\n" + regexp.MustCompile(`(?m)^  `).ReplaceAllString(entry, "  # ")
		} else {
			written.Tables++
		}
		text += entry
	}
	if written.Tables == 0 {
		return nil, problem.New("none of the tables can be mirrored as it is, so no config was written:\n  "+strings.Join(written.Skipped, "\n  "), "")
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600) // it may hold a password
	if errors.Is(err, fs.ErrExist) {
		return nil, exists
	}
	if err != nil {
		return nil, err
	}
	_, err = file.WriteString(text)
	return written, errors.Join(err, file.Close())
}

func (a *App) candidates(ctx context.Context, names []string) ([]*catalog.Table, error) {
	if err := a.openSource(ctx); err != nil {
		return nil, err
	}
	if len(names) == 0 {
		all, err := catalog.List(ctx, a.db, "")
		if err != nil {
			return nil, err
		}
		for _, l := range all {
			if !l.Child {
				names = append(names, l.Name.String())
			}
		}
	}
	if len(names) == 0 {
		return nil, problem.New(a.db.String()+" has no tables", "check the database at the end of --source")
	}
	a.Config.Tables = nil
	for _, name := range names {
		a.Config.Tables = append(a.Config.Tables, config.Table{Name: name})
	}
	tables, err := a.describe(ctx, nil)
	for _, t := range tables {
		if t.Problem != nil && t.Root == nil {
			return nil, t.Problem
		}
	}
	return tables, err
}

// entry is a table's lines in the config.
func (a *App) entry(ctx context.Context, t *catalog.Table, all []*catalog.Table) (string, error) {
	var (
		oids        []schema.OID
		bytes, rows int64
	)
	for _, leaf := range t.Leaves {
		oids = append(oids, leaf.OID)
	}
	err := a.db.QueryRow(ctx, `
		SELECT coalesce(sum(pg_total_relation_size(oid)), 0)::int8, coalesce(sum(greatest(reltuples, 0)), 0)::int8 FROM pg_class WHERE oid = ANY ($1)`,
		oids).Scan(&bytes, &rows)
	size := humanize.Bytes(uint64(bytes))
	if rows > 0 {
		size += ", about " + humanize.Comma(rows) + " rows"
	}
	lines := []string{fmt.Sprintf("  - name: %s  # %s", yamlText(t.Name.String()), size)}
	for _, key := range t.References {
		lines = append(lines, fmt.Sprintf("    # (%s) refers to %s", oneLine(strings.Join(key.Columns, ", ")), oneLine(key.To.String())))
	}
	if keys := retention.TimeKeys(t); len(keys) > 0 {
		lines = append(lines,
			fmt.Sprintf("    # %s by range on %s. To remove the expired ones, uncomment:", problem.Count(len(t.Leaves), "partition"), oneLine(keys[0])),
			"    # retention:", "    #   keep: 12 months")
		var children []string
		for _, other := range all {
			if slices.ContainsFunc(other.References, func(key schema.Reference) bool { return key.To == t.Name }) {
				children = append(children, "    #     - "+yamlText(other.Name.String()))
			}
		}
		if len(children) > 0 {
			lines = slices.Concat(lines, []string{"    #   children:"}, children)
		}
	}
	return strings.Join(lines, "\n") + "\n", err
}

// yamlText is text as one line of YAML.
func yamlText(text string) string {
	node := yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	if oneLine(text) != text {
		node.Style = yaml.DoubleQuotedStyle
	}
	encoded, _ := yaml.Marshal(&node) // a string always encodes
	return strings.TrimSuffix(string(encoded), "\n")
}

var lineBreaks = regexp.MustCompile(`[\p{Cc}\p{Zl}\p{Zp}]`)

// oneLine keeps a name from ending the comment that it stands in.
func oneLine(text string) string { return lineBreaks.ReplaceAllString(text, " ") }
