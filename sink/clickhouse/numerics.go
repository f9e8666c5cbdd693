package clickhouse

import (
	_ "embed" // for the templates
	"fmt"
	"slices"
	"strings"
	"text/template"

	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// A numeric with no declared precision is stored as a Decimal(76, 20). One with more places, or too large, is
// stored as NULL, with its wire bytes in the overflow. Reads work out its rounded value from those bytes.
// Storing that value instead would leave older rows wrong, and give one value two stored forms, which keys and hashes would tell apart.

//go:embed numerics.sql.tmpl
var numericsText string

var numerics = template.Must(template.New("numerics").Parse(numericsText))

// tooLarge says what becomes of a finite numeric that the view's type cannot hold. It is SQL that is true of the rows in which that is an error.
type tooLarge string

const (
	// saturate has it read as beyond all other values, which is right for a condition.
	saturate tooLarge = ""
	refuse   tooLarge = "true"
	// refuseIfWanted is for columns that newest selects. ClickHouse would apply a reader's filter to superseded versions too.
	refuseIfWanted tooLarge = wantedAlias
)

// numeric fills in the templates for one column.
type numeric struct {
	codec.Spill
	Table, Stored string
	// Prefixes lists how the entries start of the columns that are decoded together.
	Prefixes string
	// Scaled is the value as an integer. Refusal, if set, is the error for one that is too large in a row where Visible is true.
	Scaled  string
	Refusal string
	Visible tooLarge
}

// Prefix is how the column's entry starts, in hex.
func (n numeric) Prefix() string { return fmt.Sprintf("%X", n.Start) }

func prefixes(spills ...codec.Spill) string {
	starts := make([][]byte, len(spills))
	for i, s := range spills {
		starts[i] = s.Start
	}
	return byteStrings(starts)
}

func byteStrings(all [][]byte) string {
	return "[" + join(all, func(bytes []byte) string { return fmt.Sprintf("unhex('%X')", bytes) }) + "]"
}

func (n numeric) render(name string) string {
	var sql strings.Builder
	if err := numerics.ExecuteTemplate(&sql, name, n); err != nil {
		panic(err) // the templates and their fields are fixed
	}
	return strings.TrimSpace(sql.String())
}

// valueReader gives the SQL for the values of a layout's columns, within one SELECT.
type valueReader struct {
	archive  *Archive
	table    *schema.Table
	layout   *schema.Layout
	tooLarge tooLarge
	spills   []codec.Spill
	// decoded has the overflow columns that the SELECT decodes already. Doing so once keeps it quick to plan.
	decoded map[string]bool
}

func (a *Archive) valuesOf(t *schema.Table, layout *schema.Layout, large tooLarge) *valueReader {
	return &valueReader{archive: a, table: t, layout: layout, tooLarge: large, spills: codec.Spills(layout), decoded: map[string]bool{}}
}

// value is a stored column as people read it.
func (r *valueReader) value(id schema.ColumnID) string {
	i := slices.IndexFunc(r.spills, func(s codec.Spill) bool { return s.ID == id })
	if i < 0 {
		return codec.Name(id)
	}
	spill := r.spills[i]
	n := numeric{Spill: spill, Table: r.archive.stored(rowsTable(r.layout.ID)), Stored: codec.Name(id), Visible: r.tooLarge}
	if r.tooLarge != saturate {
		n.Refusal = literal(fmt.Sprintf("%s of %s has a number with over 56 digits before the point, which ClickHouse cannot hold; "+
			"leave out the column, or the row by its key; `pgsilt restore --into` gives the value", r.table.ViewName(id), r.table.Name))
	}
	if spill.Array {
		n.Prefixes = prefixes(spill)
		return n.render("array")
	}
	n.Scaled = r.scaled(spill)
	if r.indexed(id) {
		return n.render("indexed")
	}
	return n.render("scalar")
}

func (r *valueReader) indexed(id schema.ColumnID) bool {
	return slices.Index(r.layout.Key, id) == 0 || slices.Contains(r.table.Indexes, r.table.Column(id).Name)
}

// scaled picks a column's value from those in its overflow column. The first call for each of those defines them all.
func (r *valueReader) scaled(spill codec.Spill) string {
	together := slices.DeleteFunc(slices.Clone(r.spills), func(s codec.Spill) bool { return s.Array || s.Overflow != spill.Overflow })
	all := "_scaled" + spill.Overflow
	if !r.decoded[spill.Overflow] {
		r.decoded[spill.Overflow] = true
		last := numeric{Spill: together[len(together)-1], Prefixes: prefixes(together...)}
		all = "(" + last.render("scalars") + " AS " + all + ")"
	}
	return fmt.Sprintf("%s[%d]", all, 1+slices.IndexFunc(together, func(s codec.Spill) bool { return s.ID == spill.ID }))
}
