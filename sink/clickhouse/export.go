package clickhouse

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"regexp"
	"strings"

	"github.com/ClickHouse/ch-go/proto"
	driver "github.com/ClickHouse/clickhouse-go/v2"

	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Rowset is rows of a table as its view has them.
type Rowset struct {
	table   *schema.Table
	layouts []*schema.Layout
	sql     string
	wanted  proto.Input
}

// Viewed is the rows of a table's view at a cut, past or not. Segments, unless nil, and filter, unless "", narrow them.
func (a *Archive) Viewed(ctx context.Context, t *schema.Table, cut Cut, past bool, segments []schema.SegmentID, filter string) (Rowset, error) {
	layouts, where := unspent(t), cut.all()
	if past {
		layouts = t.Layouts
	}
	if segments != nil {
		where += " AND _segment IN " + array(segments)
	}
	rows := a.rowsView(t, layouts, where, fmt.Sprintf("%s AND micros <= %d", cut.condition(), cmp.Or(cut.Until, math.MaxInt64)))
	if filter == "" {
		return Rowset{table: t, layouts: layouts, sql: named(t, rows)}, nil
	}
	_, types := viewTypes(t, layouts)
	filter, err := a.exactCondition(ctx, blankRow(t, types), a.conditionColumns(ctx, t), filter)
	return Rowset{table: t, layouts: layouts, sql: satisfying(named(t, rows), filter)}, err
}

// Selected is the rows of a selection.
func (a *Archive) Selected(t *schema.Table, s Selection) Rowset {
	layouts := []*schema.Layout{t.Layout(s.Shape.Layout)}
	rows := a.union(t, layouts, refuse, func(_ *schema.Layout, columns string) string { return a.selection(s, columns) })
	return Rowset{t, layouts, named(t, rows), s.wanted}
}

// named gives the columns of a union the user's names, and keeps more.
func named(t *schema.Table, sql string, more ...string) string {
	return fmt.Sprintf("SELECT %s FROM (%s) AS %s", strings.Join(append([]string{viewList(t)}, more...), ", "), sql, alias)
}

// Size counts the rows.
func (a *Archive) Size(ctx context.Context, rows Rowset) (size uint64, err error) {
	var count proto.ColUInt64
	err = a.t.scan(ctx, "SELECT count() FROM ("+rows.sql+")", proto.Results{{Data: &count}}, func() error {
		size = count[0]
		return nil
	}, rows.wanted...)
	return size, plain(err)
}

// A spreadsheet runs a cell that starts like this. A signed number or a phone number it does not. Text that only looks guarded is guarded too, so that it can be undone.
const formula = `^'*([=@\t\r]|[+-].*[^0-9 .,()/+-])`

// Export has the server write rows in one of its formats. With guard, text that a spreadsheet would run gets an apostrophe in front.
func (a *Archive) Export(ctx context.Context, rows Rowset, format string, guard bool, w io.Writer) error {
	_, types := viewTypes(rows.table, rows.layouts)
	columns := join(viewColumns(rows.table), func(c viewColumn) string {
		value, name, stored := alias+"."+identifier(c.name), c.name, types[codec.Name(c.id)]
		switch t := rows.table.Column(c.id).Type; {
		case codec.Binary(t) && strings.Contains(stored, "String"): // no format here can say that a string is not text
			if text := "concat('\\\\x', lower(hex(%s)))"; strings.HasPrefix(stored, "Array") {
				value = fmt.Sprintf("arrayMap(_bytes -> "+text+", %s)", "_bytes", value)
			} else {
				value = fmt.Sprintf(text, value)
			}
		case guard && (stored == "String" || stored == "Nullable(String)"):
			value = fmt.Sprintf("if(match(%s, %s), concat('\\'', %[1]s), %[1]s)", value, literal(formula))
		}
		if guard && regexp.MustCompile(formula).MatchString(name) {
			name = "'" + name
		}
		return value + " AS " + identifier(name)
	})
	sql, err := withWanted(fmt.Sprintf("SELECT %s FROM (%s) AS %s", columns, rows.sql, alias), rows.wanted)
	if err != nil {
		return err
	}
	t, err := a.dialHTTP(ctx, map[string]string{
		"date_time_output_format": "iso", "format_csv_null_representation": "", "output_format_json_quote_64bit_integers": "0",
		"output_format_json_quote_denormals": "1", "output_format_json_escape_forward_slashes": "0", "output_format_parquet_row_group_size_bytes": "134217728",
	})
	if err != nil {
		return err
	}
	defer t.close()
	return plain(t.export(ctx, sql, format, w))
}

// dialHTTP reaches the server over HTTP, the only way in which it sends a file.
func (a *Archive) dialHTTP(ctx context.Context, settings map[string]string) (transport, error) {
	options := *a.options
	options.Addr = []string{a.address}
	options.Auth.Database = ""
	if options.Protocol != driver.HTTP {
		name := "http_port"
		if options.TLS != nil {
			name = "https_port"
		}
		port, err := texts(ctx, a.t, "SELECT toString(getServerPort('"+name+"'))")
		if err != nil {
			return nil, problem.New("an export needs the archive's "+name+": "+err.Error(), "set archive to the server's http:// or https:// address")
		}
		host, _, _ := net.SplitHostPort(options.Addr[0]) // parse has seen to it
		web, err := parse(strings.TrimSuffix(name, "_port") + "://" + net.JoinHostPort(host, port[0]))
		if err != nil {
			return nil, err
		}
		web.Auth, web.TLS = options.Auth, options.TLS
		options = *web
	}
	t, err := connect(ctx, &options, merged(writing, settings), nil)
	if err != nil {
		return nil, problem.New("an export goes over HTTP: "+explain(&options, err).Error(), "set archive to the server's http:// or https:// address")
	}
	return t, nil
}
