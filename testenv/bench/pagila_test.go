package bench

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

// BenchmarkPagila times the whole job on the 15 tables of the Pagila sample, with its rentals and payments repeated.
func BenchmarkPagila(b *testing.B) {
	if os.Getenv("PAGILA") == "" {
		b.Skip("PAGILA names no folder")
	}
	r, counts := newResults(), map[string]string{}
	for range *rounds {
		server := postgres(b)
		e := testenv.On(testenv.NewDatabase(b, server))
		e.LoadPagila()
		e.Configure("public.*", "{name: payment, retention: {keep: 3 months}}").Sync()
		e.Exec("SET session_replication_role = replica", fmt.Sprintf(`DO $$ BEGIN FOR n IN 1..%d LOOP
			INSERT INTO rental SELECT rental_id + n * 40000, rental_date + n * interval '1 ms', inventory_id, customer_id, return_date, staff_id FROM rental WHERE rental_id < 40000;
			INSERT INTO payment SELECT payment_id + n * 40000, customer_id, staff_id, rental_id + n * 40000, amount, payment_date FROM payment WHERE payment_id < 40000;
			COMMIT;
		END LOOP; END $$`, *rows/32000), "VACUUM ANALYZE", "CHECKPOINT")
		const payments = "SELECT count(*), sum(amount) FROM payment"
		want, all := e.Value(payments), e.Value("SELECT (SELECT count(*) FROM rental) + (SELECT count(*) FROM payment)")
		counts = map[string]string{"backlog": all, "first copy": all, "verify": all,
			"proven drop": e.Value("SELECT count(*) FROM payment WHERE payment_date < '2022-04-01 UTC'"), "restore": e.Value("SELECT count(*) FROM payment_p2022_03")}

		r.run(b, e, "backlog", "run", "--once")
		e.Must("verify")
		e.Must("teardown")
		e.DropArchive()
		r.run(b, e, "first copy", "run", "--once")
		r.run(b, e, "verify", "verify")
		r.run(b, e, "proven drop", "retain", "--execute", "--now", "2022-07-15")
		r.run(b, e, "restore", "restore", "payment", "--partition", "payment_p2022_03", "--execute")
		require.Equal(b, counts["restore"], e.Value("SELECT count(*) FROM payment_p2022_03"))
		require.Equal(b, want, e.Read(payments))
		e.DropArchive()
		server.Close()
	}
	for _, work := range []string{"backlog", "first copy", "verify", "proven drop", "restore"} {
		report("Pagila: "+work+" of "+counts[work]+" rows", seconds(r.median(work)), "", "", fmt.Sprintf("%.0f k/s", number(b, counts[work])/r.median(work)/1000), "")
	}
}
