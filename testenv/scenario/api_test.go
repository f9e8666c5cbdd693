package scenario

import (
	"bufio"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/api"
	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/lease"
	"github.com/pgsilt/pgsilt/testenv"
)

const retainBody = `{"execute": true, "now": "2020-03-15"}`

func TestNoRouteGivesOrChangesAnythingWithoutItsToken(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, evRows)
	operator := e.Listen()
	running(e.Configure(evKept))
	reader := operator.As(testenv.ReadToken)
	routes := []string{"GET /metrics", "GET /main.js", "GET /api/openapi.json", "GET /healthz/../api/status", "DELETE /api/status"}
	for path, methods := range testenv.Call[struct {
		Paths map[string]map[string]json.RawMessage
	}](reader, "GET /api/openapi.json", "").Paths {
		for method := range methods {
			routes = append(routes, strings.ToUpper(method)+" "+regexp.MustCompile(`{\w+}`).ReplaceAllString(path, "1"))
		}
	}
	require.Greater(t, len(routes), 25)
	state := func() string {
		return e.Value("SELECT (SELECT count(*) FROM pgsilt.tasks), (SELECT count(*) FROM ev)") + e.Must("consumer", "list").Stdout + e.Must("lease", "list").Stdout + string(status(e).Paused)
	}
	before := state()
	for _, route := range routes {
		for _, token := range []string{"", "wrong", testenv.OperatorToken + "x"} {
			require.NotContains(t, operator.As(token).Expect(401, route, retainBody), e.Name)
		}
		operator.Expect(403, route, retainBody, "Origin", "http://elsewhere.example")
		operator.Expect(403, route, retainBody, "Sec-Fetch-Site", "same-site")
		if !strings.HasPrefix(route, "GET") {
			reader.Expect(403, route, retainBody)
			continue
		}
		for _, query := range []string{"", "?table=ev", "?table=ev&consumer=new"} {
			response := reader.Open(route+query, "")
			require.NoError(t, response.Body.Close())
			require.Less(t, response.StatusCode, 500, route)
		}
	}
	require.Equal(t, before, state())
	anyone := operator.As("")
	anyone.Expect(303, "GET /", "")
	require.NotContains(t, anyone.Expect(200, "GET /sign-in", "")+anyone.Expect(200, "GET /healthz", ""), e.Name)
	anyone.Expect(401, "POST /sign-in", "token=wrong", "Content-Type", "application/x-www-form-urlencoded")
	operator.Expect(413, "POST /api/verify", `{"tables": ["`+strings.Repeat("x", 300<<10)+`"]}`)
	operator.Expect(431, "GET /api/status", "", "Padding", strings.Repeat("x", 32<<10))
	operator.Expect(422, "POST /api/pause?mirroring=true", "")
	operator.Expect(422, "POST /api/retain", `{"exekute": true}`)
}

func TestTheAPIDoesTheJob(t *testing.T) {
	t.Parallel()
	e := shared(t, "log_format: JSON", ev, evRows, "CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1)")
	a := e.Listen()
	p, start := running(e.Configure(evKept)), lsn(e)
	events := a.Open("GET /api/events", "")
	defer events.Body.Close()
	require.True(t, testenv.Call[app.Status](a, "GET /api/status", "").Running)
	require.Contains(t, a.Expect(200, "GET /api/plan?now=2020-03-15", ""), "ev_jan")
	require.Contains(t, a.Expect(200, "POST /api/verify", "{}"), "public.ev")
	a.Expect(400, "POST /api/verify", `{"tables": ["missing"]}`)

	a.Expect(200, "POST /api/pause?what=mirroring", "")
	a.Expect(200, "POST /api/pause", "")
	require.EqualValues(t, "mirroring", status(e).Paused)
	p.AwaitLog("paused")
	e.Exec("INSERT INTO ev VALUES (4, '2020-02-06', 'd')")
	require.Contains(t, a.Expect(200, "POST /api/retain?yes=true", retainBody), "paused")
	require.Equal(t, "3", e.Read("SELECT count() FROM ev"))
	e.Must("resume")
	e.AwaitRead("4", "SELECT count() FROM ev")
	require.Contains(t, a.Expect(200, "GET /api/changes?table=ev&from="+start, ""), `"v":"d"`)
	a.Expect(410, "GET /api/changes?table=ev&from=0/1", "")

	held := testenv.Call[lease.Lease](a, "POST /api/leases", `{"resources": ["job"], "holder": "etl"}`)
	require.NotContains(t, a.As(testenv.ReadToken).Expect(200, "GET /api/leases", ""), held.Key)
	a.Expect(409, "POST /api/leases", `{"resources": ["job"], "holder": "other", "wait_seconds": 1}`)
	a.Expect(200, "POST /api/leases/release", `{"key": "`+held.Key+`"}`)

	a.Expect(200, "POST /api/retain?yes=true", retainBody)
	require.False(t, exists(e, "ev_jan"))
	require.Contains(t, a.Expect(200, "GET /api/receipts", "")+a.Expect(200, "GET /api/tasks/1", ""), "ev_jan")
	a.Expect(400, "GET /api/receipts?table=missing", "")
	for lines := bufio.NewScanner(events.Body); !strings.Contains(lines.Text(), `"done"`); {
		require.True(t, lines.Scan())
	}
	testenv.Eventually(t, "it to be ready", func() bool {
		response := a.As("").Open("GET /readyz", "")
		return response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	e.Must("changes", "ev", "--consumer", "etl", "--ack")
	metrics := a.Expect(200, "GET /metrics", "")
	require.Contains(t, metrics, `pgsilt_rows_stored_total{table="public.ev",way="stream"} 1`)
	require.Regexp(t, `pgsilt_subtask_rows{segment="public.ev_jan".*} 2\n`, metrics)
	for _, file := range []string{"alerts.yaml", "grafana.json"} {
		content, err := os.ReadFile("../../deploy/" + file)
		require.NoError(t, err)
		for _, name := range regexp.MustCompile(`pgsilt_[a-z_]+`).FindAllString(string(content), -1) {
			if !strings.HasPrefix(name, "pgsilt_relay") {
				require.Contains(t, metrics, "TYPE "+name+" ", file)
			}
		}
	}

	e.Configure(evKept, "latter")
	p.Signal(syscall.SIGHUP)
	p.AwaitLog("the old one stays")
	e.Configure(evKept, "later")
	p.Signal(syscall.SIGHUP)
	e.AwaitRead("1", "SELECT count() FROM later")
	require.Len(t, testenv.Call[app.Status](a, "GET /api/status", "").Tables, 2)
	p.Stop()
	for line := range strings.Lines(p.Log()) {
		require.True(t, json.Valid([]byte(line)), line)
	}
}

func TestATokenIsRevokedWhileTheSourceIsDown(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev)
	proxy, a := testenv.NewProxy(t, e.Server.Port), e.Listen()
	e.Source = proxy.Through(e.Source)
	p := running(e.Configure("ev"))
	a.Expect(200, "GET /api/tasks", "")
	mend := proxy.Cut()
	a.Expect(503, "GET /api/tasks", "")
	a.Expect(200, "GET /healthz", "")

	const next = "the-operators-next-token"
	e.More = strings.Replace(e.More, testenv.OperatorToken, next, 1)
	e.Configure("ev")
	p.Signal(syscall.SIGHUP)
	p.AwaitLog("the old one stays")
	a.Expect(401, "GET /api/session", "")
	mend()
	a.As(next).Expect(200, "GET /api/tasks", "")
}

func TestTLSWithGeneratedTokens(t *testing.T) {
	t.Parallel()
	e, issuer := testenv.New(t, ev), httptest.NewTLSServer(nil) // for its certificate, and a client that trusts it
	defer issuer.Close()
	key, err := x509.MarshalPKCS8PrivateKey(issuer.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	for name, block := range map[string]*pem.Block{"cert.pem": {Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}, "key.pem": {Type: "PRIVATE KEY", Bytes: key}} {
		require.NoError(t, os.WriteFile(filepath.Join(e.Dir, name), pem.EncodeToMemory(block), 0o600))
	}
	says(t, e.ConfigureWith("listen: 0.0.0.0:8344", "ev").Expect(2, "check"), "in the clear")
	port := testenv.FreePort(t)
	p := running(e.ConfigureWith(fmt.Sprintf("listen: {address: %d, tls: {cert: cert.pem, key: key.pem}}", port), "ev"))
	tokens := api.Tokens{Operator: strings.TrimSpace(e.Must("token").Stdout), ReadOnly: strings.TrimSpace(e.Must("token", "--read-only").Stdout)}
	a := testenv.NewAPI(t, fmt.Sprint("https://127.0.0.1:", port), tokens.ReadOnly)
	a.Client = issuer.Client()
	require.Equal(t, "read-only", testenv.Call[api.Session](a, "GET /api/session", "").Role)
	require.Equal(t, "operator", testenv.Call[api.Session](a.As(tokens.Operator), "GET /api/session", "").Role)
	require.NotContains(t, p.Log(), tokens.Operator)
}

func TestAReadOnlyTokenIsQuotedNoRestrictedRow(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, "INSERT INTO ev VALUES (1, '2020-01-05', 'secret')")
	a := e.Listen()
	running(e.Configure("{name: ev, readers: finance, retention: {keep: 1 month, where: 'v::int > 0'}}"))
	for _, route := range []string{"GET /api/plan", "GET /api/timeline?table=ev"} {
		require.Contains(t, a.Expect(200, route, ""), "secret")
		require.NotContains(t, a.As(testenv.ReadToken).Expect(200, route, ""), "secret")
	}
	a.As(testenv.ReadToken).Expect(403, "GET /api/changes?table=ev&snapshot=true", "")
}
