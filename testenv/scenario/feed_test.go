package scenario

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/testenv"
)

// line is one of the feed's.
type line struct {
	Op, Table, LSN, Prefix, Content string
	Origin                          *string
	Before, After                   json.RawMessage
	Changed                         []string
}

func changes(t testenv.T, e *testenv.Env, args ...string) []line {
	t.Helper()
	return parseLines(t, e.Must(append([]string{"changes"}, args...)...).Stdout)
}

func parseLines(t testenv.T, text string) (lines []line) {
	t.Helper()
	for one := range strings.Lines(text) {
		var l line
		require.NoError(t, json.Unmarshal([]byte(one), &l), one)
		lines = append(lines, l)
	}
	return lines
}

// brief is each line's operation, with its rows or its message.
func brief(lines []line) (all []string) {
	for _, l := range lines {
		all = append(all, strings.Join(strings.Fields(strings.NewReplacer(`"`, "", "null ", "").Replace(fmt.Sprintf("%s %s %s %s", l.Op, l.Before, l.After, l.Content))), " "))
	}
	return all
}

func lsn(e *testenv.Env) string { return e.Value("SELECT pg_current_wal_lsn()") }

// bag is a table's rows as JSON, each with how often it is there.
type bag map[string]int

func canonical(t testenv.T, row []byte) string {
	var values map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(row, &values), "%s", row)
	maps.DeleteFunc(values, func(_ string, value json.RawMessage) bool { return string(value) == "null" }) // so a later column changes no earlier row
	text, err := json.Marshal(values)
	require.NoError(t, err)
	return string(text)
}

func bagOf(t testenv.T, s *testenv.Session, table string) bag {
	b := bag{}
	for row := range strings.Lines(s.Value("SELECT to_json(r) FROM " + table + " r")) {
		b[canonical(t, []byte(row))]++
	}
	return b
}

// apply requires that each before image is a row that is there.
func (b bag) apply(t testenv.T, l line) {
	t.Helper()
	if before := canonical(t, l.Before); before != "null" && before != "{}" {
		require.Positive(t, b[before], "%s of %s, which is not there", l.Op, before)
		if b[before]--; b[before] == 0 {
			delete(b, before)
		}
	}
	if after := canonical(t, l.After); after != "null" && after != "{}" {
		b[after]++
	}
}

const feedTables = ev + toasted + `
	CREATE TABLE t (id int PRIMARY KEY, day date, v text);
	CREATE TABLE k (id int, day date, v text); ALTER TABLE k REPLICA IDENTITY FULL;`

var feedConfig = []string{"{name: t, retention: {keep: 1 month, by: day}}", "{name: k, retention: {keep: 1 month, by: day}}", evEmptied}

// randomWrite is a statement on one of feedTables, over so few keys that they are met again and again.
func randomWrite(t *rapid.T) string {
	table, id, other := rapid.SampledFrom([]string{"t", "k", "ev"}).Draw(t, "table"), rapid.IntRange(1, 5).Draw(t, "id"), rapid.IntRange(1, 5).Draw(t, "other")
	day := rapid.SampledFrom([]string{"'2020-01-05'", "'2020-02-20'"}).Draw(t, "day")
	value := rapid.SampledFrom([]string{"'a'", "'b'", "NULL", "big(1)"}).Draw(t, "value")
	switch rapid.IntRange(0, 11).Draw(t, "write") {
	case 0, 1, 2, 3:
		return fmt.Sprintf("INSERT INTO %s (id, day, v) VALUES (%d, %s, %s), (%d, %[3]s, 'a') ON CONFLICT DO NOTHING", table, id, day, value, other)
	case 4, 5:
		return fmt.Sprintf("UPDATE %s SET v = %s WHERE id <= %d", table, value, id)
	case 6:
		return fmt.Sprintf("UPDATE %s SET id = %d WHERE id = %d", table, other, id)
	case 7:
		return fmt.Sprintf("UPDATE %s SET day = %s WHERE id = %d", table, day, id)
	case 8:
		return "TRUNCATE " + table
	}
	return fmt.Sprintf("DELETE FROM %s WHERE ctid = (SELECT min(ctid) FROM %[1]s WHERE id >= %d) AND id >= %[2]d", table, id)
}

// viewed reads a view of changes as lines.
func viewed(t testenv.T, e *testenv.Env, view, from, to string) []line {
	row := func(side string) string {
		return fmt.Sprintf("CAST((%s.id, %[1]s.day, %[1]s.v), 'Tuple(id Nullable(Int32), day Nullable(Date32), v Nullable(String))') AS %[1]s_row", side)
	}
	text := e.Read(fmt.Sprintf("SELECT op, %s, %s FROM %s(from = '%s', to = '%s') FORMAT JSONEachRow", row("before"), row("after"), view, from, to))
	return parseLines(t, strings.ReplaceAll(text, `_row":`, `":`))
}

func TestRandomChangesLeadFromOneStateToAnother(t *testing.T) {
	t.Parallel()
	checkFew(t, func(t *rapid.T) {
		e := testenv.New(t, feedTables, evRows, "INSERT INTO t TABLE ev; INSERT INTO k TABLE ev; INSERT INTO k TABLE ev").Configure(feedConfig...)
		tables, p := []string{"t", "k", "ev"}, running(e)
		var positions, times []string
		var states []map[string]bag
		for range 6 {
			state := map[string]bag{}
			for _, table := range tables {
				state["public."+table] = bagOf(t, e.Session, table)
			}
			positions, times, states = append(positions, lsn(e)), append(times, e.Value("SELECT clock_timestamp()")), append(states, state)
			for range rapid.IntRange(2, 8).Draw(t, "transactions") {
				sql := randomWrite(t) + "; " + randomWrite(t)
				t.Logf("%s: %v", sql, e.Try(sql)) // some meet a key that is taken
			}
			switch rapid.IntRange(0, 5).Draw(t, "event") {
			case 0, 1:
				e.Start(append(retainJanuary, "--yes")...).Wait()
			case 2:
				e.Must("restore", rapid.SampledFrom(tables).Draw(t, "restored"), "--execute")
			case 3:
				p.Kill()
				p = running(e)
			}
		}
		for round := range 3 {
			from := rapid.IntRange(0, len(states)-2).Draw(t, "from")
			to, marks := rapid.IntRange(from+1, len(states)-1).Draw(t, "to"), positions
			if round == 1 {
				marks = times
			}
			check := func(what string, lines []line, tables ...string) {
				for _, table := range tables {
					b := maps.Clone(states[from]["public."+table])
					for _, l := range lines {
						if l.Table == "public."+table || l.Table == "" {
							b.apply(t, l)
						}
					}
					require.Equal(t, states[to]["public."+table], b, "%s of %s from %d to %d", what, table, from, to)
				}
			}
			args := append([]string{"--from", marks[from], "--to", marks[to]}, tables...)
			check("changes", changes(t, e, args...), tables...)
			check("net changes", changes(t, e, append(args, "--net")...), tables...)
			if table := rapid.SampledFrom(tables).Draw(t, "viewed"); round > 0 {
				view := table + rapid.SampledFrom([]string{"__changes", "__net_changes"}).Draw(t, "view")
				check(view, viewed(t, e, view, marks[from], marks[to]), table)
			} else {
				rows := bag{}
				for _, l := range changes(t, e, table, "--snapshot", "--to", marks[to]) {
					rows.apply(t, l)
				}
				require.Equal(t, states[to]["public."+table], rows, "the snapshot of %s", table)
			}
		}
		for _, table := range tables {
			require.Equal(t, e.Read("SELECT * FROM "+table+" ORDER BY ALL"), e.Read("SELECT id, day, v FROM "+table+"__versions WHERE _valid_to IS NULL ORDER BY ALL"), table)
		}
	})
}

func TestWhatAChangeSays(t *testing.T) {
	bothRoutes(t, func(t *testing.T, route string) {
		e := shared(t, route, ev, "INSERT INTO ev VALUES (1, '2020-01-05', 'a')").Configure(evKept)
		e.Sync()
		start, origin := lsn(e), e.Name+"_peer"
		e.Exec("UPDATE ev SET v = 'b'", "SELECT pg_logical_emit_message(false, 'app', 'alone')",
			"SELECT pg_replication_origin_create('"+origin+"'); SELECT pg_replication_origin_session_setup('"+origin+"')",
			"INSERT INTO ev VALUES (2, '2020-02-05', 'x'); SELECT pg_logical_emit_message(true, 'app', 'within'); UPDATE ev SET v = 'y' WHERE id = 2",
			"SELECT pg_replication_origin_session_reset()", "BEGIN; SELECT pg_logical_emit_message(true, 'app', 'undone'); ROLLBACK")
		between := e.Value("SELECT clock_timestamp()")
		e.Must(retainJanuary...)
		lines := changes(t, e, "ev")
		require.Equal(t, []string{"update {id:1,day:2020-01-05,v:a} {id:1,day:2020-01-05,v:b}", "message alone", "insert {id:2,day:2020-02-05,v:x}", "message within",
			"update {id:2,day:2020-02-05,v:x} {id:2,day:2020-02-05,v:y}", "retire {id:1,day:2020-01-05,v:b}"}, brief(lines))
		require.Equal(t, []string{"v"}, lines[0].Changed)
		require.Equal(t, []*string{nil, &origin, &origin, nil}, []*string{lines[0].Origin, lines[2].Origin, lines[4].Origin, lines[5].Origin})
		require.Equal(t, fmt.Sprintf("update\t%s\t\\N\t['v']\t\\N\nmessage\t%s\t\\N\t[]\talone\ninsert\t%s\t%s\t[]\t\\N", lines[0].LSN, lines[1].LSN, lines[2].LSN, origin),
			e.Read("SELECT op, lsn, origin, changed, content FROM ev__changes(from = '"+start+"', to = 'now') LIMIT 3"))
		require.Equal(t, []string{"update {id:1,day:2020-01-05,v:a} {id:1,day:2020-01-05,v:b}", "insert {id:2,day:2020-02-05,v:y}", "retire {id:1,day:2020-01-05,v:b}"},
			brief(changes(t, e, "ev", "--net")))

		at := testenv.JSON[app.Positions](e, 0, "position", "--at", between).At
		require.Equal(t, brief(lines[5:]), brief(changes(t, e, "ev", "--from", at.LSN, "--offline")))
		back := testenv.JSON[app.Positions](e, 0, "position", "--at", at.LSN, "--offline").At
		require.Equal(t, e.Read("SELECT toUnixTimestamp64Micro(max(_committed_at)) FROM ev__history"), fmt.Sprint(back.Time.UnixMicro()))
		require.Equal(t, "a\t1\t0\nb\t0\t1\nx\t1\t0\ny\t0\t0", e.Read("SELECT v, _valid_to IS NOT NULL, _retired_at IS NOT NULL FROM ev__versions ORDER BY v"))
		require.Equal(t, "4", e.Read("SELECT uniqExact(_row_hash) FROM ev__versions"))
	})
}

func TestTheFeedHasEveryValueExactly(t *testing.T) {
	t.Parallel()
	e := testenv.New(t)
	// A type whose binary form pgsilt cannot read is given as that form, and PostgreSQL's JSON can hold no zero byte, and no JSON or ragged arrays in an array.
	all := slices.DeleteFunc(installed(e), func(s sample) bool {
		return regexp.MustCompile(`tsquery|snapshot|cube|vector\b|^reg|xid|cid$|"char"|jsonb?\[|^ints\[`).MatchString(s.name)
	})
	e.Exec("CREATE TABLE t (id int PRIMARY KEY, " + columnsOf(all) + ")")
	e.Configure("t").Sync()
	for n := range 16 {
		e.Exec(fmt.Sprintf("INSERT INTO t VALUES (%d, %s)", n, rowOf(all, n)))
	}
	lines := changes(t, e, "t")
	require.Len(t, lines, 16)
	for n, l := range lines {
		var row map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(l.After, &row))
		for i, s := range all {
			column := fmt.Sprint("c", i)
			value := pg.Literal(string(row[column])) + "::json"
			back := "(" + value + " #>> '{}')::" + s.name
			if row[column][0] == '[' {
				back = "(SELECT v FROM json_to_record(json_build_object('v', " + value + ")) AS r(v " + s.name + "))"
			}
			require.Equal(t, e.Value(fmt.Sprintf("SELECT %s::text FROM t WHERE id = %d", column, n)), e.Value("SELECT "+back+"::text"), "%s as %s", s.name, row[column])
		}
	}
}

func TestAConsumerGetsChangesUntilItAcknowledges(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").Configure("t")
	early := lsn(e)
	running(e)
	read := func(more ...string) []string { return brief(changes(t, e, append(more, "t", "--consumer", "shop")...)) }
	require.Equal(t, []string{"snapshot {id:1}"}, read("--snapshot"))
	e.Exec("INSERT INTO t VALUES (2)", "INSERT INTO t VALUES (3)")
	e.Must("consumer", "ack", "shop")
	require.Equal(t, []string{"insert {id:2}", "insert {id:3}"}, read())
	e.Must("consumer", "ack", "shop", changes(t, e, "t", "--consumer", "shop")[0].LSN)
	require.Equal(t, []string{"insert {id:3}"}, read("--ack"))
	require.Empty(t, read())
	require.Len(t, changes(t, e, "t", "--consumer", "other"), 2)
	require.Len(t, testenv.JSON[[]app.Consumer](e, 0, "consumer", "list"), 2)
	e.Must("consumer", "drop", "other")
	says(t, e.Expect(2, "consumer", "ack", "other"), "there is no consumer")
	says(t, e.Expect(2, "consumer", "ack", "shop", "FF/0"), "has not been given")

	for _, from := range []string{early, "2001-01-01"} {
		refused := e.Expect(1, "changes", "t", "--from", from)
		require.Empty(t, refused.Stdout)
		says(t, refused, "resync needed")
		_, err := e.TryRead("SELECT * FROM t__changes(from = '" + from + "', to = 'now')")
		require.ErrorContains(t, err, "resync needed")
	}
	says(t, e.Expect(1, "changes", "t", "--to", "FF/0"), "has not reached")
	_, err := e.TryRead("SELECT * FROM t__net_changes(from = '" + lsn(e) + "', to = 'FF/0')")
	require.ErrorContains(t, err, "has not reached")
	oldest := testenv.JSON[app.Positions](e, 0, "position", "t").Tables[0].Oldest
	require.Equal(t, "2", e.Read("SELECT count() FROM t__changes(from = '"+oldest+"', to = 'now')"))
}

func TestTheFeedFollowsWhatTheLogDoesNotCarry(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, evRows).Configure("ev")
	e.Sync()
	rows := map[string]string{}
	follow := func(more ...string) (ops []string) {
		for _, l := range changes(t, e, append(more, "ev", "--consumer", "c", "--ack")...) {
			var row struct{ ID int }
			if ops = append(ops, l.Op); string(l.After) == "null" {
				require.NoError(t, json.Unmarshal(l.Before, &row))
				delete(rows, fmt.Sprint(row.ID))
			} else {
				require.NoError(t, json.Unmarshal(l.After, &row))
				rows[fmt.Sprint(row.ID)] = canonical(t, l.After)
			}
		}
		require.ElementsMatch(t, slices.Collect(maps.Keys(bagOf(t, e.Session, "ev"))), slices.Collect(maps.Values(rows)))
		return slices.Compact(ops)
	}
	follow("--snapshot")
	for _, step := range [][2]string{
		{"ALTER TABLE ev DETACH PARTITION ev_jan", "retire"},
		{"UPDATE ev_jan SET v = 'away'; ALTER TABLE ev ATTACH PARTITION ev_jan FOR VALUES FROM ('2020-01-01') TO ('2020-02-01')", "insert update"},
		{"ALTER TABLE ev ADD n int DEFAULT 7", "update"},
		{"ALTER TABLE ev ALTER n TYPE text USING n || '!'", "delete insert"},
		{`ALTER TABLE ev DETACH PARTITION ev_jan; CREATE TABLE ev_new PARTITION OF ev FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
			INSERT INTO ev SELECT * FROM ev_jan WHERE id = 1; DROP TABLE ev_jan`, "insert retire"},
		{"DELETE FROM ev WHERE id = 3; SELECT pg_drop_replication_slot('" + e.Name + "')", "delete"},
	} {
		e.Exec(step[0])
		require.Equal(t, step[1], strings.Join(follow(), " "), step[0])
	}
}

func TestOnlyATablesReadersCanReadIt(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE pay (id int PRIMARY KEY); CREATE TABLE news (id int PRIMARY KEY); INSERT INTO pay VALUES (1)")
	e.Archive = ""
	p := running(e.Configure("{name: pay, readers: finance}", "{name: news, readers: [press, finance]}"))
	now := testenv.JSON[app.Positions](e, 0, "position").Current.LSN
	for _, view := range []string{"pay", "pay__history", "pay__versions", "pay__as_of(lsn = '" + now + "')", "pay__at(time = '2100-01-01')",
		"pay__changes(from = '" + now + "', to = 'now')", "pay__net_changes(from = '" + now + "', to = 'now')"} {
		e.Must("query", "--role", "finance", "SELECT count() FROM "+view)
		says(t, e.Expect(1, "query", "--role", "press", "SELECT count() FROM "+view), "only the role finance may read public.pay")
	}
	says(t, e.Expect(1, "query", "SELECT * FROM pay"), "only the role finance")
	says(t, e.Expect(1, "query", "--role", "press", "SELECT * FROM archive__"+e.Name+".rows_1"), "Not enough privileges")
	e.Must("query", "--role", "press", "SELECT * FROM news")
	p.Stop()
	e.Configure("pay", "news").Sync()
	require.Equal(t, "1\n", e.Must("query", "SELECT * FROM pay").Stdout)
}

func TestAnIndexSparesALookUpMostRows(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE t (id int PRIMARY KEY, customer int); INSERT INTO t SELECT g, g * 7919::bigint % 200003 FROM generate_series(1, 200000) g")
	lookUp := func() bool {
		got, err := e.TryRead("SELECT id FROM t WHERE customer = 7919 SETTINGS max_rows_to_read = 50000, use_query_condition_cache = 0")
		return err == nil && got == "1"
	}
	e.Configure("t").Sync()
	require.False(t, lookUp())
	e.Configure("{name: t, indexes: [Customer]}").Sync()
	testenv.Eventually(t, "the index to be built", lookUp)
	says(t, e.Configure("{name: t, indexes: [client]}").Start("check").Wait(), "has no column client")
}
