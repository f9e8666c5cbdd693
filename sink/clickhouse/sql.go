package clickhouse

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/pgsilt/pgsilt/internal/codec"
)

var (
	escapeLiteral    = strings.NewReplacer(`\`, `\\`, `'`, `\'`)
	escapeIdentifier = strings.NewReplacer(`\`, `\\`, "`", "\\`")
)

func literal(text string) string { return "'" + escapeLiteral.Replace(text) + "'" }

func identifier(text string) string { return "`" + escapeIdentifier.Replace(text) + "`" }

func join[T any](items []T, format func(T) string) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = format(item)
	}
	return strings.Join(parts, ", ")
}

// array is an Array(UInt64) literal.
func array[N ~uint32 | ~uint64](numbers []N) string {
	return "CAST([" + join(numbers, func(n N) string { return fmt.Sprint(uint64(n)) }) + "] AS Array(UInt64))"
}

func input(columns []codec.Named) (in proto.Input) {
	for _, c := range columns {
		in = append(in, proto.InputColumn{Name: c.Name, Data: c.Data})
	}
	return in
}

func results(columns []codec.Named) (into proto.Results) {
	for _, c := range columns {
		into = append(into, proto.ResultColumn{Name: c.Name, Data: c.Data})
	}
	return into
}

func names(columns []codec.Named) string {
	return join(columns, func(c codec.Named) string { return c.Name })
}

// records returns the rows of a query whose columns are all Strings.
func records(ctx context.Context, t transport, width int, sql string) (rows [][]string, err error) {
	columns, into := make([]proto.ColStr, width), make(proto.Results, width)
	for i := range columns {
		into[i].Data = &columns[i]
	}
	err = t.scan(ctx, sql, into, func() error {
		for r := range columns[0].Rows() {
			row := make([]string, width)
			for i := range columns {
				row[i] = columns[i].Row(r)
			}
			rows = append(rows, row)
		}
		return nil
	})
	return rows, plain(err)
}

// texts returns the values of a query with one String column.
func texts(ctx context.Context, t transport, sql string) (values []string, err error) {
	rows, err := records(ctx, t, 1, sql)
	for _, row := range rows {
		values = append(values, row[0])
	}
	return values, err
}

// decoded returns the values of a query with one column of JSON.
func decoded[T any](ctx context.Context, a *Archive, sql string) ([]T, error) {
	encoded, err := texts(ctx, a.t, sql)
	values := make([]T, len(encoded))
	for i := 0; i < len(encoded) && err == nil; i++ {
		err = json.Unmarshal([]byte(encoded[i]), &values[i])
	}
	return values, err
}
