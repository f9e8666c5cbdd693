package testenv

import (
	"cmp"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/localpg"
)

// Postgres starts a server of the test's own, for settings or crashes that others could not share.
func Postgres(t testing.TB, settings ...string) *localpg.Server {
	t.Helper()
	server, err := localpg.Start(t.Context(), settings...)
	require.NoError(t, err)
	t.Cleanup(server.Close)
	return server
}

// Shell runs a script in a server's folder, as its user and with its programs and password.
func Shell(t T, server *localpg.Server, script string) {
	t.Helper()
	cmd := server.Command("sh", "-ec", script)
	cmd.Env = append(os.Environ(), "PATH="+server.Bin+":"+os.Getenv("PATH"), "PGPASSWORD="+server.Password, "PGUSER=postgres")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", script, output)
}

// Standby starts a streaming replica of a server, on the physical slot `standby`.
func Standby(t testing.TB, primary *localpg.Server, settings ...string) *localpg.Server {
	t.Helper()
	return copyBy(t, primary, fmt.Sprintf(`pg_basebackup -d '%s' -D data -c fast -N -C -S standby; touch data/standby.signal
		echo "primary_conninfo = '%[1]s'\nprimary_slot_name = 'standby'" >> data/postgresql.auto.conf`, primary.URL("postgres")), settings...)
}

// Copy starts what pg_basebackup makes of a server, as a server of its own.
func Copy(t testing.TB, original *localpg.Server) *localpg.Server {
	t.Helper()
	return copyBy(t, original, fmt.Sprintf("pg_basebackup -d '%s' -D data -c fast -N", original.URL("postgres")))
}

// ColdCopy starts a copy of a stopped server's files, which has its slots too.
func ColdCopy(t testing.TB, original *localpg.Server) *localpg.Server {
	t.Helper()
	return copyBy(t, original, "cp -aL "+original.Dir+"/data data")
}

func copyBy(t testing.TB, original *localpg.Server, script string, settings ...string) *localpg.Server {
	t.Helper()
	server := Postgres(t, append(settings, "fsync=off")...)
	server.Crash()
	server.Password = original.Password
	Shell(t, server, "rm -r data; "+script)
	require.NoError(t, server.Resume(t.Context()))
	return server
}

// At is the same pipeline, with a folder of its own, for its database on another server. Configure it.
func (e *Env) At(server *localpg.Server) *Env {
	e.t.Helper()
	other, database := *e, *e.Database
	other.Database, other.Dir = &database, fmt.Sprint(e.Dir, "_at_", server.Port)
	require.NoError(e.t, os.Mkdir(other.Dir, 0o700))
	other.MoveTo(server)
	return &other
}

// Newer starts an empty server with the same password as old: from $PG_NEW_BIN, or else of the same version.
func Newer(t testing.TB, old *localpg.Server) *localpg.Server {
	t.Helper()
	server, err := localpg.StartFrom(t.Context(), cmp.Or(os.Getenv("PG_NEW_BIN"), old.Bin), "fsync=off")
	require.NoError(t, err)
	t.Cleanup(server.Close)
	Connect(t, server.URL("postgres")).Exec("ALTER ROLE postgres PASSWORD '" + old.Password + "'")
	server.Password = old.Password
	return server
}

// MoveTo points the pipeline at its database on another server, or on the same one after a restart. Configure it again.
func (e *Env) MoveTo(server *localpg.Server) {
	e.t.Helper()
	e.Server, e.URL, e.Source = server, server.URL(e.Name), server.URL(e.Name)
	e.Session = Connect(e.t, e.URL)
}
