// Package store keeps files in a folder or in S3, each whole or not at all.
package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// place is where the bytes go.
type place interface {
	// put returns once the file is durable. After an error there is none, or the one from before.
	put(ctx context.Context, name string, content io.Reader) error
	// open fails with fs.ErrNotExist if there is none.
	open(ctx context.Context, name string) (io.ReadCloser, error)
	remove(ctx context.Context, name string) error
	// list names the files in a folder, those that were left unfinished too.
	list(ctx context.Context, within string) ([]string, error)
	// probe fails if put would. Unless it may write, it finds out what it can without doing so.
	probe(ctx context.Context, mayWrite bool) error
}

// probePrefix begins the name of the file that Probe writes and removes.
const probePrefix = ".pgsilt-probe-"

// Store is a folder, or a prefix in a bucket.
type Store struct {
	place place
	// address has no secrets. within is the path below it.
	address, within string
	// options is the query of an address in S3, which has none either.
	options string
}

// Open reads an address. It touches nothing yet.
func Open(address string) (*Store, error) {
	switch scheme, _, remote := strings.Cut(address, "://"); {
	case !remote:
		path, err := filepath.Abs(address)
		return &Store{place: folder(path), address: path}, err
	case strings.EqualFold(scheme, "s3"):
		return openBucket(address)
	}
	return nil, problem.Usage("files can go only to a folder or to S3", "write a path, or s3://bucket/prefix")
}

func (s *Store) String() string { return strings.TrimSuffix(s.address+"/"+s.within, "/") }

// Address is what Open takes to reach the store again, from any folder.
func (s *Store) Address() string { return strings.TrimSuffix(s.address+"?"+s.options, "?") }

// Probe fails if files cannot be written there. With mayWrite it tries, and leaves nothing behind.
func (s *Store) Probe(ctx context.Context, mayWrite bool) error {
	if err := s.place.probe(ctx, mayWrite); err != nil {
		return fmt.Errorf("%s cannot be written: %w", s, err)
	}
	return nil
}

// Within is a folder in the store.
func (s *Store) Within(names ...string) *Store {
	inner := *s
	for _, name := range names {
		inner.within += Name(name) + "/"
	}
	return &inner
}

var unsafe = regexp.MustCompile(`[^\pL\pN_.-]|^\.`)

// Name makes text fit to name a file.
func Name(text string) string {
	return unsafe.ReplaceAllStringFunc(text, func(c string) string { return fmt.Sprintf("+%X", c) })
}

// File describes one that was written.
type File struct {
	Name   string `json:"name"`
	Bytes  int64  `json:"bytes"`
	SHA256 string `json:"sha256"`
}

type summing struct {
	hash.Hash
	bytes int64
}

func (s *summing) Write(p []byte) (int, error) {
	s.bytes += int64(len(p))
	return s.Hash.Write(p)
}

func (s *summing) file(name string) File { return File{name, s.bytes, hex.EncodeToString(s.Sum(nil))} }

// Put stores what write writes.
func (s *Store) Put(ctx context.Context, name string, write func(io.Writer) error) (File, error) {
	reader, writer := io.Pipe()
	sum := &summing{Hash: sha256.New()}
	var writing errgroup.Group
	writing.Go(func() error {
		err := write(io.MultiWriter(sum, writer))
		_ = writer.CloseWithError(err) // it cannot fail
		return err
	})
	err := s.place.put(ctx, s.within+name, reader)
	_ = reader.Close() // nor can this, which frees the other side
	if failure := writing.Wait(); failure != nil && (err == nil || errors.Is(err, failure)) {
		return File{}, failure
	}
	if err != nil {
		return File{}, fmt.Errorf("writing %s to %s: %w", name, s, err)
	}
	return sum.file(name), nil
}

// DamageError means that a file is missing, or is not as it was written.
type DamageError struct{ *problem.Problem }

func (e *DamageError) Unwrap() error { return e.Problem }

// Damage returns the error for a file that is not as it was written.
func (s *Store) Damage(name, how string) error {
	return &DamageError{problem.New(fmt.Sprintf("%s in %s is damaged: %s", name, s, how), "get a sound copy of it")}
}

// IsDamage reports whether err is a DamageError, as opposed to a failure to read.
func IsDamage(err error) bool {
	_, is := errors.AsType[*DamageError](err)
	return is
}

// Get passes a file to read, and then fails unless it was as it was written.
func (s *Store) Get(ctx context.Context, file File, read func(io.Reader) error) error {
	if !filepath.IsLocal(file.Name) {
		return fmt.Errorf("%q is not in %s", file.Name, s)
	}
	content, err := s.place.open(ctx, s.within+file.Name)
	if errors.Is(err, fs.ErrNotExist) {
		return s.Damage(file.Name, "it is missing")
	}
	if err != nil {
		return fmt.Errorf("reading %s in %s: %w", file.Name, s, err)
	}
	defer content.Close()
	sum := &summing{Hash: sha256.New()}
	err = read(io.TeeReader(content, sum))
	if _, rest := io.Copy(sum, content); errors.Is(rest, syscall.EIO) || errors.Is(rest, syscall.EISDIR) {
		return s.Damage(file.Name, rest.Error())
	} else if rest != nil {
		return cmp.Or(err, fmt.Errorf("reading %s in %s: %w", file.Name, s, rest))
	}
	if sum.file(file.Name) != file {
		return s.Damage(file.Name, "its SHA-256 is not the manifest's")
	}
	return err
}

// Read returns all of a small file. It fails with fs.ErrNotExist if there is none.
func (s *Store) Read(ctx context.Context, name string) ([]byte, error) {
	content, err := s.place.open(ctx, s.within+name)
	if err != nil {
		return nil, fmt.Errorf("reading %s in %s: %w", name, s, err)
	}
	defer content.Close()
	return io.ReadAll(content)
}

// Write stores a small file.
func (s *Store) Write(ctx context.Context, name string, content []byte) error {
	_, err := s.Put(ctx, name, func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	})
	return err
}

// List names its files, those that were left unfinished too.
func (s *Store) List(ctx context.Context) ([]string, error) {
	names, err := s.place.list(ctx, s.within)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	return names, err
}

// Remove deletes a file, if it is there.
func (s *Store) Remove(ctx context.Context, name string) error {
	if !filepath.IsLocal(name) {
		return nil
	}
	return s.place.remove(ctx, s.within+name)
}

// Save stores a manifest.
func Save[T any](ctx context.Context, s *Store, name string, manifest *T) error {
	_, err := s.Put(ctx, name, func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", " ")
		return encoder.Encode(manifest)
	})
	return err
}

// Load returns a manifest, or nil if there is none.
func Load[T any](ctx context.Context, s *Store, name string) (manifest *T, err error) {
	content, err := s.place.open(ctx, s.within+name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		defer content.Close()
		err = json.NewDecoder(content).Decode(&manifest)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s in %s: %w", name, s, err)
	}
	return manifest, nil
}
