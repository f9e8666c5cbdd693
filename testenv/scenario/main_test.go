// Package scenario uses the built pgsilt as a DBA would.
//
// Creating a slot waits for every transaction that is writing on its server. So
// a test that keeps one open for long is not parallel, or has a server of its own.
package scenario

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/testenv"
)

func TestMain(m *testing.M) {
	// Quick and repeatable unless the command line says otherwise.
	for name, value := range map[string]string{"rapid.checks": quickChecks, "rapid.seed": "1", "rapid.shrinktime": "1m", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	testenv.Main(m)
}

const quickChecks = "10"

// checkFew is rapid.Check for a property whose cases take long. Unless more are asked for, three have to pass.
func checkFew(t *testing.T, property func(*rapid.T)) {
	passed := 0
	rapid.Check(t, func(t *rapid.T) {
		if passed < 3 || flag.Lookup("rapid.checks").Value.String() != quickChecks {
			property(t)
			passed++
		}
	})
}

// ev has two partitions that expired long ago.
const ev = `
	CREATE TABLE ev (id int, day date, v text, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
	CREATE TABLE ev_jan PARTITION OF ev FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
	CREATE TABLE ev_feb PARTITION OF ev FOR VALUES FROM ('2020-02-01') TO ('2020-03-01');`

const (
	evRows    = `INSERT INTO ev VALUES (1, '2020-01-05', 'a'), (2, '2020-01-06', NULL), (3, '2020-02-05', 'c');`
	evKept    = "{name: ev, retention: {keep: 1 month}}"
	evEmptied = "{name: ev, retention: {keep: 1 month, mode: truncate}}"
	allOfEv   = "SELECT id, day, v FROM ev ORDER BY id, day, v"
)

// retainJanuary is the command line under which only ev_jan is due.
var retainJanuary = []string{"retain", "--execute", "--now", "2020-03-15"}

// running starts `run`, and returns when it has caught up.
func running(e *testenv.Env) *testenv.Process {
	p := e.Start("run")
	p.AwaitLog("streaming")
	e.Sync()
	return p
}

// bothWays runs a scenario twice: with pgsilt running while things happen, and with it down.
func bothWays(t *testing.T, scenario func(t *testing.T, start func(*testenv.Env))) {
	t.Parallel()
	t.Run("running", func(t *testing.T) { scenario(t, func(e *testenv.Env) { running(e) }) })
	t.Run("down", func(t *testing.T) { scenario(t, func(e *testenv.Env) { e.Sync() }) })
}

// bothRoutes runs a scenario twice, on the config lines that it is given: reading the slot, and through an embedded relay.
func bothRoutes(t *testing.T, scenario func(t *testing.T, route string)) {
	t.Parallel()
	for name, route := range map[string]string{"direct": "", "relay": embeddedRelay} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, route)
		})
	}
}

const embeddedRelay = "relay: {embedded: true}"

// alone makes a pipeline on a PostgreSQL of its own.
func alone(t *testing.T, route, sql string, settings ...string) *testenv.Env {
	e := testenv.On(testenv.NewDatabase(t, testenv.Postgres(t, append(settings, "fsync=off")...)), sql)
	e.More = route
	return e
}

// shared makes one on the shared PostgreSQL.
func shared(t *testing.T, route string, statements ...string) *testenv.Env {
	e := testenv.New(t, statements...)
	e.More = route
	return e
}

// memoryLimit is the most that pgsilt may have resident, however large a transaction is. The race detector multiplies it.
func memoryLimit() int64 {
	if testenv.Race {
		return 1500e6
	}
	return 300e6
}

func exists(e *testenv.Env, table string) bool {
	return e.Value("SELECT to_regclass('"+table+"') IS NOT NULL") == "t"
}

// status returns what `status` shows, trouble or not.
func status(e *testenv.Env) app.Status { return testenv.Report[app.Status](e, "status") }

func says(t *testing.T, result testenv.Result, texts ...string) {
	t.Helper()
	for _, text := range texts {
		require.Contains(t, result.Text(), text)
	}
}

// exact requires that restore gives back, byte for byte, what the table holds.
func exact(t testenv.T, e *testenv.Env, table string) {
	t.Helper()
	e.Must("restore", table, "--into", "given_back", "--execute")
	// Binary COPY cannot write a type that has only a text form.
	columns := e.Value(`
SELECT string_agg(quote_ident(attname) || CASE WHEN typsend = 0 THEN '::text' ELSE '' END, ', ')
FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = '` + table + `'::regclass AND attnum > 0`)
	require.Equal(t, e.Tuples("SELECT "+columns+" FROM "+table), e.Tuples("SELECT "+columns+" FROM given_back"))
	e.Exec("DROP TABLE given_back")
}
