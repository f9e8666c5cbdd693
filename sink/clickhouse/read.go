package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/zeebo/xxh3"

	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/digest"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// layoutOf is as much of a shape's layout as reading it needs.
func layoutOf(shape *schema.Shape) *schema.Layout {
	layout := &schema.Layout{ID: shape.Layout}
	for _, c := range shape.Columns {
		layout.Fields = append(layout.Fields, schema.Field{ID: c.ID, Type: c.Type})
	}
	for _, i := range shape.Key {
		layout.Key = append(layout.Key, shape.Columns[i].ID)
	}
	return layout
}

// Selection is the rows of one segment at a cut.
type Selection struct {
	Shape   *schema.Shape
	Segment schema.SegmentID
	Cut     Cut
	// Filter, if set, is a user's condition on the columns of Table by their names.
	Filter string
	Table  *schema.Table
	// Kept, if set, takes kept versions of Table instead of the rows that stand.
	Kept *Kept
	// keys, if set, is a condition on the stored key, which may read wanted.
	keys   string
	wanted proto.Input
	// added is how many NULLs Sum puts after each row's values; see change.Ending.Added.
	added int
}

// Among narrows the selection, for Rows, to the keys of a block's rows.
func (s Selection) Among(rows *codec.Block) Selection {
	s.keys, s.wanted = among(rows.Key()), input(rows.Key())
	return s
}

func among(columns []codec.Named) string {
	return fmt.Sprintf("(%s) IN (SELECT %[1]s FROM %s)", names(columns), wantedTable)
}

func (a *Archive) selection(s Selection, columns string) string {
	layout, where, r := layoutOf(s.Shape), s.Cut.of(s.Segment), reading{kept: s.Kept, keepDeleted: s.Kept != nil && s.Table.KeepDeleted}
	if s.keys != "" {
		where += " AND " + s.keys
	}
	if s.Filter == "" {
		return a.newest(layout, columns, where, r)
	}
	return a.filtered(s, columns, a.newest(layout, "*", where, r))
}

// filtered applies the user's condition where only the user's names are in scope.
func (a *Archive) filtered(s Selection, columns, rows string) string {
	var values, inner, outer []string
	reader := a.valuesOf(s.Table, s.Table.Layout(s.Shape.Layout), saturate)
	for _, c := range viewColumns(s.Table) {
		value := "NULL"
		if slices.ContainsFunc(s.Shape.Columns, func(stored schema.Column) bool { return stored.ID == c.id }) {
			value = reader.value(c.id)
		}
		values = append(values, fmt.Sprintf("%s AS v%d", value, c.id))
	}
	inner = append(inner, viewList(s.Table))
	for _, c := range codec.NewBlock(s.Shape).Columns() {
		values = append(values, c.Name)
		inner = append(inner, fmt.Sprintf("%s.%s AS %[1]s%[2]s", alias, c.Name))
		outer = append(outer, alias+c.Name+" AS "+c.Name)
	}
	rows = fmt.Sprintf("SELECT %s FROM (%s)", strings.Join(values, ", "), rows)
	rows = fmt.Sprintf("SELECT %s FROM (%s) AS %s", strings.Join(inner, ", "), rows, alias)
	return fmt.Sprintf("SELECT %s FROM (SELECT %s FROM (%s))", columns, strings.Join(outer, ", "), satisfying(rows, s.Filter))
}

// Rows passes each selected row to each, as binary COPY would write it. The
// tuple is valid only during the call.
func (a *Archive) Rows(ctx context.Context, s Selection, each func(tuple []byte) error) error {
	block := codec.NewBlock(s.Shape)
	return a.tuples(ctx, block, a.selection(s, names(block.Columns())), each, s.wanted...)
}

func (a *Archive) tuples(ctx context.Context, block *codec.Block, sql string, each func(tuple []byte) error, wanted ...proto.InputColumn) error {
	return a.numbered(ctx, nil, block, sql, func(_ int, tuple []byte) error { return each(tuple) }, wanted...)
}

// numbered reads a query's first columns into leading and the rest into block, and passes on each row with its index in them.
func (a *Archive) numbered(ctx context.Context, leading proto.Results, block *codec.Block, sql string, each func(row int, tuple []byte) error, wanted ...proto.InputColumn) error {
	var tuple []byte
	return plain(a.t.scan(ctx, sql, append(leading, results(block.Columns())...), func() (err error) {
		for row := 0; row < block.Rows() && err == nil; row++ {
			if tuple, err = block.AppendTuple(tuple[:0], row); err == nil {
				err = each(row, tuple)
			}
		}
		return err
	}, wanted...))
}

// Refers is a Filter for the rows whose columns match targets in any of the parents' rows.
func (a *Archive) Refers(columns []string, parents []Selection, targets []string) string {
	if sql := a.targets(parents, targets); sql != "" {
		return "(" + join(columns, identifier) + ") IN (" + settled(sql, semantics) + ")"
	}
	return "false"
}

// Values is a set of rows of values. They stay in binary, as a literal of a date or a decimal can change its meaning.
type Values struct {
	// tuple is the type of a row. Rows has them all, in order, as the hex of ClickHouse's RowBinary.
	tuple, rows string
}

// Values returns the different values that the selections have in some columns.
func (a *Archive) Values(ctx context.Context, selections []Selection, columns []string) (Values, error) {
	sql := a.targets(selections, columns)
	if sql == "" {
		return Values{}, nil
	}
	found, err := records(ctx, a.t, 2,
		"SELECT DISTINCT toTypeName(tuple(*)), hex(formatRowNoNewline('RowBinary', tuple(*))) AS _row FROM ("+sql+") ORDER BY _row")
	if len(found) == 0 {
		return Values{}, err
	}
	var rows strings.Builder
	for _, row := range found {
		rows.WriteString(row[1])
	}
	return Values{tuple: found[0][0], rows: rows.String()}, err
}

// In is a Filter for the rows whose columns have one of the values.
func In(columns []string, values Values) string {
	if values.rows == "" {
		return "false"
	}
	return fmt.Sprintf("ifNull((%s) IN (SELECT untuple(_value) FROM format(RowBinary, %s, unhex('%s'))), false)",
		join(columns, identifier), literal("_value "+values.tuple), values.rows)
}

func (a *Archive) targets(parents []Selection, targets []string) string {
	var selects []string
	for _, parent := range parents {
		var values []string
		reader := a.valuesOf(parent.Table, parent.Table.Layout(parent.Shape.Layout), saturate)
		for _, target := range targets {
			i := slices.IndexFunc(parent.Shape.Columns, func(c schema.Column) bool { return parent.Table.Column(c.ID).Name == target })
			if i >= 0 {
				values = append(values, fmt.Sprintf("%s AS _target%d", reader.value(parent.Shape.Columns[i].ID), len(values)))
			}
		}
		if len(values) == len(targets) {
			selects = append(selects, a.selection(parent, strings.Join(values, ", ")))
		}
	}
	return strings.Join(selects, " UNION ALL ")
}

func (a *Archive) number(ctx context.Context, sql string) (uint64, error) {
	values, err := texts(ctx, a.t, "SELECT toString(n) FROM ("+sql+")")
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(strings.Join(values, ""), 10, 64)
}

// Sum is the digest of the selected rows. It calls counted for each.
func (a *Archive) Sum(ctx context.Context, s Selection, counted func()) (sum digest.Sum, err error) {
	var padded []byte
	err = a.Rows(ctx, s, func(tuple []byte) error {
		counted()
		if s.added > 0 {
			padded = schema.AppendPadded(padded[:0], tuple, s.added)
			tuple = padded
		}
		sum.Add(digest.Of(xxh3.Hash128(tuple)))
		return nil
	})
	return sum, err
}

// Count is the number of selected rows.
func (a *Archive) Count(ctx context.Context, s Selection) (uint64, error) {
	return a.number(ctx, a.selection(s, "count() AS n"))
}

// Counts is the number of live rows in each of the segments.
func (a *Archive) Counts(ctx context.Context, c *schema.Catalog, segments []*schema.Segment, cut Cut) (map[schema.SegmentID]uint64, error) {
	counts, byLayout := map[schema.SegmentID]uint64{}, map[*schema.Layout][]schema.SegmentID{}
	for _, s := range segments {
		layout := c.Table(s.Table).Layout(s.Layout)
		byLayout[layout] = append(byLayout[layout], s.ID)
	}
	for layout, ids := range byLayout {
		rows, err := records(ctx, a.t, 2, "SELECT toString(_segment), toString(count()) FROM ("+
			a.newest(layout, "_segment", "_segment IN "+array(ids)+" AND "+cut.condition(), reading{})+") GROUP BY _segment")
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			var id schema.SegmentID
			var count uint64
			if _, err := fmt.Sscan(row[0]+" "+row[1], &id, &count); err != nil {
				return nil, err
			}
			counts[id] = count
		}
	}
	return counts, nil
}

// Occupied returns those of the segments that have any version, whether or not it counts.
func (a *Archive) Occupied(ctx context.Context, segments []*schema.Segment) (map[schema.SegmentID]bool, error) {
	byLayout, occupied := map[schema.LayoutID][]schema.SegmentID{}, map[schema.SegmentID]bool{}
	for _, s := range segments {
		byLayout[s.Layout] = append(byLayout[s.Layout], s.ID)
	}
	for layout, ids := range byLayout {
		var found proto.ColUInt32
		err := a.t.scan(ctx, fmt.Sprintf("SELECT DISTINCT _segment FROM %s WHERE _segment IN %s", a.stored(rowsTable(layout)), array(ids)), proto.Results{{Data: &found}}, func() error {
			for _, id := range found {
				occupied[schema.SegmentID(id)] = true
			}
			return nil
		})
		if err != nil {
			return nil, plain(err)
		}
	}
	return occupied, nil
}

// LastWrite is when the segment last changed other than by retention, or else when it was copied.
func (a *Archive) LastWrite(ctx context.Context, s Selection) (time.Time, error) {
	micros, err := a.number(ctx, a.versions(s, "toUnixTimestamp64Micro(max(_committed_at))", "_op != 'retire'"))
	return time.UnixMicro(int64(micros)), err
}

func (a *Archive) versions(s Selection, value, where string) string {
	return fmt.Sprintf("SELECT %s AS n FROM %s WHERE _segment = %d AND %s AND %s",
		value, a.stored(rowsTable(s.Shape.Layout)), s.Segment, where, s.Cut.condition())
}
