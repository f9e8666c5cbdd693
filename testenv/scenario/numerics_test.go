package scenario

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

func TestViewsRoundANumericToTheirScale(t *testing.T) {
	t.Parallel()
	// Other values share the overflow: long ones, and those of columns whose ids take two bytes.
	var padding strings.Builder
	for i := range 130 {
		fmt.Fprintf(&padding, "p%d bool, ", i)
	}
	e := testenv.New(t, `CREATE TABLE t (k numeric PRIMARY KEY, id int, span interval, words tsvector, a numeric,
			`+padding.String()+` b numeric(500,300), list numeric[]);
		SELECT setseed(0.5);
		INSERT INTO t (k, id, span, words, a, b, list)
		SELECT g + 1 / 3.0000000000000000000000, g, g * interval '1 day', to_tsvector('simple', repeat('word ' || g, g * 40)),
			v, -v, ARRAY[1.5, v, NULL, 'NaN', -v]
		FROM (SELECT row_number() OVER ()::int AS g, v FROM (
			SELECT unnest('{5e-21, 4.9e-21, -5e-21, 1e-16383, 0.999999999999999999995, 1.50, NULL, 0}'::numeric[])
			UNION ALL VALUES (19.99 * (1 / 1.08)), (1e55 + 1e-21), (1e56 - 1e-19 - 1e-30), (('0.' || repeat('6', 290))::numeric)
			UNION ALL SELECT (random()::numeric + random()::numeric * 1e-15 + 1e-45) * ('1e' || n)::numeric FROM generate_series(-24, 24) n
		) AS all_values (v)) AS numbered`).Configure("t")
	e.Sync()
	const rounded = "SELECT round(k, 20), round(a, 20), round(b, 20), round(list[2], 20), round(list[5], 20), list[3] FROM t ORDER BY id"
	for _, view := range []string{"t", "t__history", "t__versions", "t__at(time = '2200-01-01')"} {
		require.Equal(t, e.Value(rounded), e.Read("SELECT k, a, b, list[2], list[5], list[3] FROM "+view+" ORDER BY id"), view)
	}
	e.Exec("UPDATE t SET a = a * 2 WHERE id = 9")
	e.Sync()
	justBefore := e.Read("SELECT max(_valid_from) - toIntervalMicrosecond(1) FROM t__versions")
	require.Equal(t, e.Value("SELECT round(a / 2, 20), round(a, 20) FROM t WHERE id = 9"),
		e.Read("SELECT `before.a`, `after.a` FROM t__changes(from = '"+justBefore+"', to = 'now')"))

	e.Must("export", "t", "--where", "a > 37.01 AND a < 37.02", "--format", "csv", "--to", "out")
	exported, err := os.ReadFile(filepath.Join(e.Dir, "out", "public.t.csv"))
	require.NoError(t, err)
	require.Contains(t, string(exported), e.Value("SELECT trim_scale(round(a, 20)) FROM t WHERE id = 9"))
	exact(t, e, "t")
}

func TestANumericThatIsTooLargeIsNeverSkipped(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `CREATE TABLE t (id int PRIMARY KEY, n numeric, list numeric[]); INSERT INTO t VALUES (1, 1.5, '{1}'), (2, -1e56, '{1e90}');
		CREATE TABLE keyed (k numeric PRIMARY KEY); INSERT INTO keyed SELECT generate_series(1, 20000)`).Configure("t", "keyed")
	e.Sync()
	require.Equal(t, "7", e.Read("SELECT toInt32(k) FROM keyed WHERE k = 7 SETTINGS max_rows_to_read = 19000"), "the key's index is used")
	e.Exec("INSERT INTO keyed VALUES (1e90)")
	e.Sync()
	for _, sql := range []string{"SELECT sum(n) FROM t", "SELECT count() FROM t WHERE n < 0", "SELECT list FROM t", "SELECT max(k) FROM keyed"} {
		says(t, e.Expect(1, "query", sql), "over 56 digits")
	}
	says(t, e.Expect(1, "export", "t", "--to", "out"), "over 56 digits")
	e.Same("SELECT count(*), sum(id) FROM t")
	e.Same("SELECT round(sum(n), 20) FROM t WHERE id <> 2")
	exact(t, e, "t")
	e.Must("restore", "t", "--where", "n < 0", "--into", "negative", "--execute")
	require.Equal(t, "2", ids(e, "negative"))

	e.Exec("UPDATE t SET n = 2, list = '{2}' WHERE id = 2")
	e.Sync()
	e.Same("SELECT round(sum(n), 20) FROM t WHERE n > 0")
}
