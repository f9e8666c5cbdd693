package scenario

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

func as(t *testing.T, e *testenv.Env, role string) string {
	address, err := url.Parse(e.URL)
	require.NoError(t, err)
	address.User = url.UserPassword(role, "secret")
	return address.String()
}

func TestTheWholeJobWithOnlyTheListedGrants(t *testing.T) {
	t.Parallel()
	for _, credentials := range []string{"one", "two"} {
		t.Run(credentials, func(t *testing.T) {
			t.Parallel()
			e := testenv.New(t, ev, evRows, `CREATE TABLE log (id int PRIMARY KEY, day date); CREATE TABLE line (id int PRIMARY KEY, log int REFERENCES log);
				INSERT INTO log VALUES (1, '2020-01-01'), (2, '2020-03-01'); INSERT INTO line VALUES (1, 1), (2, 2);
				REVOKE ALL ON SCHEMA public FROM PUBLIC`)
			reader, remover := e.Name+"_reader", e.Name+"_remover"
			tables := []string{"{name: public.ev, retention: {keep: 1 month}}", "{name: public.log, retention: {keep: 1 month, by: day, children: [public.line]}}"}
			e.Exec("REVOKE TEMPORARY ON DATABASE " + e.Name + " FROM PUBLIC")
			for _, role := range []string{reader, remover} {
				e.Exec(strings.ReplaceAll("CREATE ROLE @ LOGIN PASSWORD 'secret'", "@", role))
			}
			if e.Source = as(t, e, reader); credentials == "two" {
				e.More = "removal_source: " + as(t, e, remover)
			}
			says(t, e.Configure(tables...).Start("check").Wait(), "REPLICATION")
			grants := e.Must("check", "--sql").Stdout
			require.NotContains(t, grants, "SUPERUSER")
			e.Exec(grants)
			for _, setting := range []string{"statement_timeout = 1", "lock_timeout = 1", "idle_in_transaction_session_timeout = 1", "idle_session_timeout = 1000"} {
				e.Exec("ALTER ROLE "+reader+" SET "+setting, "ALTER ROLE "+remover+" SET "+setting)
			}
			says(t, e.Must("check"), "first copy")
			all, p := e.Value(allOfEv), running(e)
			e.Exec("UPDATE line SET log = 1")
			e.Must(append(retainJanuary, "--yes")...)
			require.Equal(t, "1\t1\t0", e.Value("SELECT (SELECT count(*) FROM ev), (SELECT count(*) FROM log), (SELECT count(*) FROM line)"))
			require.Equal(t, all, e.Read(allOfEv))
			e.Must("verify")
			e.Must("audit", "ev")
			e.Must("restore", "ev", "--partition", "ev_jan", "--execute")
			e.Must("restore", "log", "--where", "id = 1", "--children", "--execute")
			require.Equal(t, all+"2", e.Value(allOfEv)+e.Value("SELECT count(*) FROM line"))
			e.Must("verify")
			if credentials == "two" {
				require.Equal(t, "f", e.Value("SELECT has_table_privilege('"+reader+"', 'ev', 'DELETE, TRUNCATE')"))
			}
			p.Stop()
			e.Must("teardown")
		})
	}
}

func TestNoGrantsAreGivenThatCouldBreakACascade(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `CREATE TABLE p (id int PRIMARY KEY); CREATE TABLE c (id int PRIMARY KEY, p int REFERENCES p ON DELETE CASCADE)`).Configure("p", "c")
	e.Must("check", "--sql")
	e.Exec("CREATE TRIGGER same BEFORE UPDATE ON c FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()")
	result := e.Expect(1, "check", "--sql")
	says(t, result, "a superuser owns c")
	require.Empty(t, result.Stdout)
}

func TestBesidePartman(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE m (id int, at timestamptz NOT NULL, PRIMARY KEY (id, at)) PARTITION BY RANGE (at)").Configure("{name: m, retention: {keep: 2 months}}")
	version := e.Value("SELECT default_version FROM pg_available_extensions WHERE name = 'pg_partman'")
	if version == "" {
		t.Skip("this PostgreSQL has no pg_partman")
	}
	kind := "p_interval => '1 month'"
	if version < "5" {
		kind = "p_type => 'native', p_interval => 'monthly'"
	}
	e.Exec("CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman", "SELECT partman.create_parent('public.m', 'at', "+kind+")",
		"INSERT INTO m SELECT n, now() + make_interval(months => n) FROM generate_series(-4, 2) n; UPDATE partman.part_config SET retention = '1 month'")
	says(t, e.Expect(1, "check"), "pg_partman", "retention = NULL")
	e.Exec("UPDATE partman.part_config SET retention = NULL")
	running(e)
	e.Must("retain", "--execute", "--yes")
	e.Exec("SELECT partman.run_maintenance()", "INSERT INTO m VALUES (6, now() + '6 months')")
	require.Equal(t, "6\t0", e.Value("SELECT count(*), count(*) FILTER (WHERE tableoid = 'm_default'::regclass) FROM m"))
	e.Must("verify")
	require.Equal(t, "8", e.Read("SELECT count() FROM m"))
}

func TestTwoPipelinesShareASourceAndAnArchive(t *testing.T) {
	t.Parallel()
	first := testenv.New(t, ev, evRows, "CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1)").Configure(evKept)
	second := first.Second()
	second.Archive = first.Archive
	t.Cleanup(func() { first.Admin("DROP DATABASE IF EXISTS " + first.Name + "__" + second.Name + " SYNC") })
	running(first)
	p := running(second.Configure("other"))
	first.Must(append(retainJanuary, "--yes")...)
	second.Must("verify")
	p.Stop()
	second.Must("teardown")
	first.Exec("INSERT INTO ev VALUES (4, '2020-02-06')")
	first.Must("verify")
	require.Equal(t, "4\t1", first.Read("SELECT (SELECT count() FROM ev), (SELECT count() FROM other)"))
}
