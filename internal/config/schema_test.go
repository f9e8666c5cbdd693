package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type schemaNode struct {
	Ref        string                 `json:"$ref"`
	Properties map[string]*schemaNode `json:"properties"`
	Items      *schemaNode            `json:"items"`
	Defs       map[string]*schemaNode `json:"$defs"`
}

// The parser lists a block's keys when it meets a list in that block's place.
func TestTheSchemaHasTheParsersKeys(t *testing.T) {
	var root schemaNode
	require.NoError(t, json.Unmarshal([]byte(Schema), &root))
	seen := map[*schemaNode]bool{}
	var walk func(n *schemaNode, document string)
	walk = func(n *schemaNode, document string) {
		if n.Ref != "" {
			n = root.Defs[path.Base(n.Ref)]
		}
		if n.Items != nil {
			walk(n.Items, fmt.Sprintf(document, "[%s]"))
		}
		if n.Properties == nil || seen[n] {
			return
		}
		seen[n] = true
		_, err := Parse("pgsilt.yaml", fmt.Appendf(nil, document, "[]"))
		require.Error(t, err)
		require.Contains(t, err.Error()+"\n", "its keys are "+strings.Join(slices.Sorted(maps.Keys(n.Properties)), ", ")+"\n", document)
		for key, inner := range n.Properties {
			walk(inner, fmt.Sprintf(document, "{"+key+": %s}"))
		}
	}
	walk(&root, "%s")
	require.Len(t, seen, 14)
}
