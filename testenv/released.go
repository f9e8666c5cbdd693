package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/stretchr/testify/require"
)

// format1Commit is the release whose archives, control schemas, relay streams and backups are format 1.
const format1Commit = "c30f220"

// format1Binary builds it from the repository's history, once for each machine.
var format1Binary = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, "pgsilt", "release-"+format1Commit, "pgsilt")
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	const script = `mkdir "$2"; git -C "$(git rev-parse --show-toplevel)" archive -o "$2.tar" "$1"; cd "$2"; tar -xf "$2.tar"
		go build -buildvcs=false -o "$3.$$" ./cmd/pgsilt; mv "$3.$$" "$3"`
	output, err := exec.Command("sh", "-ec", script, "sh", format1Commit, filepath.Join(scratch, format1Commit), path).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("building commit %s, which takes a clone with its history: %w\n%s", format1Commit, err, output)
	}
	return path, nil
})

// Format1 is the same pipeline, run by the release that wrote format 1.
func (e *Env) Format1() *Env {
	e.t.Helper()
	released := *e
	var err error
	released.program, err = format1Binary()
	require.NoError(e.t, err)
	return &released
}
