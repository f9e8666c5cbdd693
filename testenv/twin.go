package testenv

import (
	"context"
	"fmt"
	"strings"

	"github.com/stretchr/testify/require"
)

// Twin is a database that gets the same writes and migrations as the source, but from which nothing is ever retired.
// Whatever pgsilt gives back must equal it. Statements must not depend on the clock, on chance or on retired rows.
type Twin struct {
	// Database is the twin alone.
	*Database
	env *Env
}

// Twin makes an empty one. Call it before the source has any table.
func (e *Env) Twin() *Twin {
	e.t.Helper()
	return &Twin{Database: NewDatabase(e.t, nil), env: e}
}

// Exec runs each text on the source and on the twin.
func (w *Twin) Exec(texts ...string) {
	w.t.Helper()
	w.env.Exec(texts...)
	w.Session.Exec(texts...)
}

// Same requires a query to give the same rows in the archive as in the twin.
func (w *Twin) Same(sql string) {
	w.t.Helper()
	require.Equal(w.t, w.Value(sql), w.env.Read(sql), sql)
}

// Check requires each table's view, and a restore of it, to have exactly the twin's rows.
func (w *Twin) Check(tables ...string) {
	w.t.Helper()
	w.CheckViews(tables...)
	for _, table := range tables {
		w.env.Must("restore", table, "--to", w.URL, "--into", "given_back", "--execute")
		if w.Value("SELECT to_regclass('given_back') IS NULL") == "t" {
			require.Equal(w.t, "0", w.Value("SELECT count(*) FROM "+table), "restore gave nothing of %s back", table)
			continue
		}
		w.requireEqual(table, "given_back", "a restore")
	}
}

// CheckViews requires each table's view to have exactly the twin's rows. PostgreSQL reads the view's text, and compares.
func (w *Twin) CheckViews(tables ...string) {
	w.t.Helper()
	for _, table := range tables {
		rows := w.env.Read("SELECT " + w.Value(fmt.Sprintf(viewColumnsSQL, table)) + " FROM `" + strings.TrimPrefix(table, "public.") + "`")
		w.Session.Exec("CREATE TEMPORARY TABLE viewed AS TABLE " + table + " WITH NO DATA")
		_, err := w.Conn.PgConn().CopyFrom(context.Background(), strings.NewReader(rows), "COPY viewed FROM STDIN")
		require.NoError(w.t, err, "the view of %s", table)
		w.requireEqual(table, "viewed", "the view")
	}
}

// viewColumnsSQL lists a table's columns in ClickHouse's SQL, each in a form that COPY reads.
const viewColumnsSQL = `
SELECT string_agg(format(CASE
		WHEN typname = 'bytea' THEN $$concat('\\x', hex(%%s))$$
		WHEN typcategory = 'A' THEN $$replaceRegexpOne(toJSONString(%%s), '^\\[(.*)\\]$', '{\\1}')$$
		ELSE '%%s' END, '"' || attname || '"'), ', ' ORDER BY attnum)
FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
WHERE attrelid = '%s'::regclass AND attnum > 0 AND NOT attisdropped`

// requireEqual compares a table with a copy of it, and drops the copy.
func (w *Twin) requireEqual(table, copied, what string) {
	w.t.Helper()
	columns := w.Value("SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute WHERE attrelid = '" + table + "'::regclass AND attnum > 0 AND NOT attisdropped")
	lacking := "SELECT ROW(" + columns + ")::text FROM %s EXCEPT ALL SELECT ROW(" + columns + ")::text FROM %s LIMIT 5"
	require.Empty(w.t, w.Value(fmt.Sprintf(lacking, table, copied)), "%s of %s lacks these rows", what, table)
	require.Empty(w.t, w.Value(fmt.Sprintf(lacking, copied, table)), "%s of %s has these rows too", what, table)
	w.Session.Exec("DROP TABLE " + copied)
}
