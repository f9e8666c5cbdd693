package bench

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/pgsilt/pgsilt/testenv"
)

// workload is a table named t, and how to fill it.
type workload struct {
	name    string
	columns string
	// row is the values of row number g.
	row       string
	rows, per int // in all, and in each transaction
	// key is the type of id and id its value, if it is not the row's number.
	key, id string
}

func reference(rows int) workload {
	return workload{
		name: "reference table", rows: rows, per: 1000,
		columns: `acct bigint NOT NULL, st int NOT NULL, amt numeric(12,2) NOT NULL, kind text NOT NULL, note text NOT NULL,
			u uuid NOT NULL, at timestamptz NOT NULL`,
		row: `g * 7919 % 100000, g % 5, g * 31 % 1000000 / 100.0, (ARRAY['card', 'cash', 'wire'])[g % 3 + 1], md5(g::text) || md5((-g)::text),
			md5('u' || g)::uuid, timestamptz '2026-01-01' + g * interval '1 second'`,
	}
}

func wide(rows int) workload {
	kinds := [][2]string{
		{"int", "(g * %d) %% 100000"}, {"bigint", "g * 7919 * %d"}, {"numeric(12,2)", "g * %d %% 1000000 / 100.0"}, {"text", "md5((g + %d)::text)"},
		{"timestamptz", "timestamptz '2026-01-01' + g * %d * interval '1 second'"}, {"boolean", "g %% %d = 0"}, {"float8", "g / %d.7"},
		{"date", "date '2020-01-01' + (g * %d %% 2000)::int"}, {"uuid", "md5((g - %d)::text)::uuid"}, {"jsonb", "jsonb_build_object('n', nullif(g %% 9, 0) * %d)"},
	}
	var columns, values []string
	for i := 1; i < 100; i++ {
		kind := kinds[i%len(kinds)]
		columns, values = append(columns, fmt.Sprintf("c%d %s", i, kind[0])), append(values, fmt.Sprintf(kind[1], i))
	}
	return workload{name: "100 mixed columns", rows: rows, per: 100, columns: strings.Join(columns, ", "), row: strings.Join(values, ", ")}
}

func large(rows int) workload {
	return workload{
		name: "100 kB values", rows: rows, per: 10, columns: "body text",
		row: "(SELECT string_agg(md5((g * 3125 + n)::text), '') FROM generate_series(1, 3125) n)",
	}
}

// rekeyed returns the reference table, and its like with other keys and with documents.
func rekeyed(rows int) []workload {
	like := func(name, key, id string) workload {
		w := reference(rows)
		w.name, w.key, w.id = name, key, id
		return w
	}
	documents := workload{name: "jsonb", rows: rows, per: 1000, columns: "doc jsonb",
		row: "jsonb_build_object('user', md5(g::text), 'tags', jsonb_build_array(g % 7, 'x' || g % 100), 'price', g / 100.0, 'geo', jsonb_build_object('lat', g % 90))"}
	return []workload{reference(rows), like("text keys", "text PRIMARY KEY", "'order-' || g * 7919 % 10000019"), like("random UUID keys", "uuid PRIMARY KEY", "md5(g::text)::uuid"),
		like("keyless", "bigint", "g"), documents}
}

func (w workload) create() string {
	sql := "CREATE TABLE t (id " + cmp.Or(w.key, "bigint PRIMARY KEY") + ", " + w.columns + ")"
	if !strings.Contains(sql, "PRIMARY KEY") {
		sql += "; ALTER TABLE t REPLICA IDENTITY FULL"
	}
	return sql
}

// partitioned creates the reference table in equal ranges of time.
func (w workload) partitioned(count int) string {
	return fmt.Sprintf(`CREATE TABLE t (id bigint, %s, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
		DO $$ DECLARE first timestamptz := '2026-01-01'; step interval := %d * interval '1 second'; BEGIN FOR n IN 1..%d LOOP
			EXECUTE format('CREATE TABLE t_%%s PARTITION OF t FOR VALUES FROM (%%L) TO (%%L)', n, first + (n - 1) * step, first + n * step);
		END LOOP; END $$`, w.columns, w.rows/count+1, count)
}

// fill inserts the rows, and leaves the table as one that has been in use for a while.
func (w workload) fill(db *testenv.Database) {
	db.Exec(w.inBatches("INSERT INTO t SELECT "+cmp.Or(w.id, "g")+", "+w.row+" FROM generate_series(low::bigint, high) g"), "VACUUM ANALYZE t", "CHECKPOINT")
}

// inBatches runs a statement for each transaction's worth of ids, from low to high.
func (w workload) inBatches(statement string) string {
	return fmt.Sprintf(`DO $$ DECLARE high bigint; BEGIN
		FOR low IN 1..%d BY %d LOOP
			high := low + %[2]d - 1;
			SET LOCAL synchronous_commit = off;
			%s;
			COMMIT;
		END LOOP; END $$`, w.rows, w.per, statement)
}
