package testenv

import (
	"io"
	"maps"
	"net"
	"net/url"
	"slices"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"
)

// FilterStartup puts a proxy before a PostgreSQL URL that passes on only some of a session's start-up parameters. It returns the proxy's URL.
func FilterStartup(t T, source string, kept ...string) string {
	t.Helper()
	address, err := url.Parse(source)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, listener.Close()) })
	server := address.Host
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go func() { _ = filterStartup(client, server, kept) }() // the client sees a failure
		}
	}()
	address.Host = listener.Addr().String()
	return address.String()
}

func filterStartup(client net.Conn, address string, kept []string) error {
	defer client.Close()
	message, err := pgproto3.NewBackend(client, client).ReceiveStartupMessage()
	if err != nil {
		return err
	}
	if startup, ok := message.(*pgproto3.StartupMessage); ok {
		maps.DeleteFunc(startup.Parameters, func(name, _ string) bool { return !slices.Contains(kept, name) })
	}
	encoded, err := message.Encode(nil)
	if err != nil {
		return err
	}
	server, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	if _, err := server.Write(encoded); err != nil {
		return err
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client) // either side may hang up
	}()
	_, err = io.Copy(client, server)
	return err
}
