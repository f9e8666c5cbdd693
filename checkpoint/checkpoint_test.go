package checkpoint

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestResumeSealsUnlessTheStopWasClean(t *testing.T) {
	for name, c := range map[string]struct {
		clean bool
		from  LSN
		want  Bounds
		since Epoch
	}{
		"clean":            {true, 100, Bounds{50, 100}, 0},
		"crash":            {false, 100, Bounds{50, 100, 100}, 0},
		"clean, but a gap": {true, 40, Bounds{50, 100, 40}, 3},
	} {
		old := Checkpoint{Term: 1, Counter: 900, Durable: Bounds{50, 100}, Settled: 90, Clean: c.clean}
		next := old.Clone()
		next.Resume(2, c.from)
		require.Equal(t, Checkpoint{Term: 2, Durable: c.want, Since: c.since}, next, name)
		require.Greater(t, next.Version(), old.Version(), "a former owner's writes never win")
	}
}

func TestGap(t *testing.T) {
	require.Empty(t, Gap(100, Slot{Exists: true, Confirmed: 100, Head: 100}))
	require.Empty(t, Gap(100, Slot{Exists: true, Confirmed: 20, Head: 200}), "a slot may go back after a crash")
	for want, slot := range map[string]Slot{
		"is gone":                 {Head: 200},
		"invalidated":             {Exists: true, Lost: true, Head: 200},
		"ahead of the checkpoint": {Exists: true, Confirmed: 101, Head: 200},
		"source is an old copy":   {Exists: true, Confirmed: 20, Head: 99},
	} {
		require.Contains(t, Gap(100, slot), want)
	}
}
