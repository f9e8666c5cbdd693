package testenv

import (
	"encoding/json"

	"github.com/stretchr/testify/require"
)

// Report is JSON for a command that may or may not find something, and so exits with 0 or 3.
func Report[R any](e *Env, args ...string) (report R) {
	e.t.Helper()
	result := e.Start(append(args, "--json")...).Wait()
	require.Contains(e.t, []int{0, 3}, result.Code, result.Text())
	require.NoError(e.t, json.Unmarshal([]byte(result.Stdout), &report))
	return report
}
