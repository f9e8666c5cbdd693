// Package testenv runs the built pgsilt against real PostgreSQL and ClickHouse
// servers on loopback. A server that is missing fails the test; nothing is skipped.
package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/pgsilt/pgsilt/internal/embedded"
	"github.com/pgsilt/pgsilt/internal/localpg"
)

// The servers and the binary are made on first use, and shared by a package's tests.
var (
	scratch  string
	cleanups []func()
	mu       sync.Mutex

	sharedPostgres = sync.OnceValues(func() (*localpg.Server, error) {
		server, err := localpg.Start(context.Background(), "max_replication_slots=60", "max_wal_senders=60", "max_connections=300", "fsync=off")
		if err == nil {
			atExit(server.Close)
		}
		return server, err
	})
	sharedClickHouse = sync.OnceValues(func() (*embedded.Server, error) {
		server, err := embedded.Start(context.Background(), filepath.Join(scratch, "clickhouse"), embedded.Readers{})
		if err == nil {
			atExit(server.Close)
		}
		return server, err
	})
	binary = sync.OnceValues(build)
)

// build makes the binary under test, with the race detector and a check for leaked goroutines if the tests have the first.
// $PGSILT_BINARY names another instead.
func build() (string, error) {
	path := filepath.Join(scratch, "pgsilt")
	if other := os.Getenv("PGSILT_BINARY"); other != "" {
		return path, os.Symlink(other, path)
	}
	args := []string{"build", "-o", path}
	if Race {
		args = append(args, "-race", "-tags", "leaks")
	}
	output, err := exec.Command("go", append(args, "github.com/pgsilt/pgsilt/cmd/pgsilt")...).CombinedOutput()
	if err != nil {
		return "", errors.Join(err, errors.New(string(output)))
	}
	return path, nil
}

func atExit(cleanup func()) {
	mu.Lock()
	defer mu.Unlock()
	cleanups = append(cleanups, cleanup)
}

// Main is the TestMain of a package that uses the servers. It calls last after the tests.
func Main(m *testing.M, last ...func()) {
	embedded.Main()
	serveNATS()
	subscribe()
	var err error
	if scratch, err = os.MkdirTemp("", "pgsilt-test-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	for _, cleanup := range append(cleanups, last...) {
		cleanup()
	}
	_ = os.RemoveAll(scratch) // at worst a temporary folder stays
	os.Exit(code)
}
