//go:build leaks

package main

import (
	"fmt"
	"os"

	"go.uber.org/goleak"
)

// A build with this tag, which the tests make along with the race detector, reports the goroutines that outlive a command.
func init() {
	beforeExit = func() {
		err := goleak.Find(
			goleak.IgnoreAnyFunction("os/signal.NotifyContext.func1"),
			goleak.IgnoreAnyFunction("os/exec.(*Cmd).Wait"), // for the embedded engine, which other commands may go on using
		)
		if err != nil {
			fmt.Fprintln(os.Stderr, "LEAKED:", err)
		}
	}
}
