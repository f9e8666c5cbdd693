package clickhouse

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/schema"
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
		if slices.ContainsFunc(t.Layouts, func(l *schema.Layout) bool { _, stored := l.Field(c.ID); return stored }) {
			columns = append(columns, viewColumn{c.ID, t.ViewName(c.ID)})
		}
	}
	return columns
}

// union joins one SELECT per layout, with each column in a type that holds the values of them all.
func union(t *schema.Table, layouts []*schema.Layout, selectFrom func(layout *schema.Layout, columns string) string) string {
	typesOf, common := map[*schema.Layout]map[string]string{}, map[string]string{}
	for _, layout := range t.Layouts {
		typesOf[layout] = map[string]string{}
		definitions, _ := codec.Storage(layout)
		for _, d := range definitions {
			typesOf[layout][d.Name] = d.Type
		}
	}
	columns := viewColumns(t)
	for _, c := range columns {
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
	selects := make([]string, len(layouts))
	for i, layout := range layouts {
		selects[i] = selectFrom(layout, join(columns, func(c viewColumn) string {
			name := codec.Name(c.id)
			switch typesOf[layout][name] {
			case common[name]:
				return fmt.Sprintf("%s AS v%d", name, c.id)
			case "":
				return fmt.Sprintf("defaultValueOfTypeName(%s) AS v%d", literal(common[name]), c.id)
			}
			return fmt.Sprintf("CAST(%s, %s) AS v%d", name, literal(common[name]), c.id)
		}))
	}
	return strings.Join(selects, "\nUNION ALL\n")
}

// The parameters of the inner views. A view that read the checkpoint in its
// WHERE would fix the table's parts first and so could show half a
// transaction; a parameter is worked out before the table is touched.
var (
	countsByParameter = counts("{bounds:Array(UInt64)}", "{void:Array(UInt64)}")
	lsnParameter      = `if(match({lsn:String}, '^[0-9A-Fa-f]{1,8}/[0-9A-Fa-f]{1,8}$'), arraySum(arrayMap(
		(half, shift) -> bitShiftLeft(reinterpretAsUInt64(reverse(unhex(half))), shift), splitByChar('/', {lsn:String}), [32, 0])),
		toUInt64(if(position({lsn:String}, '/') > 0, '0', {lsn:String})))`
	timeParameter = "toUnixTimestamp64Micro(parseDateTime64BestEffort({time:String}, 6, 'UTC'))"
)

const forever = "9223372036854775807"

// rowsView selects the table's rows: the newest live versions and all retired ones.
func (a *Archive) rowsView(t *schema.Table, layouts []*schema.Layout) string {
	where := fmt.Sprintf("%s AND ({until:Int64} = %s OR toUnixTimestamp64Micro(_committed_at) <= {until:Int64})", countsByParameter, forever)
	hidden := fmt.Sprintf("_segment IN (SELECT segment FROM %s WHERE table_id = %d AND reason IN (%s) AND %s AND micros <= {until:Int64})",
		a.stored(endingsTable), t.ID, reasonList(change.Hiding(t)), countsByParameter)
	return union(t, layouts, func(layout *schema.Layout, columns string) string {
		if t.KeepDeleted || layout.Thinned {
			return a.newest(layout, columns, where, reading{keepDeleted: t.KeepDeleted, hidden: hidden})
		}
		return a.newest(layout, columns, where+" AND NOT "+hidden, reading{})
	})
}

var historyColumns = []string{"_op", "_lsn", "_seq", "_xid", "_committed_at"}

// versionsView selects every version, but for the tombstones with which a copy clears its way.
func (a *Archive) versionsView(t *schema.Table) string {
	return union(t, t.Layouts, func(layout *schema.Layout, columns string) string {
		return fmt.Sprintf("SELECT %s, %s FROM %s WHERE %s AND NOT (_op = 'move' AND _xid = 0)",
			columns, strings.Join(historyColumns, ", "), a.stored(rowsTable(layout.ID)), countsByParameter)
	})
}

// views returns the table's views, each after those that it reads.
func (a *Archive) views(t *schema.Table) []object {
	if len(t.Layouts) == 0 {
		return nil
	}
	present, past, versions := fmt.Sprint("present_", t.ID), fmt.Sprint("past_", t.ID), fmt.Sprint("versions_", t.ID)
	inUse := slices.DeleteFunc(slices.Clone(t.Layouts), func(l *schema.Layout) bool { return l.Spent })
	objects := []object{{a.store, present, a.rowsView(t, inUse)}, {a.store, versions, a.versionsView(t)}}
	if len(inUse) < len(t.Layouts) {
		objects = append(objects, object{a.store, past, a.rowsView(t, t.Layouts)})
	} else {
		past = present
	}

	columns := viewColumns(t)
	list := join(columns, func(c viewColumn) string { return fmt.Sprintf("%s.v%d AS %s", alias, c.id, identifier(c.name)) })
	extra := join(historyColumns, func(stored string) string {
		name := stored
		for slices.ContainsFunc(columns, func(c viewColumn) bool { return c.name == name }) {
			name = "_" + name
		}
		return alias + "." + stored + " AS " + name
	})
	// ClickHouse evaluates equal subqueries once per query, so views read together agree.
	fromState := func(expression string) string {
		return fmt.Sprintf("(SELECT %s FROM (SELECT argMax(checkpoint, version) AS c FROM %s))", expression, a.stored(stateTable))
	}
	marks := fromState("JSONExtract(c, 'Tuple(visible Array(UInt64), void Array(UInt64), since UInt32)')")
	now := fmt.Sprintf("bounds = %s.1, void = %[1]s.2", marks)
	upTo := fmt.Sprintf("bounds = (SELECT tuple(arrayMap((b, epoch) -> if(epoch < %[2]s.3, b, least(b - 1, %[1]s) + 1), %[2]s.1, arrayEnumerate(%[2]s.1)))).1, void = %[2]s.2", lsnParameter, marks)
	guard := func(field, limit, message string) string {
		since := fmt.Sprintf("JSONExtractInt(c, 'whole', '%d', '%s')", t.ID, field)
		return " AS " + alias + " WHERE " + fromState(fmt.Sprintf("throwIf(%s = 0 OR %[1]s > %s, %s)", since, limit, literal(message))) + " = 0"
	}
	whole := guard("lsn", forever, "the first copy of "+t.Name.String()+" is not finished; `pgsilt status` shows how far it is")
	tooEarly := "the archive does not have all of " + t.Name.String() + " as it stood then: its first copy was finished later, or is not yet"

	names := t.Name.Views()
	return append(objects,
		object{a.database, names[0], fmt.Sprintf("SELECT %s FROM %s(%s, until = %s)%s", list, a.stored(present), now, forever, whole)},
		object{a.database, names[1], fmt.Sprintf("SELECT %s, %s FROM %s(%s)%s", list, extra, a.stored(versions), now, whole)},
		object{a.database, names[2], fmt.Sprintf("SELECT %s FROM %s(%s, until = %s)%s", list, a.stored(past), upTo, forever,
			guard("lsn", lsnParameter, tooEarly+"; or the source's LSNs have gone back since, and only a time can name that moment"))},
		object{a.database, names[3], fmt.Sprintf("SELECT %s FROM %s(%s, until = (SELECT tuple(%s)).1)%s", list, a.stored(past), now, timeParameter,
			guard("micros", timeParameter, tooEarly))},
	)
}
