package capture

import (
	"context"
	"encoding/binary"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/checkpoint"
)

// A message outside any transaction, whose record lies from 0x80 to 0xC0.
const recordStart, recordEnd = 0x80, 0xC0

var loneMessage = append(binary.BigEndian.AppendUint64([]byte{'M', 0}, recordEnd), "app\x00"+four+"\x02hi"...)

// stepping calls after between any two of the messages that it passes on.
type stepping struct {
	Consumer
	after func()
}

func (s stepping) Decode(ctx context.Context, message []byte) error {
	defer s.after()
	return s.Consumer.Decode(ctx, message)
}

// requireOutsideTheRecord fails for a position from which PostgreSQL would not send the message, though it is not stored whole.
func requireOutsideTheRecord(t *testing.T, lsn checkpoint.LSN) {
	t.Helper()
	require.True(t, lsn <= recordStart || lsn >= recordEnd, "a checkpoint at %s", lsn)
}

func TestNoCheckpointFallsInsideALoneMessage(t *testing.T) {
	r := newRecorder(t)
	decoder := NewDecoder(Start{LSN: recordStart}, r, r)
	steps := stepping{decoder, func() { requireOutsideTheRecord(t, decoder.Through()) }}
	require.NoError(t, enclosing{steps}.Decode(t.Context(), loneMessage))
	require.EqualValues(t, recordEnd, decoder.Through())
}

func TestNoFrameEndsInsideALoneMessage(t *testing.T) {
	packer := NewPacker(checkpoint.Mark{Through: recordStart}, 0)
	var last checkpoint.Mark
	steps := stepping{packer, func() {
		if frame, _ := packer.take(nil, time.Hour); frame != nil {
			last = frame.After
			requireOutsideTheRecord(t, last.Through)
		}
	}}
	require.NoError(t, enclosing{steps}.Decode(t.Context(), loneMessage))
	require.Equal(t, checkpoint.Mark{Through: recordEnd}, last)
}
