package scenario

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/embedded"
	"github.com/pgsilt/pgsilt/testenv"
)

// onEngine makes a pipeline on a ClickHouse of its own, with more settings.
func onEngine(t *testing.T, settings string) *testenv.Env {
	return onEngineWithUsers(t, settings, "")
}

// onEngineWithUsers is onEngine with more users or profiles, in which @ is the pipeline's name.
func onEngineWithUsers(t *testing.T, settings, users string) *testenv.Env {
	dir, source := t.TempDir(), testenv.NewDatabase(t, nil)
	for folder, content := range map[string]string{"config.d": settings, "users.d": strings.ReplaceAll(users, "@", source.Name)} {
		more := filepath.Join(dir, "clickhouse", folder)
		require.NoError(t, os.MkdirAll(more, 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(more, "test.xml"), []byte("<clickhouse>"+content+"</clickhouse>"), 0o600))
	}
	server, err := embedded.Start(t.Context(), dir, embedded.Readers{})
	require.NoError(t, err)
	t.Cleanup(server.Close)
	e := testenv.Between(source, server.Access).Rehearsing()
	e.Exec(ev, evRows)
	return e
}

func TestOldPartsMoveToS3(t *testing.T) {
	t.Parallel()
	s3 := testenv.NewS3(t)
	e := onEngine(t, fmt.Sprintf(`<storage_configuration>
		<disks><far><type>s3</type><endpoint>%s/vault/parts/</endpoint><access_key_id>tester</access_key_id><secret_access_key>%s</secret_access_key><region>us-east-1</region></far></disks>
		<policies><tiered><volumes><default><disk>default</disk></default><cold><disk>far</disk></cold></volumes></tiered></policies></storage_configuration>`, s3.Endpoint, s3.Secret))
	says(t, e.ConfigureWith("storage_policy: tierd", evKept).Start("check").Wait(), "no storage policy tierd")
	e.Configure(evKept).Sync()
	e.ConfigureWith("storage_policy: {name: tiered, after: 1s}", evKept).Sync()
	testenv.Eventually(t, "the part to move", func() bool {
		return e.Admin("SELECT DISTINCT disk_name FROM system.parts WHERE active AND table = 'rows_1'") == "far"
	})
	require.DirExists(t, filepath.Join(s3.Dir, "parts"))
	all := e.Value(allOfEv)
	e.Must(append(retainJanuary, "--yes")...)
	require.False(t, exists(e, "ev_jan"))
	require.Equal(t, all, e.Read(allOfEv))
}

// The embedded engine has no port for other replicas, so its replicated tables stay read-only. That is a cluster with no quorum.
func TestAClusterThatTakesNoWritesLetsNothingGo(t *testing.T) {
	t.Parallel()
	dir, port := t.TempDir(), testenv.FreePort(t)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "zoo.cfg"),
		fmt.Appendf(nil, "dataDir=%s\nclientPort=%d\nclientPortAddress=127.0.0.1\nadmin.enableServer=false\nforceSync=no\npreAllocSize=256\n", dir, port), 0o600))
	keeper := exec.CommandContext(t.Context(), "java", "-Xmx200m", "-cp", "/usr/share/java/zookeeper.jar", "org.apache.zookeeper.server.ZooKeeperServerMain", filepath.Join(dir, "zoo.cfg"))
	keeper.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, keeper.Start())
	t.Cleanup(func() { _ = keeper.Wait() }) // the context has killed it
	e := onEngine(t, fmt.Sprintf(`<zookeeper><node><host>127.0.0.1</host><port>%d</port></node></zookeeper><macros><replica>one</replica></macros>
		<remote_servers><main><shard><replica><host>127.0.0.1</host><port>%[1]d</port></replica></shard></main></remote_servers>`, port))
	testenv.Eventually(t, "ZooKeeper", func() bool {
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
		return err == nil && conn.Close() == nil
	})
	inserts := recordInserts(t, e)
	says(t, e.ConfigureWith("cluster: other", evKept).Start("check").Wait(), "no cluster other")
	e.ConfigureWith("cluster: main", evKept).Must("check")
	p := e.Start(append(retainJanuary, "--yes")...)
	testenv.Eventually(t, "the tables to be registered", func() bool {
		log, _ := os.ReadFile(filepath.Join(dir, "version-2", "log.1")) // it comes with the first session
		return bytes.Contains(log, []byte("/clickhouse/pgsilt/main/"+e.Store()+"/state/replicas/one"))
	})
	require.Equal(t, "ReplicatedReplacingMergeTree", e.Admin("SELECT DISTINCT engine FROM system.tables WHERE engine != 'View' AND database = '"+e.Store()+"'"))
	require.NotZero(t, p.Wait().Code)
	require.True(t, exists(e, "ev_jan"))
	says(t, e.Configure(evKept).Start("check").Wait(), "with no quorum")

	// Only then does select_sequential_consistency keep a checkpoint that the quorum lacks from being read.
	require.NotEmpty(t, inserts())
	require.Equal(t, "auto", inserts()[0].Get("insert_quorum"))
	require.Equal(t, "0", inserts()[0].Get("insert_quorum_parallel"), "the first insert is a checkpoint")
}

// recordInserts has the pipeline go over HTTP, and returns a function that gives the settings of each insert so far.
func recordInserts(t *testing.T, e *testenv.Env) func() []url.Values {
	var (
		mu      sync.Mutex
		inserts []url.Values
	)
	server := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: fmt.Sprint("127.0.0.1:", e.OnOwnEngine().ClickHouse.HTTPPort)})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if settings := r.URL.Query(); strings.HasPrefix(settings.Get("query"), "INSERT") {
			mu.Lock()
			inserts = append(inserts, settings)
			mu.Unlock()
		}
		server.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	e.Archive = fmt.Sprintf("http://pgsilt:%s@%s/%s", e.ClickHouse.Password, proxy.Listener.Addr(), e.Name)
	return func() []url.Values {
		mu.Lock()
		defer mu.Unlock()
		return inserts
	}
}

func TestOldPartsArePackedTighter(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, evRows).Configure("ev")
	e.Sync()
	codec := "SELECT DISTINCT default_compression_codec FROM system.parts WHERE active AND table = 'rows_1' AND database = '" + e.Store() + "'"
	require.Equal(t, "LZ4", e.Admin(codec))
	e.Age()
	e.AwaitRead("ZSTD(1)", codec)
	e.Must("verify")
}
