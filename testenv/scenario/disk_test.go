package scenario

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pgsilt/pgsilt/testenv"
)

func TestTheEmbeddedEngineNeverAcknowledgesAFailedWrite(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, keyed)
	e.Archive = ""
	p := running(e.Configure("t"))
	engines := testenv.Children(p.PID(), "__clickhouse")
	require.Len(t, engines, 1)
	// It has no way to see this limit coming, as it has with a disk that fills slowly.
	require.NoError(t, unix.Prlimit(engines[0], unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 20_000, Max: unix.RLIM_INFINITY}, nil))
	e.Exec("INSERT INTO t SELECT g, md5(g::text) FROM generate_series(1, 10000) g")
	awaitConfirmed(e)
	require.Equal(t, fmt.Sprintln(e.Value(allOfT)), e.Must("query", allOfT).Stdout)
}
