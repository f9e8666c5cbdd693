// Package localpg runs a throwaway PostgreSQL on loopback, for the demo and the tests.
package localpg

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// Server is a PostgreSQL cluster in a temporary folder.
type Server struct {
	Port     int
	Password string // of the superuser, postgres
	Dir      string
	// Bin is the folder of its programs.
	Bin string

	settings []string
	owner    *syscall.Credential
	process  *exec.Cmd
	exited   chan struct{}
}

// Bin finds the folder of PostgreSQL's server programs: $PG_BIN, else the
// newest in a Debian or Red Hat layout, else the one on PATH.
func Bin() (string, error) {
	if bin := os.Getenv("PG_BIN"); bin != "" {
		return bin, nil
	}
	for _, pattern := range []string{"/usr/lib/postgresql/??/bin/initdb", "/usr/pgsql-??/bin/initdb"} {
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			return filepath.Dir(found[len(found)-1]), nil
		}
	}
	if initdb, err := exec.LookPath("initdb"); err == nil {
		return filepath.Dir(initdb), nil
	}
	return "", problem.New("PostgreSQL's server programs are not installed",
		"install PostgreSQL 14 or later (apt install postgresql), or set PG_BIN to the folder that holds initdb")
}

// Start creates a cluster and starts it. Each setting is name=value.
func Start(ctx context.Context, settings ...string) (*Server, error) {
	bin, err := Bin()
	if err != nil {
		return nil, err
	}
	return StartFrom(ctx, bin, settings...)
}

// StartFrom is Start with the programs in a given folder.
func StartFrom(ctx context.Context, bin string, settings ...string) (_ *Server, err error) {
	s := &Server{Password: rand.Text(), Bin: bin, settings: settings}
	if s.Port, err = FreePort(); err != nil {
		return nil, err
	}
	if s.Dir, err = os.MkdirTemp("", "pgsilt-postgres-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	password := filepath.Join(s.Dir, "password")
	if err := errors.Join(os.WriteFile(password, []byte(s.Password), 0o600), s.Own(s.Dir, password)); err != nil {
		return nil, err
	}
	initdb := s.Command(filepath.Join(s.Bin, "initdb"), "--pgdata=data", "--username=postgres", "--pwfile=password",
		"--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync")
	if output, err := initdb.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w: %s", err, output)
	}
	return s, s.Resume(ctx)
}

// Own gives files to the server's user. That is nobody when run as root, which PostgreSQL refuses.
func (s *Server) Own(paths ...string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return err
	}
	uid, _ := strconv.Atoi(nobody.Uid)
	gid, _ := strconv.Atoi(nobody.Gid)
	s.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	for _, path := range paths {
		if err := os.Chown(path, uid, gid); err != nil {
			return err
		}
	}
	return nil
}

// Command prepares a program that runs in the server's folder as its user, and ends with this process.
func (s *Server) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = s.Dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.owner, Setpgid: true, Pdeathsig: syscall.SIGQUIT}
	return cmd
}

// Resume starts the server and waits until it takes connections.
func (s *Server) Resume(ctx context.Context) error {
	args := []string{"-D", "data", "-p", strconv.Itoa(s.Port)}
	for _, setting := range append([]string{"listen_addresses=127.0.0.1", "unix_socket_directories=", "wal_level=logical"}, s.settings...) {
		args = append(args, "-c", setting)
	}
	log, err := os.Create(filepath.Join(s.Dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	process, exited := s.Command(filepath.Join(s.Bin, "postgres"), args...), make(chan struct{})
	process.Stderr = log
	if err := process.Start(); err != nil {
		return err
	}
	s.process, s.exited = process, exited
	go func() {
		_ = process.Wait() // its log has the cause
		close(exited)
	}()
	for {
		if conn, err := pgconn.Connect(ctx, s.URL("postgres")); err == nil {
			return conn.Close(ctx)
		}
		select {
		case <-exited:
			output, _ := os.ReadFile(log.Name())
			return fmt.Errorf("PostgreSQL stopped: %s", output)
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// URL is the superuser's address for a database.
func (s *Server) URL(database string) string {
	return fmt.Sprintf("postgres://postgres:%s@127.0.0.1:%d/%s?sslmode=disable", s.Password, s.Port, database)
}

// Crash stops the server without a checkpoint.
func (s *Server) Crash() { s.end(syscall.SIGQUIT) }

// Stop stops the server in good order.
func (s *Server) Stop() { s.end(syscall.SIGINT) }

func (s *Server) end(signal syscall.Signal) {
	if s.process != nil {
		_ = s.process.Process.Signal(signal) // it may have stopped already
		<-s.exited
	}
}

// PID is the postmaster's, or zero if that has exited.
func (s *Server) PID() int {
	select {
	case <-s.exited:
		return 0
	default:
		return s.process.Process.Pid
	}
}

// Close stops the server and deletes its data.
func (s *Server) Close() {
	s.Crash()
	_ = os.RemoveAll(s.Dir) // at worst a temporary folder stays
}

// FreePort returns a loopback port that nothing listens on.
func FreePort() (int, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	address, _ := listener.Addr().(*net.TCPAddr)
	return address.Port, nil
}
