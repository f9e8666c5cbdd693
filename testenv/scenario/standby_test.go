package scenario

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

func TestASecondRunTakesOver(t *testing.T) {
	bothRoutes(t, func(t *testing.T, route string) {
		e := shared(t, route, ev).Configure("ev")
		first, second := running(e), e.Start("run")
		second.AwaitLog("standing by")
		first.Kill()
		e.Exec(evRows)
		e.AwaitRead("3", "SELECT count() FROM ev")
		require.Empty(t, status(e).Gaps)
	})
}

func TestAFrozenRunIsReplacedAndWakesHarmlessly(t *testing.T) {
	bothRoutes(t, func(t *testing.T, route string) {
		if route != "" { // an embedded relay would freeze with it
			route = testenv.NewNATS(t, "").Start().Relay()
		}
		e := shared(t, route, ev)
		r := seed(e, 1000)
		first, second := running(e.Configure("ev")), e.Start("run")
		second.AwaitLog("standing by")
		stop := r.write(t, e)
		r.await(t, 50)
		first.Signal(syscall.SIGSTOP)
		second.AwaitLog("streaming")
		e.Sync()
		first.Signal(syscall.SIGCONT)
		first.AwaitLog("standing by")
		r.await(t, 50)
		stop()
		e.Sync()
		r.requireArchived(t, e)
		require.Empty(t, status(e).Gaps)
	})
}
