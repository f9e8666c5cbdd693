package clickhouse

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink"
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
	// keys, if set, is a condition on the stored key.
	keys string
}

// Among narrows the selection to the keys of a block's rows.
func (s Selection) Among(rows *codec.Block) (_ Selection, err error) {
	s.keys, err = among(rows.Key())
	return s, err
}

func among(columns []codec.Named) (string, error) {
	encoded, err := encodeNative(input(columns))
	return fmt.Sprintf("(%s) IN (SELECT %[1]s FROM format(Native, base64Decode('%s')))", names(columns), base64.StdEncoding.EncodeToString(encoded)), err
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
	var inner, outer []string
	for _, c := range viewColumns(s.Table) {
		value := "NULL"
		if slices.ContainsFunc(s.Shape.Columns, func(stored schema.Column) bool { return stored.ID == c.id }) {
			value = alias + "." + codec.Name(c.id)
		}
		inner = append(inner, value+" AS "+identifier(c.name))
	}
	for _, c := range codec.NewBlock(s.Shape).Columns() {
		inner, outer = append(inner, fmt.Sprintf("%s.%s AS %[1]s%[2]s", alias, c.Name)), append(outer, alias+c.Name+" AS "+c.Name)
	}
	return fmt.Sprintf("SELECT %s FROM (SELECT %s FROM (SELECT * FROM (SELECT %s FROM (%s) AS %s) WHERE (%s\n)))",
		columns, strings.Join(outer, ", "), strings.Join(inner, ", "), rows, alias, s.Filter)
}

// Rows passes each selected row to each, as binary COPY would write it. The
// tuple is valid only during the call.
func (a *Archive) Rows(ctx context.Context, s Selection, each func(tuple []byte) error) error {
	block := codec.NewBlock(s.Shape)
	columns := block.Columns()
	var tuple []byte
	return plain(a.t.scan(ctx, a.selection(s, names(columns)), results(columns), func() (err error) {
		for row := range block.Rows() {
			if tuple, err = block.AppendTuple(tuple[:0], row); err != nil {
				return err
			}
			if err := each(tuple); err != nil {
				return err
			}
		}
		return nil
	}))
}

// Refers is a Filter for the rows whose columns match targets in any of the parents' rows.
func (a *Archive) Refers(columns []string, parents []Selection, targets []string) string {
	if sql := a.targets(parents, targets); sql != "" {
		return "(" + join(columns, identifier) + ") IN (" + sql + ")"
	}
	return "false"
}

// Values returns, in order and as SQL, the different values that the selections have in some columns.
func (a *Archive) Values(ctx context.Context, selections []Selection, columns []string) ([]string, error) {
	sql := a.targets(selections, columns)
	if sql == "" {
		return nil, nil
	}
	return texts(ctx, a.t, "SELECT DISTINCT formatRowNoNewline('Values', *) AS _text FROM ("+sql+") ORDER BY _text")
}

// In is a Filter for the rows whose columns have one of the values.
func In(columns, values []string) string {
	return "ifNull((" + join(columns, identifier) + ") IN (" + cmp.Or(strings.Join(values, ", "), "NULL") + "), false)"
}

func (a *Archive) targets(parents []Selection, targets []string) string {
	var selects []string
	for _, parent := range parents {
		var stored []string
		for _, target := range targets {
			if i := slices.IndexFunc(parent.Shape.Columns, func(c schema.Column) bool { return parent.Table.Column(c.ID).Name == target }); i >= 0 {
				stored = append(stored, codec.Name(parent.Shape.Columns[i].ID))
			}
		}
		if len(stored) == len(targets) {
			selects = append(selects, a.selection(parent, strings.Join(stored, ", ")))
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

// Count is the number of selected rows.
func (a *Archive) Count(ctx context.Context, s Selection) (uint64, error) {
	return a.number(ctx, a.selection(s, "count() AS n"))
}

// Counts is the number of live rows in each of a table's open segments.
func (a *Archive) Counts(ctx context.Context, c *schema.Catalog, table schema.TableID, cut Cut) (map[schema.SegmentID]uint64, error) {
	counts := map[schema.SegmentID]uint64{}
	var open []schema.SegmentID
	for _, s := range c.Where(func(s *schema.Segment) bool { return s.Table == table && s.Open() }) {
		open = append(open, s.ID)
	}
	for _, layout := range c.Table(table).Layouts {
		rows, err := records(ctx, a.t, 2, "SELECT toString(_segment), toString(count()) FROM ("+
			a.newest(layout, "_segment", "_segment IN "+array(open)+" AND "+cut.condition(), reading{})+") GROUP BY _segment")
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

// Unseen counts the segment's versions within the cut's bounds that its snapshot does not see.
func (a *Archive) Unseen(ctx context.Context, s Selection) (uint64, error) {
	return a.number(ctx, a.versions(s, "count()", s.Cut.unseen()))
}

// Since counts the versions within the cuts' bounds that lie, for each selection, at the LSN beside it or later.
func (a *Archive) Since(ctx context.Context, selections []Selection, lsns []checkpoint.LSN) (uint64, error) {
	selects := make([]string, len(selections))
	for i, s := range selections {
		selects[i] = a.versions(s, "count()", fmt.Sprintf("_epoch >= %d AND _lsn >= %d", s.Cut.Since, lsns[i]))
	}
	return a.number(ctx, "SELECT sum(n) AS n FROM ("+strings.Join(selects, " UNION ALL ")+")")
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

// Version is a stored version of a row.
type Version struct {
	Segment schema.SegmentID
	Epoch   checkpoint.Epoch
	LSN     checkpoint.LSN
	Seq     uint64
	Tuple   []byte
}

// Bases returns, oldest first, the versions that rows between from and to in
// the open epoch can take unchanged values from: for each key in keys, its
// last version before from and all that follow. Tombstones are left out.
func (a *Archive) Bases(ctx context.Context, cut Cut, keys *sink.Block, from, to change.Position) ([]Version, error) {
	wanted := append([]codec.Named{{Name: "_segment", Data: keys.Segment}}, keys.Values.Key()...)
	isWanted, err := among(wanted)
	if err != nil {
		return nil, err
	}
	table, key, epoch := a.stored(rowsTable(keys.Shape.Layout)), names(wanted), cut.Bounds.Epoch()
	cut.Bounds = cut.Bounds.At(to.LSN + 1)
	block := sink.NewBlock(keys.Shape)
	// Positions are picked first, so that only the values that are needed are read.
	sql := fmt.Sprintf(`SELECT %s FROM %s WHERE (%s, _epoch, _lsn, _seq) IN (
		SELECT %[3]s, _epoch, _lsn, _seq FROM %[2]s
		WHERE %[4]s AND %s AND %s AND (_epoch, _lsn, _seq) < (%d, %d, %d)
		ORDER BY _epoch DESC, _lsn DESC, _seq DESC
		LIMIT 1 BY %[3]s, if((_epoch, _lsn, _seq) > (%[7]d, %[10]d, %d), (_lsn, _seq), (0, 0))
	) ORDER BY _epoch, _lsn, _seq`,
		names(block.Columns()), table, key, isWanted, isRow, cut.condition(),
		epoch, uint64(to.LSN), to.Seq, uint64(from.LSN), from.Seq)
	var versions []Version
	err = a.t.scan(ctx, sql, results(block.Columns()), func() error {
		for row := range block.Rows() {
			tuple, err := block.Values.AppendTuple(nil, row)
			if err != nil {
				return err
			}
			versions = append(versions, Version{schema.SegmentID(block.Segment.Uint(row)), checkpoint.Epoch(block.Epoch.Uint(row)),
				checkpoint.LSN(block.LSN.Uint(row)), block.Seq.Uint(row), tuple})
		}
		return nil
	})
	return versions, plain(err)
}
