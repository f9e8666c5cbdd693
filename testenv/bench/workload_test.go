package bench

import (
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

func (w workload) create() string { return "CREATE TABLE t (id bigint PRIMARY KEY, " + w.columns + ")" }

// fill inserts the rows, and leaves the table as one that has been in use for a while.
func (w workload) fill(db *testenv.Database) {
	db.Exec(w.inBatches("INSERT INTO t SELECT g, "+w.row+" FROM generate_series(low::bigint, high) g"), "VACUUM ANALYZE t", "CHECKPOINT")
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
