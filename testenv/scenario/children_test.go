package scenario

import (
	"cmp"
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/testenv"
)

const kid = `CREATE TABLE kid (id int PRIMARY KEY, ev_id int, ev_day date, FOREIGN KEY (ev_id, ev_day) REFERENCES ev ON DELETE CASCADE);
INSERT INTO kid VALUES (1, 1, '2020-01-05'), (2, 3, '2020-02-05')`

func TestAChildWithACascadingKey(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"auto", "drop"} {
		e := testenv.New(t, ev+evRows, kid).Configure("{name: ev, retention: {keep: 1 month, mode: " + mode + ", children: [kid]}}")
		e.Must(retainJanuary...)
		require.False(t, exists(e, "ev_jan"))
		require.Equal(t, "2", ids(e, "kid"))
		require.Equal(t, "1\n2", e.Read("SELECT id FROM kid ORDER BY id"))
		require.ErrorContains(t, e.Try("INSERT INTO kid VALUES (3, 9, '2020-02-05')"), "foreign key")
		require.Equal(t, map[string]string{"auto": "0", "drop": "2"}[mode], e.Value("SELECT row_count FROM pgsilt.removals WHERE mode = 'drop'"))

		e.Must("restore", "ev", "--children", "--execute")
		require.Equal(t, "1\n2", ids(e, "kid"))
		e.Same(allOfEv)
		e.Same("SELECT id FROM kid ORDER BY id")
	}
}

func TestChildrenDoNotGoBeforeAParentThatIsUnproven(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows, kid).Configure("{name: ev, retention: {keep: 1 month, mode: drop, children: [kid]}}")
	e.Sync()
	e.Admin("ALTER TABLE " + e.Store() + ".rows_1 DELETE WHERE c1 = 2")
	says(t, e.Expect(3, retainJanuary...), "the archive differs")
	require.Equal(t, "1\n2", ids(e, "kid"))
}

func TestWhatReachesOutsideThePolicyHoldsTheWork(t *testing.T) {
	t.Parallel()
	const other = "CREATE TABLE other (t int CONSTRAINT link REFERENCES t ON DELETE %s); INSERT INTO other VALUES (1)"
	for sql, cause := range map[string]string{
		fmt.Sprintf(other, "CASCADE"):   "foreign key link, ON DELETE CASCADE",
		fmt.Sprintf(other, "SET NULL"):  "foreign key link, ON DELETE SET NULL",
		fmt.Sprintf(other, "NO ACTION"): "other still refers to it",
		`CREATE TABLE other AS SELECT 1 AS t; CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM other; RETURN NULL; END';
CREATE TRIGGER wipe AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION f()`: "the trigger or rule wipe on t",
	} {
		e := testenv.New(t, plainRows, sql).Configure(plainKept)
		says(t, e.Expect(3, "retain"), cause)
		says(t, e.Expect(3, "retain", "--execute"), cause)
		require.Equal(t, "1\t3", e.Value("SELECT t, (SELECT count(*) FROM t) FROM other"))
	}
}

func TestCyclesEnd(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `
CREATE TABLE t (id int PRIMARY KEY, day date, reply_to int REFERENCES t, best int); CREATE TABLE kid (id int PRIMARY KEY, t int REFERENCES t);
ALTER TABLE t ADD FOREIGN KEY (best) REFERENCES kid;
INSERT INTO t VALUES (1, '2020-01-01', 3), (2, current_date, 1), (3, current_date, 2), (4, current_date, NULL), (5, current_date, NULL), (6, '2020-01-01', 5);
INSERT INTO kid VALUES (1, 3), (2, 5); UPDATE t SET best = 1 WHERE id IN (3, 4)`)
	e.Configure("{name: t, retention: {keep: 1 year, by: day, batch_size: 1, children: [t, {name: kid, children: [t]}]}}").Must("retain", "--execute")
	require.Equal(t, "5\t2", e.Value("SELECT t.id, kid.id FROM t, kid"))
	require.Equal(t, "6", e.Read("SELECT count() FROM t"))
}

func TestAChildOfALiveParentTooStays(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows, "INSERT INTO ev VALUES (1, '2020-02-20', 'the id again'); CREATE TABLE kid (id int PRIMARY KEY); INSERT INTO kid VALUES (1), (2)")
	e.Configure("{name: ev, retention: {keep: 1 month, children: [{name: kid, join: {id: id}}]}}").Must(retainJanuary...)
	require.Equal(t, "1", ids(e, "kid"))
	require.False(t, exists(e, "ev_jan"))
}

func TestChildFirst(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `CREATE TABLE account (id int PRIMARY KEY, vip bool); INSERT INTO account VALUES (1, false), (2, false), (3, false), (4, true)`, ev,
		`ALTER TABLE ev ADD account int REFERENCES account ON DELETE CASCADE;
INSERT INTO ev VALUES (1, '2020-01-05', 'a', 1), (2, '2020-01-06', 'b', 1), (3, '2020-01-07', 'c', 2), (4, '2020-02-25', 'd', 2), (5, '2020-01-08', 'e', 4)`)
	const policy = "{name: account, retention: {keep: 1 month, direction: child_first, batch_size: 1, children: [ev], %s}}"
	e.Configure(fmt.Sprintf(policy, "where: NOT vip")).Must(retainJanuary...)
	require.Equal(t, "2\n3\n4", ids(e, "account"), "one that never had children is left alone")
	require.Equal(t, "4\n5", ids(e, "ev"))
	e.Configure(fmt.Sprintf(policy, "")).Must(retainJanuary...)
	require.Equal(t, "2\n3", ids(e, "account"))
	require.False(t, exists(e, "ev_jan"))
	require.Equal(t, "4\t5", e.Read("SELECT (SELECT count() FROM account), (SELECT count() FROM ev)"))
}

// threeLevels has orders by month, lines by week and events by day, with composite foreign keys.
const threeLevels = `
CREATE TABLE orders (id int, day date, status int, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
CREATE TABLE lines (id int, day date, order_id int, order_day date, PRIMARY KEY (id, day), FOREIGN KEY (order_id, order_day) REFERENCES orders)
	PARTITION BY RANGE (day);
CREATE TABLE events (id int, day date, line_id int, line_day date, PRIMARY KEY (id, day), FOREIGN KEY (line_id, line_day) REFERENCES lines ON DELETE CASCADE)
	PARTITION BY RANGE (day);
CREATE INDEX ON lines (order_id); CREATE INDEX ON events (line_id);
DO $$ DECLARE p record; BEGIN
	FOR p IN SELECT t, at::date AS low, (at + step)::date AS high
		FROM (VALUES ('orders', interval '1 month'), ('lines', '7 days'), ('events', '1 day')) v(t, step), generate_series(timestamp '2020-02-01', '2020-03-20', step) at
	LOOP EXECUTE format('CREATE TABLE %I PARTITION OF %I FOR VALUES FROM (%L) TO (%L)', p.t || to_char(p.low, '_MMDD'), p.t, p.low, p.high); END LOOP;
END $$;
INSERT INTO orders SELECT g, date '2020-02-22' + g % 24, g % 2 FROM generate_series(1, 120) g;
INSERT INTO lines SELECT id * 2 + n, day + n * 2, id, day FROM orders, generate_series(0, 1) n;
INSERT INTO events SELECT id * 2 + n, day + n, id, day FROM lines, generate_series(0, 1) n;
CREATE TABLE all_orders AS TABLE orders; CREATE TABLE all_lines AS TABLE lines; CREATE TABLE all_events AS TABLE events`

// write adds entities, and records them in the oracle's tables in the same transaction.
func write(ctx context.Context, session *testenv.Session) (err error) {
	for id := 1000; ctx.Err() == nil && err == nil; id++ {
		err = session.Try(fmt.Sprintf(`
WITH new AS (INSERT INTO orders VALUES (%d, '2020-03-18', 0) RETURNING *) INSERT INTO all_orders TABLE new;
WITH new AS (INSERT INTO lines VALUES (%[1]d, '2020-03-18', %[1]d, '2020-03-18') RETURNING *) INSERT INTO all_lines TABLE new;
WITH new AS (INSERT INTO events VALUES (%[1]d, '2020-03-19', %[1]d, '2020-03-18') RETURNING *) INSERT INTO all_events TABLE new;
UPDATE orders SET status = status WHERE id = %[1]d %% 120 AND day > '2020-02-29'`, id))
		err = cmp.Or(err, session.Try("SELECT pg_sleep(0.02)"))
	}
	return err
}

func TestThreeLevelsUnderWritesAndKills(t *testing.T) {
	t.Parallel()
	for mode, c := range map[string][2]string{
		"auto": {"rules: [{name: unpaid, keep: 25 days, where: status <> 1}]", "day < '2020-03-05' OR status <> 1 AND day < '2020-03-11'"},
		"drop": {"", "day < '2020-03-01'"},
	} {
		t.Run(mode, func(t *testing.T) {
			e := testenv.On(testenv.NewDatabase(t, testenv.Postgres(t, "fsync=off")), threeLevels)
			e.Configure("{name: orders, retention: {keep: 1 month, mode: " + mode + ", batch_size: 20, children: [{name: lines, children: [events]}], " + c[0] + "}}").Sync()
			ctx, stop := context.WithCancel(t.Context())
			var writer errgroup.Group
			session := e.Connect()
			writer.Go(func() error { return write(ctx, session) })

			// Each run is killed as soon as it has written a receipt that it has yet to commit, or has committed a few.
			command, kills := []string{"retain", "--execute", "--now", "2020-04-05"}, 0
			for finished := false; !finished; kills++ {
				receipts, p := e.Value("SELECT count(*) FROM pgsilt.removals"), e.Start(command...)
				moment := "SELECT count(*) > " + receipts + " + 4 FROM pgsilt.removals"
				if kills%3 == 0 {
					moment = "SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'pgsilt.removals'::regclass AND mode = 'RowExclusiveLock')"
				}
				for !p.Exited() && e.Value(moment) != "t" {
					e.Exec("SELECT pg_sleep(0.001)")
				}
				result := p.Kill()
				require.NotEqual(t, 1, result.Code, result.Text())
				finished = result.Code == 0
				require.Less(t, kills, 100)
				e.Await("SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'pgsilt')")
				if mode == "auto" {
					require.Equal(t, "0", e.Value(`SELECT count(*) FROM orders o WHERE id < 1000 AND
4 <> (SELECT count(*) FROM lines l JOIN events ON line_id = l.id WHERE order_id = o.id)`), "an entity is whole or gone")
				}
			}
			stop()
			require.NoError(t, writer.Wait())
			require.Greater(t, kills, 5)

			stay := "SELECT id FROM all_orders WHERE NOT (" + c[1] + ")"
			for _, level := range [][2]string{{"orders", ""}, {"lines", "order_id"}, {"events", "line_id"}} {
				if level[1] != "" {
					stay = "SELECT id FROM all_" + level[0] + " WHERE " + level[1] + " IN (" + stay + ")"
				}
				e.Must("verify", level[0])
				require.Equal(t, e.Value(stay+" ORDER BY id"), ids(e, level[0]))
				require.Equal(t, e.Value("SELECT * FROM all_"+level[0]+" ORDER BY id"), e.Read("SELECT * FROM "+level[0]+" ORDER BY id"))
				e.Must("audit", level[0])
			}
			require.Equal(t, "lines\torders\nevents\tlines", e.Value(
				"SELECT conrelid::regclass, confrelid::regclass FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND convalidated AND connamespace = 'public'::regnamespace ORDER BY oid"))
			require.False(t, exists(e, "orders_0201") || exists(e, "lines_0222") || exists(e, "events_0225"))
			says(t, e.Must("tasks", "--limit", "100"), "stale", "picked it up")
		})
	}
}
