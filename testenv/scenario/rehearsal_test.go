package scenario

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

const everyStep = "passed these steps: store, replay, read, prove, erase"

// objects lists the tables and views in the archive's databases, with their comments.
func objects(e *testenv.Env) string {
	return e.Admin(fmt.Sprintf("SELECT name, comment FROM system.tables WHERE database IN ('%s', '%s') ORDER BY name", e.Name, e.Store()))
}

func TestARehearsalLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows).Rehearsing().Configure(evKept)
	says(t, e.Must("check", "--rehearse"), everyStep)
	require.Empty(t, objects(e))
	untouched(t, e)

	running(e)
	before := objects(e)
	e.Admin("CREATE TABLE " + e.Store() + ".rows_1__rehearsal_1700000000_killed (id UInt8) ENGINE = MergeTree ORDER BY id")
	says(t, e.Must("check", "--rehearse"), everyStep)
	require.Equal(t, before, objects(e))
	e.Same(allOfEv)
	require.NotContains(t, e.Must(retainJanuary...).Text(), "rehearsing", "it has passed on this server")
}

func TestARehearsalOnTheEmbeddedServerReadsAsItsReader(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev)
	e.Archive = ""
	says(t, e.Configure("ev").Must("check", "--rehearse"), everyStep)
	e.Sync()
}

func TestRetentionRehearsesOnceForEachServer(t *testing.T) {
	t.Parallel()
	e := onEngineWithUsers(t, "", `<profiles><old><enable_analyzer>0</enable_analyzer></old></profiles>
		<users><old><password>old</password><profile>old</profile></old></users>`)
	e.Exec(testenv.Expired("old", 3, 5))
	sound, oneMore := e.Archive, []string{"retain", "--execute", "--limit", "1"}
	says(t, e.Configure(oldKept).Must(oneMore...), "rehearsing", "dropped")
	require.NotContains(t, e.Must(oneMore...).Text(), "rehearsing")

	e.Archive = fmt.Sprintf("clickhouse://old:old@127.0.0.1:%d/%s", e.ClickHouse.NativePort, e.Name)
	says(t, e.Configure(oldKept).Expect(3, oneMore...), "held", "the rehearsal failed at the step `read`")
	says(t, e.Expect(1, "check", "--rehearse"), "the rehearsal failed at the step `read`", "passed these steps: store, replay.")
	require.Equal(t, "5", e.Value("SELECT count(*) FROM old"))
	require.NotContains(t, objects(e), "rehearsal")

	e.Archive = sound
	e.Configure(oldKept).Must(oneMore...)
	require.Equal(t, "0", e.Value("SELECT count(*) FROM old"))
}
