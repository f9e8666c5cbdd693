package schema

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNearest(t *testing.T) {
	table := &Table{Layouts: []*Layout{{ID: 1, Key: []ColumnID{1}}}}
	segment := &Segment{Layout: 1, Attrs: []Attr{{Num: 1, ID: 1, Type: 23}, {Num: 3, ID: 2, Type: 25}, {Num: 4, ID: 3, Type: 25}}}
	for signature, want := range map[Signature]struct {
		then  Signature
		added int
	}{
		"1;1:23,3:25,4:25,5:23,7:25": {"1;1:23,3:25,4:25", 2},
		"1;1:23,4:25":                {"1;1:23,4:25", 0},
		"1;1:23,3:25,5:23":           {"1;1:23,3:25", 1},
		"1;1:20,4:25,5:23":           {"1;1:23,3:25,4:25", 0}, // retyped
		"1;1:23,2:25,3:25":           {"1;1:23,3:25,4:25", 0}, // a column that the archive has lost sight of
		"1,5;1:23,3:25,4:25,5:23":    {"1;1:23,3:25,4:25", 0}, // another key
		"":                           {"1;1:23,3:25,4:25", 0},
	} {
		then, added := table.Nearest(segment, signature)
		require.Equal(t, want.then, table.Signature(then), signature)
		require.Equal(t, want.added, added, signature)
	}
}
