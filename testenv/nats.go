package testenv

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/localpg"
)

// NATS is a server in a process of its own: the test binary, run again.
type NATS struct {
	Port int
	// Dir has its config, its log and, in store, its data.
	Dir string

	t       T
	process *exec.Cmd
}

const natsArg = "serve-nats"

func serveNATS() {
	if len(os.Args) != 2 || os.Args[1] != natsArg {
		return
	}
	options, err := server.ProcessConfigFile("nats.conf")
	var s *server.Server
	if err == nil {
		s, err = server.NewServer(options)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	s.ConfigureLogger()
	s.Start()
	select {}
}

// FreePort returns a loopback port that nothing listens on.
func FreePort(t T) int {
	port, err := localpg.FreePort()
	require.NoError(t, err)
	return port
}

// NewNATS makes a server that syncs before it acknowledges, with more lines of config. Start it.
func NewNATS(t T, more string) *NATS { return newNATS(t, "sync_interval: always", more) }

// NewPlainNATS makes one with default settings.
func NewPlainNATS(t T) *NATS { return newNATS(t, "", "") }

func newNATS(t T, inJetStream, more string) *NATS {
	t.Helper()
	dir, err := os.MkdirTemp(scratch, "nats")
	require.NoError(t, err)
	n := &NATS{Port: FreePort(t), Dir: dir, t: t}
	config := fmt.Sprintf("listen: 127.0.0.1:%d\njetstream { store_dir: store, max_file_store: 1TB, %s }\n%s\n", n.Port, inJetStream, more)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "nats.conf"), []byte(config), 0o600))
	t.Cleanup(func() {
		if n.Kill(); t.Failed() {
			log := n.log()
			t.Logf("NATS:\n%s", log[max(len(log)-3000, 0):])
		}
	})
	return n
}

func (n *NATS) log() string {
	text, _ := os.ReadFile(filepath.Join(n.Dir, "log")) // it may not be there yet
	return string(text)
}

// Start starts it, and waits until it is ready.
func (n *NATS) Start() *NATS {
	n.t.Helper()
	self, err := os.Executable()
	require.NoError(n.t, err)
	log, err := os.Create(filepath.Join(n.Dir, "log"))
	require.NoError(n.t, err)
	defer log.Close()
	n.process = exec.Command(self, natsArg)
	n.process.Dir, n.process.Stderr, n.process.SysProcAttr = n.Dir, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(n.t, n.process.Start())
	Eventually(n.t, "NATS to be ready", func() bool { return strings.Contains(n.log(), "Server is ready") })
	return n
}

// PID is its process's.
func (n *NATS) PID() int { return n.process.Process.Pid }

// Kill is kill -9.
func (n *NATS) Kill() {
	if n.process != nil {
		_ = n.process.Process.Kill() // it may be dead already
		_ = n.process.Wait()
	}
}

// URL is its address.
func (n *NATS) URL() string { return fmt.Sprint("nats://127.0.0.1:", n.Port) }

// Relay is the config's line for it, with more keys.
func (n *NATS) Relay(more ...string) string {
	return "relay: {" + strings.Join(append([]string{"url: '" + n.URL() + "', synced: true"}, more...), ", ") + "}"
}

// API is a client that lasts as long as the test.
func (n *NATS) API() jetstream.JetStream {
	n.t.Helper()
	conn, err := nats.Connect(n.URL())
	require.NoError(n.t, err)
	n.t.Cleanup(conn.Close)
	api, err := jetstream.New(conn)
	require.NoError(n.t, err)
	return api
}

// NewCluster starts three servers with default settings, named 0, 1 and 2, and waits until they have a leader.
func NewCluster(t T) (nodes []*NATS) {
	t.Helper()
	ports, routes := []int{FreePort(t), FreePort(t), FreePort(t)}, ""
	for _, port := range ports {
		routes += fmt.Sprintf("'nats://127.0.0.1:%d' ", port)
	}
	for i, port := range ports {
		nodes = append(nodes, newNATS(t, "", fmt.Sprintf("server_name: '%d'\ncluster { name: c, listen: 127.0.0.1:%d, routes: [%s] }",
			i, port, strings.Join(strings.Fields(routes), ", "))).Start())
	}
	api := nodes[0].API()
	Eventually(t, "the cluster to take a stream", func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_, err := api.CreateStream(ctx, jetstream.StreamConfig{Name: "probe", Replicas: 3})
		return err == nil
	})
	return nodes
}
