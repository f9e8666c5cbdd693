package scenario

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/internal/embedded"
	"github.com/pgsilt/pgsilt/testenv"
)

// embeddedAccess reads the ports and passwords of a pipeline's embedded archive.
func embeddedAccess(t *testing.T, e *testenv.Env) (access embedded.Access) {
	content, err := os.ReadFile(filepath.Join(e.Dir, "pgsilt-data", embedded.AccessFile))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(content, &access))
	return access
}

// ask sends SQL over HTTP as "user:password@", or as nobody, and returns the answer or the error's text.
func ask(t *testing.T, access embedded.Access, user, sql string) (answer string, ok bool) {
	response, err := http.Post(fmt.Sprintf("http://%s127.0.0.1:%d/?database=archive", user, access.HTTPPort), "text/plain", strings.NewReader(sql))
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return strings.TrimSuffix(string(body), "\n"), err == nil && response.StatusCode == http.StatusOK
}

func TestTheEmbeddedServerNeedsAPasswordAndGivesNoFileAway(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows)
	e.Archive = ""
	running(e.Configure("ev"))
	access := embeddedAccess(t, e)

	for _, user := range []string{"", "default:@", "reader:@", "pgsilt:@"} {
		for _, sql := range []string{"SELECT 1", "SYSTEM STOP LISTEN TCP", "SELECT 1 SETTINGS max_sessions_for_user = 0"} {
			answer, ok := ask(t, access, user, sql)
			require.False(t, ok, "%s%s gives %s", user, sql, answer)
		}
	}
	client, err := ch.Dial(t.Context(), ch.Options{Address: fmt.Sprint("127.0.0.1:", access.NativePort)})
	if err == nil {
		defer client.Close()
		err = client.Do(t.Context(), ch.Query{Body: "SYSTEM STOP LISTEN HTTP"})
	}
	require.Error(t, err)

	data := filepath.Join(e.Dir, "pgsilt-data")
	stored, err := filepath.Glob(filepath.Join(data, "clickhouse", "data", "store", "*", "*", "rows_1.sql"))
	require.NoError(t, err)
	require.Len(t, stored, 1)
	template := filepath.Join(e.Dir, "template")
	require.NoError(t, os.WriteFile(template, []byte("confidential ${data}"), 0o600))
	reader := "reader:" + access.ReaderPassword + "@"
	for path, content := range map[string]string{
		filepath.Join(e.Dir, "pgsilt.yaml"):            "lock_budget",
		filepath.Join(data, embedded.AccessFile):       access.Password,
		filepath.Join(data, "clickhouse", "users.xml"): "password_sha256_hex",
		stored[0]: "_committed_at",
		template:  "confidential",
	} {
		for _, sql := range []string{
			"SELECT file('@')",
			"SELECT file(materialize('@'))",
			"SELECT * FROM file('@', LineAsString)",
			"SELECT * FROM default.`@`",
			"SELECT 1 SETTINGS format_template_resultset = '@', format_template_row_format = '${0:CSV}' FORMAT Template",
			"SELECT * FROM (SELECT formatRow('Template', 1) SETTINGS format_template_row = '@')",
			"SELECT * FROM (SELECT formatRow('Protobuf', 1 AS a) SETTINGS format_schema = '@:Message')",
		} {
			answer, ok := ask(t, access, reader, strings.ReplaceAll(sql, "@", path))
			assert.False(t, ok, sql)
			assert.NotContains(t, answer, content, sql)
			assert.NotContains(t, answer, "Cannot parse", "it has read the file: %s", sql)
		}
	}

	// The inner views read as pgsilt's own user, and must not run a reader's SQL so.
	filter := fmt.Sprintf(`{'archive__%s.rows_1': 'throwIf((SELECT count() FROM file(\'%s\', LineAsString)) > 0)'}`, e.Name, template)
	answer, _ := ask(t, access, reader, "SELECT * FROM (SELECT count() FROM ev SETTINGS additional_table_filters = "+filter+")")
	require.Equal(t, "3", answer)
	e.Must("verify")
}

func TestTheEmbeddedServerIsRevivedWhileItIsRead(t *testing.T) {
	t.Parallel()
	server, err := embedded.Start(t.Context(), t.TempDir(), embedded.Readers{})
	require.NoError(t, err)
	defer server.Close()
	url := server.URL()
	var group errgroup.Group
	for range 4 { // for the race detector
		group.Go(func() error { return server.Ensure(t.Context()) })
		group.Go(func() error {
			assert.Equal(t, url, server.URL())
			return nil
		})
	}
	require.NoError(t, group.Wait())
}

func TestAConfigDoesNotReadItsNeighboursArchive(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows)
	e.Archive = ""
	e.Configure("ev").Sync()
	other := testenv.NewDatabase(t, nil)
	other.Exec(ev)
	beside := func(name, source string) []string {
		config := fmt.Sprintf("source: %s\nname: %s\ntables: [ev]\n", source, name)
		require.NoError(t, os.WriteFile(filepath.Join(e.Dir, "second.yaml"), []byte(config), 0o600))
		return []string{"--config", "second.yaml"}
	}
	count := []string{"query", "SELECT count() FROM ev"}

	for _, source := range []string{other.URL, strings.Replace(other.URL, other.Name, "missing", 1)} {
		second := beside(e.Name, source)
		says(t, e.Expect(2, append(second, count...)...), "its own data_dir")
		e.Expect(2, append(second, "export", "ev", "--to", "out")...)
		e.Expect(2, append(second, "erase", "ev", "--where", "true", "--offline", "--execute")...)
	}
	says(t, e.Expect(1, append(beside("second", other.URL), count...)...), "the archive is empty")
	require.Equal(t, "3\n", e.Must(append(beside(e.Name, e.URL), count...)...).Stdout, "another config for the same source")

	require.NoError(t, os.Remove(filepath.Join(e.Dir, "pgsilt-data", e.Name+".claim.json"))) // as earlier releases left it
	says(t, e.Expect(2, append(beside(e.Name, other.URL), count...)...), "another database")
	e.Sync()
	e.Source = strings.Replace(other.URL, other.Name, "missing", 1)
	require.Equal(t, "3\n", e.Configure("ev").Must(count...).Stdout, "its own config, with the source gone")
}
