// Package pg is pgsilt's way into PostgreSQL: sessions with pinned settings,
// locks within a budget, and scans at a snapshot.
package pg

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// Application is the application_name of every session.
const Application = "pgsilt"

// pinned overrides whatever the role or the database sets.
var pinned = map[string]string{
	"application_name": Application,
	// Values read the same in every session.
	"client_encoding":             "UTF8",
	"timezone":                    "UTC",
	"datestyle":                   "ISO, YMD",
	"intervalstyle":               "postgres",
	"bytea_output":                "hex",
	"extra_float_digits":          "3",
	"standard_conforming_strings": "on",
	// A policy that would hide rows raises an error instead.
	"row_security": "off",
	// Two scans at one snapshot return rows in the same order.
	"synchronize_seqscans":            "off",
	"max_parallel_workers_per_gather": "0",
	// A commit never waits for a standby while it holds locks.
	"synchronous_commit":                  "local",
	"default_transaction_isolation":       "read committed",
	"default_transaction_read_only":       "off",
	"statement_timeout":                   "0",
	"lock_timeout":                        "0",
	"idle_in_transaction_session_timeout": "0",
	"jit":                                 "off",
	// The server lets go of a dead machine's locks within a minute.
	"tcp_keepalives_idle":     "30",
	"tcp_keepalives_interval": "10",
	"tcp_keepalives_count":    "3",
}

// Querier is a pool, a connection or a transaction.
type Querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// DB is one PostgreSQL database.
type DB struct {
	*pgxpool.Pool
	// Version is the server's major version.
	Version int
	// Encoding is the database's. PostgreSQL converts its text to UTF-8 on the way.
	Encoding string
	// Started is when the server that it first reached was started, in microseconds.
	Started int64
	// Budget is the longest that the application may be kept waiting.
	Budget time.Duration
	config *pgx.ConnConfig
	// owner, if set, is the same database as the role that owns the tables.
	owner *DB
}

// OwnerRole is SQL for the role that alters and empties tables, which is the same in the sessions of both roles.
const OwnerRole = `coalesce(nullif(current_setting('pgsilt.owner', true), '')::name, current_user)`

// OpenPair is Open with a second address, unless that is "", for all that takes a table's owner.
func OpenPair(ctx context.Context, url, ownerURL string, budget time.Duration, workers int) (*DB, error) {
	if ownerURL == "" {
		return Open(ctx, url, budget, workers)
	}
	owner, err := Open(ctx, ownerURL, budget, workers)
	if err != nil {
		return nil, fmt.Errorf("removal_source: %w", err)
	}
	db, err := open(ctx, url, budget, workers, map[string]string{"pgsilt.owner": owner.config.User})
	if err != nil {
		owner.Close()
		return nil, err
	}
	db.owner = owner
	const identity = `SELECT (pg_postmaster_start_time(), inet_server_port(), current_database())::text`
	var first, second string
	if err = cmp.Or(db.QueryRow(ctx, identity).Scan(&first), owner.QueryRow(ctx, identity).Scan(&second)); err == nil && first != second {
		err = problem.Usage(fmt.Sprintf("removal_source is %s, which is not the source's database, %s", owner, db), "let the two differ only in their user and password")
	}
	if err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

// Owner is the database as the role that owns the tables.
func (db *DB) Owner() *DB { return cmp.Or(db.owner, db) }

// Close ends all the connections.
func (db *DB) Close() {
	if db.Pool.Close(); db.owner != nil {
		db.owner.Close()
	}
}

// Open connects, and refuses a server that pgsilt cannot work with.
func Open(ctx context.Context, url string, budget time.Duration, workers int) (*DB, error) {
	return open(ctx, url, budget, workers, nil)
}

func open(ctx context.Context, url string, budget time.Duration, workers int, more map[string]string) (*DB, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil || strings.HasPrefix(url, "jdbc:") { // its text may quote the password
		return nil, problem.Usage("the PostgreSQL address cannot be read, or names a certificate file that cannot",
			"write it as postgres://user:password@host:5432/database, with postgres in lower case, and @ : / ? # % in the password percent-encoded")
	}
	db := &DB{Budget: budget, config: config.ConnConfig}
	maps.DeleteFunc(db.config.RuntimeParams, func(name, _ string) bool { return pinned[strings.ToLower(name)] != "" })
	db.pin(pinned)
	db.pin(more)
	db.config.RuntimeParams["application_name"] = Application // a proxy may set one of its own otherwise
	db.config.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		return pgproto3.NewFrontend(bufio.NewReaderSize(r, 256<<10), w) // pgx alone reads 8 kB at a time
	}
	if db.config.ConnectTimeout == 0 {
		db.config.ConnectTimeout = 15 * time.Second
	}
	if err := db.probe(ctx); err != nil {
		return nil, err
	}
	db.pin(map[string]string{"idle_session_timeout": "0"})
	if db.Encoding == "SQL_ASCII" { // bytes of no known encoding, which only this lets through
		db.pin(map[string]string{"client_encoding": db.Encoding})
	}
	if db.Version >= 17 {
		db.pin(map[string]string{"transaction_timeout": "0"})
	}
	config.MaxConns, config.MaxConnIdleTime = int32(2*workers+12), time.Minute
	db.Pool, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	return db, err
}

var escapeOption = strings.NewReplacer(`\`, `\\`, " ", `\ `)

// pin gives settings to every later session. They go at the end of `options`, which a proxy such as Neon's passes on while it drops other parameters.
func (db *DB) pin(settings map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		db.config.RuntimeParams["options"] += " -c " + name + "=" + escapeOption.Replace(settings[name])
	}
}

// Session opens a connection of its own, for state that must not return to the pool.
func (db *DB) Session(ctx context.Context) (*pgx.Conn, error) {
	return pgx.ConnectConfig(ctx, db.config)
}

// Replication opens a connection that speaks the replication protocol.
func (db *DB) Replication(ctx context.Context) (*pgconn.PgConn, error) {
	config := db.config.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	config.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		return db.config.BuildFrontend(&gathering{Reader: r}, w)
	}
	return pgconn.ConnectConfig(ctx, config)
}

// gathering lets a busy stream pile up for a moment between reads. The server
// sends each message by itself, and waking this process for each costs both more than the message.
type gathering struct {
	io.Reader
	wait bool
}

func (g *gathering) Read(p []byte) (int, error) {
	if g.wait {
		time.Sleep(time.Millisecond)
	}
	n, err := g.Reader.Read(p)
	g.wait = n < len(p)/4
	return n, err
}

// Hangup closes a connection, also when the work's context has ended.
func Hangup(conn interface{ Close(context.Context) error }) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed either way
}

// String names the database without its password.
func (db *DB) String() string {
	return fmt.Sprintf("%s@%s:%d/%s", db.config.User, db.config.Host, db.config.Port, db.config.Database)
}

// Address is the server's host and port, or those of each if the URL has several.
// A local one means another server on each machine, so it has this machine's name too.
func (db *DB) Address() string {
	addresses := []string{address(db.config.Host, db.config.Port)}
	for _, fallback := range db.config.Fallbacks {
		addresses = append(addresses, address(fallback.Host, fallback.Port))
	}
	slices.Sort(addresses)
	return strings.Join(slices.Compact(addresses), ", ")
}

func address(host string, port uint16) string {
	joined := net.JoinHostPort(host, fmt.Sprint(port))
	if host != "localhost" && !strings.HasPrefix(host, "/") && !net.ParseIP(host).IsLoopback() {
		return joined
	}
	machine, _ := os.Hostname() // without one, all machines are alike
	return joined + " on " + machine
}

// StartedSQL gives a server's Started.
const StartedSQL = `(extract(epoch FROM pg_postmaster_start_time()) * 1000000)::int8`

func (db *DB) probe(ctx context.Context) error {
	conn, err := db.Session(ctx)
	if err != nil {
		return db.explain(err)
	}
	defer Hangup(conn)
	db.Encoding = conn.PgConn().ParameterStatus("server_encoding")
	version := conn.PgConn().ParameterStatus("server_version")
	major := version[:len(version)-len(strings.TrimLeft(version, "0123456789"))]
	if db.Version, _ = strconv.Atoi(major); db.Version < 14 {
		return problem.New("PostgreSQL "+version+" is too old", "upgrade to 14 or later")
	}
	if err := conn.QueryRow(ctx, "SELECT "+StartedSQL, pgx.QueryExecModeSimpleProtocol).Scan(&db.Started); err != nil {
		return err
	}
	// A proxy makes up the process id that it reports, so only then look closer.
	first, err := backendOf(ctx, conn)
	if err != nil || first == conn.PgConn().PID() {
		return err
	}
	other, err := db.Session(ctx)
	if err != nil {
		return db.explain(err)
	}
	defer Hangup(other)
	second, err := backendOf(ctx, other)
	if err != nil {
		return err
	}
	if again, err := backendOf(ctx, conn); err != nil || (first != second && first == again) {
		return err
	}
	return errPooler
}

var errPooler = problem.New(
	"a connection pooler such as PgBouncer stands in between, and pgsilt needs sessions of its own for locks, snapshots and replication",
	"connect to PostgreSQL's own port")

func backendOf(ctx context.Context, conn *pgx.Conn) (pid uint32, err error) {
	var rowSecurity string
	err = conn.QueryRow(ctx, "SELECT pg_backend_pid(), current_setting('row_security')", pgx.QueryExecModeSimpleProtocol).
		Scan(&pid, &rowSecurity)
	if err == nil && rowSecurity != "off" { // the pinned settings were dropped on the way
		err = errPooler
	}
	return pid, err
}

func (db *DB) explain(err error) error {
	var server *pgconn.PgError
	if !errors.As(err, &server) {
		return &problem.Problem{Outage: true, Cause: fmt.Sprintf("cannot reach PostgreSQL at %s: %v", db, errors.Unwrap(err)),
			Fix: "check the host, the port and sslmode, and that the server is running"}
	}
	cause := fmt.Sprintf("PostgreSQL at %s refuses: %s", db, server.Message)
	switch server.Code {
	case "28P01":
		return problem.New(cause, "correct the user or the password, in the address, PGPASSWORD or ~/.pgpass")
	case "28000":
		return problem.New(cause, "correct the user, or allow it in pg_hba.conf")
	case "3D000":
		return problem.New(cause, "correct the database at the end of the address")
	case "08P01": // PostgreSQL itself accepts every pinned setting
		return problem.New(cause+"; "+errPooler.Cause, errPooler.Fix)
	}
	return errors.New(cause)
}
