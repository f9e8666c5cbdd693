package testenv

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/localpg"
	"github.com/pgsilt/pgsilt/internal/pg"
)

// T is the part of a test that the helpers need. Property tests have it too.
type T interface {
	require.TestingT
	Helper()
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
}

var _ T = testing.TB(nil)

// Database is a PostgreSQL database of one test's own, as its superuser.
type Database struct {
	*Session
	Server *localpg.Server
	Name   string
	URL    string
}

var names atomic.Int64

// NewDatabase creates a database on server, or on the shared one if that is nil.
// The options follow CREATE DATABASE name.
func NewDatabase(t T, server *localpg.Server, options ...string) *Database {
	t.Helper()
	shared := server == nil
	if shared {
		var err error
		server, err = sharedPostgres()
		require.NoError(t, err)
	}
	d := &Database{Server: server, Name: fmt.Sprint(namePrefix(), names.Add(1))}
	d.URL = server.URL(d.Name)
	admin := Connect(t, server.URL("postgres"))
	admin.Exec("CREATE DATABASE " + d.Name + " " + strings.Join(options, " "))
	if shared {
		t.Cleanup(func() {
			Eventually(t, "the test's slots to be dropped", func() bool {
				admin.Exec("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '" + d.Name + "'")
				return admin.Try("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = '"+d.Name+"'") == nil
			})
			admin.Exec("DROP DATABASE " + d.Name + " WITH (FORCE)")
		})
	}
	d.Session = Connect(t, d.URL)
	return d
}

// Connect opens another session.
func (d *Database) Connect() *Session { return Connect(d.t, d.URL) }

// Session is one connection. It is not for concurrent use.
type Session struct {
	t    T
	Conn *pgx.Conn
}

// Connect opens a session that lasts as long as the test.
func Connect(t T, url string) *Session {
	t.Helper()
	conn, err := pgx.Connect(context.Background(), url+"&timezone=UTC&client_encoding=UTF8&datestyle=ISO")
	require.NoError(t, err)
	t.Cleanup(func() { pg.Hangup(conn) })
	return &Session{t, conn}
}

func (s *Session) run(sql string) ([]*pgconn.Result, error) {
	return s.Conn.PgConn().Exec(context.Background(), sql).ReadAll()
}

// Try runs statements. Several in one text are one transaction.
func (s *Session) Try(sql string) error {
	_, err := s.run(sql)
	return err
}

// Exec runs each text in turn, and fails the test if one fails.
func (s *Session) Exec(texts ...string) {
	s.t.Helper()
	for _, sql := range texts {
		require.NoError(s.t, s.Try(sql), sql)
	}
}

// Value returns a query's result with tabs between values, \N for NULL and a line for each row.
func (s *Session) Value(sql string) string {
	s.t.Helper()
	results, err := s.run(sql)
	require.NoError(s.t, err, sql)
	var lines []string
	for _, row := range results[len(results)-1].Rows {
		values := make([]string, len(row))
		for i, value := range row {
			if values[i] = string(value); value == nil {
				values[i] = `\N`
			}
		}
		lines = append(lines, strings.Join(values, "\t"))
	}
	return strings.Join(lines, "\n")
}

// Await waits until a query gives true.
func (s *Session) Await(sql string) {
	s.t.Helper()
	Eventually(s.t, sql, func() bool { return s.Value(sql) == "t" })
}

// Tuples returns a table's rows as binary COPY writes them, sorted.
func (s *Session) Tuples(query string) (tuples []string) {
	s.t.Helper()
	require.NoError(s.t, pg.CopyOut(context.Background(), s.Conn.PgConn(), query, func(tuple []byte) error {
		tuples = append(tuples, string(tuple))
		return nil
	}), query)
	slices.Sort(tuples)
	return tuples
}

// Eventually waits until a condition holds.
func Eventually(t T, what string, holds func() bool) {
	t.Helper()
	within(t, time.Minute, what, holds)
}

// Patiently is Eventually for what may take minutes.
func Patiently(t T, what string, holds func() bool) {
	t.Helper()
	within(t, 10*time.Minute, what, holds)
}

func within(t T, limit time.Duration, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(limit); !holds(); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}
