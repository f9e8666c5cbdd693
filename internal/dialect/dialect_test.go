package dialect

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyLiteralsAreTakenForLiterals(t *testing.T) {
	const sql = "SELECT t.1, f(x).2, c3, \"4.5\", `'6'`, 0x1F, 1_000.5e-3, .5, 'it''s', 'a\\'b', $q$7$q$, ‘8’ /* 9 /* 10 */ '11' */ -- 12\n# 13\n14"
	var values []string
	for _, token := range tokenize(sql) {
		if token.kind == number || token.kind == text {
			values = append(values, token.value)
		}
	}
	require.Equal(t, []string{"1000.5e-3", ".5", "it''s", `a\'b`, "7", "8", "14"}, values)
}

func FuzzTokens(f *testing.F) {
	for _, seed := range []string{"a = '", "/* /*", "$a$", "1e", "é\xff'\xff'"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, sql string) {
		require.Equal(t, sql, untokenize(tokenize(sql)))
		parseMoment(sql)
		parseDecimal(sql)
		parseTree(sql)
		_, _ = Condition(sql, Columns{}, func(string) (string, error) { return "QUERY id: 0", nil }) // it may refuse, and must not panic
	})
}

func TestMoments(t *testing.T) {
	for written, want := range map[string]string{
		"9999-12-31":                   "9999-12-31T00:00:00Z",
		"00010101":                     "0001-01-01T00:00:00Z",
		"2020-1-5":                     "2020-01-05T00:00:00Z",
		"2020-01-05 10:30":             "2020-01-05T10:30:00Z",
		"2020-01-05T10:30:01.25+05:30": "2020-01-05T05:00:01.25Z",
		"2020-01-05 10:30:00-02":       "2020-01-05T12:30:00Z",
	} {
		m, ok := parseMoment(written)
		assert.True(t, ok, written)
		assert.Equal(t, want, m.UTC().Format(time.RFC3339Nano))
	}
	for _, written := range []string{"2021-02-29", "2020-13-01", "0000-01-01", "2020-01-05 24:00", "01/02/2020", "2020", "10000-01-01"} {
		_, ok := parseMoment(written)
		assert.False(t, ok, written)
	}
}

func TestDecimals(t *testing.T) {
	for written, want := range map[string]decimal{
		"19.990": {"19.99", 4, 2},
		"-.07":   {"-0.07", 2, 2},
		"1.5e3":  {"1500", 4, 0},
		"1e-5":   {"0.00001", 5, 5},
	} {
		got, ok := parseDecimal(written)
		assert.True(t, ok, written)
		assert.Equal(t, want, got)
	}
}

func TestIntegerRanges(t *testing.T) {
	for value, fits := range map[string]bool{"32767": true, "32768": false, "-32768": true, "-32769": false} {
		assert.Equal(t, fits, checkInteger(value, "Nullable(Int16)") == nil, value)
	}
	assert.Error(t, checkInteger("-1", "UInt32"))
}

func TestARewriteDependsOnWhatALiteralMeets(t *testing.T) {
	const tree = `QUERY id: 0
  WHERE
    FUNCTION id: 1, function_name: in, function_type: ordinary, result_type: UInt8
      ARGUMENTS
        LIST id: 2, nodes: 2
          COLUMN id: 3, column_name: x, result_type: %s, source_id: 5
          CONSTANT id: 4, constant_value: %s, constant_value_type: Tuple(Float64, UInt8)`
	for _, c := range []struct{ column, constant, written, want string }{
		{"Nullable(Decimal(8, 2))", "Tuple_(Float64_-19.99, UInt64_1)", "x IN (-19.99, 1)", "x IN (-toDecimal128('19.99', 2), 1)"},
		{"Float64", "Tuple_(Float64_-19.99, UInt64_1)", "x IN (-19.99, 1)", "x IN (-19.99, 1)"},
		{"Date32", "Tuple_('9999-12-31', '2020-01-01')", "x IN ('9999-12-31', '2020-01-01')", "x IN ((toDate32('1970-01-01') + 2932896), '2020-01-01')"},
		{"String", "'9999-12-31'", "x IN ('9999-12-31')", "x IN ('9999-12-31')"},
	} {
		got, err := Condition(c.written, Columns{}, func(sql string) (string, error) {
			if sql != c.written {
				return "QUERY id: 0", nil
			}
			return fmt.Sprintf(tree, c.column, c.constant), nil
		})
		require.NoError(t, err)
		assert.Equal(t, c.want, got)
	}
}

func TestWhichNamesAConditionMayCall(t *testing.T) {
	for condition, isAllowed := range map[string]bool{
		`toString(a) = JSONExtract(j, 'k') AND IPv4StringToNum(ip) IN (1) AND NOT (LOWER (a) = "log"(n))`: true,
		"CAST(a AS Nullable(Int64)) = 1 AND b::DateTime64(6) < now64() AND s = 'log(n) ~ select'":         true,
		"log(n) = 2":                false,
		"Log /* base 10 */ (n) = 2": false,
		"CONCAT_WS(' ', a) = 'a'":   false,
		"EXTRACT(Epoch FROM t) > 0": false,
	} {
		assert.Equal(t, isAllowed, checkNames(tokenize(condition)) == nil, condition)
	}
}
