package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// indexes returns, by storage table, the names of the indexes that the config has asked for.
func (a *Archive) indexes(ctx context.Context) (map[string][]string, error) {
	rows, err := records(ctx, a.t, 2, "SELECT table, name FROM system.data_skipping_indices WHERE startsWith(name, 'by_c') AND database = "+literal(a.store))
	found := map[string][]string{}
	for _, row := range rows {
		found[row[0]] = append(found[row[0]], row[1])
	}
	if hasCode(err, codeAccessDenied) { // then each is added again, which changes nothing
		err = nil
	}
	return found, err
}

// prepareIndexes gives the layouts the table's indexes and no others. The server builds one for the old rows in its own time.
func (a *Archive) prepareIndexes(ctx context.Context, t *schema.Table, existing map[string][]string) error {
	for _, layout := range t.Layouts {
		table := rowsTable(layout.ID)
		var statements []string
		unwanted := existing[table]
		definitions, _ := codec.Storage(layout)
		for _, d := range definitions {
			if !slices.ContainsFunc(t.Columns, func(c schema.Column) bool {
				return codec.Name(c.ID) == d.Name && !c.Dropped && slices.Contains(t.Indexes, c.Name)
			}) {
				continue
			}
			name, kind := "by_"+d.Name, "bloom_filter(0.005)"
			if strings.Contains(d.Type, "Decimal") || strings.Contains(d.Type, "Date") { // which a Bloom filter refuses, and which are looked up by range
				kind = "minmax"
			}
			if i := slices.Index(unwanted, name); i >= 0 {
				unwanted = slices.Delete(slices.Clone(unwanted), i, i+1)
			} else if kind != "minmax" || !strings.HasPrefix(d.Type, "Array") {
				statements = append(statements, fmt.Sprintf("ADD INDEX IF NOT EXISTS %s %s TYPE %s GRANULARITY 1", name, d.Name, kind), "MATERIALIZE INDEX "+name)
			}
		}
		for _, name := range unwanted {
			statements = append(statements, "DROP INDEX IF EXISTS "+name)
		}
		for _, statement := range statements {
			if err := a.exec(ctx, "ALTER TABLE "+a.stored(table)+" "+statement+" SETTINGS mutations_sync = 0, alter_sync = 0"); err != nil {
				return err
			}
		}
	}
	return nil
}
