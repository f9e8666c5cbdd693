package testenv

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// outsideVariable names a ClickHouse server on which the scenarios keep their archives, in the form of the config's `archive`.
const outsideVariable = "PGSILT_TEST_ARCHIVE"

// namePrefix begins the names of the tests' databases. On someone's own server they must not meet any that is there.
var namePrefix = sync.OnceValue(func() string {
	if os.Getenv(outsideVariable) == "" {
		return "test_"
	}
	return "test" + strings.ToLower(rand.Text()[:5]) + "_"
})

// outside is that server, as pgsilt reaches it and over HTTP.
type outside struct{ archive, web url.URL }

var outsideServer = sync.OnceValues(func() (*outside, error) {
	archive, err := url.Parse(os.Getenv(outsideVariable))
	if err != nil {
		return nil, fmt.Errorf("$%s is not a URL", outsideVariable)
	}
	archive.Path = ""
	server := &outside{archive: *archive, web: url.URL{Scheme: archive.Scheme, User: archive.User, Host: archive.Host}}
	if strings.HasPrefix(archive.Scheme, "http") {
		return server, nil
	}
	server.web.Scheme = "http"
	if archive.Query().Get("secure") == "true" {
		server.web.Scheme = "https"
	}
	var port strings.Builder
	err = clickhouse.Query(context.Background(), archive.String(), "test", "SELECT getServerPort('"+server.web.Scheme+"_port')", "TabSeparated", &port)
	server.web.Host = net.JoinHostPort(archive.Hostname(), strings.TrimSpace(port.String()))
	return server, err
})

// moveOutside puts the archive on that server, if there is one.
func (e *Env) moveOutside() {
	if os.Getenv(outsideVariable) == "" {
		return
	}
	server, err := outsideServer()
	require.NoError(e.t, err)
	e.Archive, e.web = server.archive.JoinPath(e.database).String(), server.web
}

// OnOwnEngine keeps the archive on the tests' own ClickHouse in any case, for a test that needs its ports or users. Call it before Configure.
func (e *Env) OnOwnEngine() *Env {
	user := url.UserPassword("pgsilt", e.ClickHouse.Password)
	e.Archive = fmt.Sprintf("clickhouse://%s@127.0.0.1:%d/%s", user, e.ClickHouse.NativePort, e.database)
	e.web = url.URL{Scheme: "http", User: user, Host: fmt.Sprint("127.0.0.1:", e.ClickHouse.HTTPPort)}
	return e
}
