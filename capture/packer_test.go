package capture

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/checkpoint"
)

// pack returns a frame for each message that a packer takes, going on from a mark.
func pack(t *testing.T, from checkpoint.Mark, messages []byte) (frames []*Frame, err error) {
	p := NewPacker(from, 0)
	for message := range bytes.SplitSeq(messages, []byte("|")) {
		if err := p.Decode(t.Context(), message); err != nil {
			return frames, err
		}
		if frame, _ := p.take(nil, time.Hour); len(frame.Data) > 0 {
			frames = append(frames, frame)
		}
	}
	return frames, nil
}

func unpack(t *testing.T, frames []*Frame) ([]string, error) {
	r := newRecorder(t)
	u := Unpacker{Consumer: NewDecoder(Start{}, r, r)}
	for _, frame := range frames {
		if err := u.Unpack(t.Context(), frame); err != nil {
			return nil, err
		}
	}
	return r.events, nil
}

func TestAPackerGoesOnFromAnyMessage(t *testing.T) {
	want, err := decode(t, Start{}, []byte(transaction))
	require.NoError(t, err)
	all, err := pack(t, checkpoint.Mark{}, []byte(transaction))
	require.NoError(t, err)
	for stored := 1; stored <= len(all); stored++ {
		rest, err := pack(t, all[stored-1].After, []byte(transaction))
		require.NoError(t, err)
		got, err := unpack(t, append(all[:stored:stored], rest...))
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestATransactionThatComesOtherwiseIsAGap(t *testing.T) {
	all, err := pack(t, checkpoint.Mark{}, []byte(transaction))
	require.NoError(t, err)
	_, err = pack(t, all[2].After, bytes.Replace([]byte(transaction), []byte("\x01x"), []byte("\x01y"), 1))
	require.ErrorIs(t, err, errOtherwise)
}

func FuzzFrames(f *testing.F) {
	f.Add([]byte(transaction))
	f.Fuzz(func(t *testing.T, data []byte) {
		frames, _ := pack(t, checkpoint.Mark{}, data) // what it took before an error must still be readable
		for _, frames := range [][]*Frame{frames, {{Data: data}}} {
			if _, err := unpack(t, frames); err != nil {
				require.Regexp(t, "malformed|pgsilt.removals", err.Error())
			}
		}
	})
}
