package testenv

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// Application is a generated schema with this many tables, app_1 and up, and writers for all of them.
type Application int

// Tables lists their names.
func (a Application) Tables() []string {
	names := make([]string, a)
	for i := range names {
		names[i] = fmt.Sprint("app_", i+1)
	}
	return names
}

// Schema makes the tables, with ten rows each. Every tenth has no key.
func (a Application) Schema() string {
	var sql strings.Builder
	for i, name := range a.Tables() {
		fmt.Fprintf(&sql, "CREATE TABLE %s (id bigint NOT NULL, owner int, amount numeric(12, 2), note text, at timestamptz NOT NULL);", name)
		if i%10 == 9 {
			fmt.Fprintf(&sql, "ALTER TABLE %s REPLICA IDENTITY FULL;", name)
		} else {
			fmt.Fprintf(&sql, "ALTER TABLE %s ADD PRIMARY KEY (id);", name)
		}
		fmt.Fprintf(&sql, "INSERT INTO %s SELECT -g, g, g / 4.0, 'first', '2026-01-01' FROM generate_series(1, 10) g;", name)
	}
	return sql.String()
}

// Writers returns four, which share the tables out. Each transaction inserts, updates or deletes one row.
func (a Application) Writers() []Writer {
	writers := make([]Writer, min(4, a))
	shares := make([][]string, len(writers))
	for i, name := range a.Tables() {
		shares[i%len(shares)] = append(shares[i%len(shares)], name)
	}
	for i := range writers {
		writers[i] = writerOf(shares[i])
	}
	return writers
}

func writerOf(tables []string) Writer {
	lastID := map[string]int{}
	return func(random *rand.Rand) string {
		table := tables[random.IntN(len(tables))]
		switch random.IntN(10) {
		case 0:
			return fmt.Sprintf("DELETE FROM %s WHERE id = %d", table, lastID[table])
		case 1, 2:
			return fmt.Sprintf("UPDATE %s SET amount = amount + 1.25, note = NULL WHERE id = %d", table, -1-random.IntN(10))
		}
		lastID[table]++
		return fmt.Sprintf("INSERT INTO %s (id, owner, amount, note, at) VALUES (%d, nullif(%d, 0), %d / 100.0, 'note %[2]d', to_timestamp(1790000000 + %[2]d))",
			table, lastID[table], random.IntN(20), random.IntN(100_000))
	}
}

// Expired makes a table with a partition for each of the first days of 2020, and so many rows in each.
func Expired(table string, partitions, rows int) string {
	var sql strings.Builder
	fmt.Fprintf(&sql, "CREATE TABLE %s (id int, day date, note text, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);", table)
	for day := range partitions {
		fmt.Fprintf(&sql, "CREATE TABLE %[1]s_%[2]d PARTITION OF %[1]s FOR VALUES FROM (date '2020-01-01' + %[2]d) TO (date '2020-01-02' + %[2]d);", table, day)
	}
	fmt.Fprintf(&sql, "INSERT INTO %s SELECT g, date '2020-01-01' + g %% %d, md5(g::text) FROM generate_series(1, %d) g;", table, partitions, partitions*rows)
	return sql.String()
}
