package digest

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/zeebo/xxh3"

	"github.com/pgsilt/pgsilt/internal/schema"
)

func sum(rows ...[][]byte) (total Sum) {
	for _, values := range rows {
		total.Add(Of(xxh3.Hash128(schema.AppendTuple(nil, values))))
	}
	return total
}

func TestWhatADigestTellsApart(t *testing.T) {
	a, b := [][]byte{[]byte("a"), nil}, [][]byte{[]byte("b"), nil}
	require.Equal(t, sum(a, b), sum(b, a))
	require.NotEqual(t, sum(a, a), sum(b, b), "twins do not cancel")
	require.NotEqual(t, sum(a), sum([][]byte{[]byte("a"), {}}), "NULL is not ''")
	require.NotEqual(t, sum([][]byte{[]byte("ab"), {}}), sum([][]byte{[]byte("a"), []byte("b")}))
}
