// Package clickhouse is the archive: its tables, its views, and every read and write of them.
//
// Rows are only ever appended. What counts is decided when reading, by the
// newest checkpoint, so writing that one small row commits everything before it.
package clickhouse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"
	driver "github.com/ClickHouse/clickhouse-go/v2"

	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink"
)

// The server's error codes that pgsilt acts on.
const (
	codeUnknownTable    = 60
	codeUnknownDatabase = 81
	codeReadOnly        = 164
	codeNotInQuorum     = 289
	codeThrowIf         = 395
	codeConstraint      = 452
	codeAccessDenied    = 497
	codeBadPassword     = 516
	codeNoPassword      = 194
)

// writeLimit ends a write to a server that has stopped answering.
const writeLimit = 10 * time.Minute

// Archive is one pipeline's archive. It is safe for concurrent use.
type Archive struct {
	t       transport
	options *driver.Options
	address string
	// database holds the views; store holds the tables behind them.
	database, store string
	// suffix ends the names of all its tables and views. Only a Scratch has one.
	suffix string
	// cluster is "" for one server. onCluster is the clause that sends a statement to the other replicas, if there are any.
	cluster, onCluster string
	storage            config.Storage
	// viewSettings is what each view sets for itself.
	viewSettings map[string]string
}

// Open connects to the server at url. It creates nothing.
func Open(ctx context.Context, url string, c *config.Config) (*Archive, error) {
	options, err := parse(url)
	if err != nil {
		return nil, err
	}
	a := &Archive{options: options, database: cmp.Or(options.Auth.Database, "default"), cluster: c.Cluster, storage: c.Storage}
	a.store = storeOf(a.database, c.Name)
	for _, address := range options.Addr { // it stays with the first that answers
		a.address = address
		a.t, err = a.connect(ctx)
		if err == nil {
			break
		}
	}
	if err != nil {
		return nil, explain(options, err)
	}
	a.viewSettings, err = knownSemantics(ctx, a.t)
	if err == nil {
		err = a.joinCluster(ctx)
	}
	if err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

func storeOf(database, pipeline string) string { return database + "__" + pipeline }

func (a *Archive) connect(ctx context.Context) (transport, error) {
	options := *a.options
	options.Auth.Database = "" // it may not exist yet
	options.Addr = []string{a.address}
	if a.cluster != "" {
		return connectToReplica(ctx, &options, a.stored(stateTable))
	}
	return connect(ctx, &options, writing, newerWriting)
}

// Close ends the connections.
func (a *Archive) Close() { a.t.close() }

// String names the archive without its password.
func (a *Archive) String() string { return a.address + "/" + a.database }

func parse(url string) (*driver.Options, error) {
	scheme, _, _ := strings.Cut(strings.ToLower(url), "://")
	if scheme == "https" { // the driver wants it said twice
		address, query, _ := strings.Cut(url, "?")
		url = address + "?secure=true&" + query
	}
	options, err := driver.ParseDSN(url)
	port := map[string][2]string{"clickhouse": {"9000", "9440"}, "tcp": {"9000", "9440"}, "http": {"8123"}, "https": {1: "8443"}}[scheme]
	// The driver's message may quote the password, and so might a piece of one taken for a host or a database.
	if err != nil || port == [2]string{} || strings.Contains(options.Auth.Database, "@") || strings.Contains(url, "#") {
		return nil, problem.Usage("the address in archive cannot be read",
			"write it as clickhouse://user:password@host:9000/database (add ?secure=true for TLS) or https://user:password@host:8443/database, "+
				"with @ : / ? # % in the password percent-encoded")
	}
	for i, address := range options.Addr {
		if strings.LastIndex(address, ":") > strings.LastIndex(address, "]") {
			continue
		}
		if options.Addr[i] = address + ":" + port[0]; options.TLS != nil {
			options.Addr[i] = address + ":" + port[1]
		}
	}
	options.DialTimeout = cmp.Or(options.DialTimeout, 10*time.Second)
	options.ReadTimeout = cmp.Or(options.ReadTimeout, 24*time.Hour)
	return options, nil
}

func explain(options *driver.Options, err error) error {
	at := strings.Join(options.Addr, ",")
	switch code, text := exception(err); code {
	case codeBadPassword, codeNoPassword:
		return problem.New(fmt.Sprintf("ClickHouse at %s refuses the password of user %s", at, cmp.Or(options.Auth.Username, "default")),
			"correct the user or the password in archive")
	case codeUnknownDatabase:
		return ErrEmpty
	case codeConstraint, codeReadOnly:
		return problem.New("the archive's user may not have the settings that pgsilt needs: "+text,
			"use a user whose profile is not read-only and has no constraint on that setting")
	case 0:
		cause := err
		for errors.Unwrap(cause) != nil { // an outer layer may quote the address, with its password
			cause = errors.Unwrap(cause)
		}
		return fmt.Errorf("cannot reach ClickHouse at %s: %w; check the host, that the port matches the scheme "+
			"(clickhouse:// 9000, ?secure=true 9440, http:// 8123, https:// 8443), and that the server is running", at, cause)
	default:
		return fmt.Errorf("ClickHouse at %s refuses: %s", at, text)
	}
}

// ErrEmpty means that the archive has not been created.
var ErrEmpty = problem.New("the archive is empty", "fill it with `pgsilt run`")

// serverError is an exception without its stack trace.
type serverError struct {
	code int
	text string
}

func (e *serverError) Error() string { return "ClickHouse: " + e.text }

func plain(err error) error {
	if Rejected(err) {
		return err
	}
	if code, text := exception(err); code != 0 {
		return &serverError{code, text}
	}
	return err
}

// Rejected reports whether err is the server's answer, as opposed to its silence.
func Rejected(err error) bool {
	var server *serverError
	return errors.As(err, &server)
}

// Cause is the server's answer, without the query that it quotes.
func Cause(err error) string {
	cause, _, _ := strings.Cut(err.Error(), " In scope")
	cause, _, _ = strings.Cut(cause, " in scope")
	return fmt.Sprintf("%.300s", cause)
}

// BadFilter blames a user's condition for the server's refusal.
func BadFilter(err error, t *schema.Table) error {
	if !Rejected(err) {
		return err
	}
	fix := "write it in ClickHouse's SQL, with the bare names that the columns have in the view " + t.Name.View()
	switch {
	case strings.Contains(err.Error(), "out of bounds of type Date"):
		fix = "ClickHouse's Date ends in 2149, so write toDate32(x)"
	case strings.Contains(err.Error(), "of arguments of function minus"):
		fix = "for the days between two dates, write dateDiff('day', earlier, later)"
	}
	return problem.Usage("--where: "+Cause(err), fix)
}

func hasCode(err error, code int) bool {
	var server *serverError
	return errors.As(err, &server) && server.code == code
}

// qualified is the name in SQL of one of the archive's tables or views.
func (a *Archive) qualified(database, name string) string {
	return identifier(database) + "." + identifier(name+a.suffix)
}

func (a *Archive) stored(name string) string { return a.qualified(a.store, name) }

func (a *Archive) exec(ctx context.Context, sql string) error { return plain(a.t.exec(ctx, sql)) }

// Insert stores a block durably.
func (a *Archive) Insert(ctx context.Context, block *sink.Block) error {
	if block.Rows() == 0 {
		return nil
	}
	return a.insert(ctx, rowsTable(block.Shape.Layout), input(block.Columns()))
}

func (a *Archive) insert(ctx context.Context, table string, columns proto.Input) error {
	ctx, cancel := context.WithTimeout(ctx, writeLimit)
	defer cancel()
	err := plain(a.t.insert(ctx, a.stored(table), columns))
	if hasCode(err, codeUnknownTable) {
		return a.missing(table)
	}
	if err != nil {
		return fmt.Errorf("writing to %s.%s: %w", a.store, table, err)
	}
	return nil
}
