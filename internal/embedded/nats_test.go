package embedded

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheRelaySyncsBeforeItAcknowledges(t *testing.T) {
	n := NewNATS(t.TempDir())
	defer n.Stop()
	url, err := n.URL(t.Context())
	require.NoError(t, err)
	require.Contains(t, url, "@127.0.0.1:")
	require.True(t, n.server.JetStreamConfig().SyncAlways)
}
