package scenario

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

// oddSettings has groups of settings, each of which changes what some plain SQL gives.
var oddSettings = []string{
	"join_use_nulls = 1, aggregate_functions_null_for_empty = 1, group_by_use_nulls = 1, cast_keep_nullable = 1, transform_null_in = 1",
	"join_use_nulls = 0, join_algorithm = 'partial_merge', any_join_distinct_right_table_keys = 1, empty_result_for_aggregation_by_empty_set = 1",
	"join_algorithm = 'full_sorting_merge', join_default_strictness = 'ANY', prefer_column_name_to_alias = 1, final = 1",
	"bool_true_representation = 'yes', output_format_always_write_decimal_point_in_float_and_decimal = 1, use_variant_as_common_type = 0",
	"join_algorithm = 'grace_hash', asterisk_include_materialized_columns = 1, short_circuit_function_evaluation = 'disable'",
}

const (
	accounts = `CREATE TABLE account (id int PRIMARY KEY, n int, rate float8, open bool);
		INSERT INTO account SELECT g, 0, g, true FROM generate_series(1, 150) g`
	accountChanges = "UPDATE account SET n = 1 WHERE id <= 100; DELETE FROM account WHERE id > 130"
	allAccounts    = "SELECT id, n FROM account ORDER BY id"
)

// changeAccounts returns a query for the changes that it makes, and the right answer.
func changeAccounts(e *testenv.Env) (sql, answer string) {
	from := e.Value("SELECT pg_current_wal_lsn()")
	e.Exec(accountChanges)
	e.Sync()
	return "SELECT op, count() FROM account__changes(from = '" + from + "', to = 'now') GROUP BY op ORDER BY op", "delete\t20\nupdate\t100"
}

func TestNoReadersSettingChangesAnAnswer(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, accounts).Configure("account")
	e.Sync()
	changes, counts := changeAccounts(e)
	answers := map[string]string{
		changes: counts,
		strings.Replace(changes, "__changes", "__net_changes", 1): counts,
		allAccounts: e.Value(allAccounts),
		"SELECT id, n FROM account__at(time = '2200-01-01') ORDER BY id": e.Value(allAccounts),
		"SELECT count(), count(_valid_to) FROM account__versions":        "250\t120",
	}
	const hashes = "SELECT id, _row_hash FROM account__versions ORDER BY id, _valid_from"
	answers[hashes] = e.Read(hashes)
	for sql, answer := range answers {
		for _, settings := range oddSettings {
			assert.Equal(t, answer, e.Read(sql+" SETTINGS "+settings), settings)
		}
		for _, settings := range []string{
			"enable_analyzer = 0",
			"max_rows_in_join = 1, join_overflow_mode = 'break', max_rows_in_set = 1, set_overflow_mode = 'break', max_block_size = 10",
			"max_rows_to_read = 20, read_overflow_mode = 'break', max_block_size = 10",
		} {
			if got, err := e.TryRead(sql + " SETTINGS " + settings); err == nil {
				assert.Equal(t, answer, got, settings)
			}
		}
	}
}

func TestNoProfileChangesWhatPgsiltDoes(t *testing.T) {
	t.Parallel()
	var profile strings.Builder
	for name, value := range map[string]string{
		"enable_analyzer": "0", "join_use_nulls": "1", "join_algorithm": "partial_merge", "aggregate_functions_null_for_empty": "1",
		"empty_result_for_aggregation_by_empty_set": "1", "transform_null_in": "1", "prefer_column_name_to_alias": "1", "limit": "2", "offset": "1",
		"extremes": "1", "data_type_default_nullable": "1", "bool_true_representation": "yes", "format_csv_delimiter": ";",
		"date_time_output_format": "unix_timestamp", "session_timezone": "Asia/Tokyo", "asterisk_include_materialized_columns": "1",
	} {
		fmt.Fprintf(&profile, "<%s>%s</%[1]s>", name, value)
	}
	e := onEngineWithUsers(t, "", "<profiles><odd>"+profile.String()+"</odd></profiles>"+
		"<users><odd><password>odd</password><profile>odd</profile></odd></users>")
	e.Archive = fmt.Sprintf("clickhouse://odd:odd@127.0.0.1:%d/%s", e.ClickHouse.NativePort, e.Name)
	e.Exec(accounts)
	e.Configure(evKept, "account").Sync()
	query := func(sql string) string { return strings.TrimSuffix(e.Must("query", sql).Stdout, "\n") }

	from := e.Value("SELECT pg_current_wal_lsn()")
	changes, counts := changeAccounts(e)
	require.Equal(t, counts, query(changes))
	require.Equal(t, 100, strings.Count(e.Must("changes", "account", "--from", from, "--json").Stdout, `"update"`))
	require.Equal(t, e.Value(allAccounts), query(allAccounts))
	all := e.Value(allOfEv)
	says(t, e.Expect(3, retainJanuary...), "the rehearsal failed")
	require.True(t, exists(e, "ev_jan"), "no other client could read it from this server")
	odd := e.Archive
	e.Archive = strings.Replace(odd, "odd:odd", "pgsilt:"+e.ClickHouse.Password, 1)
	e.Configure(evKept, "account").Must(retainJanuary...)
	e.Archive = odd
	e.Configure(evKept, "account")
	require.Equal(t, all, query(allOfEv))

	e.Must("export", "ev", "--where", "id = 1", "--format", "csv", "--to", "out")
	exported, err := os.ReadFile(filepath.Join(e.Dir, "out", "public.ev.csv"))
	require.NoError(t, err)
	require.Contains(t, string(exported), `1,"2020-01-05","a"`)
	e.Must("erase", "ev", "--where", "id = 1", "--execute")
	require.Equal(t, "2\n3", query("SELECT id FROM ev ORDER BY id"))
	e.Must("audit", "ev")
	exact(t, e, "account")
}

func TestViewsOfAnEarlierReleaseAreMadeAgainBeforeAQuery(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, accounts).Configure("account")
	e.Sync()
	changes, counts := changeAccounts(e)
	// Those had no settings of their own.
	settings := regexp.MustCompile(` SETTINGS additional_result_filter.*?use_query_cache = 0`)
	views := e.Admin(fmt.Sprintf("SELECT create_table_query FROM system.tables WHERE engine = 'View' "+
		"AND database IN ('%s', '%s') FORMAT TSVRaw", e.Name, e.Store()))
	for view := range strings.Lines(views) {
		view = strings.Replace(settings.ReplaceAllString(view, ""), e.Store()+", ", e.Store()+", 0", 1)
		e.Admin(strings.Replace(view, "CREATE", "CREATE OR REPLACE", 1))
	}
	require.Equal(t, counts+"\n", e.Must("query", changes).Stdout)
}

func TestABlockThatIsWrittenAgainIsKept(t *testing.T) {
	t.Parallel()
	e := shared(t, embeddedRelay, keyed).Configure("t")
	e.Sync()
	rows := e.Store() + ".rows_1"
	e.Admin("ALTER TABLE " + rows + " MODIFY SETTING non_replicated_deduplication_window = 100") // as a replicated table has
	e.Exec("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
	e.Sync()
	for range 2 {
		e.Admin("ALTER TABLE " + rows + " DELETE WHERE c1 = 1") // ClickHouse forgets a block whose part has become empty
		e.Must("replay", "--from", "0/0")
		require.Equal(t, "1", e.Read("SELECT count() FROM t__history WHERE id = 1 AND _xid != 0"), "the replay brings it back, and not a repair")
	}
}

func TestTheArchivesGrantsAreCheckedAndSuffice(t *testing.T) {
	t.Parallel()
	const both = "SELECT, INSERT, CREATE DATABASE, CREATE TABLE, CREATE VIEW, DROP VIEW, DROP TABLE, ALTER TABLE"
	user := func(name string, more ...string) string {
		grants := append([]string{both + " ON @.*", both + " ON @__@.*"}, more...)
		return fmt.Sprintf("<%s><password>p</password><grants><query>GRANT %s</query></grants></%[1]s>",
			name, strings.Join(grants, "</query><query>GRANT "))
	}
	engines := []string{"TABLE ENGINE ON MergeTree", "TABLE ENGINE ON ReplacingMergeTree", "TABLE ENGINE ON Null"}
	users := user("bare") + user("least", engines...) + user("eraser", append(engines, "SELECT ON system.parts", "SYSTEM CLEANUP ON @__@.*")...)
	e := onEngineWithUsers(t, "", "<users>"+users+"</users>")
	as := func(name, more string) *testenv.Env {
		e.Archive = fmt.Sprintf("clickhouse://%s:p@127.0.0.1:%d/%s", name, e.ClickHouse.NativePort, e.Name)
		return e.ConfigureWith(more, evKept, "node")
	}
	e.Exec("CREATE TABLE node (id int PRIMARY KEY, up int REFERENCES node); INSERT INTO node VALUES (1, NULL), (2, 1), (3, NULL)")
	says(t, as("bare", "").Expect(1, "check"), "GRANT TABLE ENGINE ON ReplacingMergeTree")
	says(t, as("least", "cluster: main").Expect(1, "check"), "system.clusters", "system.replicas", "GRANT SYSTEM SYNC REPLICA", "GRANT CLUSTER")
	says(t, as("least", "storage_policy: tiered").Expect(1, "check"), "GRANT SELECT ON system.storage_policies")
	says(t, as("least", "").Expect(1, "check"), "GRANT SELECT ON system.parts", "GRANT SYSTEM CLEANUP")
	says(t, e.Expect(3, retainJanuary...), "the rehearsal failed at the step `erase`", "GRANT SELECT ON system.parts")
	as("eraser", "").Must(retainJanuary...)
	as("least", "")
	elsewhere := testenv.NewDatabase(t, nil)
	e.Must("restore", "node", "--where", "id = 1", "--children", "--to", elsewhere.URL, "--execute")
	require.Equal(t, "1\n2", elsewhere.Value("SELECT id FROM node ORDER BY id"))

	erase := []string{"erase", "ev", "--where", "id = 1", "--execute"}
	says(t, e.Expect(1, erase...), "GRANT SELECT ON system.parts")
	require.Equal(t, "3", e.Read("SELECT count() FROM ev"))
	as("eraser", "").Must("check")
	e.Must(erase...)
	require.Equal(t, "2\t0", e.Read("SELECT count(), (SELECT count() FROM system.parts WHERE table = 'rows_1' AND NOT active) FROM ev"))
}
