package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// folder is a path on this machine. Only its owner can read what is put there.
type folder string

func (f folder) put(_ context.Context, name string, content io.Reader) error {
	path := filepath.Join(string(f), name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".unfinished-"+filepath.Base(path)+"-")
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err == nil {
		err = file.Sync()
	}
	err = errors.Join(err, file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	for dir := filepath.Dir(path); ; dir = filepath.Dir(dir) {
		if err := syncFolder(dir); err != nil || dir == string(f) {
			return err
		}
	}
}

// probe looks at the nearest folder that exists, as put makes the rest.
func (f folder) probe(_ context.Context, mayWrite bool) error {
	dir := string(f)
	info, err := os.Stat(dir)
	for (errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)) && dir != filepath.Dir(dir) {
		if _, dangling := os.Lstat(dir); dangling == nil {
			return fmt.Errorf("%s is a link to nothing", dir)
		}
		dir = filepath.Dir(dir)
		info, err = os.Stat(dir)
	}
	switch {
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s is a file, not a folder", dir)
	case !mayWrite:
		const writeAndSearch = 0o3
		return syscall.Access(dir, writeAndSearch)
	}
	file, err := os.CreateTemp(dir, probePrefix)
	if err != nil {
		return err
	}
	_, err = file.WriteString(probePrefix) // a full disk can still make an empty file
	return errors.Join(err, file.Close(), os.Remove(file.Name()))
}

func syncFolder(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func (f folder) open(_ context.Context, name string) (io.ReadCloser, error) {
	return os.Open(filepath.Join(string(f), name))
}

func (f folder) remove(_ context.Context, name string) error {
	if err := os.Remove(filepath.Join(string(f), name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (f folder) list(_ context.Context, within string) (names []string, err error) {
	entries, err := os.ReadDir(filepath.Join(string(f), within))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}
