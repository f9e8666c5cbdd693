package testenv

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/embedded"
)

// Env is one pipeline: a source database, a database on the shared ClickHouse, and a folder for the config.
type Env struct {
	*Database
	Dir        string
	ClickHouse embedded.Access
	// The config's values. Change them, then call Configure. An empty Archive is the embedded one.
	Source, Archive, LockBudget string
	// More is further top-level lines of the config.
	More string
	// Environ is added to pgsilt's environment.
	Environ []string

	// database is the archive's, in the ClickHouse that web leads to.
	database   string
	web        url.URL
	rehearsing bool
	// program is the pgsilt to run, if it is not the one under test.
	program string
}

// New makes a pipeline on the shared servers, and runs statements in its source.
func New(t T, statements ...string) *Env {
	t.Helper()
	return On(NewDatabase(t, nil), statements...)
}

// On is New for a given source.
func On(source *Database, statements ...string) *Env {
	t := source.t
	t.Helper()
	server, err := sharedClickHouse()
	require.NoError(t, err)
	e := Between(source, server.Access)
	e.moveOutside()
	t.Cleanup(e.DropArchive)
	e.Exec(statements...)
	return e
}

// Between makes a pipeline on a given ClickHouse.
func Between(source *Database, server embedded.Access) *Env {
	// The budget is generous, as tests share the machine. Those about it set their own.
	e := &Env{Database: source, Dir: filepath.Join(scratch, source.Name), ClickHouse: server, Source: source.URL, LockBudget: "5s", database: source.Name}
	e.OnOwnEngine()
	require.NoError(e.t, os.Mkdir(e.Dir, 0o700))
	return e
}

// Second makes another pipeline, with its own name and archive, on the same source.
func (e *Env) Second() *Env {
	source := *e.Database
	source.Name += "_second"
	return On(&source)
}

// Elsewhere is the same pipeline with a folder of its own, and another database on the same ClickHouse. Configure it.
func (e *Env) Elsewhere() *Env {
	e.t.Helper()
	other := *e
	other.database = fmt.Sprint(e.Name, "_", names.Add(1))
	other.Dir = filepath.Join(scratch, other.database)
	other.Archive = strings.Replace(e.Archive, "/"+e.database, "/"+other.database, 1)
	require.NoError(e.t, os.Mkdir(other.Dir, 0o700))
	return &other
}

// Configure writes the config, with the given entries of `tables`, each in flow style or as a name.
func (e *Env) Configure(tables ...string) *Env {
	e.t.Helper()
	return e.ConfigureWith("", tables...)
}

// ConfigureWith is Configure with more top-level lines.
func (e *Env) ConfigureWith(more string, tables ...string) *Env {
	e.t.Helper()
	text := fmt.Sprintf("source: %s\nname: %s\nlock_budget: %s\n%s\ntables:\n  - %s\n", e.Source, e.Name, e.LockBudget, strings.TrimSpace(e.More+"\n"+more), strings.Join(tables, "\n  - "))
	if e.Archive != "" {
		text += "archive: " + e.Archive + "\n"
	}
	require.NoError(e.t, os.WriteFile(filepath.Join(e.Dir, "pgsilt.yaml"), []byte(text), 0o600))
	return e
}

// Store is the ClickHouse database that holds the archive's storage tables.
func (e *Env) Store() string { return e.database + "__" + e.Name }

// Age writes the first storage table's rows again, as if they had been committed two hours earlier.
func (e *Env) Age() {
	e.t.Helper()
	for _, sql := range []string{"CREATE TABLE @.aged AS @.rows_1", "INSERT INTO @.aged SELECT * REPLACE (_committed_at - toIntervalHour(2) AS _committed_at) FROM @.rows_1",
		"EXCHANGE TABLES @.aged AND @.rows_1", "DROP TABLE @.aged SYNC"} {
		e.Admin(strings.ReplaceAll(sql, "@", e.Store()))
	}
}

// DropArchive deletes the archive.
func (e *Env) DropArchive() {
	for _, database := range []string{e.database, e.Store()} {
		// The drop fails if a process that has just been killed still has a CREATE TABLE under way.
		require.EventuallyWithT(e.t, func(c *assert.CollectT) {
			_, err := e.post("default", "DROP DATABASE IF EXISTS "+database+" SYNC")
			assert.NoError(c, err)
		}, 2*time.Minute, 50*time.Millisecond)
	}
}

// TryRead runs SQL on ClickHouse over plain HTTP, with none of pgsilt's code, and returns TSV.
func (e *Env) TryRead(sql string) (string, error) { return e.post(e.database, sql) }

// Admin runs SQL on ClickHouse, outside the archive's database.
func (e *Env) Admin(sql string) string {
	e.t.Helper()
	result, err := e.post("default", sql)
	require.NoError(e.t, err, sql)
	return result
}

// Read is TryRead, failing the test on an error.
func (e *Env) Read(sql string) string {
	e.t.Helper()
	result, err := e.TryRead(sql)
	require.NoError(e.t, err, sql)
	return result
}

// AwaitRead waits until the archive gives the wanted result.
func (e *Env) AwaitRead(want, sql string) {
	e.t.Helper()
	var last string
	Eventually(e.t, fmt.Sprintf("%s to give %q", sql, want), func() bool {
		got, err := e.TryRead(sql)
		if seen := fmt.Sprintf("%.300q, %.300v", got, err); seen != last && got != want {
			last = seen
			e.t.Logf("%s gives %s", sql, seen)
		}
		return err == nil && got == want
	})
}

// Same requires a query to give the same rows in the archive as in the source.
func (e *Env) Same(sql string) {
	e.t.Helper()
	require.Equal(e.t, e.Value(sql), e.Read(sql), sql)
}

const settings = "mutations_sync=2&wait_end_of_query=1&output_format_decimal_trailing_zeros=1&allow_experimental_database_materialized_postgresql=1"

func (e *Env) post(database, sql string) (string, error) {
	address := e.web
	address.Path, address.RawQuery = "/", "database="+database+"&"+settings
	response, err := http.Post(address.String(), "text/plain", strings.NewReader(sql))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("ClickHouse: %s", body)
	}
	return strings.TrimSuffix(string(body), "\n"), err
}
