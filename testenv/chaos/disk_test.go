package chaos

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pgsilt/pgsilt/testenv"
)

// disk is a folder that can run out of space: a file system of its own, if the test may mount one.
type disk struct {
	t       *testing.T
	dir     string
	mounted bool
}

const roomy = "size=4g"

func newDisk(t *testing.T, dir string) *disk {
	require.NoError(t, os.MkdirAll(dir, 0o700))
	d := &disk{t, dir, syscall.Mount("tmpfs", dir, "tmpfs", 0, roomy+",mode=700") == nil}
	if d.mounted {
		t.Cleanup(func() { require.NoError(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	} else {
		t.Logf("%s cannot be mounted, so a limit on the size of files stands in for a full disk", dir)
	}
	return d
}

// fill makes the writes of some processes fail, until free is called.
func (d *disk) fill(pids []int) (free func()) {
	if !d.mounted {
		limit := func(bytes uint64) {
			for _, pid := range pids {
				_ = unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil) // it may have exited
			}
		}
		limit(1)
		return func() { limit(unix.RLIM_INFINITY) }
	}
	resize := func(size string) error { return syscall.Mount("tmpfs", d.dir, "tmpfs", syscall.MS_REMOUNT, size) }
	testenv.Eventually(d.t, "the disk to shrink to what it holds", func() bool {
		var space syscall.Statfs_t
		require.NoError(d.t, syscall.Statfs(d.dir, &space))
		return resize(fmt.Sprint("nr_blocks=", max(space.Blocks-space.Bfree, 1))) == nil
	})
	return func() { require.NoError(d.t, resize(roomy)) }
}
