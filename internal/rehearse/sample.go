package rehearse

import (
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/zeebo/xxh3"

	"github.com/pgsilt/pgsilt/internal/digest"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// The sample is one table with two partitions. The old one is retired.
const (
	tableName                  = "pgsilt"
	oldPartition, newPartition = schema.SegmentID(1), schema.SegmentID(2)
)

func column(id schema.ColumnID, name, typeName string, oid schema.OID, mod int32) schema.Column {
	return schema.Column{ID: id, Name: name, NotNull: id == 1,
		Type: schema.Type{OID: oid, Mod: mod, SQL: typeName, Kind: schema.Base, Name: typeName, BaseOID: oid, BaseMod: mod, BaseSQL: typeName}}
}

func newCatalog() *schema.Catalog {
	const twelveDigitsTwoDecimals = 12<<16 + 2 + 4
	table := &schema.Table{ID: 1, Name: schema.Name{Schema: "public", Table: tableName}, Columns: []schema.Column{
		column(1, "id", "int8", pgtype.Int8OID, -1),
		column(2, "amount", "numeric", pgtype.NumericOID, twelveDigitsTwoDecimals),
		column(3, "at", "timestamptz", pgtype.TimestamptzOID, -1),
		column(4, "note", "text", pgtype.TextOID, -1),
	}}
	layout := &schema.Layout{ID: 1, Key: []schema.ColumnID{1}}
	var attrs []schema.Attr
	for _, c := range table.Columns {
		layout.Fields = append(layout.Fields, schema.Field{ID: c.ID, Type: c.Type})
		attrs = append(attrs, schema.Attr{Num: int16(c.ID), ID: c.ID, Name: c.Name, Type: c.Type.OID, Mod: c.Type.Mod})
	}
	table.Layouts = []*schema.Layout{layout}
	c := &schema.Catalog{Archive: "rehearsal", Tables: []*schema.Table{table}}
	for _, id := range []schema.SegmentID{oldPartition, newPartition} {
		name := schema.Name{Schema: "public", Table: fmt.Sprint(tableName, "_", id)}
		c.Segments = append(c.Segments, &schema.Segment{ID: id, Table: 1, Layout: 1, Name: name, Attrs: attrs, State: schema.Live, Loaded: true})
	}
	return c
}

// row is one of the sample's, as PostgreSQL would have it.
type row struct {
	id    int64
	cents int64
	at    pgtype.Timestamptz
	note  pgtype.Text
}

func at(year int) pgtype.Timestamptz {
	return pgtype.Timestamptz{Time: time.Date(year, 12, 31, 23, 59, 59, 999_999_000, time.UTC), Valid: true}
}

func text(s string) pgtype.Text { return pgtype.Text{String: s, Valid: true} }

// The old rows have the values that servers and drivers are most likely to get wrong.
var (
	erased   = row{1, 1999, at(2020), text("to be erased")}
	extreme  = row{2, -999_999_999_999, at(9999), text("tab\t'quote' \\ 日本語")}
	infinite = row{3, 5, pgtype.Timestamptz{InfinityModifier: pgtype.Infinity, Valid: true}, pgtype.Text{}}
	original = row{4, 125, at(2026), text("")}
	updated  = row{4, 250, at(2026), pgtype.Text{}}
	deleted  = row{5, 7, at(2026), text("to be deleted")}
	inserted = row{6, 1, pgtype.Timestamptz{}, text("replayed")}
)

// values is the row in wire form. No amount is a whole number, which pgx would encode otherwise than PostgreSQL does.
func (r row) values() ([][]byte, error) {
	types := pgtype.NewMap()
	amount := pgtype.Numeric{Int: big.NewInt(r.cents), Exp: -2, Valid: true}
	id, errID := types.Encode(pgtype.Int8OID, pgtype.BinaryFormatCode, r.id, nil)
	cents, errAmount := types.Encode(pgtype.NumericOID, pgtype.BinaryFormatCode, amount, nil)
	at, errAt := types.Encode(pgtype.TimestamptzOID, pgtype.BinaryFormatCode, r.at, nil)
	note, errNote := types.Encode(pgtype.TextOID, pgtype.BinaryFormatCode, r.note, []byte{})
	return [][]byte{id, cents, at, note}, errors.Join(errID, errAmount, errAt, errNote)
}

// sum is the digest that a proof would take of rows in PostgreSQL.
func sum(rows ...row) (total digest.Sum, err error) {
	for _, r := range rows {
		values, err := r.values()
		if err != nil {
			return total, err
		}
		total.Add(digest.Of(xxh3.Hash128(schema.AppendTuple(nil, values))))
	}
	return total, nil
}

// shownSQL is how a view's row is compared, and shown is what it must give.
const shownSQL = "concat(toString(id), ' ', toString(toInt64(amount * 100)), ' ', ifNull(note, 'NULL'))"

func shown(rows ...row) (lines []string) {
	for _, r := range rows {
		note := "NULL"
		if r.note.Valid {
			note = r.note.String
		}
		lines = append(lines, fmt.Sprint(r.id, " ", r.cents, " ", note))
	}
	return lines
}
