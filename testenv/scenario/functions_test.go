package scenario

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pgsilt/pgsilt/testenv"
)

// edges has values at which two servers are likely to part: halves, signs, NULLs, wide characters, fractions of a second and distant years.
const edges = `
	CREATE TABLE w (id int PRIMARY KEY, i int, m numeric(12, 3), f float8, r real, s text COLLATE "und-x-icu", z text, d date, at timestamptz, u uuid);
	INSERT INTO w VALUES
		(1, 25, 2.5, 2.5, 19.99, ' ab-cd-É ', 'x', '2026-01-31', '2026-01-31 23:59:59.5+00', 'f0000000-0000-0000-0000-000000000001'),
		(2, -15, -0.125, -3.5, 0.1, '', NULL, '1965-03-10', '1969-12-31 23:30:00+00', NULL),
		(3, 123456789, 1234567.895, 1234567.89, 1, 'a@b', 'y', '2200-08-31', '2200-12-31 12:30:00+00', NULL),
		(4, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
		(5, 0, 0, 0, 0, 'ж', 'ж', '9998-12-31', '1850-06-15 09:00:00+00', NULL)`

// Each function that a condition may use under PostgreSQL's name must give each row the value that PostgreSQL gives it.
func TestTheFunctionsThatAConditionMayUseAgree(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, edges).Configure("w")
	running(e)
	for _, expression := range []string{
		"abs(m)", "abs(i)", "sign(m)", "round(m)", "round(m, 2)", "round(f)", "round(i, -1)", "trunc(m, 1)", "trunc(f)", "floor(m)", "ceil(m)", "ceiling(f)",
		"coalesce(i, 7)", "nullif(i, 0)", "greatest(i, id)", "least(m, id)", "i % 7",
		"lower(s)", "upper(s)", "trim(s)", "ltrim(s)", "rtrim(s)", "trim(BOTH 'a ' FROM s)", "replace(s, '-', '')", "s || z",
		"extract(year FROM at)", "extract(quarter FROM d)", "extract(month FROM d)", "extract(day FROM at)", "extract(hour FROM at)", "extract(minute FROM at)",
		"date_trunc('year', at)", "date_trunc('month', d)", "date_trunc('week', at)", "date_trunc('day', at)", "date_trunc('hour', at)",
		"at + interval '1 month'", "d - interval '1 year'", "d + 1", "at::date - 365 * 60",
		"i::float", "m::float8", "m::numeric", "i::int8", "CAST(at AS timestamp)", "u::text::uuid", "i::text", "d::text",
	} {
		tests := e.Value(fmt.Sprintf(`SELECT format('id = %%s AND (%%s) %%s', id, $e$%[1]s$e$, coalesce('= ' || CASE
			WHEN pg_typeof(%[1]s)::text ~ 'text|time|date|uuid' THEN quote_literal(%[1]s) ELSE (%[1]s)::text END, 'IS NULL')) FROM w`, expression))
		assert.Equal(t, "1\n2\n3\n4\n5", exportedIDs(t, e, "w", strings.ReplaceAll(tests, "\n", " OR ")), tests)
	}
}

func TestAConditionRefusesTheOtherFunctions(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, edges).Configure("w")
	running(e)
	e.Exec("INSERT INTO w (id, at) VALUES (6, '1960-05-05 23:59:59.5+00')")
	says(t, e.Expect(2, "erase", "w", "--where", "d < toDate('2026-01-01') - 365 * 60"), "toDate32(x)")
	checkConditions(t, e,
		condition{"concat_ws('+', s, z) IN ('', 'a@b+y')", "arrayStringConcat", "arrayStringConcat([s, z], '+') IN ('', 'a@b+y')"},
		condition{"regexp_replace(s, '-', '') = ' abcd-É '", "replaceRegexpOne", "replaceRegexpOne(s, '-', '') = ' abcd-É '"},
		condition{"split_part(s, '@', 2) <> 'b'", "splitByString", "if(s IS NULL, NULL, splitByString('@', ifNull(s, ''))[2]) <> 'b'"},
		condition{"extract(dow FROM at) = 6", "% 7", "toDayOfWeek(at) % 7 = 6"},
		condition{"id = ANY (ARRAY[1, 2])", "IN (1, 2)", "id IN (1, 2)"},
		condition{"date_trunc('day', at) = '1960-05-05'", "the start and the end", "at >= '1960-05-05' AND at < '1960-05-06'"},
		condition{"current_date - d > 20000", "dateDiff", "dateDiff('day', d, current_date) > 20000"},
		condition{"id # 1 = 0", "bitXor", "bitXor(id, 1) = 0"},
		condition{"'x' || m = 'x2.500'", "the value itself", "m = 2.5"},
		condition{written: "d < now() - interval '100 years' OR at < current_timestamp - interval '100 years'"},
		condition{written: "d < current_date - 365 * 100 OR at < date_trunc('year', NOW ( )) - interval '100 years'"},
		condition{written: "d < date '2026-01-01' - interval '70 years' OR at > timestamptz '2026-01-01 00:00+02' + interval '100 years'"},
		condition{"position('@' IN s) > 0", "the text first", "positionUTF8(s, '@') > 0"},
		condition{"s ~ '^a@'", "match(", "match(s, '^a@')"},
		condition{"sqrt(abs(i)) = 5", `"sqrt"(`, `"sqrt"(abs(i)) = 5`},
		condition{"date(at) = '1969-12-31'", "toDate32", "toDate32(at) = '1969-12-31'"},
		condition{"extract(epoch FROM at) < 0", "the time itself", "at < '1970-01-01'"},
		condition{"at < timestamp '2026-02-01 00:00:00' AT TIME ZONE 'Europe/Berlin'", "toDateTime64", "at < toDateTime64('2026-02-01 00:00:00', 6, 'Europe/Berlin')"},
		condition{"at::time BETWEEN '09:00' AND '17:00'", "since midnight", "extract(hour FROM at) * 60 + extract(minute FROM at) BETWEEN 540 AND 1020"},
		condition{"at - interval '1.5 days' < '2026-01-30 12:00'", "smaller unit", "at - interval '36 hours' < '2026-01-30 12:00'"},
		condition{"s::varchar(1) = 'a'", "leftUTF8", "leftUTF8(s, 1) = 'a'"},
		condition{"r IN (19.99, 0.1)", "toFloat32", "r IN (toFloat32(19.99), toFloat32(0.1))"},
		condition{"(s, z) NOT IN (('a@b', 'y'))", "NOT (a = 1", "NOT (s = 'a@b' AND z = 'y')"},
		condition{"id NOT IN (1, i)", "<>", "id <> 1 AND id <> i"})
}

func TestAQueryKeepsPostgreSQLsTypesAndNames(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, edges).Configure("w")
	running(e)
	says(t, e.Expect(2, "query", "SELECT id FROM w WHERE NOT EXISTS (SELECT 1 FROM w AS later WHERE later.i > w.i)"), "an alias too")
	for _, moment := range []string{"now() - INTERVAL 100 YEAR", "current_timestamp + interval '100 years'", "current_date - 365 * 100", "date '2026-01-01' - interval '70 years'"} {
		says(t, e.Expect(2, "query", "SELECT id FROM w WHERE at < "+moment), "widen the value")
	}
	for _, sql := range []string{
		"SELECT id FROM w a WHERE NOT EXISTS (SELECT 1 FROM w AS later WHERE later.i > a.i) ORDER BY id",
		"SELECT * FROM (SELECT w.id FROM w JOIN w b ON b.id = w.id + 1) AS pairs ORDER BY 1",
		"SELECT count(*) FROM w WHERE d < current_date - 365 * 3 OR at < now() - interval '3 years' OR id IN (SELECT w.id + 4 FROM w AS w)",
		"SELECT current_date - (now() - interval '2 days')::date",
		"SELECT count(z)::numeric / count(*) FROM w",
		"SELECT CAST(i AS float) FROM (SELECT i, 1 AS float FROM w) AS named WHERE i > 25",
	} {
		assert.Equal(t, e.Value(sql), strings.TrimSpace(e.Must("query", sql).Stdout), sql)
	}
}
