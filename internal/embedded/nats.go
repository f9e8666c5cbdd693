package embedded

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
)

// NATS is the JetStream server of one data folder. It runs inside the first
// process that needs it, on loopback, and the others connect to that.
type NATS struct {
	dir string

	mu     sync.Mutex
	lock   *flock.Flock
	server *server.Server
}

// NewNATS starts nothing yet.
func NewNATS(dataDir string) *NATS {
	dir := filepath.Join(dataDir, "relay")
	return &NATS{dir: dir, lock: flock.New(filepath.Join(dir, "server.lock"))}
}

// Exists reports whether it has ever run.
func (n *NATS) Exists() bool { return exists(n.dir) }

// URL returns the server's address with its token, having started it unless another process has.
func (n *NATS) URL(ctx context.Context) (string, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := os.MkdirAll(n.dir, 0o700); err != nil {
		return "", fmt.Errorf("data_dir must be a folder that you can write to: %w", err)
	}
	for path := filepath.Join(n.dir, "address"); ; {
		if n.server == nil {
			ours, err := n.lock.TryLock()
			if err == nil && ours {
				err = n.start(path)
			}
			if err != nil {
				n.stop()
				return "", fmt.Errorf("starting the embedded relay: %w", err)
			}
		}
		content, _ := os.ReadFile(path) // the other process may not have written it yet
		if address, err := url.Parse(string(content)); err == nil && listening(address.Host) {
			return string(content), nil
		}
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case <-time.After(pollEvery):
		}
	}
}

func (n *NATS) start(addressFile string) (err error) {
	token := rand.Text()
	n.server, err = server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, Authorization: token, NoSigs: true,
		// Without SyncAlways it acknowledges up to two minutes before it syncs. The stream has its own limit on size.
		JetStream: true, StoreDir: n.dir, SyncAlways: true, JetStreamMaxStore: 1 << 60, JetStreamMaxMemory: 1 << 20,
	})
	if err != nil {
		return err
	}
	started := n.server
	log := &natsLog{broken: sync.OnceFunc(func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.server == started {
			n.stop()
		}
	})}
	n.server.SetLogger(log, false, false)
	if n.server.Start(); log.fatal != nil || !n.server.ReadyForConnections(time.Minute) {
		return errors.Join(errors.New("it did not come up"), log.fatal)
	}
	return writeFile(addressFile, strings.NewReader(fmt.Sprintf("nats://%s@%s", token, n.server.Addr())))
}

// Stop stops the server if this process runs it. The next URL starts it again.
func (n *NATS) Stop() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.stop()
}

func (n *NATS) stop() {
	if n.server != nil {
		n.server.Shutdown()
		n.server.WaitForShutdown()
	}
	n.server = nil
	_ = n.lock.Close() // exiting would release it too
}

// natsLog passes on the server's errors.
type natsLog struct {
	fatal error
	// broken stops the server. After a failed write, as on a full disk, it leaves every later one unanswered.
	broken func()
}

func (*natsLog) Noticef(string, ...any) {}
func (*natsLog) Warnf(string, ...any)   {}
func (*natsLog) Debugf(string, ...any)  {}
func (*natsLog) Tracef(string, ...any)  {}
func (l *natsLog) Errorf(format string, args ...any) {
	cause := fmt.Sprintf(format, args...)
	if slog.Error("the embedded relay", "cause", cause); strings.Contains(strings.ToLower(cause), "critical write error") {
		go l.broken()
	}
}
func (l *natsLog) Fatalf(format string, args ...any) { l.fatal = fmt.Errorf(format, args...) }
