package clickhouse

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/chpool"
	"github.com/ClickHouse/ch-go/proto"
	driver "github.com/ClickHouse/clickhouse-go/v2"
)

// transport moves Native blocks. The columns are pgsilt's own on both
// transports, because the driver's change values that are out of its range.
type transport interface {
	exec(ctx context.Context, sql string) error
	insert(ctx context.Context, table string, input proto.Input) error
	// scan calls block after each block of the result is in into. Any
	// columns in wanted are sent along, and the query can read them as wantedTable.
	scan(ctx context.Context, sql string, into proto.Result, block func() error, wanted ...proto.InputColumn) error
	// export writes the result of a user's query in a ClickHouse format.
	export(ctx context.Context, sql, format string, w io.Writer) error
	close()
}

const (
	maxConnections = 72
	wantedTable    = "_pgsilt_wanted"
)

// dial connects to the first address.
func dial(ctx context.Context, options *driver.Options, settings map[string]string) (transport, error) {
	for name, value := range options.Settings {
		if _, pinned := settings[name]; !pinned {
			settings[name] = fmt.Sprint(value)
		}
	}
	if options.Protocol == driver.HTTP {
		return dialHTTP(ctx, *options, settings)
	}
	client := ch.Options{
		Address: options.Addr[0], Database: options.Auth.Database, User: options.Auth.Username, Password: options.Auth.Password,
		TLS: options.TLS, DialTimeout: options.DialTimeout, HandshakeTimeout: 6 * options.DialTimeout, ClientName: "pgsilt",
	}
	if options.Compression != nil && options.Compression.Method != driver.CompressionNone {
		client.Compression = ch.CompressionLZ4
	}
	for name, value := range settings {
		client.Settings = append(client.Settings, ch.Setting{Key: name, Value: value})
	}
	n := &native{options: chpool.Options{ClientOptions: client, MaxConns: maxConnections}}
	pool, err := chpool.Dial(ctx, n.options)
	if err != nil {
		return nil, err
	}
	n.pool.Store(pool)
	return n, nil
}

// exception returns the code and the text of an error from the server, or zero.
func exception(err error) (code int, text string) {
	if known, ok := errors.AsType[*serverError](err); ok {
		return known.code, known.text
	}
	var overHTTP *driver.Exception
	if errors.As(err, &overHTTP) {
		return int(overHTTP.Code), overHTTP.Message
	}
	if e, ok := ch.AsException(err); ok {
		return int(e.Code), strings.TrimPrefix(e.Message, "DB::Exception: ")
	}
	return 0, ""
}

type native struct {
	options chpool.Options
	pool    atomic.Pointer[chpool.Pool]
}

func (n *native) close() { n.pool.Load().Close() }

// do runs a query. When a connection turns out to be broken the idle ones are too, and each would fail one more attempt.
func (n *native) do(ctx context.Context, query ch.Query) error {
	pool := n.pool.Load()
	err := pool.Do(ctx, query)
	var broken net.Error
	if ctx.Err() == nil && (errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, &broken)) {
		if fresh, _ := chpool.New(ctx, n.options); fresh != nil && n.pool.CompareAndSwap(pool, fresh) { // it connects to nothing yet
			go pool.Close()
		} else if fresh != nil {
			fresh.Close()
		}
	}
	return err
}

func (n *native) exec(ctx context.Context, sql string) error {
	return n.do(ctx, ch.Query{Body: sql})
}

func (n *native) insert(ctx context.Context, table string, input proto.Input) error {
	return n.do(ctx, ch.Query{Body: "INSERT INTO " + table + " " + input.Columns() + " VALUES", Input: input})
}

func (n *native) scan(ctx context.Context, sql string, into proto.Result, block func() error, wanted ...proto.InputColumn) error {
	var failure error // block's own, which ch-go would bury in its wrapping
	err := n.do(ctx, ch.Query{Body: sql, ExternalData: wanted, ExternalTable: wantedTable, Result: into, OnResult: func(_ context.Context, b proto.Block) error {
		if b.Rows > 0 {
			failure = block()
		}
		return failure
	}})
	if failure != nil {
		return failure
	}
	return err
}

type overHTTP struct{ conn driver.Conn }

func dialHTTP(ctx context.Context, options driver.Options, settings map[string]string) (transport, error) {
	options.Settings, options.MaxOpenConns = driver.Settings{}, maxConnections
	for name, value := range settings {
		options.Settings[name] = value
	}
	conn, err := driver.Open(&options)
	if err != nil {
		return nil, err
	}
	if err := conn.Ping(ctx); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return overHTTP{conn}, nil
}

func (h overHTTP) close() { _ = h.conn.Close() } // nothing is buffered

func (h overHTTP) exec(ctx context.Context, sql string) error { return h.conn.Exec(ctx, sql) }

func (h overHTTP) insert(ctx context.Context, table string, input proto.Input) error {
	block, err := encodeNative(input)
	if err != nil {
		return err
	}
	return h.conn.InsertFormat(ctx, "Native", "INSERT INTO "+table+" "+input.Columns(), bytes.NewReader(block))
}

func encodeNative(input proto.Input) ([]byte, error) {
	var buffer proto.Buffer
	err := proto.Block{Columns: len(input), Rows: input[0].Data.Rows()}.EncodeRawBlock(&buffer, 0, input)
	return buffer.Buf, err
}

func (h overHTTP) scan(ctx context.Context, sql string, into proto.Result, block func() error, wanted ...proto.InputColumn) error {
	sql, err := withWanted(sql, wanted)
	if err != nil {
		return err
	}
	// Version 0 is plain Native, with none of the native protocol's additions.
	ctx = driver.Context(ctx, driver.WithSettings(driver.Settings{"client_protocol_version": 0}))
	body, err := h.conn.QueryFormat(ctx, "Native", sql)
	if err != nil {
		return err
	}
	defer body.Close()
	return decodeNative(body, into, block)
}

// withWanted puts columns into a query, as the driver sends only its own as a table.
func withWanted(sql string, wanted proto.Input) (string, error) {
	if wanted == nil {
		return sql, nil
	}
	encoded, err := encodeNative(wanted)
	return fmt.Sprintf("WITH %s AS (SELECT * FROM format(Native, base64Decode('%s'))) %s", wantedTable, base64.StdEncoding.EncodeToString(encoded), sql), err
}

func decodeNative(body io.Reader, into proto.Result, block func() error) error {
	buffered := bufio.NewReaderSize(body, 1<<20) // proto.Reader takes this as its own buffer, so Peek sees what it sees
	reader := proto.NewReader(buffered)
	for {
		if _, err := buffered.Peek(1); errors.Is(err, io.EOF) {
			return nil
		}
		var header proto.Block
		if err := header.DecodeRawBlock(reader, 0, into); err != nil {
			return err
		}
		if header.Rows > 0 {
			if err := block(); err != nil {
				return err
			}
		}
	}
}
