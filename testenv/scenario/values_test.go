package scenario

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/testenv"
)

// customTypes creates the types in samples that are not built in.
const customTypes = `
CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE EXTENSION ltree; CREATE EXTENSION isn; CREATE EXTENSION cube;
CREATE TYPE mood AS ENUM ('sad', '', 'it''s "ok"', 'é');
CREATE DOMAIN price AS numeric(8,2); CREATE DOMAIN cheap AS price CHECK (VALUE < 10); CREATE DOMAIN ints AS int[];
CREATE TYPE pair AS (n numeric, "A b" text, m mood, d date[]); CREATE TYPE nested AS (p pair, r int4range);
CREATE TYPE floatrange AS RANGE (subtype = float8)`

// sample is a type with values at its edges, as PostgreSQL reads them.
type sample struct {
	name   string
	values []string
	// keyable means that the type has an order in which the values are all different.
	keyable bool
}

func keyable(name string, values ...string) sample { return sample{name, values, true} }
func other(name string, values ...string) sample   { return sample{name, values, false} }

var samples = []sample{
	keyable("boolean", "t", "f"),
	keyable("smallint", "0", "-32768", "32767"),
	keyable("int", "0", "-2147483648", "2147483647"),
	keyable("bigint", "9007199254740992", "9007199254740993", "-9223372036854775808", "9223372036854775807"),
	keyable("real", "-0", "NaN", "Infinity", "-Infinity", "1e-45", "3.4028235e38"),
	keyable("float8", "-0", "NaN", "Infinity", "5e-324", "1.7976931348623157e308", "0.1"),
	keyable("numeric", "0.000", "1.50", "-12345.678", "1e40", "1e-40", "1e131071", "1e-16383", "NaN", "Infinity", "-Infinity",
		"99999999999999999999999999999999999999999999999999999999.99999999999999999999", "1e56", "10000"),
	keyable("numeric(8,2)", "0", "0.10", "-999999.99", "NaN"),
	keyable("numeric(18,0)", "999999999999999999", "-1", "NaN"),
	keyable("numeric(38,38)", "0.99999999999999999999999999999999999999", "-1e-38"),
	keyable("numeric(1000,500)", "1e499", "1e-500", "1.5"),
	keyable("money", "0", "-92233720368547758.08", "1.23"),
	keyable("text", "", "NULL", `\N`, "a\tb\nc\r'\"\\", "żółć 🐘", strings.Repeat("long ", 40)),
	keyable("varchar(5)", "", "a ", "ééééé"),
	keyable("char(3)", "", "a"),
	keyable(`"char"`, "", "a"),
	keyable("name", "", "a b"),
	keyable("bytea", `\x`, `\x00`, `\xff00fe`),
	keyable("date", "1970-01-01", "0001-01-01", "9999-12-31", "0044-03-15 BC", "4713-01-01 BC", "5874897-12-31", "infinity", "-infinity", "1899-12-31"),
	keyable("timestamp", "epoch", "2020-03-08 02:30", "9999-12-31 23:59:59.999999", "294276-12-31 23:59:59.999999", "4713-01-01 BC", "infinity", "-infinity"),
	keyable("timestamptz", "epoch", "2020-03-08 02:30+00", "1969-12-31 23:59:59.999999+00", "0001-01-01+00", "2280-01-01+05:30", "infinity", "-infinity"),
	keyable("timestamp(0)", "2020-01-01 10:00:00.6", "infinity"),
	keyable("time", "00:00", "24:00", "12:34:56.789012"),
	keyable("timetz", "00:00+15:59", "24:00-15:59", "12:00:00.5+05:30:15"),
	keyable("interval", "0", "1 mon -3 days 00:00:00.000001", "178000000 years", "-178000000 years", "2147483647 hours"),
	keyable("uuid", "00000000-0000-0000-0000-000000000000", "01234567-89ab-cdef-fedc-ba9876543210"),
	other("json", `null`, ` {"a": 1,  "a": 1e400} `, `"\u0000"`),
	keyable("jsonb", `null`, `{}`, `{"ref": 9007199254740993, "x": [1.000, "é"]}`),
	other("jsonpath", `$`, `strict $.a[*] ? (@ > 1.50)`),
	other("xml", "", "text <a b='1'/>", `<?xml version="1.1" standalone="yes"?><a/>`),
	keyable("inet", "10.0.0.1", "10.0.0.1/8", "::ffff:1.2.3.4", "::/0"),
	keyable("cidr", "10.0.0.0/8", "2001:db8::/32"),
	keyable("macaddr", "08:00:2b:01:02:03", "00:00:00:00:00:00"),
	keyable("macaddr8", "08:00:2b:01:02:03:04:05", "00:00:00:00:00:00:00:00"),
	keyable("bit(3)", "101", "000"),
	keyable("varbit", "", "0", "101010101"),
	other("point", "(0,-0)", "(NaN,Infinity)"),
	other("line", "{1,-1,0.1}"),
	other("lseg", "[(0,0),(1,1)]"),
	other("box", "(1,1),(0,0)"),
	other("path", "[(0,0),(1,1)]", "((0,0),(1,1),(2,0))"),
	other("polygon", "((0,0),(1,1),(2,0))"),
	other("circle", "<(0,0),1.5>"),
	keyable("tsvector", "", "a:1A,2 'b c'"),
	keyable("tsquery", "a & !(b | c:*A)", "a <2> b", ""),
	keyable("pg_lsn", "0/0", "FFFFFFFF/FFFFFFFF"),
	other("pg_snapshot", "10:20:10,14,15"),
	other("txid_snapshot", "10:20:"),
	keyable("oid", "0", "4294967295"),
	other("xid", "0", "4294967295"),
	keyable("xid8", "0", "18446744073709551615"),
	other("cid", "7"),
	keyable("tid", "(0,1)", "(4294967295,65535)"),
	keyable("regclass", "pg_class", "pg_type"),
	other("regtype", "int4"),
	other("regconfig", "english"),
	other("refcursor", "c"),
	other("int2vector", "1 2", ""),
	other("oidvector", "1 2", ""),
	other("aclitem", "postgres=arw/postgres", "=r/postgres"),
	keyable("int[]", "{}", "{NULL}", "{1,NULL,3}", "[0:1]={1,2}", "{{1,2},{3,NULL}}", "[-2:-2][5:5]={{1}}", "{{{{{{1}}}}}}", "{1,2}"),
	keyable("text[]", "{}", `{""}`, `{NULL,"NULL","a,b","\""}`, "{{a},{b}}"),
	keyable("numeric[]", "{1.0,1.00,NaN,1e90}", "{0}"),
	keyable("numeric(8,2)[]", "{1.5}", "{NaN}"),
	keyable("date[]", "{2020-01-01}", "{infinity}"),
	other("interval[]", `{"1 day",NULL}`),
	other("jsonb[]", `{"{}","null",NULL}`),
	other("box[]", "{(1,1),(0,0);(2,2),(1,1)}"),
	keyable("int4range", "empty", "(,)", "[1,5)"),
	keyable("numrange", "(1.0,1.50]", "[1e90,)"),
	keyable("daterange", "[-infinity,infinity]", "[2020-01-01,)"),
	keyable("tstzrange", "[2020-01-01+00,infinity)", "empty"),
	keyable("int8multirange", "{}", "{[1,2),[5,)}"),
	other("tsmultirange[]", `{"{[2020-01-01,)}"}`),
	keyable("mood", "sad", "", `it's "ok"`, "é"),
	other("mood[]", `{sad,"",NULL}`, "{}"),
	keyable("price", "1.5", "NaN"),
	keyable("cheap", "1.5", "0"),
	other("price[]", "{1.5,NULL}"),
	other("ints", "{1}", "{}", "{{1}}"),
	other("ints[]", `{"{1}","{}",NULL}`),
	other("pair", "(,,,)", `(1.50,"",sad,"{infinity}")`),
	other("pair[]", `{"(1,a,é,{})",NULL}`),
	other("nested", `("(,,,)",empty)`, "(,)"),
	keyable("floatrange", "[0.1,Infinity]", "empty"),
	other("floatmultirange", "{[1,2]}"),
	keyable("hstore", "", `a=>NULL, ""=>"", "NULL"=>"\""`),
	keyable("citext", "MiXed", ""),
	keyable("ltree", "", "a.b.c"),
	other("lquery", "a.*{1,2}.!b"),
	keyable("isbn13", "978-0-393-04002-9", "978-3-16-148410-0"),
	other("cube", "(1,2),(3,4)"),
}

// literal is the i-th value, going round, with NULL as the last.
func (s sample) literal(i int) string {
	if i %= len(s.values) + 1; i < len(s.values) {
		return "'" + strings.ReplaceAll(s.values[i], "'", "''") + "'"
	}
	return "NULL"
}

// installed creates the custom types, and returns the samples that the server has.
func installed(e *testenv.Env) []sample {
	e.Exec(customTypes)
	all := slices.Clone(samples)
	if e.Value("SELECT current_setting('server_version_num')::int >= 150000") == "t" {
		all = append(all, keyable("numeric(3,-2)", "12345", "0"), keyable("numeric(2,5)", "0.00012", "0"))
	}
	if e.Try("CREATE EXTENSION vector") == nil {
		all = append(all, keyable("vector(3)", "[1,-0.5,3e38]", "[0,0,0]"), other("halfvec", "[1,2]"), other("sparsevec", "{1:1}/5"))
	}
	return all
}

// columnsOf declares a column c<i> for each sample.
func columnsOf(all []sample) string {
	columns := make([]string, len(all))
	for i, s := range all {
		columns[i] = fmt.Sprintf("c%d %s", i, s.name)
	}
	return strings.Join(columns, ", ")
}

// rowOf is the n-th value of each sample.
func rowOf(all []sample, n int) string {
	values := make([]string, len(all))
	for i, s := range all {
		values[i] = s.literal(n)
	}
	return strings.Join(values, ", ")
}
