package embedded

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// The engine is built for a single user, and lets any query name a file: in the function file(), and in
// settings such as format_template_row and format_schema. Grants do not cover those, and a subquery's
// SETTINGS escape a profile's constraints. But each of them first resolves the working folder, and fails
// if there is none, while the storage goes by absolute paths. The engine needs that folder to start, so
// it is removed after the start and before anyone can connect. This asks nothing of the kernel.

const (
	workingFolder = "empty"
	// gate is a named pipe, on which the engine waits for its working folder to go.
	gate = "gate"
)

// confine enters a new working folder in home. It returns a statement for the engine, which ends once that folder is gone.
func confine(home string) (string, error) {
	working := filepath.Join(home, workingFolder)
	if err := os.RemoveAll(working); err != nil {
		return "", err
	}
	if err := os.Mkdir(working, 0o700); err != nil {
		return "", err
	}
	if err := os.Chdir(working); err != nil {
		return "", err
	}
	if err := syscall.Mkfifo(gate, 0o600); err != nil {
		return "", fmt.Errorf("data_dir must be on a file system that has named pipes: %w", err)
	}
	go func() {
		if err := removeWhenWaiting(working); err != nil {
			fmt.Fprintln(os.Stderr, "cannot keep the engine's queries away from files:", err)
			os.Exit(1)
		}
	}()
	return "SELECT file('" + gate + "')", nil
}

// removeWhenWaiting lets the engine through the gate only if the folder is gone.
func removeWhenWaiting(working string) error {
	pipe, err := os.OpenFile(gate, os.O_WRONLY, 0) // returns when the engine has opened its end
	if err != nil {
		return err
	}
	if err := errors.Join(os.Remove(gate), os.Remove(working)); err != nil {
		return err
	}
	return pipe.Close()
}
