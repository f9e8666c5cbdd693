package scenario

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

const contracts = `
	CREATE TABLE contract (id int, day date, valid_to date, at timestamptz, price numeric(8,2), share numeric, rate float8,
		big bigint, small smallint, note text, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
	CREATE TABLE contract_jan PARTITION OF contract FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
	INSERT INTO contract VALUES
		(1, '2020-01-05', '9999-12-31', '9999-12-31 00:00+00', 19.99, 0.1, 19.99, 9007199254740993, 4464, '9999-12-31'),
		(2, '2020-01-05', '2299-12-31', '2020-03-01 00:00+00', 19.98, 0.10000000000000000001, 0.1, 9007199254740992, 1, '19.99'),
		(3, '2020-01-05', '1900-01-01', '0001-01-01 00:00+00', 0.07, 19.99 * (1 / 1.08), 0.3, 3, 3, '2020-02-30'),
		(4, '2020-01-05', '0001-01-01', '2020-01-01 00:00:00.5+00', 10.80, 19.99, NULL, NULL, NULL, 'x'),
		(5, '2020-01-05', '2020-03-01', NULL, NULL, NULL, 1, 5, 5, NULL),
		(6, '2020-01-05', NULL, '1899-12-31 23:00+00', -19.99, 12345678901234567890.12, 2, 6, 6, '')`

// retiredContracts has the rows only in the archive and the twin.
func retiredContracts(t *testing.T) (*testenv.Env, *testenv.Twin) {
	e := testenv.New(t)
	twin := e.Twin()
	twin.Exec(contracts)
	e.Configure("{name: contract, retention: {keep: 1 month}}").Must(append(retainJanuary, "--yes")...)
	require.False(t, exists(e, "contract_jan"))
	return e, twin
}

func TestALiteralMeansWhatItSays(t *testing.T) {
	t.Parallel()
	e, twin := retiredContracts(t)
	for _, condition := range []string{
		"valid_to = '9999-12-31'",
		"valid_to <> '9999-12-31'",
		"'2300-01-01' <= valid_to",
		"valid_to < '1900-01-01' OR at = '9999-12-31'",
		"valid_to BETWEEN '0001-01-02' AND '9999-12-30'",
		"valid_to IN ('9999-12-31', '2020-03-01', '0001-01-01')",
		"at IN ('9999-12-31') OR coalesce(at, '0001-01-01') = '0001-01-01' OR valid_to IN ('0001-01-01')",
		"valid_to NOT IN ('9999-12-31')",
		"valid_to = '99991231'",
		"(id, valid_to) IN ((1, '9999-12-31'), (2, '9999-12-31'))",
		"(id, valid_to) = (1, '9999-12-31')",
		"coalesce(valid_to, '9999-12-31') = '9999-12-31'",
		"nullif(valid_to, '9999-12-31') IS NULL",
		"CASE valid_to WHEN '9999-12-31' THEN 'open' ELSE 'closed' END = 'open'",
		"valid_to = $$9999-12-31$$ /* not '1800-01-01' */ -- nor 19.99",
		"valid_to >= DATE '2020-03-01'",
		"at IN ('2020-03-01 02:00:00+02', '0001-01-01')",
		"at > '2020-01-01 00:00:00.25' AND at < '2020-03-01T00:00:00Z'",
		"note IN ('9999-12-31', '19.99', '2020-02-30')",
		"price IN (19.99, 0.07)",
		"price NOT IN (19.99, -19.99)",
		"price IN (19.991, 1.080e1)",
		"(id, price) IN ((1, 19.99), (3, 0.07))",
		"price = 19.98 + 0.01",
		"price * 1.1 = 21.989",
		"coalesce(price, 0.07) IN (0.07)",
		"coalesce(share, 0.1) = 0.1 AND coalesce(price, 0.0) < 19.99",
		"CASE WHEN id > 4 THEN 0.5 ELSE price END IN (0.5, 0.07)",
		"share = 0.1",
		"share > 0.1 AND rate < 0.3",
		"share IN (0.10000000000000000001, 19.99)",
		"share < 12345678901234567890.13 AND share > 12345678901234567890.11",
		"rate IN (19.99, 0.1)",
		"big = 9007199254740993.0",
		"small * 0.1 = 0.3",
		"price = 19.99::numeric",
		"price < '19.981'::numeric(8,3) OR share = '19.99'",
	} {
		sql := "SELECT id FROM contract WHERE " + condition + "\nORDER BY id"
		result := e.Start("query", sql).Wait()
		assert.Equal(t, twin.Value(sql), strings.TrimSpace(result.Text()), condition)
	}
	for condition, cause := range map[string]string{
		"valid_to = '2020-02-30'":                         "not a valid date",
		"at IN ('2020-02-30')":                            "not a valid date",
		"at > '01/02/2020'":                               "not a valid date",
		"valid_to = DATE '9999-12-31'":                    "would change its value",
		"valid_to = '9999-12-31'::date":                   "would change its value",
		"valid_to = toDate32('9999-12-31')":               "would change its value",
		"at < TIMESTAMP '1899-12-31 23:30:00'":            "would change its value",
		"at < '2020-01-01 00:00:00.5000001'":              "finer than",
		"valid_to = concat('9999', '-12-31')":             "would not keep its value",
		"valid_to = (SELECT '9999-12-31')":                "two types",
		"valid_to = '9999-12-31' AND note = '9999-12-31'": "two types",
		"toDate(valid_to) > '2020-01-01'":                 "out of bounds",
		"price = 19.99::numeric(8,1)":                     "would lose digits",
		"share <> 18.5092592592592592592407":              "20 places",
		"small < '70000'":                                 "out of the range",
		"id NOT IN (1, NULL)":                             "NULL in its list",
	} {
		result := e.Start("query", "SELECT id FROM contract WHERE "+condition).Wait()
		assert.NotZero(t, result.Code, condition)
		assert.Contains(t, result.Stderr, cause, condition)
	}
	const carried = "WITH limits AS (SELECT '9999-12-31' AS latest) SELECT id FROM contract, limits WHERE valid_to = latest"
	says(t, e.Expect(2, "query", carried), "toDateTime64('9999-12-31', 6)")
}

func TestEveryWhereTakesTheRowsThatItSays(t *testing.T) {
	t.Parallel()
	e, twin := retiredContracts(t)
	const condition = "valid_to = '9999-12-31' OR price IN (0.07) OR share > 19.99"
	wanted := twin.Value("SELECT id FROM contract WHERE " + condition + " ORDER BY id")

	e.Must("restore", "contract", "--where", condition, "--into", "back", "--execute")
	require.Equal(t, wanted, ids(e, "back"))

	require.Equal(t, wanted, exportedIDs(t, e, "contract", condition))

	for _, command := range [][]string{{"erase", "--execute"}, {"hold", "add", "--name", "no"}, {"restore"}, {"export", "--to", "no"}} {
		says(t, e.Expect(2, append(command, "contract", "--where", "valid_to <> '2020-02-30'")...), "not a valid date")
	}
	says(t, e.Expect(2, "erase", "contract", "--where", "price / 1.08 > 10", "--execute"), "multiply the other side")
	for _, reading := range []string{"id IN (SELECT id FROM " + e.Name + ".contract)", "id IN system.one"} {
		says(t, e.Expect(2, "hold", "add", "contract", "--name", "no", "--where", reading), "cannot have a subquery")
	}

	const held, erased = "price IN (19.98) OR valid_to = '0001-01-01'", "valid_to <> '9999-12-31'"
	e.Must("hold", "add", "contract", "--name", "case", "--where", held)
	e.Expect(3, "erase", "contract", "--where", erased, "--execute")
	twin.Session.Exec("DELETE FROM contract WHERE " + erased + " AND (" + held + ") IS NOT TRUE")
	twin.Same("SELECT id FROM contract ORDER BY id")
}

func TestChildrenAreFoundByKeysThatNoLiteralHolds(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `
		CREATE TABLE node (day date, n numeric(8,2), up_day date, up_n numeric(8,2), PRIMARY KEY (day, n), FOREIGN KEY (up_day, up_n) REFERENCES node);
		INSERT INTO node VALUES ('9999-12-31', 19.99, NULL, NULL), ('0001-01-01', 0.07, '9999-12-31', 19.99), ('2020-01-01', 1, '0001-01-01', 0.07),
			('2299-12-31', 19.98, NULL, NULL), ('2020-01-02', 2, '2299-12-31', 19.98)`).Configure("node")
	e.Sync()
	elsewhere := testenv.NewDatabase(t, nil)
	e.Must("restore", "node", "--where", "n > 19.985", "--children", "--to", elsewhere.URL, "--execute")
	require.Equal(t, "0.07\n1.00\n19.99", elsewhere.Value("SELECT n FROM node ORDER BY n"))
}
