//go:build pagila

package scenario

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/testenv"
)

func TestPagila(t *testing.T) {
	e := testenv.New(t)
	e.LoadPagila()
	query := func(sql string) string { return strings.TrimSpace(e.Must("query", sql).Stdout) }

	says(t, e.Must("init", "--source", e.URL), "15 tables")
	e.Must("check")
	e.Sync()
	var rows uint64
	for _, table := range testenv.JSON[[]app.Verified](e, 0, "verify") {
		require.Equal(t, app.Equal, table.Result)
		rows += table.Rows
	}
	require.EqualValues(t, 49636, rows)

	path := filepath.Join(e.Dir, "pgsilt.yaml")
	config, err := os.ReadFile(path)
	require.NoError(t, err)
	edited := strings.Replace(string(config), "# retention:\n    #   keep: 12 months", "retention:\n      keep: 3 months", 1)
	require.NoError(t, os.WriteFile(path, []byte(edited), 0o600))
	january := e.Tuples("SELECT * FROM payment_p2022_01")

	e.Must("retain", "--now", "2022-07-15")
	require.Equal(t, "16049", e.Value("SELECT count(*) FROM payment"))
	e.Must("retain", "--execute", "--now", "2022-07-15")
	require.Equal(t, "10212", e.Value("SELECT count(*) FROM payment"))
	require.Equal(t, "payment_p2022_04 payment_p2022_05 payment_p2022_06 payment_p2022_07",
		e.Value("SELECT string_agg(relid::text, ' ' ORDER BY relid::text) FROM pg_partition_tree('payment') WHERE isleaf"))
	require.Equal(t, "723\n2401\n2713", e.Value("SELECT row_count FROM pgsilt.removals ORDER BY id"))
	require.Equal(t, "16049\t67416.51", query("SELECT count(), sum(amount) FROM payment"))
	require.Equal(t, e.Value("SELECT count(*) FROM film WHERE 'Trailers' = ANY (special_features) AND rating = 'PG' AND release_year = 2006"),
		query("SELECT count() FROM film WHERE has(special_features, 'Trailers') AND rating = 'PG' AND release_year = 2006"))
	require.Equal(t, "42", query("SELECT count(*) FROM film f LEFT JOIN inventory i USING (film_id) WHERE i.inventory_id IS NULL"))
	e.Must("verify")

	e.Must("restore", "payment", "--partition", "payment_p2022_01", "--execute")
	require.Equal(t, january, e.Tuples("SELECT * FROM payment_p2022_01"))
	require.Equal(t, "16049\t67416.51", query("SELECT count(), sum(amount) FROM payment"))
	exact(t, e, "film")
}
