package scenario

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

// condition is one as a DBA would write it for PostgreSQL. If pgsilt must refuse it, the refusal has some advice, and advised is the result of following that.
type condition struct{ written, advice, advised string }

// checkConditions requires each condition on the table w to take the rows that it takes in PostgreSQL, at once or after the advice.
func checkConditions(t *testing.T, e *testenv.Env, conditions ...condition) {
	for _, c := range conditions {
		given := c.written
		if c.advice != "" {
			refusal := e.Start("export", "w", "--where", given, "--to", t.TempDir()).Wait()
			assert.Equal(t, 2, refusal.Code, given)
			assert.Contains(t, refusal.Stderr, c.advice, given)
			given = c.advised
		}
		assert.Equal(t, e.Value("SELECT id FROM w WHERE "+c.written+" ORDER BY id"), exportedIDs(t, e, "w", given), given)
	}
}

// exportedIDs returns those of the rows that a condition takes, in order, on a line each.
func exportedIDs(t *testing.T, e *testenv.Env, table, condition string) string {
	folder := t.TempDir()
	e.Must("export", table, "--where", condition, "--format", "jsonl", "--to", folder)
	exported, err := os.ReadFile(filepath.Join(folder, "public."+table+".jsonl"))
	require.NoError(t, err)
	var found []string
	for line := range strings.Lines(string(exported)) {
		var row struct{ ID int }
		require.NoError(t, json.Unmarshal([]byte(line), &row))
		found = append(found, fmt.Sprint(row.ID))
	}
	slices.Sort(found)
	return strings.Join(found, "\n")
}

func TestAConditionOnATypeThatIsShownAsText(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy');
		CREATE TABLE w (id int PRIMARY KEY, c char(5), tm time, iv interval, u uuid, m mood, j jsonb, ip inet, b bytea, mail citext);
		INSERT INTO w VALUES (1, 'ab', '09:00', '10 days', 'f0000000-0000-0000-0000-000000000001', 'sad', '{"a": 1}', '10.0.0.1', '\x00ff', 'Ann@Example.com'),
			(2, 'cd', '12:00', '1 day', '00000000-0000-0000-f000-000000000001', 'happy', '{}', '::a', 'x', NULL)`).Configure("w")
	e.Sync()
	says(t, e.Expect(2, "erase", "w", "--where", "m > 'ok'", "--execute"), "list the labels")
	says(t, e.Expect(2, "erase", "w", "--where", "m <> 'hapy'", "--execute"), "'hapy' is no label", "sad, ok, happy")
	says(t, e.Expect(2, "hold", "add", "w", "--name", "case", "--where", "coalesce(m, 'ok') NOT IN ('ok', 'Sad')"), "'Sad' is no label")
	checkConditions(t, e,
		condition{"mail LIKE '%@example.com'", "lower(mail)", "lower(mail) LIKE '%@example.com'"},
		condition{"mail = 'ann@example.com'", "lower(mail)", "lower(mail) = 'ann@example.com'"},
		condition{"ip::text = '10.0.0.1/32'", "toString(ip)", "toString(ip) = '10.0.0.1'"},
		condition{"(j ->> 'a')::int < 2", "Nullable(Int64)", "JSONExtract(j, 'a', 'Nullable(Int64)') < 2"},
		condition{"c <> 'ab'", "trimRight(c)", "trimRight(c) <> 'ab'"},
		condition{"lower(c) = 'ab' OR c::text = 'x'", "trimRight(c)", "lower(trimRight(c)) = 'ab'"},
		condition{"tm < '9:30'", "toString(tm)", "toString(tm) < '09:30:00'"},
		condition{"iv IN ('24 hours')", "toString(iv)", "toString(iv) IN ('1 day')"},
		condition{"tm IN ('09:00')", "toString(tm)", "toString(tm) IN ('09:00:00')"},
		condition{"iv BETWEEN '0' AND '3 days'", "toString(iv)", "toString(iv) = '1 day'"},
		condition{"u > '80000000-0000-0000-0000-000000000000'", "toString(u)", "toString(u) > '80000000-0000-0000-0000-000000000000'"},
		condition{"coalesce(m, 'ok') > 'ok'", "list the labels", "m IN ('happy')"},
		condition{`j = '{"a":1}'`, "toString(j)", `toString(j) = '{"a": 1}'`},
		condition{"ip = '10.0.0.1/32' OR ip = '::A'", "toString(ip)", "toString(ip) IN ('10.0.0.1', '::a')"},
		condition{`b = '\x00ff'`, "unhex", "b = unhex('00ff')"},
		condition{written: "ip = '10.0.0.1' AND m = 'sad' AND u = 'F0000000-0000-0000-0000-000000000001' AND length(b) = 2 AND c LIKE 'a%' AND j IS NOT NULL"})
}

func TestAConditionOnTextAndNumbers(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `CREATE TABLE w (id int PRIMARY KEY, n numeric, m numeric(12, 2), s text COLLATE "und-x-icu");
		INSERT INTO w VALUES (1, 1e30, 19.99, 'C:\new'), (2, 2, 20, E'a\nb'), (3, 3, 5, 'École'), (4, NULL, NULL, NULL)`).Configure("w")
	e.Sync()
	says(t, e.Expect(2, "query", "SELECT m % 2 FROM w"), "whole number")
	says(t, e.Expect(2, "query", "SELECT round(avg(id)::numeric, 2) FROM w"), "leave out the cast")
	says(t, e.Expect(2, "query", "SELECT round(m::double precision, 2)::numeric(12, 2) FROM w"), "whole number")
	checkConditions(t, e,
		condition{"n * n < 6", "toFloat64(a)", "toFloat64(n) * toFloat64(n) < 6"},
		condition{"m / 3 > 6.663", "multiply the other side", "m > 6.663 * 3"},
		condition{"m % 1 = 0", "whole number", "toInt64(m * 100) % 100 = 0"},
		condition{"id / 2 = 1", "intDiv", "intDiv(id, 2) = 1"},
		condition{"m::text = '20.00'", "the value itself", "m = 20"},
		condition{"id::smallint = 1", "leave out the cast", "id = 1"},
		condition{"CAST(m AS int) = 20", "round first", "round(m)::bigint = 20"},
		condition{"round(m, 2)::int = 20", "round first", "round(m)::int = 20"},
		condition{"round(m, 2)::numeric(12, 1) = 20", "round first", "round(m, 1)::numeric(12, 1) = 20"},
		condition{"id = CAST(1.5 AS int)", "round first", "id = round(1.5)::int"},
		condition{`s = 'C:\new'`, "for a backslash", `s = 'C:\\new'`},
		condition{`s = E'a\nb'`, "char(10)", "s = 'a' || char(10) || 'b'"},
		condition{`s LIKE '%\\%'`, "char(92, 92)", "s LIKE '%' || char(92, 92) || '%'"},
		condition{"length(s) = 5", "lengthUTF8", "lengthUTF8(s) = 5"},
		condition{"concat(s, 'x') = 'x'", "coalesce", "coalesce(s, '') || 'x' = 'x'"},
		condition{`s < 'b'`, "toString(s)", "toString(s) BETWEEN 'a' AND 'b'"},
		condition{`lower(s) < 'b'`, "toString", "toString(lower(s)) < 'b'"},
		condition{`coalesce(lower(s), 'z') < 'f'`, "toString", "toString(coalesce(lower(s), 'z')) < 'f' OR s = 'École'"},
		condition{written: "lower(s) = 'école' OR UPPER (s) LIKE 'A_B'"},
		condition{written: "m::numeric(14, 3) = 19.99 OR id::numeric = 3 OR id::text = '2'"})
}

func TestAConditionDoesNotTakeAStandInForTheValue(t *testing.T) {
	t.Parallel()
	// The address has the bytes with which an entry for the column ends would start.
	e := testenv.New(t, `CREATE TABLE w (id int PRIMARY KEY, ip inet, m numeric(8, 2), n numeric, until date, at timestamptz, sound numeric, ends date, f float8);
		INSERT INTO w VALUES (1, '8.4.8.4', 'NaN', '-Infinity', 'infinity', '-infinity', 1 / 3.0 ^ 30, '9999-12-31', 'NaN'),
			(2, NULL, NULL, 1, '9999-12-31', '9999-12-31', NULL, NULL, 2), (3, NULL, 5, 2, '2020-01-01', 'infinity', 1, '2020-01-01', 0)`).Configure("w")
	e.Sync()
	says(t, e.Expect(2, "erase", "w", "--where", "m IS NULL", "--execute"), "identity(m)")
	checkConditions(t, e,
		condition{"m IS NULL OR m > 999999", "identity(m)", "identity(m) IS NULL"},
		condition{"n < 2", "identity(n)", "coalesce(identity(n), 0) < 2"},
		condition{"until >= '9999-12-31'", "identity(until)", "identity(until) = '9999-12-31'"},
		condition{"extract(year FROM until) >= 9999", "identity(until)", "extract(year FROM identity(until)) = 9999"},
		condition{"at <= '0001-01-01'", "identity(at)", "identity(at) = '0001-01-01'"},
		condition{"f > 1", "identity(f)", "identity(f) > 1 OR isNaN(f)"},
		condition{written: "at::date = '2020-01-01' OR at::date > '2020-01-01'"},
		condition{written: "until > '9999-12-30' AND sound IS NULL AND f IS NOT NULL"},
		condition{written: "ends = '9999-12-31' OR at = '9999-12-31'"})
}

func TestAConditionOnAnArray(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `CREATE TABLE w (id int PRIMARY KEY, a int[], grid int[], shifted int[], m numeric(8, 2)[], f float8[], days date[], tags text[]);
		INSERT INTO w VALUES (1, NULL, '{{1},{2}}', '[0:1]={5,6}', '{NaN}', '{NaN}', '{infinity}', NULL),
			(2, '{1}', '{NULL}', '{5}', '{NULL}', '{2}', '{9999-12-31}', '{x}'), (3, '{2,3}', '{1}', '{}', '{1}', '{0}', '{}', '{}')`).Configure("w")
	e.Sync()
	checkConditions(t, e,
		condition{"a IS NULL", "empty(a)", "empty(a)"},
		condition{"cardinality(a) < 2", "identity(a)", "notEmpty(a) AND cardinality(identity(a)) < 2"},
		condition{"grid[1] = 1", "identity(grid)", "identity(grid)[1] = 1"},
		condition{"shifted[1] = 5", "identity(shifted)", "identity(shifted) = [5]"},
		condition{"m[1] IS NULL", "identity(m)", "identity(m)[1] IS NULL AND id > 1"},
		condition{"f[1] > 1", "identity(f)", "NOT identity(f)[1] <= 1 OR isNaN(identity(f)[1])"},
		condition{"days[1] = '9999-12-31'", "identity(days)", "identity(days)[1] = '9999-12-31' AND id > 1"},
		condition{written: "cardinality(a) >= 2 OR cardinality(tags) > 0"},
		condition{written: "a[2] IS NULL AND tags[1] = 'x'"})
	require.Equal(t, e.Value("SELECT id FROM w WHERE 'x' = ANY (tags)"), exportedIDs(t, e, "w", "id > 0 AND has(tags, 'x')"))
	says(t, e.Expect(2, "erase", "w", "--where", "NOT has(tags, 'x')", "--execute"), "notEmpty(tags)")
}

func TestAConditionAfterALabelIsRenamed(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `CREATE TYPE state AS ENUM ('open', 'disputed'); CREATE TABLE w (id int PRIMARY KEY, day date, s state, past state[]);
		INSERT INTO w VALUES (1, '2020-01-05', 'open', '{open}'), (2, '2020-01-05', 'disputed', '{disputed}')`).Configure("{name: w, retention: {keep: 1 month, by: day}}")
	e.Must(append(retainJanuary, "--yes")...)
	require.Equal(t, "1", exportedIDs(t, e, "w", "s <> 'disputed' AND has(past, 'open')"))
	says(t, e.Expect(2, "erase", "w", "--where", "past[1] <> 'opne'", "--execute"), "'opne' is no label")
	e.Exec("ALTER TYPE state RENAME VALUE 'disputed' TO 'contested'")
	says(t, e.Expect(2, "erase", "w", "--where", "s <> 'contested'", "--execute"), "both of its names")
	says(t, e.Expect(2, "erase", "w", "--where", "notEmpty(past) AND NOT has(identity(past), 'contested')", "--execute"), "arrayExists")
	require.Equal(t, "1", exportedIDs(t, e, "w", "toString(s) NOT IN ('disputed', 'contested')"))
	require.Equal(t, "2", exportedIDs(t, e, "w", "notEmpty(past) AND arrayExists(x -> x IN ('disputed', 'contested'), identity(past))"))
}
