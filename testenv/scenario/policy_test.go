package scenario

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/retention"
	"github.com/pgsilt/pgsilt/testenv"
)

// monthly runs a statement for January to June 2020, with {m} as 202001 and {range} as the month's bounds.
func monthly(sql string) (all string) {
	for m := 1; m <= 6; m++ {
		from, to := fmt.Sprintf("'2020-%02d-01'", m), fmt.Sprintf("'2020-%02d-01'", m+1)
		all += strings.NewReplacer("{m}", fmt.Sprintf("2020%02d", m), "{range}", "FOR VALUES FROM ("+from+") TO ("+to+")",
			"{within}", "created_at >= "+from+" AND created_at < "+to).Replace(sql) + ";"
	}
	return all
}

// The rows of every structure. Some lines are younger than their order, and some orders have none.
const entities = `
CREATE TABLE all_orders AS SELECT g AS id, nullif(g % 4, 3) AS status, timestamp '2020-01-01' + g * interval '11 hours' AS created_at FROM generate_series(0, 390) g;
CREATE TABLE all_lines AS SELECT id * 10 + n AS id, id AS parent_id, least(created_at + n * %s, '2020-06-30') AS created_at
	FROM all_orders, generate_series(0, id % 3 - 1) n;`

const (
	ordersColumns = "(id int, status int, created_at timestamp NOT NULL"
	linesColumns  = "(id int, parent_id int, created_at timestamp NOT NULL"
	fillEntities  = "INSERT INTO orders TABLE all_orders; INSERT INTO lines TABLE all_lines"
)

var structures = map[string]struct{ sql, table, child string }{
	"plain": {sql: "CREATE TABLE orders " + ordersColumns + ", PRIMARY KEY (id)); CREATE TABLE lines " + linesColumns +
		", PRIMARY KEY (id), FOREIGN KEY (parent_id) REFERENCES orders);" + fillEntities},
	"declarative": {child: "join: {parent_id: id}", sql: "CREATE TABLE orders " + ordersColumns + ", PRIMARY KEY (id, created_at)) PARTITION BY RANGE (created_at);" +
		"CREATE TABLE lines " + linesColumns + ", PRIMARY KEY (id, created_at)) PARTITION BY RANGE (created_at);" +
		monthly("CREATE TABLE orders_{m} PARTITION OF orders {range}; CREATE TABLE lines_{m} PARTITION OF lines {range}") + fillEntities},
	"mask": {table: "partition_names: orders_YYYYMM,", child: "join: {parent_id: id}, partition_names: lines_YYYYMM",
		sql: monthly("CREATE TABLE orders_{m} " + ordersColumns + ", PRIMARY KEY (id)); INSERT INTO orders_{m} SELECT * FROM all_orders WHERE {within};" +
			"CREATE TABLE lines_{m} " + linesColumns + ", PRIMARY KEY (id)); INSERT INTO lines_{m} SELECT * FROM all_lines WHERE {within}")},
	"inheritance": {child: "join: {parent_id: id}", sql: "CREATE TABLE orders " + ordersColumns + ", PRIMARY KEY (id)); CREATE TABLE lines " + linesColumns + ", PRIMARY KEY (id));" +
		monthly("CREATE TABLE orders_{m} (PRIMARY KEY (id), CHECK ({within})) INHERITS (orders); INSERT INTO orders_{m} SELECT * FROM all_orders WHERE {within};"+
			"CREATE TABLE lines_{m} (PRIMARY KEY (id), CHECK ({within})) INHERITS (lines); INSERT INTO lines_{m} SELECT * FROM all_lines WHERE {within}")},
}

// ids lists the ids that a table has in PostgreSQL, also if it is only a mask.
func ids(e *testenv.Env, table string) string {
	if !exists(e, table) {
		table = "(" + e.Value("SELECT string_agg('TABLE ' || relname, ' UNION ALL ') FROM pg_class WHERE relname ~ '^"+table+"_[0-9]+$'") + ") t"
	}
	return e.Value("SELECT id FROM " + table + " ORDER BY id")
}

// leaves requires that exactly the orders that do not satisfy expired are left, with their lines, and that the archive has them all.
func leaves(t *testing.T, e *testenv.Env, expired string) {
	t.Helper()
	stay := "SELECT id FROM all_orders WHERE (" + expired + ") IS NOT TRUE"
	require.Equal(t, e.Value(stay+" ORDER BY id"), ids(e, "orders"))
	require.Equal(t, e.Value("SELECT id FROM all_lines WHERE parent_id IN ("+stay+") ORDER BY id"), ids(e, "lines"))
	require.Equal(t, e.Value("SELECT id, status FROM all_orders ORDER BY id"), e.Read("SELECT id, status FROM orders ORDER BY id"))
	require.Equal(t, e.Value("SELECT id, parent_id FROM all_lines ORDER BY id"), e.Read("SELECT id, parent_id FROM lines ORDER BY id"))
}

var retainInJune = []string{"retain", "--execute", "--now", "2020-06-15"}

func TestOnePolicyOnEveryStructureInEveryMode(t *testing.T) {
	t.Parallel()
	const exact, wholeMonths = "created_at < '2020-03-15' OR status <> 1 AND created_at < '2020-04-15'", "created_at < '2020-03-01'"
	for name, s := range structures {
		for _, mode := range []string{"auto", "delete", "rebuild", "drop", "detach", "truncate"} {
			deletes := mode == "auto" || mode == "delete" || mode == "rebuild"
			if name == "plain" && !deletes || name == "mask" && mode == "detach" {
				continue
			}
			t.Run(name+" "+mode, func(t *testing.T) {
				e := testenv.New(t, strings.Replace(entities, "%s", "interval '9 days'", 1), s.sql)
				e.Configure(fmt.Sprintf(`{name: orders, %s retention: {keep: 3 months, by: created_at, mode: %s, batch_size: 25,
      rules: [{name: unpaid, keep: 2 months, where: status <> 1}], children: [{name: lines, %s}]}}`, s.table, mode, s.child))
				e.Must("retain", "--now", "2020-06-15")
				e.Must(retainInJune...)
				leaves(t, e, map[bool]string{true: exact, false: wholeMonths}[deletes])
				if name != "plain" {
					stays := mode == "delete" || mode == "truncate" || mode == "detach"
					require.Equal(t, stays, exists(e, "orders_202002"))
					require.Equal(t, stays, exists(e, "lines_202002"), "emptied leaves go as the mode says")
				}
				require.Zero(t, testenv.JSON[*app.Retained](e, 0, "retain", "--now", "2020-06-15").Count(retention.Due, retention.Held))
				e.Must("audit", "lines")
			})
		}
	}
}

func TestPartitionsThatLineUpGoInOneTransaction(t *testing.T) {
	t.Parallel()
	const key = "ALTER TABLE lines ADD FOREIGN KEY (parent_id, created_at) REFERENCES orders ON DELETE CASCADE"
	for _, c := range [][3]string{
		{"declarative", "auto", key}, {"declarative", "detach", key}, {"inheritance", "auto", "SELECT"},
		{"mask", "auto", monthly("ALTER TABLE lines_{m} ADD FOREIGN KEY (parent_id) REFERENCES orders_{m}")},
	} {
		t.Run(c[0]+" "+c[1], func(t *testing.T) {
			s := structures[c[0]]
			if c[2] == key {
				s.child = ""
			}
			e := testenv.New(t, strings.Replace(entities, "%s", "interval '0'", 1), s.sql, c[2])
			e.Configure(fmt.Sprintf("{name: orders, %s retention: {keep: 3 months, by: created_at, mode: %s, children: [{name: lines, %s}]}}", s.table, c[1], s.child))
			says(t, e.Must("retain", "--now", "2020-06-15"), "1 partition of its children line up", "wait for it")
			e.Must(retainInJune...)
			leaves(t, e, "created_at < '2020-03-01'")
			require.Equal(t, "4\t2\t0", e.Value("SELECT count(*), count(DISTINCT xmin::text), count(keys) FROM pgsilt.removals"))
			if c[2] == key {
				require.ErrorContains(t, e.Try("INSERT INTO lines VALUES (-1, -1, '2020-06-01')"), "foreign key")
			}
		})
	}
}

func TestWhatSaysWhenARowExpires(t *testing.T) {
	t.Parallel()
	const columns = "CREATE TABLE t (id int, at date, ms bigint, kind text)"
	for name, c := range map[string]struct{ sql, policy, expired, dropped string }{
		"an expression, and NULL": {columns, `by: "nullif(t.at, date '2020-01-02') + 1"`, "at < '2020-03-14' AND at <> '2020-01-02'", ""},
		"where":                   {columns, `by: at, where: "kind = 'a' -- a comment"`, "at < '2020-03-15' AND kind = 'a'", ""},
		"the longest rule": {
			columns, `by: at, rules: [{name: a, keep: 1 month, where: "kind IS NOT NULL"}, {name: b, keep: 5 months, where: "kind = 'b'"}]`,
			"at < CASE kind WHEN 'a' THEN date '2020-05-15' WHEN 'b' THEN '2020-01-15' ELSE '2020-03-15' END", "",
		},
		"milliseconds": {columns + ` PARTITION BY RANGE (ms); CREATE TABLE old PARTITION OF t FOR VALUES FROM (0) TO (1580515200000);
CREATE TABLE new PARTITION OF t FOR VALUES FROM (1580515200000) TO (MAXVALUE)`, "epoch: milliseconds", "at < '2020-02-01'", "old"},
		"a key that is an expression": {columns + ` PARTITION BY RANGE ((at + 1)); CREATE TABLE old PARTITION OF t FOR VALUES FROM (MINVALUE) TO ('2020-02-01');
CREATE TABLE new PARTITION OF t FOR VALUES FROM ('2020-02-01') TO ('2021-01-01')`, "mode: auto", "at < '2020-01-31'", "old"},
		"a key of two columns": {columns + ` PARTITION BY RANGE (at, id); CREATE TABLE old PARTITION OF t FOR VALUES FROM (MINVALUE, MINVALUE) TO ('2020-02-01', 0);
CREATE TABLE new PARTITION OF t FOR VALUES FROM ('2020-02-01', 0) TO ('2021-01-01', 0)`, "mode: auto", "at < '2020-02-01'", "old"},
		"hash partitions": {columns + ` PARTITION BY HASH (id); CREATE TABLE h0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE h1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1)`, "by: at", "at < '2020-03-15'", ""},
		// The function is wrong about liar, and its rows have the last word.
		"a user's function": {columns + ` PARTITION BY RANGE (id); CREATE TABLE old PARTITION OF t FOR VALUES FROM (0) TO (31);
CREATE TABLE liar PARTITION OF t FOR VALUES FROM (31) TO (999);
CREATE FUNCTION period(regclass) RETURNS daterange LANGUAGE sql AS $$SELECT daterange('2020-01-01', '2020-02-01')$$`, "by: at, bounds: period", "at < '2020-03-15'", "old"},
	} {
		t.Run(name, func(t *testing.T) {
			e := testenv.New(t, c.sql, `CREATE TABLE oracle AS SELECT g AS id, date '2020-01-01' + g AS at, 1577836800000 + g * 86400000::bigint AS ms,
(ARRAY['a', 'b'])[g % 3 + 1] AS kind FROM generate_series(0, 170) g; INSERT INTO t TABLE oracle`)
			e.Configure("{name: t, replica_identity: full, retention: {keep: 3 months, " + c.policy + "}}").Must(retainInJune...)
			require.Equal(t, e.Value("SELECT id FROM oracle WHERE ("+c.expired+") IS NOT TRUE ORDER BY id"), ids(e, "t"))
			require.Equal(t, "171", e.Read("SELECT count() FROM t"))
			require.Equal(t, c.dropped, e.Value("SELECT substr(name, 8) FROM pgsilt.removals WHERE mode = 'drop'"))
		})
	}
}

func TestPoliciesThatAreRefused(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, `CREATE TABLE plain (id int PRIMARY KEY, day date, v text); CREATE TABLE byid (id int8 PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE two (id int PRIMARY KEY, a int REFERENCES plain, b int REFERENCES plain)`)
	e.Archive = ""
	for policy, text := range map[string]string{
		"plain, retention: {keep: 1 day}":                                                   "add `by:`",
		"plain, retention: {keep: 1 day, by: v}":                                            "is not a date",
		"plain, retention: {keep: 1 day, by: dya}":                                          `column "dya" does not exist`,
		"plain, retention: {keep: 1 day, by: day, mode: drop}":                              "needs partitions",
		"plain, retention: {keep: 1 day, by: day, where: 'v = 1'}":                          "where: operator does not exist",
		"plain, retention: {keep: 1 day, by: day, where: 'true) OR (true'}":                 "where: syntax error",
		"plain, retention: {keep: 1 day, by: day, children: [two]}":                         "several foreign keys",
		"plain, retention: {keep: 1 day, by: day, children: [nope]}":                        "there is no table public.nope",
		"byid, retention: {keep: 1 day}":                                                    "need not be a time",
		"ev, retention: {keep: 1 day, children: [plain]}":                                   "has no foreign key",
		"ev, retention: {keep: 1 day, children: [{name: plain, join: {v: id}}]}":            "cannot join",
		"ev, retention: {keep: 1 day, children: [{name: two, join: {a: id}, columns: id}]}": "discard_excluded",
		"ev, retention: {keep: 1 day, bounds: nope}":                                        "bounds: function",
		"ev, retention: {keep: 1 day, storage: {fillfactor: 50}}":                           "mode: rebuild",
	} {
		refused(t, e.Configure("{name: "+policy+"}"), 2, text)
	}
}

func TestThePlanSaysWhyAndWhatItFrees(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, strings.Replace(entities, "%s", "interval '0'", 1), structures["plain"].sql)
	e.Configure("{name: orders, retention: {keep: 3 months, by: created_at, children: [{name: lines, archive: false}]}}")
	expired := e.Value("SELECT count(*) FROM orders WHERE created_at < '2020-03-15'")
	says(t, e.Must("retain", "--now", "2020-06-15"), expired+" of its rows expired, and it is a plain table", "kB reusable",
		"an index on public.orders (created_at) is missing", "an index on public.lines (parent_id) is missing", "public.lines has `archive: false`")
	untouched(t, e)
}
