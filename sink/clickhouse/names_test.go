package clickhouse

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/schema"
)

func TestOnlyTheViewNamesThatDoNotFitAreShortened(t *testing.T) {
	for usual, name := range viewNames("archive", schema.Name{Schema: strings.Repeat("s", 63), Table: strings.Repeat("t", 63)}) {
		require.Equal(t, usual, name)
	}
	long := strings.Repeat("表", 21)
	names := viewNames("archive", schema.Name{Schema: "sales", Table: long})
	require.Equal(t, "sales."+long, names["sales."+long])
	require.Regexp(t, `^sales__表+_[0-9a-f]{8}__net_changes$`, names["sales__"+long+"__net_changes"])
}

func TestShortenedViewNamesStayApart(t *testing.T) {
	seen := map[string]bool{}
	for _, last := range []string{"一", "二"} {
		for _, name := range viewNames("archive", schema.Name{Schema: strings.Repeat("売", 21), Table: strings.Repeat("表", 20) + last}) {
			require.False(t, seen[name], name)
			seen[name] = true
		}
	}
	require.Len(t, seen, 14)
}
