//go:build airflow

package scenario

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

// airflowRows makes add_run(n, at), which gives every table a row, and task_instance and its descendants three.
// A value depends only on its type and its row's number, so every foreign key holds. A nullable column outside any is sometimes NULL.
const airflowRows = `
DO $make$ DECLARE body text; BEGIN
	WITH RECURSIVE paths(oid, depth, of_task) AS (
		SELECT oid, 0, relname = 'task_instance' FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind = 'r'
		UNION ALL SELECT conrelid, depth + 1, of_task FROM paths JOIN pg_constraint ON confrelid = paths.oid
	), tables AS (
		SELECT oid, max(depth) AS depth, bool_or(of_task) AS of_task FROM paths GROUP BY oid
	), columns AS (
		SELECT t.oid, attnum, CASE WHEN attnotnull OR attname = 'dttm' OR tied THEN value ELSE format('CASE WHEN (n + %s) %% 5 > 0 THEN %s END', attnum, value) END AS value
		FROM tables t JOIN pg_attribute ON attrelid = t.oid AND attnum > 0,
		LATERAL (SELECT EXISTS (SELECT FROM pg_constraint WHERE conrelid = t.oid AND attnum = ANY (conkey)) AS tied) k,
		LATERAL (SELECT CASE WHEN of_task AND attname NOT IN ('dag_id', 'run_id', 'dag_version_id', 'trigger_id') THEN '(n * 3 + task)' ELSE 'n' END AS number) r,
		LATERAL (SELECT format(CASE atttypid::regtype::text
			WHEN 'integer' THEN '%s'
			WHEN 'double precision' THEN '%s / 7.0'
			WHEN 'boolean' THEN '%s %% 2 = 0'
			WHEN 'uuid' THEN 'md5(%s::text)::uuid'
			WHEN 'bytea' THEN 'sha256(int4send(%s))'
			WHEN 'json' THEN 'json_build_object(''n'', %s)'
			WHEN 'jsonb' THEN 'jsonb_build_object(''n'', %s, ''path'', E''C:\\dags\n'')'
			WHEN 'text' THEN '(SELECT string_agg(md5((g + %s)::text), E''\t'') FROM generate_series(0, 150 * (n %% 40 = 0)::int) g)'
			WHEN 'character varying' THEN '''v'' || %s'
			ELSE 'at' END, number) AS value) v
	)
	SELECT string_agg(format('INSERT INTO %s SELECT %s FROM generate_series(0, %s) task;', oid::regclass,
		(SELECT string_agg(value, ', ' ORDER BY attnum) FROM columns c WHERE c.oid = tables.oid), 2 * of_task::int), ' ' ORDER BY depth, oid)
	INTO body FROM tables;
	EXECUTE format('CREATE FUNCTION add_run(n int, at timestamptz) RETURNS void LANGUAGE plpgsql AS %L', 'BEGIN ' || body || ' END');
END $make$`

// scheduler starts runs from a number on, finishes their tasks, and now and then deletes one.
func scheduler(first int) testenv.Writer {
	last := first
	return func(random *rand.Rand) string {
		some := first + random.IntN(last-first+1)
		switch random.IntN(10) {
		case 0, 1:
			last++
			return fmt.Sprintf("SELECT add_run(%d, timestamptz '2026-12-20' + %[1]d * interval '1 ms')", last)
		case 2:
			return fmt.Sprintf("DELETE FROM dag_run WHERE id = %d AND id %% 4 = 0", some)
		}
		return fmt.Sprintf(`UPDATE task_instance SET state = 'success', try_number = try_number + 1 WHERE (dag_id, run_id) = ('v%d', 'v%[1]d');
			UPDATE dag_run SET state = 'success' WHERE id = %[1]d; UPDATE log SET event = 'done' WHERE id = %[1]d`, some)
	}
}

var airflowPolicies = map[string]string{
	"log": "{keep: 3 months, by: dttm}",
	"dag_run": `{keep: 3 months, by: run_after, children: [backfill_dag_run, dag_run_note, dagrun_asset_event, deadline, {name: task_instance, children: [
      hitl_detail, rendered_task_instance_fields, task_instance_history, task_instance_note, task_map, task_reschedule, xcom]}]}`,
}

func TestAirflow(t *testing.T) {
	e := alone(t, "", "").Rehearsing()
	twin := e.Twin()
	e.LoadAirflow()
	twin.LoadAirflow()
	twin.Exec(airflowRows, "SELECT count(add_run(n, timestamptz '2026-01-01' + n * interval '4 h')) FROM generate_series(1, 2000) n", "ANALYZE")
	tables := strings.Fields(e.Value("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"))
	require.Len(t, tables, 50)
	load := twin.Write(40, scheduler(100_000), scheduler(200_000))
	load.Await(20)

	says(t, e.Must("init", "--source", e.URL), "50 tables")
	path := filepath.Join(e.Dir, "pgsilt.yaml")
	written, err := os.ReadFile(path)
	require.NoError(t, err)
	config := string(written) + "name: " + e.Name + "\narchive: " + e.Archive + "\n"
	for table, policy := range airflowPolicies {
		config = regexp.MustCompile(`(?m)^  - name: public\.`+table+` .*$`).ReplaceAllString(config, "$0\n    retention: "+policy)
	}
	require.NoError(t, os.WriteFile(path, []byte(config), 0o600))
	e.Must("check")
	running(e)

	twin.Exec("ALTER TABLE dag ADD paused_by text NOT NULL DEFAULT 'nobody'")
	e.Must("retain", "--execute", "--now", "2027-01-01")
	load.Await(20)
	took := load.Stop()
	t.Logf("%d transactions, the slowest in %s", len(took), took[len(took)-1])

	for table, column := range map[string]string{"dag_run": "run_after", "log": "dttm", "task_instance": "(SELECT run_after FROM dag_run r WHERE r.run_id = t.run_id)"} {
		require.Equal(t, twin.Tuples("SELECT * FROM "+table+" t WHERE "+column+" >= '2026-10-01'"), e.Tuples("TABLE "+table), "what stays of %s", table)
		require.NotEqual(t, twin.Value("SELECT count(*) FROM "+table), e.Value("SELECT count(*) FROM "+table))
		e.Must("audit", table)
	}
	e.Must("verify")
	twin.Check(tables...)
}
