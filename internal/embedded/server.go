// Package embedded runs real servers on loopback: ClickHouse in a second process, and NATS in this one.
//
// All the commands that use one data folder share one engine. Three file locks
// arrange that, and the kernel releases each when its holder dies:
//
//	users.lock   shared by every user; the engine exits once it can take it alone
//	engine.lock  held by the engine for as long as it lives
//	start.lock   held by whoever is checking for an engine and launching one
package embedded

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

const (
	usersLock    = "users.lock"
	engineLock   = "engine.lock"
	startLock    = "start.lock"
	engineFolder = "clickhouse"
	pollEvery    = 5 * time.Millisecond
)

// Server is one user's hold on the engine. It is safe for concurrent use.
type Server struct {
	// Access does not change after Start.
	Access
	dir     string
	readers Readers
	hold    *flock.Flock
}

// Readers says whose views the read-only users may read, and which roles get a user of their own.
type Readers struct {
	Pipeline string
	Roles    []string
}

// Start joins the engine that serves dir, or launches one for the readers.
func Start(ctx context.Context, dir string, readers Readers) (*Server, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Join(dir, engineFolder), 0o700); err != nil {
		return nil, fmt.Errorf("data_dir must be a folder that you can write to: %w", err)
	}
	s := &Server{dir: dir, readers: readers, hold: flock.New(filepath.Join(dir, usersLock))}
	if _, err := s.hold.TryRLockContext(ctx, pollEvery); err != nil {
		return nil, err
	}
	s.Access, err = s.ensure(ctx)
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Ensure launches the engine unless it is running.
func (s *Server) Ensure(ctx context.Context) error {
	_, err := s.ensure(ctx)
	return err
}

// ensure is Ensure, and returns how to reach the engine.
func (s *Server) ensure(ctx context.Context) (Access, error) {
	starting := flock.New(filepath.Join(s.dir, startLock))
	if _, err := starting.TryLockContext(ctx, pollEvery); err != nil {
		return Access{}, err
	}
	defer starting.Close()
	access, err := loadAccess(s.dir)
	if err != nil {
		return Access{}, err
	}
	if !s.free(engineLock) {
		return access, s.awaitPorts(ctx, access, func() bool { return s.free(engineLock) })
	}
	if err := access.enrol(s.dir, s.readers.Roles); err != nil {
		return Access{}, err
	}
	return access, s.launch(ctx, access)
}

func (s *Server) launch(ctx context.Context, access Access) error {
	for _, port := range []int{access.NativePort, access.HTTPPort} {
		if listening(address(port)) {
			return fmt.Errorf("another program has the embedded ClickHouse's port %d; stop it, or change the port in %s",
				port, filepath.Join(s.dir, AccessFile))
		}
	}
	library, err := Library(ctx)
	if err != nil {
		return err
	}
	pipelines, err := claimedPipelines(s.dir)
	if err != nil {
		return err
	}
	if err := writeSettings(filepath.Join(s.dir, engineFolder), access, append(pipelines, s.readers.Pipeline)); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	log, err := os.Create(s.logPath())
	if err != nil {
		return err
	}
	defer log.Close()
	// Unless it believes that it is interactive, the engine aborts on any client's
	// fault, such as a wrong password. Nothing is ever typed on this terminal.
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		return fmt.Errorf("the embedded ClickHouse needs a pseudo-terminal: %w", err)
	}
	defer terminal.Close()
	engine := exec.Command(self, engineArg, s.dir, library)
	engine.Stdin, engine.Stderr, engine.Env = terminal, log, []string{"TZ=UTC"}
	engine.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // Ctrl-C is for the user, not the engine
	if err := engine.Start(); err != nil {
		return err
	}
	running, exited := context.WithCancel(context.Background())
	go func() {
		_ = engine.Wait() // its log has the cause
		exited()
	}()
	return s.awaitPorts(ctx, access, func() bool { return running.Err() != nil })
}

func (s *Server) awaitPorts(ctx context.Context, access Access, dead func() bool) error {
	for !listening(address(access.HTTPPort)) { // the later of the two to open
		if dead() {
			log, _ := os.ReadFile(s.logPath())
			return fmt.Errorf("the embedded ClickHouse stopped: %s", cmp.Or(string(bytes.TrimSpace(log[:min(len(log), 2000)])), "it was killed, or its disk is full"))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollEvery):
		}
	}
	return nil
}

func (s *Server) logPath() string { return filepath.Join(s.dir, engineFolder, "engine.log") }

func listening(at string) bool {
	conn, err := net.DialTimeout("tcp", at, time.Second)
	return err == nil && conn.Close() == nil
}

// free reports whether nobody holds the named lock.
func (s *Server) free(name string) bool {
	lock := flock.New(filepath.Join(s.dir, name))
	defer lock.Close()
	got, _ := lock.TryLock()
	return got
}

// shared reports whether other users hold the engine.
func (s *Server) shared() bool {
	if s.free(usersLock) {
		return false
	}
	lock := flock.New(filepath.Join(s.dir, usersLock))
	defer lock.Close()
	got, _ := lock.TryRLock() // fails only against the engine, on its way out
	return got
}

// Close lets go of the engine. The last user waits for it to exit, so that the
// data folder is at rest when the command returns.
func (s *Server) Close() {
	_ = s.hold.Close() // exiting would release it too
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(pollEvery) {
		if s.free(engineLock) || s.shared() {
			return
		}
	}
}
