package scenario

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/replay"
	"github.com/pgsilt/pgsilt/testenv"
)

func TestReplayBringsBackWhatTheArchiveLost(t *testing.T) {
	t.Parallel()
	e := shared(t, embeddedRelay, ev, "CREATE TABLE t (id int PRIMARY KEY, day date, v text)").Configure(evKept, "{name: t, retention: {keep: 1 month, by: day}}")
	e.Sync()
	lsn, time := e.Value("SELECT pg_current_wal_lsn()"), e.Value("SELECT clock_timestamp()")
	e.Exec(evRows, "INSERT INTO t TABLE ev; TRUNCATE t; INSERT INTO t TABLE ev",
		"INSERT INTO t SELECT 4, current_date, string_agg(md5(g::text), '') FROM generate_series(1, 500) g")
	running(e).Kill() // which seals an epoch
	e.Exec("UPDATE t SET id = 5 WHERE id = 4", "UPDATE ev SET v = 'b' WHERE id = 2", "DELETE FROM ev WHERE id = 3")
	e.Must(retainJanuary...)
	everything := func() (all string) {
		for _, view := range []string{"ev", "t", "ev__history", "t__history"} {
			all += e.Read("SELECT * FROM "+view+" ORDER BY ALL") + "\n"
		}
		return all
	}
	before := everything()
	whole := testenv.JSON[replay.Result](e, 0, "replay", "--from", lsn)
	require.Equal(t, e.Read("SELECT count() + (SELECT count() FROM t__history) FROM ev__history"), fmt.Sprint(whole.Read))
	require.Zero(t, whole.Written)
	require.Equal(t, before, everything())

	for _, from := range []string{lsn, time, "2001-01-01"} {
		e.Admin("ALTER TABLE " + e.Store() + ".rows_1 DELETE WHERE c1 != 1")
		e.Admin("TRUNCATE TABLE " + e.Store() + ".rows_2")
		e.Expect(3, "audit", "ev")
		require.Equal(t, whole.Read-1, testenv.JSON[replay.Result](e, 0, "replay", "--from", from).Written)
		require.Equal(t, before, everything())
	}
	says(t, e.Must("replay", "--from", lsn), "wrote 0")
	e.Must("audit", "ev")
	says(t, e.Expect(2, "replay", "--from", "FF/0"), "later than the archive's checkpoint")
	says(t, e.Expect(2, "replay", "--from", "yesterday-ish"), "neither an LSN nor a time")
}

func TestReplayDoesNotDoubleWhatARepairHasWritten(t *testing.T) {
	t.Parallel()
	e := shared(t, embeddedRelay, keyed).Configure("t")
	e.Sync()
	e.Exec("INSERT INTO t VALUES (1, 'a')")
	e.Sync()
	e.Admin("TRUNCATE TABLE " + e.Store() + ".rows_1")
	e.Must("verify", "--repair")
	require.Equal(t, uint64(1), testenv.JSON[replay.Result](e, 0, "replay", "--from", "0/0").Skipped)
	e.Same(allOfT)
}
