package embedded

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/ebitengine/purego"
	"github.com/gofrs/flock"
)

// engineArg is the first argument of a process that is to be the engine.
const engineArg = "__clickhouse"

// Main turns the process into the engine if Start launched it, and returns at
// once otherwise. Every program that calls Start calls Main first.
func Main() {
	if len(os.Args) != 4 || os.Args[1] != engineArg {
		return
	}
	fmt.Fprintln(os.Stderr, serve(os.Args[2], os.Args[3]))
	os.Exit(1)
}

// serve returns only if the engine fails.
func serve(dir, library string) error {
	alive := flock.New(filepath.Join(dir, engineLock))
	if err := alive.Lock(); err != nil {
		return err
	}
	defer alive.Close()
	go exitWhenUnused(dir)

	access, err := loadAccess(dir)
	if err != nil {
		return err
	}
	handle, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_GLOBAL)
	if err != nil {
		return err
	}
	signal.Ignore(syscall.SIGXFSZ) // so that a limit on the size of files acts as a full disk does
	if err := checkWrites(library, handle, "chdb_query_cmdline"); err != nil {
		return err
	}
	var (
		run     func(argc int32, argv **byte) uintptr
		errorOf func(result uintptr) string
	)
	purego.RegisterLibFunc(&run, handle, "chdb_query_cmdline")
	purego.RegisterLibFunc(&errorOf, handle, "chdb_result_error")

	home := filepath.Join(dir, engineFolder)
	confining, err := confine(home)
	if err != nil {
		return err
	}
	var argv []*byte
	for _, arg := range []string{
		"clickhouse",
		"--interactive",
		"--logger.console",
		"--log-level=fatal",
		"--path=" + filepath.Join(home, "data"),
		"--config-file=" + filepath.Join(home, "config.xml"),
		"--listen_host=127.0.0.1",
		fmt.Sprint("--tcp_port=", access.NativePort),
		fmt.Sprint("--http_port=", access.HTTPPort),
		"--query=" + confining + "; SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP; " +
			"SELECT sum(sleepEachRow(3)) FROM system.numbers SETTINGS max_block_size = 1",
	} {
		argv = append(argv, &append([]byte(arg), 0)[0])
	}
	result := run(int32(len(argv)), &argv[0])
	runtime.KeepAlive(argv)
	return errors.New(errorOf(result))
}

// exitWhenUnused ends the engine when its last user is gone, however that user
// ended. It needs no orderly shutdown: whatever was acknowledged is on disk.
func exitWhenUnused(dir string) {
	unused := flock.New(filepath.Join(dir, usersLock))
	if err := unused.Lock(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}
