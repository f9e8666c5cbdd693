package clickhouse

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink"
)

// alias qualifies stored columns, so that a user's column of the same name does not capture them.
const alias = "_pgsilt_stored"

type viewColumn struct {
	id   schema.ColumnID
	name string
}

// viewColumns lists the stored columns under their names.
func viewColumns(t *schema.Table) (columns []viewColumn) {
	for _, c := range t.Columns {
		if t.Has(c.ID) {
			columns = append(columns, viewColumn{c.ID, t.ViewName(c.ID)})
		}
	}
	return columns
}

// viewList gives the columns of a union, under its alias, the user's names.
func viewList(t *schema.Table) string {
	return join(viewColumns(t), func(c viewColumn) string { return fmt.Sprintf("%s.v%d AS %s", alias, c.id, identifier(c.name)) })
}

// viewTypes returns, by stored name, each layout's types and those that hold the values of all the given layouts.
func viewTypes(t *schema.Table, layouts []*schema.Layout) (typesOf map[*schema.Layout]map[string]string, common map[string]string) {
	typesOf, common = map[*schema.Layout]map[string]string{}, map[string]string{}
	for _, layout := range t.Layouts {
		typesOf[layout] = map[string]string{}
		definitions, _ := codec.Storage(layout)
		for _, d := range definitions {
			typesOf[layout][d.Name] = d.Type
		}
	}
	for _, c := range viewColumns(t) {
		name := codec.Name(c.id)
		for _, candidates := range [][]*schema.Layout{layouts, t.Layouts} {
			for _, layout := range candidates {
				if stored := typesOf[layout][name]; stored != "" {
					common[name] = codec.Common(cmp.Or(common[name], stored), stored)
				}
			}
			if common[name] != "" {
				break
			}
		}
		if slices.ContainsFunc(layouts, func(l *schema.Layout) bool { return typesOf[l][name] == "" }) {
			common[name] = codec.Optional(common[name])
		}
	}
	return typesOf, common
}

// layoutSelect is a SELECT of some columns from one layout.
type layoutSelect func(layout *schema.Layout, columns string) string

// union joins one SELECT per layout, with each column in a type that holds the values of them all.
func (a *Archive) union(t *schema.Table, layouts []*schema.Layout, large tooLarge, selectFrom layoutSelect) string {
	typesOf, common := viewTypes(t, layouts)
	columns := viewColumns(t)
	selects := make([]string, len(layouts))
	for i, layout := range layouts {
		values := a.valuesOf(t, layout, large)
		selects[i] = selectFrom(layout, join(columns, func(c viewColumn) string {
			name := codec.Name(c.id)
			switch typesOf[layout][name] {
			case common[name]:
				return fmt.Sprintf("%s AS v%d", values.value(c.id), c.id)
			case "":
				return fmt.Sprintf("defaultValueOfTypeName(%s) AS v%d", literal(common[name]), c.id)
			}
			return fmt.Sprintf("CAST(%s, %s) AS v%d", values.value(c.id), literal(common[name]), c.id)
		}))
	}
	return strings.Join(selects, "\nUNION ALL\n")
}

// The parameters of the inner views. A view that read the checkpoint in its
// WHERE would fix the table's parts first and so could show half a
// transaction; a parameter is worked out before the table is touched.
var countsByParameter = counts("{bounds:Array(UInt64)}", "{void:Array(UInt64)}")

func isLSN(text string) string { return "match(" + text + ", '^[0-9A-Fa-f]{1,8}/[0-9A-Fa-f]{1,8}$')" }

// lsnOf reads an LSN in PostgreSQL's form, or as a number.
func lsnOf(text string) string {
	return fmt.Sprintf(`if(%s, arraySum(arrayMap((half, shift) -> bitShiftLeft(reinterpretAsUInt64(reverse(unhex(half))), shift),
		arrayResize(splitByChar('/', %s), 2), [32, 0])), toUInt64(if(%[1]s, '0', %[2]s)))`, isLSN(text), text)
}

func microsOf(text string) string {
	return "toUnixTimestamp64Micro(parseDateTime64BestEffort(" + text + ", 6, 'UTC'))"
}

const forever = "9223372036854775807"

var countsUntil = countsByParameter + " AND ({until:Int64} = " + forever + " OR toUnixTimestamp64Micro(_committed_at) <= {until:Int64})"

// rowsView selects the table's rows: the newest live versions and all retired ones.
func (a *Archive) rowsView(t *schema.Table, layouts []*schema.Layout, where, endings string) string {
	hidden := fmt.Sprintf("_segment IN (SELECT segment FROM %s WHERE table_id = %d AND reason IN (%s) AND %s)",
		a.stored(endingsTable), t.ID, reasonList(change.Hiding(t)), endings)
	return a.union(t, layouts, refuseIfWanted, func(layout *schema.Layout, columns string) string {
		if t.KeepDeleted || layout.Thinned {
			return a.newest(layout, columns, where, reading{keepDeleted: t.KeepDeleted, hidden: hidden})
		}
		return a.newest(layout, columns, where+" AND NOT "+hidden, reading{})
	})
}

const timeType = "DateTime64(6, 'UTC')"

var historyColumns = []codec.Definition{{Name: "_op", Type: sink.OpType}, {Name: "_lsn", Type: "UInt64"}, {Name: "_seq", Type: "UInt64"},
	{Name: "_xid", Type: "UInt64"}, {Name: "_committed_at", Type: timeType}}

// versionsView selects every version, but for the tombstones with which a copy clears its way.
func (a *Archive) versionsView(t *schema.Table) string {
	return a.union(t, t.Layouts, refuse, func(layout *schema.Layout, columns string) string {
		return fmt.Sprintf("SELECT %s, %s FROM %s WHERE %s AND NOT (_op = 'move' AND _xid = 0)",
			columns, join(historyColumns, func(d codec.Definition) string { return d.Name }), a.stored(rowsTable(layout.ID)), countsByParameter)
	})
}

func unspent(t *schema.Table) []*schema.Layout {
	return slices.DeleteFunc(slices.Clone(t.Layouts), func(l *schema.Layout) bool { return l.Spent })
}

// sinceShed makes a view that leaves out the spent layouts refuse a checkpoint that still needs them. A query can read one just before the view is replaced.
func sinceShed(t *schema.Table, view string) string {
	return fmt.Sprintf("SELECT * FROM (%s) WHERE (SELECT throwIf(arrayElement({bounds:Array(UInt64)}, %d) < %d OR {until:Int64} < %d, %s)) = 0",
		view, t.Shed.Epoch, t.Shed.LSN, t.Shed.Micros, literal(t.Name.String()+" was altered while this query ran; run it again"))
}

// InnerPrefix begins the names of the inner views, which read the storage as their definer. Users' views call them as
// whoever reads: under a definer each would have a query context of its own, and so a checkpoint of its own.
const InnerPrefix = "view_"

const stateView, purgesView = InnerPrefix + "state", InnerPrefix + "purges"

func innerName(kind string, t *schema.Table) string { return fmt.Sprint(InnerPrefix, kind, "_", t.ID) }

func (a *Archive) inner(name, definition string) object {
	return object{database: a.store, name: name, definition: settled(definition, a.viewSettings)}
}

// sharedViews are the inner views that belong to no table.
func (a *Archive) sharedViews() []object {
	return []object{
		a.inner(stateView, "SELECT argMax(checkpoint, version) AS c FROM "+a.stored(stateTable)),
		a.inner(purgesView, fmt.Sprintf(`SELECT table_id, JSONExtractString(record, 'kind') AS _kind, JSONExtract(record, 'first', '%s') AS _first,
			JSONExtract(record, 'last', '%[1]s') AS _last FROM %s WHERE kind = 'purge'`, markType, a.stored(journalTable))),
	}
}

// views returns the table's views, each after those that it reads.
func (a *Archive) views(t *schema.Table) []object {
	if len(t.Layouts) == 0 {
		return nil
	}
	present, past, versions := innerName("present", t), innerName("past", t), innerName("versions", t)
	inUse, endings := unspent(t), countsByParameter+" AND micros <= {until:Int64}"
	rows := a.rowsView(t, inUse, countsUntil, endings)
	objects := []object{a.inner(present, rows), a.inner(versions, a.versionsView(t))}
	if len(inUse) < len(t.Layouts) {
		objects[0] = a.inner(present, sinceShed(t, rows))
		objects = append(objects, a.inner(past, a.rowsView(t, t.Layouts, countsUntil, endings)))
	} else {
		past = present
	}
	for _, layout := range t.Layouts {
		objects = append(objects, a.touchedView(t, layout))
	}

	now := fmt.Sprintf("bounds = %s.1, void = %[1]s.2", a.marks())
	lsn, micros := lsnOf("{lsn:String}"), microsOf("{time:String}")
	guard := func(field, limit, message string) string {
		return " AS " + alias + " WHERE " + a.fromState(fmt.Sprintf("throwIf(%s = 0 OR %[1]s > %s, %s)", wholeSince(t, field), limit, literal(message))) + " = 0"
	}
	cleared := func(condition string) string {
		return " AND " + a.unpurged(t, "_kind = 'history' AND "+condition, "`history` has cleared versions that "+t.Name.String()+" had then")
	}
	whole := guard("lsn", forever, "the first copy of "+t.Name.String()+" is not finished; `pgsilt status` shows how far it is")
	tooEarly := "the archive does not have all of " + t.Name.String() + " as it stood then: its first copy was finished later, or is not yet"
	names := t.Name.Views()
	changes, net, spans := innerName("changes", t), innerName("net", t), innerName("spans", t)
	parameterised := func(name, definition string) object {
		return object{database: a.database, name: name, definition: settled(definition, a.viewSettings)}
	}
	return append(objects,
		a.inner(changes, a.changesView(t, false)), a.inner(net, a.changesView(t, true)), a.inner(spans, a.spansView(t)),
		a.outer(t, names[0], inUse, nil, fmt.Sprintf("%s(%s, until = %s)%s", a.stored(present), now, forever, whole)),
		a.outer(t, names[1], t.Layouts, historyColumns, fmt.Sprintf("%s(%s)%s", a.stored(versions), now, whole)),
		parameterised(names[2], fmt.Sprintf("SELECT %s FROM %s(%s, until = %s)%s%s", viewList(t), a.stored(past), a.upTo(lsn), forever,
			guard("lsn", lsn, tooEarly+"; or the source's LSNs have gone back since, and only a time can name that moment"),
			cleared(fmt.Sprintf("_last.1 >= %s.3 AND _last.2 > %s", a.marks(), lsn)))),
		parameterised(names[3], fmt.Sprintf("SELECT %s FROM %s(%s, until = %s)%s%s", viewList(t), a.stored(past), now, constant(micros),
			guard("micros", micros, tooEarly), cleared("_last.3 > "+micros))),
		parameterised(names[4], a.feedView(t, changes)), parameterised(names[5], a.feedView(t, net)),
		a.outer(t, names[6], t.Layouts, spanColumns, fmt.Sprintf("%s(%s)%s", a.stored(spans), now, whole)),
	)
}

// outer is a view with no parameters, of the layouts' columns and some extra ones. Those give way to a user's column of the same name.
func (a *Archive) outer(t *schema.Table, name string, layouts []*schema.Layout, extra []codec.Definition, from string) object {
	columns, list := viewColumns(t), viewList(t)
	_, types := viewTypes(t, layouts)
	declared := join(columns, func(c viewColumn) string { return identifier(c.name) + " " + types[codec.Name(c.id)] })
	for _, d := range extra {
		shown := d.Name
		for slices.ContainsFunc(columns, func(c viewColumn) bool { return c.name == shown }) {
			shown = "_" + shown
		}
		list, declared = list+", "+alias+"."+d.Name+" AS "+shown, declared+", "+shown+" "+d.Type
	}
	return object{database: a.database, name: name, definition: settled("SELECT "+list+" FROM "+from, a.viewSettings), columns: "(" + declared + ")"}
}

// fromState evaluates an expression of c, the checkpoint. ClickHouse evaluates equal subqueries once per query, so views read together, and their guards, agree.
func (a *Archive) fromState(expression string) string {
	return fmt.Sprintf("(SELECT %s FROM (SELECT (SELECT c FROM %s) AS c))", expression, a.stored(stateView))
}

func (a *Archive) marks() string {
	return a.fromState("JSONExtract(c, 'Tuple(visible Array(UInt64), void Array(UInt64), since UInt32)')")
}

// constant makes an expression fit to be a view's argument.
func constant(expression string) string { return "(SELECT tuple(" + expression + ")).1" }

// upTo is the arguments for what is visible up to an LSN.
func (a *Archive) upTo(lsn string) string {
	bounds := fmt.Sprintf("arrayMap((b, epoch) -> if(epoch < %[2]s.3, b, least(b, least(%[1]s, %[3]s) + 1)), %[2]s.1, arrayEnumerate(%[2]s.1))",
		lsn, a.marks(), forever)
	return fmt.Sprintf("bounds = %s, void = %s.2", constant(bounds), a.marks())
}

func wholeSince(t *schema.Table, field string) string {
	return fmt.Sprintf("JSONExtractInt(c, 'whole', '%d', '%s')", t.ID, field)
}

const markType = "Tuple(epoch UInt32, lsn UInt64, micros Int64)"

// unpurged is true, or raises an error if one of the table's purges satisfies a condition on _kind, _first and _last.
func (a *Archive) unpurged(t *schema.Table, condition, message string) string {
	return fmt.Sprintf("(SELECT throwIf(countIf(%s) > 0, %s) FROM %s WHERE table_id = %d) = 0", condition, literal(message), a.stored(purgesView), t.ID)
}
