package clickhouse

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/pgsilt/pgsilt/internal/dialect"
	"github.com/pgsilt/pgsilt/internal/problem"
)

// querying is what a user's query adds to the standard settings.
var querying = map[string]string{
	"readonly":                                "2",
	"output_format_decimal_trailing_zeros":    "1",
	"output_format_json_quote_64bit_integers": "0",
	// The native transport wraps the query, and must keep its order.
	"query_plan_remove_redundant_sorting": "0",
}

// Query runs a user's statement on a pipeline's archive with writing forbidden, and writes
// the result in a ClickHouse format that has one line per row. It can return ErrOldViews.
func Query(ctx context.Context, url, pipeline, sql, format string, w io.Writer) error {
	options, err := parse(url)
	if err != nil {
		return err
	}
	t, err := connect(ctx, options, merged(dialect.Standard(), querying), nil)
	if err != nil {
		return explain(options, err)
	}
	defer t.close()
	database := cmp.Or(options.Auth.Database, "default")
	if err := checkViews(ctx, t, database, storeOf(database, pipeline)); err != nil {
		return err
	}
	sql, err = dialect.Query(strings.TrimRight(sql, "; \t\r\n"), func(sql string) (string, error) { return queryTree(ctx, t, sql) })
	if err == nil {
		err = t.export(ctx, sql, format, w)
	}
	if code, text := exception(err); code == codeReadOnly || code == codeAccessDenied {
		return problem.New("query only reads the archive: "+text, "use a SELECT on its tables")
	} else if code == codeThrowIf {
		text, _, _ = strings.Cut(text, ": while executing")
		return problem.New(text, "")
	}
	return plain(err)
}

func (h overHTTP) export(ctx context.Context, sql, format string, w io.Writer) error {
	body, err := h.conn.QueryFormat(ctx, format, sql)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.Copy(w, body)
	return err
}

var describes = regexp.MustCompile(`(?i)^\s*(SHOW|DESC|DESCRIBE|EXPLAIN)\b`)

// export has the server format each row, which the native protocol leaves to clients.
func (n *native) export(ctx context.Context, sql, format string, w io.Writer) (err error) {
	if describes.MatchString(sql) { // these cannot stand in a subquery, but give only text
		if sql, err = n.asValues(ctx, sql); err != nil {
			return err
		}
	}
	from := " FROM (" + sql + "\n)"
	format, withNames := strings.CutSuffix(format, "WithNames")
	if withNames {
		columns, err := records(ctx, n, 2, "DESCRIBE TABLE (SELECT *"+from+") SETTINGS describe_compact_output = 1")
		if err != nil {
			return err
		}
		names := join(columns, func(column []string) string { return literal(column[0]) })
		if err := n.lines(ctx, fmt.Sprintf("SELECT formatRow(%s, %s)", literal(format), names), w); err != nil {
			return err
		}
	}
	return n.lines(ctx, "SELECT formatRow("+literal(format)+", *)"+from, w)
}

func (n *native) lines(ctx context.Context, sql string, w io.Writer) error {
	var lines proto.ColStr
	return n.scan(ctx, sql, proto.Results{{Data: &lines}}, func() error {
		_, err := w.Write(lines.Buf)
		return err
	})
}

// asValues runs a statement and returns a SELECT that gives its text columns again.
func (n *native) asValues(ctx context.Context, sql string) (string, error) {
	var result proto.Results
	values := map[string][]string{}
	err := n.scan(ctx, sql, result.Auto(), func() error {
		for _, column := range result {
			if text, ok := column.Data.(*proto.ColStr); ok {
				for row := range text.Rows() {
					values[column.Name] = append(values[column.Name], text.Row(row))
				}
			}
		}
		return nil
	})
	var names, arrays []string
	for _, column := range result {
		if column.Data.Type() == proto.ColumnTypeString {
			names = append(names, column.Name)
			arrays = append(arrays, "["+join(values[column.Name], literal)+"] AS "+identifier(column.Name))
		}
	}
	return "SELECT " + join(names, identifier) + " FROM system.one ARRAY JOIN " + strings.Join(arrays, ", "), err
}
