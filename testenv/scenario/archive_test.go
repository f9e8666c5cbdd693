package scenario

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/embedded"
	"github.com/pgsilt/pgsilt/testenv"
)

// behindTLS puts TLS in front of a port, as the engine has no secure listener, and has pgsilt trust it.
func behindTLS(t *testing.T, e *testenv.Env, port int) string {
	issuer := httptest.NewTLSServer(nil)
	issuer.Close()
	authority := filepath.Join(e.Dir, "ca.pem")
	require.NoError(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}), 0o600))
	e.Environ = []string{"SSL_CERT_FILE=" + authority}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: issuer.TLS.Certificates})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, listener.Close()) })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if server, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
				go relay(client, server)
				go relay(server, client)
			}
		}
	}()
	return listener.Addr().String()
}

func relay(to, from net.Conn) {
	defer to.Close()
	_, _ = io.Copy(to, from)
}

func TestTheWholeJobOnEveryTransport(t *testing.T) {
	t.Parallel()
	for _, transport := range []string{"embedded", "clickhouse", "clickhouse+tls", "http", "https"} {
		t.Run(transport, func(t *testing.T) {
			e := testenv.New(t, ev+evRows, `CREATE TABLE doc (id int PRIMARY KEY, n numeric(5,2), body text, tags int[]);
				INSERT INTO doc SELECT 1, 1.5, string_agg(md5(g::text), ''), '{1,NULL}' FROM generate_series(1, 500) g`).OnOwnEngine()
			user := "pgsilt:" + e.ClickHouse.Password
			switch transport {
			case "embedded":
				e.Archive = ""
			case "clickhouse+tls":
				e.Archive = fmt.Sprintf("clickhouse://%s@%s/%s?secure=true&compress=lz4", user, behindTLS(t, e, e.ClickHouse.NativePort), e.Name)
			case "http":
				e.Archive = fmt.Sprintf("http://%s@127.0.0.1:%d/%s", user, e.ClickHouse.HTTPPort, e.Name)
			case "https":
				e.Archive = fmt.Sprintf("https://%s@%s/%s", user, behindTLS(t, e, e.ClickHouse.HTTPPort), e.Name)
			}
			e.Configure(evKept, "doc").Must("check")
			e.Sync()
			e.Exec("UPDATE doc SET n = 2", `UPDATE ev SET v = E'a "b",\tc' WHERE id = 3`)
			e.Must("verify")
			e.Must(retainJanuary...)
			require.False(t, exists(e, "ev_jan"))
			exact(t, e, "doc")

			query := func(args ...string) string { return e.Must(append([]string{"query"}, args...)...).Stdout }
			const sql = "SELECT id, v FROM ev ORDER BY id DESC; "
			require.Equal(t, "3\ta \"b\",\\tc\n2\t\\N\n1\ta\n", query(sql))
			require.Equal(t, "\"id\",\"v\"\n3,\"a \"\"b\"\",\tc\"\n2,\\N\n1,\"a\"\n", query(sql, "--format", "CSV"))
			require.JSONEq(t, `{"n": 2.00, "tags": [1, null]}`, query("SELECT n, tags FROM doc -- a comment", "--json"))
			require.Equal(t, "id\n1\n", query("SELECT id FROM doc", "--format", "table"))
			require.Contains(t, query("SHOW TABLES"), "ev__history\n")
			for _, write := range []string{"DROP VIEW ev", "CREATE TABLE x (n Int8) ENGINE = Memory", "SELECT 1; DROP VIEW ev"} {
				e.Expect(1, "query", write)
			}
			says(t, e.Expect(1, "query", "SELECT nothing FROM ev"), "nothing")
			require.Equal(t, "3\n", query("SELECT count() FROM ev"))

			if e.Environ != nil {
				e.Environ = nil
				says(t, e.Expect(1, "check"), "certificate")
			}
		})
	}
}

func TestTheEmbeddedServerIsSharedAndGuarded(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows)
	e.Archive = ""
	p := running(e.Configure("ev"))
	path := filepath.Join(e.Dir, "pgsilt-data", embedded.AccessFile)
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode().Perm())
	access := embeddedAccess(t, e)
	require.NotContains(t, e.Must("status").Text(), access.ReaderPassword)

	works := func(user, sql string) bool {
		response, err := http.Post(fmt.Sprintf("http://%s127.0.0.1:%d/", user, access.HTTPPort), "text/plain", strings.NewReader(sql))
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	}
	reader := "reader:" + access.ReaderPassword + "@"
	require.True(t, works(reader, "SELECT * FROM archive.ev"))
	require.False(t, works("", "SELECT * FROM archive.ev"))
	require.False(t, works("pgsilt:@", "SELECT 1"))
	require.False(t, works(reader, "TRUNCATE TABLE archive__"+e.Name+".rows_1"))
	require.False(t, works(reader, "SELECT * FROM file('"+path+"', LineAsString)"))
	require.False(t, works(reader, "SELECT 1 SETTINGS max_execution_time = 0"))

	// The engine outlives no pgsilt, even one that is killed, and comes back on the same port with its data.
	p.Kill()
	testenv.Eventually(t, "the engine to exit", func() bool { return !works(reader, "SELECT 1") })
	running(e)
	require.True(t, works(reader, "SELECT throwIf(count() != 3) FROM archive.ev"))
}

func TestDemo(t *testing.T) {
	t.Parallel()
	says(t, testenv.New(t).Must("demo"), "Removed 2 partitions", "PostgreSQL: 200000 rows", "archive:    299990 rows")
}
