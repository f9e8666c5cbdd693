package scenario

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/testenv"
)

func TestEveryTypeComesBackExactly(t *testing.T) {
	t.Parallel()
	e := testenv.New(t)
	all := installed(e)
	e.Exec("CREATE TABLE keyed (id serial PRIMARY KEY, "+columnsOf(all)+")",
		"CREATE TABLE keyless ("+columnsOf(all)+"); ALTER TABLE keyless REPLICA IDENTITY FULL")
	fill := func() {
		for n := range 15 {
			e.Exec(fmt.Sprintf("INSERT INTO keyed VALUES (DEFAULT, %s); INSERT INTO keyless VALUES (%[1]s)", rowOf(all, n)))
		}
	}
	fill()
	e.Configure("keyed", "keyless").Sync()
	fill()
	e.Exec("UPDATE keyed SET id = -id WHERE id % 2 = 0", "UPDATE keyless SET c2 = 7 WHERE c0", "DELETE FROM keyless WHERE NOT c0")
	require.NotContains(t, e.Must("verify").Stderr, "repaired")
	exact(t, e, "keyed")
	exact(t, e, "keyless")

	// Another database has none of the types, and gives them other OIDs.
	elsewhere := testenv.NewDatabase(t, nil)
	e.Must("restore", "keyed", "--to", elsewhere.URL, "--execute")
	require.Equal(t, e.Value("TABLE keyed ORDER BY id"), elsewhere.Value("TABLE keyed ORDER BY id"))
}

func TestEveryTypeWorksAsAKey(t *testing.T) {
	t.Parallel()
	e := testenv.New(t)
	all := slices.DeleteFunc(slices.Clone(installed(e)), func(s sample) bool { return !s.keyable })
	e.Exec("CREATE SCHEMA k")
	// A key has up to 32 columns. Rows differ in one of them at a time.
	tables := slices.Collect(slices.Chunk(all, 8))
	for i, group := range tables {
		var names []string
		for c := range group {
			names = append(names, fmt.Sprint("c", c))
		}
		e.Exec(fmt.Sprintf("CREATE TABLE k.t%d (%s, n serial, PRIMARY KEY (%s))", i, columnsOf(group), strings.Join(names, ", ")))
		for c, s := range group {
			for v := 1; v < len(s.values); v++ {
				row := make([]string, len(group))
				for j := range group {
					row[j] = group[j].literal(0)
				}
				row[c] = s.literal(v)
				e.Exec(fmt.Sprintf("INSERT INTO k.t%d VALUES (%s)", i, strings.Join(row, ", ")))
			}
		}
	}
	e.Configure("k.*").Sync()
	for i := range tables {
		e.Exec(fmt.Sprintf("UPDATE k.t%d SET n = -n WHERE n %% 3 = 0; DELETE FROM k.t%[1]d WHERE n %% 3 = 1", i))
	}
	require.NotContains(t, e.Must("verify").Stderr, "repaired")
	for i := range tables {
		exact(t, e, fmt.Sprint("k.t", i))
	}
}

// TestHowValuesRead pins the table in docs/types.md.
func TestHowValuesRead(t *testing.T) {
	t.Parallel()
	cases := [][3]string{
		{"9007199254740993::bigint", "Int64", "9007199254740993"},
		{"true", "Bool", "true"},
		{"'NaN'::float8", "Float64", "nan"},
		{"0.10::numeric(8,2)", "Decimal(8, 2)", "0.10"},
		{"'NaN'::numeric(8,2)", "Decimal(8, 2)", `\N`},
		{"1e40::numeric", "Decimal(76, 20)", "1" + strings.Repeat("0", 40) + "." + strings.Repeat("0", 20)},
		{"1e-40::numeric", "Decimal(76, 20)", "0." + strings.Repeat("0", 20)},
		{"0.666666666666666666666666::numeric", "Decimal(76, 20)", "0.66666666666666666667"},
		{"'Infinity'::numeric", "Decimal(76, 20)", `\N`},
		{"'1.23'::money", "Decimal(18, 2)", "1.23"},
		{"'9999-12-31'::date", "Date32", "9999-12-31"},
		{"'0001-01-01'::date", "Date32", "0001-01-01"},
		{"'0044-03-15 BC'::date", "Date32", "0001-01-01"},
		{"'infinity'::timestamp", "DateTime64(6, 'UTC')", "9999-12-31 23:59:59.999999"},
		{"'-infinity'::timestamptz", "DateTime64(6, 'UTC')", "0001-01-01 00:00:00.000000"},
		{"'2280-01-01'::timestamp", "DateTime64(6, 'UTC')", "2280-01-01 00:00:00.000000"},
		{"'01234567-89ab-cdef-fedc-ba9876543210'::uuid", "UUID", "01234567-89ab-cdef-fedc-ba9876543210"},
		{`'{"ref":9007199254740993}'::jsonb`, "String", `{"ref": 9007199254740993}`},
		{"'12:30'::time", "String", "12:30:00"},
		{"'1 mon 2 days'::interval", "String", "1 mon 2 days"},
		{"'10.0.0.1/8'::inet", "String", "10.0.0.1/8"},
		{"'[1,5)'::int4range", "String", "[1,5)"},
		{"'sad'::mood", "String", "sad"},
		{"'(1.50,a b,sad,)'::pair", "String", `(1.50,"a b",sad,)`},
		{"'a=>1'::hstore", "String", `"a"=>"1"`},
		{"'{1,NULL}'::int[]", "Array", "[1,NULL]"},
		{"'[0:0]={7}'::int[]", "Array", "[7]"},
		{"NULL::int[]", "Array", "[]"},
		{"'{{1,2}}'::int[]", "Array", "[NULL]"},
	}
	var columns []string
	for i, c := range cases {
		columns = append(columns, fmt.Sprintf("%s AS c%d", c[0], i))
	}
	e := testenv.New(t, customTypes, "CREATE TABLE t AS SELECT 1 AS id, "+strings.Join(columns, ", ")+"; ALTER TABLE t ADD PRIMARY KEY (id)")
	e.Configure("t").Sync()
	types := strings.Split(e.Read("DESCRIBE t FORMAT TSVRaw"), "\n")[1:]
	values := strings.Split(e.Read("SELECT * FROM t"), "\t")[1:]
	for i, c := range cases {
		require.Contains(t, types[i], c[1], c[0])
		require.Equal(t, c[2], values[i], c[0])
	}
}

func TestCommonTypesAreNaturalToQuery(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `CREATE TABLE t AS SELECT g AS id, g / 8.0 AS amount, g / 7.0 AS share, date '2020-01-01' + g AS day,
timestamptz '2020-01-01+00' + g * interval '1 hour' AS at FROM generate_series(1, 100) g; ALTER TABLE t ADD PRIMARY KEY (id)`)
	e.Configure("t").Sync()
	require.Equal(t, e.Value("SELECT round(sum(amount), 20), round(sum(share), 20) FROM t"), e.Read("SELECT sum(amount), sum(share) FROM t"))
	e.Same("SELECT count(*) FROM t WHERE day >= '2020-02-01' AND at < '2020-01-04 10:00:00' AND amount > 4.5")
}

func TestNullIsNotZero(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE o (id int PRIMARY KEY, n int NOT NULL, s text, at timestamptz)").Configure("o")
	e.Sync()
	e.Exec("INSERT INTO o VALUES (1, 0, '', 'epoch')", "ALTER TABLE o ALTER n DROP NOT NULL", "INSERT INTO o VALUES (2, NULL, NULL, NULL)")
	e.Sync()
	require.Equal(t, "1\t0\t\t1970-01-01 00:00:00.000000\n2\t\\N\t\\N\t\\N", e.Read("SELECT * FROM o ORDER BY id"))
	exact(t, e, "o")
}

func TestSessionDefaultsChangeNothing(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE z (id int PRIMARY KEY, naive timestamp, aware timestamptz, f float8)")
	for _, setting := range []string{"timezone = 'Asia/Kolkata'", "datestyle = 'SQL, DMY'", "extra_float_digits = -5", "client_encoding = LATIN1"} {
		e.Exec("ALTER DATABASE " + e.Name + " SET " + setting)
	}
	const row = ", '2020-03-08 02:30', '2020-03-08 02:30+00', 0.1234567890123)"
	e.Exec("INSERT INTO z VALUES (1" + row)
	e.Environ = []string{"TZ=America/New_York", "PGTZ=Asia/Tokyo"}
	e.Configure("z").Sync()
	e.Exec("INSERT INTO z VALUES (2" + row)
	e.Sync()
	require.Equal(t, "2020-03-08 02:30:00.000000\t2020-03-08 02:30:00.000000\t0.1234567890123",
		e.Read("SELECT DISTINCT naive, aware, f FROM z SETTINGS session_timezone = 'America/New_York'"))
	exact(t, e, "z")
}

func TestServerEncodings(t *testing.T) {
	t.Parallel()
	for encoding, text := range map[string]string{"LATIN1": "é", "WIN1251": "ж", "EUC_JP": "象", "SQL_ASCII": "é"} {
		t.Run(encoding, func(t *testing.T) {
			e := testenv.On(testenv.NewDatabase(t, nil, "TEMPLATE template0 ENCODING '"+encoding+"'"),
				fmt.Sprintf(`CREATE TABLE t (id int PRIMARY KEY, "%s" text); INSERT INTO t VALUES (1, '%[1]s')`, text))
			e.Configure("t").Sync()
			e.Exec("INSERT INTO t VALUES (2, '" + text + text + "')")
			e.Sync()
			e.Same(`SELECT "` + text + `" FROM t ORDER BY id`)
			exact(t, e, "t")
		})
	}
}

func TestBytesOfNoEncoding(t *testing.T) {
	t.Parallel()
	e := testenv.On(testenv.NewDatabase(t, nil, "TEMPLATE template0 ENCODING 'SQL_ASCII'"),
		`CREATE TABLE t (id int PRIMARY KEY, v text, a text[]); INSERT INTO t VALUES (1, E'\xff\xfe', ARRAY[E'\xff'])`)
	e.Configure("t").Sync()
	e.Exec("INSERT INTO t SELECT 2, v, a FROM t")
	e.Must("restore", "t", "--into", "back", "--execute")
	require.Equal(t, "2", e.Value("SELECT count(*) FROM t JOIN back USING (id, v, a)"))
}

func TestTextThatUTF8CannotCarryIsNeverRemoved(t *testing.T) {
	t.Parallel()
	for encoding, c := range map[string][2]string{"WIN1252": {`\x81`, "has no equivalent"}, "EUC_JP": {`\xad\xf0`, "other codes"}} {
		t.Run(encoding, func(t *testing.T) {
			e := testenv.On(testenv.NewDatabase(t, nil, "TEMPLATE template0 ENCODING '"+encoding+"'"), ev+evRows).Configure(evKept)
			e.Sync()
			e.Exec("UPDATE ev SET v = E'"+c[0]+"' WHERE id = 1", "UPDATE ev SET v = 'flows' WHERE id = 3")
			says(t, e.Expect(3, "retain", "--execute"), c[1])
			require.Equal(t, "1\n2", e.Value("SELECT id FROM ev ORDER BY id"))
			require.Equal(t, "flows", e.Read("SELECT v FROM ev WHERE id = 3"))
		})
	}
}

func TestAnyName(t *testing.T) {
	t.Parallel()
	const table = `"S p"."O'r""d` + "`" + `e\r.{x:Int8} ?$1 %d"`
	names := []string{"_op", "_lsn", "_seq", "_segment", "_overflow", "_pgsilt_stored", "c1", "v2", "key", "select", "a.b", "a", "A", "x, y", "`", `\`, "'", "é🐘", "{p:String}", "line\nbreak"}
	var columns, values []string
	for i, name := range names {
		columns, values = append(columns, `"`+name+`" int`), append(values, fmt.Sprint(i+1))
	}
	row := strings.Join(values, ", ")
	e := testenv.New(t, `CREATE SCHEMA "S p"; CREATE TABLE `+table+` (`+strings.Join(columns, ", ")+`, PRIMARY KEY (_op)); INSERT INTO `+table+` VALUES (`+row+`)`)
	e.Configure("'" + strings.ReplaceAll(table, "'", "''") + "'").Sync()
	e.Exec("UPDATE " + table + " SET _lsn = 99")
	e.Must("verify")

	view := func(suffix string) string { return "`S p.O'r\"d\\`e\\\\r.{x:Int8} ?$1 %d" + suffix + "`" }
	require.Equal(t, e.Value("TABLE "+table), e.Read("SELECT * FROM "+view("")))
	require.Equal(t, e.Value("TABLE "+table), e.Read("SELECT * FROM "+strings.ReplaceAll(view("__at"), ".", "__")+"(time = '2200-01-01')"))
	require.Equal(t, "copy\t2\nupdate\t99", e.Read("SELECT __op, _lsn FROM "+view("__history")+" ORDER BY __lsn"))
	e.Must("restore", table, "--where", "_lsn = 99 AND c1 = 7 AND `a.b` = 11", "--into", "back", "--execute")
	require.Equal(t, e.Tuples("SELECT * FROM "+table), e.Tuples("SELECT * FROM back"))
}

func TestAValueOf200MB(t *testing.T) {
	e := testenv.New(t, "CREATE TABLE t (id int PRIMARY KEY, n int, v text); INSERT INTO t VALUES (1, 0, repeat('copied', 35000000))").Configure("t")
	e.Sync()
	e.Exec("INSERT INTO t VALUES (2, 0, repeat('stream', 35000000))", "UPDATE t SET n = 1")
	require.NotContains(t, e.Must("verify").Stderr, "repaired")
	e.Must("restore", "t", "--into", "back", "--execute")
	require.Equal(t, e.Value("SELECT id, n, md5(v) FROM t ORDER BY id"), e.Value("SELECT id, n, md5(v) FROM back ORDER BY id"))
}

// The text beside a value with no natural type is for people, but it must say the same as the value.
func TestReadableTextIsTheValue(t *testing.T) {
	t.Parallel()
	e := testenv.New(t)
	all := installed(e)
	e.Exec("CREATE TABLE t (id serial PRIMARY KEY, " + columnsOf(all) + ")")
	for n := range 9 {
		e.Exec("INSERT INTO t VALUES (DEFAULT, " + rowOf(all, n) + ")")
	}
	e.Configure("t").Sync()
	types := strings.Split(e.Read("DESCRIBE t FORMAT TSVRaw"), "\n")[1:]
	raw := []string{"bytea", `"char"`, "tsquery", "pg_snapshot", "txid_snapshot", "isbn13", "cube", "halfvec", "sparsevec", "int2vector", "oidvector"}
	for i, s := range all {
		if !strings.Contains(types[i], "\tNullable(String)") || slices.Contains(raw, s.name) {
			continue
		}
		for line := range strings.Lines(e.Read(fmt.Sprintf("SELECT id, ifNull(hex(c%d), 'null') FROM t", i))) {
			id, text, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
			value := "NULL"
			if text != "null" {
				decoded, err := hex.DecodeString(text)
				require.NoError(t, err)
				value = pg.Literal(string(decoded))
			}
			assert.Equal(t, e.Value(fmt.Sprintf("SELECT c%d FROM t WHERE id = %s", i, id)), e.Value("SELECT "+value+"::"+s.name), s.name)
		}
	}
}

func TestAValueThatPostgreSQLCannotReadBackIsNeverRemoved(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows, "ALTER TABLE ev ADD q tsquery[]; UPDATE ev SET q = ARRAY[CASE id WHEN 1 THEN '' ELSE 'a' END::tsquery]")
	says(t, e.Configure(evKept).Expect(3, "retain", "--execute"), "cannot read back")
	require.Equal(t, "1\n2", ids(e, "ev"))
}
