package sink

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestABatchsAgeGoesByTheSourcesClock(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, 0, time.Hour} {
		b, source := NewBatcher(1, 0), time.Now().Add(skew)
		b.SetClock(source)
		committed := &Batch{Micros: source.Add(-10 * time.Minute).UnixMicro()}
		require.InDelta(t, 10, b.age(committed).Minutes(), 1, skew)
	}
}
