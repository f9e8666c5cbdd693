package scenario

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

func TestARelayThatCannotBeTrustedIsRefused(t *testing.T) {
	t.Parallel()
	server := testenv.NewNATS(t, "").Start()
	_, err := server.API().CreateStream(t.Context(), jetstream.StreamConfig{Name: "theirs", Subjects: []string{"orders"}})
	require.NoError(t, err)
	e := testenv.New(t, keyed)
	for relay, cause := range map[string]string{
		"relay: {url: '" + server.URL() + "'}":                           "acknowledges before it syncs",
		"relay: {url: '" + server.URL() + "', replicas: 1}":              "sync_interval: always",
		server.Relay("stream: theirs"):                                   "not one that pgsilt made",
		server.Relay("max_size: 2TB"):                                    "no room",
		server.Relay("credentials: nowhere.creds"):                       "cannot be read",
		fmt.Sprintf("relay: {url: '127.0.0.1:%d'}", testenv.FreePort(t)): "cannot reach the relay",
	} {
		result := e.ConfigureWith(relay, "t").Start("run", "--once").Wait()
		require.NotZero(t, result.Code, relay)
		says(t, result, cause)
		require.Equal(t, "0", e.Value("SELECT count(*)"+ofSlot))
	}
}

func TestTheRelaysLoginAndTLS(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, keyed)
	write := func(name string, content []byte) string {
		require.NoError(t, os.WriteFile(filepath.Join(e.Dir, name), content, 0o600))
		return filepath.Join(e.Dir, name)
	}
	issuer := httptest.NewTLSServer(nil) // for its certificate, which names 127.0.0.1
	issuer.Close()
	key, err := x509.MarshalPKCS8PrivateKey(issuer.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	user, err := nkeys.CreateUser()
	require.NoError(t, err)
	seed, _ := user.Seed()
	public, _ := user.PublicKey()
	write("user.nk", seed)
	server := testenv.NewNATS(t, fmt.Sprintf("tls { cert_file: %q, key_file: %q }\nauthorization { users: [{user: u, password: 's3cret/@'}, {nkey: %s}] }",
		write("ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw})),
		write("key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})), public)).Start()
	configure := func(login, more string) *testenv.Env {
		return e.ConfigureWith(fmt.Sprintf("relay: {url: 'tls://%s127.0.0.1:%d', synced: true, %s}", login, server.Port, more), "t")
	}
	e.Environ = []string{"PASSWORD=s3cret/@"}
	says(t, configure("u:${PASSWORD}@", "").Expect(1, "check"), "certificate")
	wrong := configure("u:s3cret@", "tls: {ca: ca.pem}").Expect(1, "check")
	says(t, wrong, "refuses the login")
	good := configure("u:${PASSWORD}@", "tls: {ca: ca.pem}").Sync()
	require.NotContains(t, wrong.Text()+good.Text()+e.Must("status").Text(), "s3cret")
	e.Exec("INSERT INTO t VALUES (1)")
	configure("", "tls: {ca: ca.pem}, nkey: user.nk").Sync()
	require.Equal(t, "insert", e.Read("SELECT _op FROM t__history"))
}

func TestTheSettingsBehindDurability(t *testing.T) {
	t.Parallel()
	e := shared(t, embeddedRelay, keyed).Configure("t")
	running(e)
	for _, setting := range []string{"fsync_after_insert", "fsync_part_directory", "min_rows_to_fsync_after_merge"} {
		require.Equal(t, "['endings','erased','journal','notes','rows_1','state']", e.Admin(fmt.Sprintf(
			"SELECT arraySort(groupArray(name)) FROM system.tables WHERE database = '%s' AND match(engine_full, '%s = 1\\\\b')", e.Store(), setting)))
	}
	address, err := os.ReadFile(filepath.Join(e.Dir, "pgsilt-data", "relay", "address"))
	require.NoError(t, err)
	_, anonymous, _ := strings.Cut(string(address), "@")
	_, err = nats.Connect(anonymous)
	require.ErrorIs(t, err, nats.ErrAuthorization)
	conn, err := nats.Connect(string(address))
	require.NoError(t, err)
	defer conn.Close()
	api, err := jetstream.New(conn)
	require.NoError(t, err)
	stream, err := api.Stream(t.Context(), "pgsilt_"+e.Name)
	require.NoError(t, err)
	config := stream.CachedInfo().Config
	require.Equal(t, jetstream.FileStorage, config.Storage)
	require.Equal(t, jetstream.DiscardNew, config.Discard)
	require.Zero(t, config.MaxAge)
}
