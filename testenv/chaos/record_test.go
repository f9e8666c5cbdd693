package chaos

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Each transaction keeps the sum of the balances equal to that of the amounts, retired ones included.
const tables = `
	CREATE TABLE clock (tick int PRIMARY KEY); INSERT INTO clock VALUES (0);
	CREATE TABLE commits (n int PRIMARY KEY, made bool);
	CREATE TABLE accounts (id int PRIMARY KEY, day date, amount bigint, note text);
	INSERT INTO accounts SELECT g, '2000-01-01', 0, '' FROM generate_series(1, 5) g;
	CREATE TABLE entries (id int, day date, amount bigint, note text, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
	CREATE TABLE visits (id int PRIMARY KEY, day date, amount bigint, note text);
	CREATE TABLE clicks (id int, day date, amount bigint, note text); ALTER TABLE clicks REPLICA IDENTITY FULL`

var (
	recorded = []string{"accounts", "entries", "visits", "clicks"}
	policies = []string{"clock", "accounts", "{name: entries, retention: {keep: 2 days, retries: 1}}",
		"{name: visits, retention: {keep: 2 days, by: day, batch_size: 20, retries: 1, children: [{name: clicks, join: {id: id}}]}}"}
)

// columns is how a row is recorded, in SQL for both servers.
const columns = "concat(id, ' ', day, ' ', amount, ' ', %s)"

var inPostgres, inClickHouse = fmt.Sprintf(columns, "md5(note)"), fmt.Sprintf(columns, "lower(hex(MD5(note)))")

// record counts, by table, every row that the writer's commits have left. It learns of them from RETURNING, and knows nothing of retention.
type record struct {
	rows            map[string]map[string]int
	commits, lastID int
	attempts        int
}

func (r *record) lines(table string) (all []string) {
	for _, row := range slices.Sorted(maps.Keys(r.rows[table])) {
		all = append(all, slices.Repeat([]string{row}, r.rows[table][row])...)
	}
	return all
}

// effect is a row that a statement has added or, if count is -1, taken away.
type effect struct {
	Table, Row string
	Count      int
}

func day(n int) string { return fmt.Sprintf("date '2000-01-01' + %d", n) }

// returning wraps a statement that gives old and new rows as changes(id, day, amount, note, count), and books their amounts to an account.
func returning(table, statement string, account int) string {
	sql := fmt.Sprintf("WITH %s SELECT '%s', %s, count FROM changes", "%s", table, inPostgres)
	if table != "entries" {
		return fmt.Sprintf(sql, statement)
	}
	return fmt.Sprintf(sql, statement+fmt.Sprintf(`, total AS (SELECT coalesce(sum(amount * count), 0) AS n FROM changes),
		booked AS (UPDATE accounts SET amount = amount + n FROM total WHERE id = %d RETURNING accounts.*, n)`, account)) + fmt.Sprintf(`
		UNION ALL SELECT 'accounts', %s, count FROM (SELECT id, day, amount - n * (count < 0)::int AS amount, note, count FROM booked, unnest('{-1, 1}'::int[]) count) a`, inPostgres)
}

// statement makes a random change. Most are to today's rows, and some to those that are about to be removed.
func (r *record) statement(random *rand.Rand, today int) string {
	table, account, when := recorded[1+random.IntN(3)], 1+random.IntN(5), day(today)
	if random.IntN(3) == 0 {
		table = "entries"
	}
	switch random.IntN(30) {
	case 0:
		when = fmt.Sprintf("(SELECT coalesce(min(day), %s) FROM %s)", when, table)
	case 1, 2:
		when = day(max(today-1-random.IntN(4), 0))
	}
	note := fmt.Sprintf("'n%d'", random.IntN(3))
	if random.IntN(20) == 0 { // it is TOASTed
		note = fmt.Sprintf("(SELECT string_agg(md5((g + %d)::text), '') FROM generate_series(1, 150) g)", random.IntN(1000))
	}
	old := fmt.Sprintf("old AS (SELECT tableoid AS leaf, ctid AS place, id, day, amount, note FROM %s WHERE day = %s ORDER BY id %s LIMIT %d FOR UPDATE)",
		table, when, []string{"ASC", "DESC"}[random.IntN(2)], 1+random.IntN(3))
	const same, gone, came = "(t.tableoid, t.ctid) = (leaf, place)", "SELECT id, day, amount, note, -1 AS count FROM old", "t.id, t.day, t.amount, t.note, 1 AS count"
	update := func(set string) string {
		return fmt.Sprintf("%s, new AS (UPDATE %s t SET %s FROM old WHERE %s RETURNING %s), changes AS (%s UNION ALL TABLE new)", old, table, set, same, came, gone)
	}
	var sql string
	switch kind := random.IntN(10); kind {
	case 0:
		sql = fmt.Sprintf("%s, deleted AS (DELETE FROM %s t USING old WHERE %s), changes AS (%s)", old, table, same, gone)
	case 1, 2:
		sql = update("amount = t.amount + 7")
	case 3:
		sql = update("note = " + note)
	case 4:
		sql = update("day = " + day(today))
	default:
		id := fmt.Sprint(r.lastID, " + g")
		if r.lastID += 3; table == "clicks" { // twins, of a visit that may not exist
			id, r.lastID = fmt.Sprint(r.lastID-3-random.IntN(20)), r.lastID-3
		}
		sql = fmt.Sprintf("changes AS (INSERT INTO %s AS t (id, day, amount, note) SELECT %s, %s, %d, %s FROM generate_series(1, %d) g RETURNING %s)",
			table, id, when, random.IntN(100), note, 1+random.IntN(3), came)
	}
	return returning(table, sql, account)
}

// transact runs statements as one transaction, and records their effects if it commits. When the connection cannot say, the table commits does.
func (r *record) transact(rig *rig, conn *pgx.Conn, statements ...string) bool {
	ctx, effects, ended := context.Background(), []effect(nil), false
	r.attempts++
	err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SET LOCAL lock_timeout = '2s'; INSERT INTO commits VALUES ($1, true)", pgx.QueryExecModeSimpleProtocol, r.attempts); err != nil {
			return err
		}
		for _, sql := range statements {
			rows, _ := tx.Query(ctx, sql, pgx.QueryExecModeExec)
			more, err := pgx.CollectRows(rows, pgx.RowToStructByPos[effect])
			if effects = append(effects, more...); err != nil {
				return err
			}
		}
		ended = true
		return nil
	})
	if text := fmt.Sprint(err); strings.Contains(text, "SQLSTATE 42") || strings.Contains(text, "SQLSTATE 40P01") || strings.Contains(text, "SQLSTATE 55000") {
		rig.t.Errorf("the application was harmed: %v\n%s", err, statements)
	}
	if err != nil && (!ended || rig.insist("INSERT INTO commits VALUES ($1, false) ON CONFLICT (n) DO UPDATE SET n = $1 RETURNING made::text", r.attempts) != "true") {
		return false
	}
	for _, e := range effects {
		if r.rows[e.Table][e.Row] += e.Count; r.rows[e.Table][e.Row] == 0 {
			delete(r.rows[e.Table], e.Row)
		}
	}
	r.commits++
	return true
}
