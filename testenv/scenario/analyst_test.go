package scenario

import (
	"fmt"
	"math/big"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pgsilt/pgsilt/testenv"
)

// buyersAndSales has NULLs, buyers with no sale, sales with no buyer, and numerics with more places than the views show.
const buyersAndSales = `
	CREATE TABLE buyer (id int PRIMARY KEY, region text, credit numeric(8,2), until date);
	CREATE TABLE sale (id int, day date, buyer_id int, quantity int, price numeric(8,2), net numeric, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
	CREATE TABLE sale_jan PARTITION OF sale FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
	CREATE TABLE sale_later PARTITION OF sale FOR VALUES FROM ('2020-02-01') TO (MAXVALUE);
	INSERT INTO buyer SELECT g, (ARRAY['north', 'south', '', NULL])[1 + g % 4], nullif(g % 5, 0) * 19.99,
		('{2020-06-01, 9999-12-31, NULL}'::date[])[1 + g % 3] FROM generate_series(0, 29) g;
	INSERT INTO sale SELECT g, date '2020-01-01' + g % 60, nullif(g * 7 % 25 + 10, 12), nullif(g % 6, 5), nullif(g % 9, 4) * 19.99,
		nullif(g % 11, 3) * 19.99 * (1 / 1.08) FROM generate_series(0, 299) g`

// analystQuery draws a query in SQL that both systems have. Only `query` makes literals exact, so a plain reader gets none that needs it.
func analystQuery(t *rapid.T, withLiterals bool) string {
	pick := func(label string, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, label) }
	tests := []string{"true", "s.id IS NULL", "b.id IS NULL", "s.id IS NOT NULL", "b.region IS NULL", "b.region <> ''", "s.net IS NULL", "s.net > 50",
		"s.quantity = 0", "s.id < 0", "s.day < '2020-02-01'", "coalesce(s.quantity, -1) < 1", "b.id IN (SELECT buyer_id FROM sale WHERE quantity = 4)"}
	measures := []string{"count(*)", "count(s.id)", "count(DISTINCT b.id)", "min(s.id)", "max(b.id)", "sum(s.id)", "min(s.day)", "max(b.until)",
		"sum(s.quantity * s.price)", "round(sum(s.net), 10)", "round(max(s.net), 20)", "round(sum(s.net - s.price), 10)", "count(s.net)",
		"sum(CASE WHEN b.id IS NULL THEN 1 ELSE 0 END)"}
	if withLiterals {
		tests = append(tests, "b.until = '9999-12-31'", "s.price IN (19.99, 59.97)", "b.credit * 1.1 = 21.989", "b.until < '9999-12-31'")
		measures = append(measures, "sum(s.price * 1.08)", "sum(s.quantity * 0.1)", "coalesce(sum(s.price), 0.07)")
	}
	from := fmt.Sprintf(" FROM buyer b %s JOIN sale s ON s.buyer_id = b.id WHERE %s %s %s",
		pick("join", "LEFT", "RIGHT", "FULL", "INNER"), pick("test", tests...), pick("connective", "AND", "OR", "AND NOT"), pick("test", tests...))
	values := pick("measure", measures...) + " AS first, " + pick("measure", measures...) + " AS second"
	group := pick("group", "b.region", "b.id", "s.quantity", "s.buyer_id")
	return pick("shape",
		"SELECT "+values+from,
		"SELECT "+group+", "+values+from+" GROUP BY "+group,
		"SELECT "+group+", "+values+from+" GROUP BY ROLLUP ("+group+") HAVING count(*) > 0", // ClickHouse gives no total of no rows
		"SELECT b.id, b.region, s.id, s.day, round(s.net, 20)"+from,
		"SELECT "+group+from+" "+pick("set operation", "UNION", "EXCEPT", "INTERSECT")+" SELECT "+group+" FROM buyer b JOIN sale s ON s.id = b.id")
}

// rowsOf splits an answer into rows, with each number in one form whatever its scale.
func rowsOf(answer string) (rows []string) {
	for line := range strings.SplitSeq(answer, "\n") {
		values := strings.Split(line, "\t")
		for i, value := range values {
			if number, ok := new(big.Rat).SetString(value); ok {
				values[i] = number.RatString()
			}
		}
		rows = append(rows, strings.Join(values, "\t"))
	}
	return rows
}

func TestAnalystsGetTheTwinsAnswers(t *testing.T) {
	t.Parallel()
	e := testenv.New(t)
	e.Archive = ""
	twin := e.Twin()
	twin.Exec(buyersAndSales)
	running(e.Configure("buyer", "{name: sale, retention: {keep: 1 month}}"))
	twin.Exec("UPDATE sale SET net = net / 3, quantity = quantity + 1 WHERE id % 4 = 0",
		"DELETE FROM sale WHERE id % 13 = 0", "DELETE FROM buyer WHERE id = 20")
	e.Must(append(retainJanuary, "--yes")...)
	require.False(t, exists(e, "sale_jan"))
	access := embeddedAccess(t, e)

	rapid.Check(t, func(r *rapid.T) {
		for range 4 {
			sql := analystQuery(r, false)
			answer, ok := ask(t, access, "reader:"+access.ReaderPassword+"@", sql)
			require.True(r, ok, answer)
			require.ElementsMatch(r, rowsOf(twin.Value(sql)), rowsOf(answer), sql)
		}
		for range 2 {
			sql := analystQuery(r, true)
			result := e.Start("query", sql).Wait()
			require.ElementsMatch(r, rowsOf(twin.Value(sql)), rowsOf(strings.TrimSuffix(result.Text(), "\n")), sql)
		}
	})
}

func TestAQueryThatWouldMistakeAMissingRowIsRefused(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, buyersAndSales).Configure("buyer", "sale")
	e.Sync()
	const sales = "(SELECT count(*) FROM sale s WHERE s.buyer_id = b.id)"
	for _, c := range []struct{ written, advice, advised string }{
		{sales, "coalesce", "coalesce(" + sales + ", 0)"},
		{"coalesce(" + sales + ", -1) + 1", "coalesce", "coalesce(" + sales + ", 0) + 1"},
		{"(SELECT coalesce(sum(quantity), 0) FROM sale s WHERE s.buyer_id = b.id)", "outside", "coalesce((SELECT sum(quantity) FROM sale s WHERE s.buyer_id = b.id), 0)"},
		{"lag(id) OVER (ORDER BY id)", "toNullable", "lag(toNullable(id)) OVER (ORDER BY id)"},
		{"last_value(credit) OVER (ORDER BY id)", "RESPECT NULLS", "last_value(credit) RESPECT NULLS OVER (ORDER BY id)"},
		{written: "lead(credit) OVER (ORDER BY id), lag(id, 1, -1) OVER (ORDER BY id), first_value(id) OVER (ORDER BY id), (SELECT count(*) FROM sale)"},
	} {
		const query = "SELECT id, %s FROM buyer b ORDER BY id"
		sql := fmt.Sprintf(query, c.written)
		wanted := e.Value(sql)
		if c.advice != "" {
			says(t, e.Expect(2, "query", sql), c.advice)
			sql = fmt.Sprintf(query, c.advised)
		}
		require.Equal(t, wanted, strings.TrimSpace(e.Must("query", sql).Stdout), sql)
	}
}
