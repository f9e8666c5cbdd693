package clickhouse

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"github.com/pgsilt/pgsilt/internal/schema"
)

// ClickHouse keeps each view in a file that is named after it. When it drops one, it adds the database's name and a UUID to that.
const fileNameLimit, droppedOverhead = 255, len("..00000000-0000-0000-0000-000000000000.sql")

// fileNameLength is the length of a name once ClickHouse has escaped it.
func fileNameLength(name string) (length int) {
	for _, b := range []byte(name) {
		if b == '_' || '0' <= b && b <= '9' || 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' {
			length++
		} else {
			length += len("%00")
		}
	}
	return length
}

// viewNames maps each of a table's usual view names to the one that it has in a database. Those that are too long for ClickHouse share a shorter stem.
func viewNames(database string, table schema.Name) map[string]string {
	room := fileNameLimit - droppedOverhead - fileNameLength(database)
	hash := fmt.Sprintf("_%08x", uint32(xxh3.HashString(table.String())))
	undotted := strings.ReplaceAll(table.View(), ".", "__")
	stem := undotted
	for stem != "" && fileNameLength(stem+hash+schema.NetSuffix) > room {
		_, size := utf8.DecodeLastRuneInString(stem)
		stem = stem[:len(stem)-size]
	}
	names := map[string]string{}
	for _, view := range table.Views() {
		names[view] = view
		if fileNameLength(view) > room {
			suffix := strings.TrimPrefix(strings.ReplaceAll(view, ".", "__"), undotted)
			names[view] = stem + hash + suffix
		}
	}
	return names
}

// ShortenedViews lists the names of those of a table's views that could not have their usual ones.
func (a *Archive) ShortenedViews(table schema.Name) (shortened []string) {
	names := viewNames(a.database, table)
	for _, view := range table.Views() {
		if names[view] != view {
			shortened = append(shortened, names[view])
		}
	}
	return shortened
}
