package scenario

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

// A follower, like an archive from a backup, can meet a receipt and an alteration in either order before it has looked at either.
func TestAlterationsWhileAFollowerIsBehind(t *testing.T) {
	t.Parallel()
	nats := testenv.NewNATS(t, "").Start()
	for _, c := range []struct {
		before, after string
		// exact means that the follower can have the rows just as they were removed.
		exact bool
	}{
		{after: "ALTER id TYPE bigint", exact: true},
		{after: "DROP v", exact: true},
		{before: "ALTER id TYPE bigint"},
		{before: "ADD x int DEFAULT 7"},
	} {
		t.Run(fmt.Sprint(c.before, "/", c.after), func(t *testing.T) {
			e := shared(t, nats.Relay(), everyMode, "CREATE TABLE other (id int PRIMARY KEY)").Configure("other", everyPolicy[0], everyPolicy[1], everyPolicy[2])
			running(e)
			second := e.Second().ConfigureWith(nats.Relay("follow: "+e.Name), "ev", "tr", "t")
			second.Sync()
			alter := func(how string) {
				if how != "" {
					e.Exec(fmt.Sprintf("ALTER TABLE ev %s; ALTER TABLE tr %[1]s; ALTER TABLE t %[1]s", how))
				}
			}
			e.Exec("INSERT INTO other VALUES (1)") // which has the follower read the catalog early
			alter(c.before)
			e.Exec("INSERT INTO ev VALUES (4, '2020-01-09'); INSERT INTO tr VALUES (4, '2020-01-09'); INSERT INTO t VALUES (4, '2020-01-09')")
			e.Must(retainJanuary...)
			alter(c.after)

			result := second.Start("run", "--once").Wait()
			require.Equal(t, c.exact, result.Code == 0, result.Text())
			require.Equal(t, c.exact, len(status(second).Losses) == 0)
			for _, table := range []string{"ev", "tr", "t"} {
				want := "[1,2,3,4]"
				if table == "ev" && !c.exact { // its partition is gone, so nothing says how to read the last row
					want = "[1,2,3]"
				}
				require.Equal(t, want, second.Read("SELECT arraySort(groupArray(id)) FROM "+table), table)
			}
		})
	}
}

func TestAnOldCopyOfTheArchiveFromBeforeAKeyWasWidened(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, plainRows)
	e.Archive = ""
	e.Configure(plainKept).Sync()
	shell(t, e, "cp -a pgsilt-data old")
	e.Exec("ALTER TABLE t ALTER id TYPE bigint")
	e.Must("retain", "--execute")
	shell(t, e, "rm -r pgsilt-data && mv old pgsilt-data")
	e.Expect(3, "run", "--once")
	require.Equal(t, "1\ta\n2\t\\N\n3\tc\n", e.Must("query", allOfT).Stdout)
}

func TestAnotherSourcesStreamIsRefused(t *testing.T) {
	t.Parallel()
	relay := testenv.NewNATS(t, "").Start().Relay("stream: s")
	first, second := shared(t, relay, keyed).Configure("t"), shared(t, relay, keyed).Configure("t")
	first.Sync()
	says(t, second.Expect(1, "check"), "another `stream:`")
	says(t, second.Expect(1, "run", "--once", "--adopt-source"), "another `stream:`")
	first.Sync()
	require.Empty(t, status(first).Gaps)
}
