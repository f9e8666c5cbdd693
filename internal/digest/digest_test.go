package digest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/schema"
)

func sum(t *testing.T, rows ...[][]byte) Sum {
	var buckets Buckets
	hasher := NewHasher(&schema.Shape{Columns: make([]schema.Column, 2)})
	for _, values := range rows {
		row, err := hasher.Hash(schema.AppendTuple(nil, values))
		require.NoError(t, err)
		buckets.Add(row)
	}
	return buckets.Total()
}

func TestWhatADigestTellsApart(t *testing.T) {
	a, b := [][]byte{[]byte("a"), nil}, [][]byte{[]byte("b"), nil}
	require.Equal(t, sum(t, a, b), sum(t, b, a))
	require.NotEqual(t, sum(t, a, a), sum(t, b, b), "twins do not cancel")
	require.NotEqual(t, sum(t, a), sum(t, [][]byte{[]byte("a"), {}}), "NULL is not ''")
	require.NotEqual(t, sum(t, [][]byte{[]byte("ab"), {}}), sum(t, [][]byte{[]byte("a"), []byte("b")}))
}
