package scenario

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/localpg"
	"github.com/pgsilt/pgsilt/testenv"
)

const secret = "hunter2secret"

// untouched requires that the source has nothing of pgsilt's.
func untouched(t *testing.T, e *testenv.Env) {
	t.Helper()
	require.Equal(t, "0\t0\t0", e.Value(`SELECT (SELECT count(*) FROM pg_replication_slots WHERE database = current_database()),
		(SELECT count(*) FROM pg_publication), (SELECT count(*) FROM pg_namespace WHERE nspname = 'pgsilt')`))
}

// refused requires both check and run to refuse, to say so, and to change and reveal nothing.
func refused(t *testing.T, e *testenv.Env, code int, texts ...string) {
	t.Helper()
	for _, args := range [][]string{{"check"}, {"run"}} {
		result := e.Expect(code, args...)
		says(t, result, texts...)
		for _, password := range []string{secret, e.Server.Password, e.ClickHouse.Password} {
			require.NotContains(t, result.Text(), password)
		}
	}
	untouched(t, e)
	require.NoDirExists(t, filepath.Join(e.Dir, "pgsilt-data"))
	require.Equal(t, "0", e.Admin("EXISTS DATABASE "+e.Store()))
}

// asRole has the pipeline connect as a new role.
func asRole(e *testenv.Env, options string) string {
	role := e.Name + "_role"
	e.Exec(fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s' %s", role, secret, options))
	e.Source = strings.Replace(e.URL, "postgres:"+e.Server.Password, role+":"+secret, 1)
	return role
}

func TestTablesThatAreRefused(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, `
		CREATE TABLE a (n int); CREATE TABLE b (id int PRIMARY KEY DEFERRABLE, n int); CREATE TABLE u (id int UNIQUE NOT NULL);
		INSERT INTO a VALUES (1); INSERT INTO b VALUES (1, 1);
		CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY); CREATE VIEW v AS SELECT 1; CREATE TABLE plain (id int PRIMARY KEY, day date);
		CREATE TABLE acl (id int PRIMARY KEY, a aclitem[]); CREATE TABLE ev__history (id int PRIMARY KEY)`)
	e.Archive = ""
	for table, want := range map[string]struct {
		code int
		text string
	}{
		"a":                                  {1, "ALTER TABLE public.a REPLICA IDENTITY FULL;"},
		"b":                                  {1, "ALTER TABLE public.b REPLICA IDENTITY FULL;"},
		"u":                                  {1, "has no replica identity"},
		"scratch":                            {1, "SET LOGGED"},
		"acl":                                {1, "cannot send in binary"},
		"v":                                  {2, "is not a table"},
		"pg_class":                           {2, "is not a table"},
		"plian":                              {2, "the nearest is public.plain"},
		"nope.*":                             {2, "there is no schema nope"},
		"'x; DROP TABLE ev'":                 {2, "is not a name"},
		"ev_jan":                             {2, "overlaps, public.ev"},
		"ev__history":                        {2, "would both need the name"},
		"{name: plain, exclude_columns: da}": {2, "has no column da"},
		"{name: plain, retension: {}}":       {2, `pgsilt.yaml:7: unknown key "retension"`},
	} {
		refused(t, e.Configure("ev", table), want.code, want.text, "fix: ")
	}
	e.Exec("UPDATE a SET n = 2; UPDATE b SET n = 2")
}

func TestAddressesThatAreRefused(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev).OnOwnEngine()
	closed, err := localpg.FreePort()
	require.NoError(t, err)
	source, archive := e.Source, e.Archive
	wrong := strings.Replace(archive, e.ClickHouse.Password, secret, 1)
	for _, c := range []struct {
		source, archive string
		code            int
		text            string
	}{
		{strings.Replace(source, e.Server.Password, secret, 1), "", 1, "password authentication failed"},
		{strings.Replace(source, e.Name, "nope", 1), "", 1, "correct the database"},
		{fmt.Sprintf("postgres://u:%s@127.0.0.1:%d/db", secret, closed), "", 1, "cannot reach PostgreSQL"},
		{"postgres://u:" + secret + "%zz@127.0.0.1/db", "", 2, "percent-encoded"},
		{source, wrong, 1, "refuses the password of user pgsilt"},
		{source, fmt.Sprintf("http://pgsilt:%s@127.0.0.1:%d/x", secret, e.ClickHouse.HTTPPort), 1, "refuses the password of user pgsilt"},
		{source, fmt.Sprintf("http://127.0.0.1:%d/x?password=%s", closed, secret), 1, "cannot reach ClickHouse"},
		{source, fmt.Sprintf("clickhouse://u:%s@127.0.0.1:%d/x", secret, e.ClickHouse.HTTPPort), 1, "the port matches the scheme"},
		{source, "clickhouse://u:" + secret + "%zz@127.0.0.1/x", 2, "percent-encoded"},
		{source, fmt.Sprintf("clickhouse://reader:%s@127.0.0.1:%d/x", e.ClickHouse.ReaderPassword, e.ClickHouse.NativePort), 1, "not read-only"},
	} {
		e.Source, e.Archive = c.source, c.archive
		refused(t, e.Configure("ev"), c.code, c.text)
	}
}

func TestMissingPrivilegesAreAllNamed(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY)")
	role := asRole(e, "")
	e.Exec("GRANT SELECT ON u TO " + role)
	refused(t, e.Configure("t", "u"), 1, "ALTER ROLE "+role+" REPLICATION;", "GRANT CREATE ON DATABASE", "GRANT SELECT ON public.t", "must own public.u")
}

func TestAServerThatIsNotSetUp(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t, "wal_level=replica", "max_replication_slots=1", "synchronous_standby_names=*", "synchronous_commit=local")
	refused(t, testenv.On(testenv.NewDatabase(t, server), ev).Configure("ev"), 1,
		"ALTER SYSTEM SET wal_level = logical", "max_replication_slots leaves 1", "synchronous_standby_names")
}

func TestATransactionPooler(t *testing.T) {
	t.Parallel()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program = "/usr/sbin/pgbouncer"
	}
	for _, ignored := range []string{"", `options, bytea_output, extra_float_digits, intervalstyle, row_security, synchronize_seqscans, max_parallel_workers_per_gather,
		synchronous_commit, default_transaction_isolation, default_transaction_read_only, statement_timeout, lock_timeout, jit,
		idle_in_transaction_session_timeout, tcp_keepalives_idle, tcp_keepalives_interval, tcp_keepalives_count`} {
		e := testenv.New(t, ev)
		port, err := localpg.FreePort()
		require.NoError(t, err)
		path := filepath.Join(e.Server.Dir, e.Name+".ini")
		require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, "[databases]\n* = host=127.0.0.1 port=%d user=postgres password=%s\n[pgbouncer]\n"+
			"listen_addr = 127.0.0.1\nlisten_port = %d\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\nignore_startup_parameters = %s\n",
			e.Server.Port, e.Server.Password, port, strings.Join(strings.Fields(ignored), "")), 0o644))
		pooler := e.Server.Command(program, path)
		require.NoError(t, pooler.Start(), "install pgbouncer")
		t.Cleanup(func() {
			require.NoError(t, pooler.Process.Kill())
			require.Error(t, pooler.Wait())
		})
		testenv.Eventually(t, "PgBouncer", func() bool {
			conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
			return err == nil && conn.Close() == nil
		})
		e.Source = strings.Replace(e.URL, fmt.Sprint(":", e.Server.Port), fmt.Sprint(":", port), 1)
		refused(t, e.Configure("ev"), 1, "pooler", "connect to PostgreSQL's own port")
	}
}

func TestAnEmptyOrForeignArchiveIsNotRefilled(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows).Configure(evKept)
	e.Sync()
	own := e.Archive
	e.Archive = ""
	says(t, e.Configure(evKept).Expect(1, "run", "--once"), "this one is empty", "teardown")
	e.Expect(1, retainJanuary...)

	other := testenv.New(t, ev)
	other.Archive = own
	says(t, other.Configure("ev").Expect(1, "run", "--once"), `already has a "ev"`)
	untouched(t, other)
	name := other.Name
	defer func() { other.Name = name }()
	other.Name = e.Name
	says(t, other.Configure("ev").Expect(1, "run", "--once"), "mirrors another database")
	other.Must("teardown")
	require.Equal(t, "1", e.Value("SELECT count(*) FROM pg_replication_slots WHERE slot_name = current_database()"))
}

func TestSomeoneElsesSlotIsLeftAlone(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, "SELECT pg_create_logical_replication_slot(current_database(), 'pgoutput')").Configure("ev")
	says(t, e.Expect(1, "run", "--once"), "is not this pipeline's")
	e.Must("teardown")
	require.Equal(t, "1", e.Value("SELECT count(*) FROM pg_replication_slots WHERE slot_name = current_database()"))
}

func TestAFirstRunThatFailsLeavesNoSlot(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows).Configure("ev")
	e.Admin("CREATE DATABASE " + e.Store())
	e.Admin("CREATE VIEW " + e.Store() + ".rows_1 AS SELECT 1") // passes the preflight, and fails the first write
	e.Expect(1, "run", "--once")
	require.Equal(t, "0", e.Value("SELECT count(*) FROM pg_replication_slots WHERE slot_name = current_database()"))
}

func TestInit(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, "CREATE TABLE keyless (n int); CREATE SCHEMA \"S\"; CREATE TABLE \"S\".\"a: #b\nc\" (id int PRIMARY KEY)")
	result := e.Must("init", "--source", e.URL)
	says(t, result, "commented out: public.keyless", "2 tables")
	require.NotContains(t, result.Text(), e.Server.Password)
	says(t, e.Must("check"), "Ready to mirror 2 tables")
	says(t, e.Expect(2, "init", "--source", e.URL), "pgsilt.yaml exists")
	says(t, e.Expect(2, "init", "--source", e.URL, "--config", "other.yaml", "nope"), "there is no table public.nope")
	require.NotContains(t, e.Expect(2, "status", e.URL).Text(), e.Server.Password)
}
