package schema

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzTuple(f *testing.F) {
	f.Add([]byte("\x00\x03\x00\x00\x00\x01a\xff\xff\xff\xff\x00\x00\x00\x00"))
	f.Add([]byte("\x00\x03\x7f\xff\xff\xff"))
	shape := &Shape{Key: []int{2, 0}}
	f.Fuzz(func(t *testing.T, tuple []byte) {
		values, key := make([][]byte, 3), make([][]byte, 3)
		_ = shape.SplitKey(tuple, key) // it must not panic
		if SplitTuple(tuple, values) != nil {
			return
		}
		require.Equal(t, tuple, AppendTuple(nil, values))
		require.NoError(t, shape.SplitKey(shape.AppendKey(nil, values), key))
		require.Equal(t, [][]byte{values[0], nil, values[2]}, key)
	})
}
