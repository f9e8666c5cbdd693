package scenario

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/testenv"
)

func TestATableWithAVeryLongNameIsMirrored(t *testing.T) {
	t.Parallel()
	table, schema := strings.Repeat("売上明細表記録", 3), strings.Repeat("営業部", 7)
	e := testenv.New(t, "CREATE SCHEMA sales; CREATE TABLE sales.a (id int PRIMARY KEY); CREATE SCHEMA "+schema).Configure("sales.*", schema+".*")
	running(e)
	for _, name := range []string{"sales." + table, schema + "." + table} {
		e.Exec("CREATE TABLE "+name+" (id int PRIMARY KEY)", "INSERT INTO "+name+" VALUES (7)")
	}
	e.Exec("INSERT INTO sales.a VALUES (1)")
	e.Sync()
	require.Equal(t, "1", e.Read("SELECT id FROM `sales.a`"))
	require.Equal(t, "7", e.Read("SELECT id FROM `sales."+table+"`"))
	views := status(e).Tables[2].Views
	require.Len(t, views, 7)
	require.Equal(t, "7", e.Read("SELECT id FROM `"+views[0]+"`"))
	e.Exec("ALTER TABLE " + schema + "." + table + " ADD n int DEFAULT 3")
	e.Must("verify")
	require.Equal(t, "3", e.Read("SELECT n FROM `"+views[0]+"`"))
}

func TestWhatClickHouseRefusesMarksOnlyOneTable(t *testing.T) {
	t.Parallel()
	const added, retyped = "ALTER TABLE ev ADD more int", "ALTER TABLE ev ALTER v TYPE json USING to_json(v), ADD more int"
	for name, c := range map[string]struct{ refuse, relent, migration, cause string }{
		"its rows":      {"ALTER TABLE @.rows_1 ADD CONSTRAINT small CHECK c1 < 9", "ALTER TABLE @.rows_1 DROP CONSTRAINT small", added, "small"},
		"a view's name": {"CREATE OR REPLACE VIEW #.ev__history AS SELECT 1", "DROP VIEW #.ev__history", added, "ev__history"},
		"its storage":   {"CREATE VIEW @.rows_3 AS SELECT 1", "DROP VIEW @.rows_3", retyped, "cannot make the storage"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := testenv.New(t)
			twin := e.Twin()
			twin.Exec(ev + evRows + "CREATE TABLE other (id int PRIMARY KEY)")
			e.Configure(evKept, "other").Sync()
			admin := strings.NewReplacer("@", e.Store(), "#", e.Name)
			e.Admin(admin.Replace(c.refuse))
			twin.Exec(c.migration, "INSERT INTO ev VALUES (9, '2020-01-09', '12', 1); INSERT INTO other VALUES (1)")

			says(t, e.Expect(3, "run", "--once"), "not archived", c.cause)
			twin.Exec("INSERT INTO other VALUES (2)")
			e.Expect(3, "run", "--once")
			twin.CheckViews("other")
			says(t, e.Expect(3, retainJanuary...), c.cause)
			require.True(t, exists(e, "ev_jan"))

			e.Admin(admin.Replace(c.relent))
			e.Must(retainJanuary...)
			twin.Check("ev", "other")
		})
	}
}

func epochs(e *testenv.Env) int {
	count, _ := strconv.Atoi(e.Admin("SELECT JSONLength(argMax(checkpoint, version), 'durable') FROM " + e.Store() + ".state"))
	return count
}

func TestALongFailureOpensNoEpochs(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ fail, recover string }{
		"rows are refused for now": {"ALTER TABLE @.rows_1 MODIFY SETTING max_parts_in_total = 1", "ALTER TABLE @.rows_1 RESET SETTING max_parts_in_total"},
		"a storage table is away":  {"RENAME TABLE @.rows_1 TO @.away", "RENAME TABLE @.away TO @.rows_1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := testenv.New(t, ev+evRows).Configure("ev")
			p := running(e)
			before := epochs(e)
			require.Positive(t, before)
			e.Admin(strings.ReplaceAll(c.fail, "@", e.Store()))
			e.Exec("UPDATE ev SET v = 'new'")
			testenv.Eventually(t, "several attempts", func() bool { return strings.Count(p.Log(), "the pipeline stopped") >= 5 })
			e.Admin(strings.ReplaceAll(c.recover, "@", e.Store()))
			e.AwaitRead("new", "SELECT DISTINCT v FROM ev")
			require.Equal(t, before+1, epochs(e))
			require.Equal(t, "6", e.Read("SELECT count() FROM ev__history"))
		})
	}
}

func TestAForgottenPreparedTransactionFreezesNoView(t *testing.T) {
	t.Parallel()
	const application = testenv.Application(4)
	e := alone(t, "", "", "max_prepared_transactions=2")
	twin := e.Twin()
	twin.Exec(application.Schema())
	running(e.Configure(application.Tables()...))
	testenv.NewDatabase(t, e.Server).Exec("BEGIN; CREATE TABLE t (id int); PREPARE TRANSACTION 'forgotten'")
	load := twin.Write(100, application.Writers()...)
	load.Await(20)
	twin.Exec("ALTER TABLE app_1 ADD n int NOT NULL DEFAULT 7")
	e.AwaitRead("7", "SELECT DISTINCT n FROM app_1")
	load.Await(20)
	load.Stop()
	e.Sync()
	twin.CheckViews(application.Tables()...)
	require.Equal(t, "1", e.Value("SELECT count(*) FROM pg_replication_slots"), "no slot is left waiting")
}

func TestACommandCatchesUpWithDDL(t *testing.T) {
	bothWays(t, func(t *testing.T, start func(*testenv.Env)) {
		e := testenv.New(t, ev+evRows).Configure("ev")
		start(e)
		e.Exec("ALTER TABLE ev ADD n int NOT NULL DEFAULT 7")
		exported := testenv.JSON[app.Exported](e, 0, "export", "ev", "--to", "out", "--format", "csv")
		require.Equal(t, fmt.Sprint(exported.Rows), e.Value("SELECT count(*) FROM ev"))
		require.Equal(t, "3\n", e.Script(`cat out/*.csv | grep -c ',7$'`).Wait().Stdout)
	})
}

func TestRowsThatHaveLeftTheSourceAreNeverLeftToARepair(t *testing.T) {
	t.Parallel()
	e := shared(t, embeddedRelay)
	twin := e.Twin()
	twin.Exec(ev + evRows)
	e.Configure(evKept).Sync()
	e.Must("backup", "--to", "vault")
	twin.Exec("INSERT INTO ev VALUES (9, '2020-01-09', 'only in the relay')")
	e.Must(retainJanuary...)
	e.DropArchive()
	e.Must("backup", "restore", "--from", "vault")

	e.Admin("ALTER TABLE " + e.Store() + ".rows_1 ADD CONSTRAINT small CHECK c1 < 9")
	says(t, e.Expect(1, "run", "--once"), "small")
	e.Admin("ALTER TABLE " + e.Store() + ".rows_1 DROP CONSTRAINT small")
	e.Sync()
	twin.Check("ev")
}
