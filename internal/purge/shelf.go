package purge

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// Shelf is a place that keeps an archive's legal records: the archive itself, the source, or the side of a backup.
//
// A record never changes, and a release only replaces its hold. So shelves can be merged in any order, any number of times.
type Shelf interface {
	fmt.Stringer
	Names(ctx context.Context) ([]string, error)
	Read(ctx context.Context, name string) ([]byte, error)
	// Write returns once the record is durable.
	Write(ctx context.Context, name string, record []byte) error
	Remove(ctx context.Context, name string) error
}

type nameSet map[string]bool

func namesOn(ctx context.Context, shelf Shelf) (nameSet, error) {
	names, err := shelf.Names(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing the holds and erasures in %s: %w", shelf, err)
	}
	set := nameSet{}
	for _, name := range names {
		set[name] = true
	}
	return set, nil
}

func (s nameSet) sorted() []string { return slices.Sorted(maps.Keys(s)) }

// errDamaged is about a record that is there and cannot be decoded.
var errDamaged = problem.New("it is damaged",
	"get a sound copy of it, or restore without --offline if PostgreSQL has it; without it, its hold or erasure must be made again")

func readRecord(ctx context.Context, shelf Shelf, name string) (record legalRecord, stored []byte, err error) {
	stored, err = shelf.Read(ctx, name)
	if err == nil {
		if record, err = decodeRecord(stored); err != nil {
			err = errDamaged
		}
	}
	if err != nil {
		return record, nil, fmt.Errorf("reading the record %s in %s: %w", name, shelf, err)
	}
	return record, stored, nil
}

func writeRecord(ctx context.Context, shelf Shelf, name string, record legalRecord) error {
	stored, err := record.encode()
	if err != nil {
		return err
	}
	return shelf.Write(ctx, name, stored)
}

// Lacking names the records of one shelf that another should have and does not.
func Lacking(ctx context.Context, from, to Shelf) ([]string, error) {
	lacking, _, err := compare(ctx, from, to)
	return lacking, err
}

func compare(ctx context.Context, from, to Shelf) (lacking []string, kept nameSet, err error) {
	offered, err := namesOn(ctx, from)
	if err != nil || len(offered) == 0 {
		return nil, nil, err
	}
	if kept, err = namesOn(ctx, to); err != nil {
		return nil, nil, err
	}
	needless := func(name string) bool { return kept[name] || kept[releaseOf(name)] || offered[releaseOf(name)] }
	return slices.DeleteFunc(offered.sorted(), needless), kept, nil
}

// Copy gives one shelf the records of another that it lacks. It then removes the holds that have been released,
// as their conditions may name what is to be erased next.
func Copy(ctx context.Context, from, to Shelf) error {
	lacking, kept, err := compare(ctx, from, to)
	if err != nil {
		return err
	}
	for _, name := range lacking {
		_, stored, err := readRecord(ctx, from, name)
		if err != nil {
			return err
		}
		if err := to.Write(ctx, name, stored); err != nil {
			return fmt.Errorf("writing the record %s to %s: %w", name, to, err)
		}
		kept[name] = true
	}
	return removeReleased(ctx, to, kept)
}

func removeReleased(ctx context.Context, shelf Shelf, names nameSet) error {
	for name := range names {
		if !names[releaseOf(name)] {
			continue
		}
		if err := shelf.Remove(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// Damaged names the records on a shelf that cannot be decoded.
func Damaged(ctx context.Context, shelf Shelf) (damaged []string, err error) {
	names, err := namesOn(ctx, shelf)
	if err != nil {
		return nil, err
	}
	for _, name := range names.sorted() {
		_, _, err := readRecord(ctx, shelf, name)
		if errors.Is(err, errDamaged) {
			damaged = append(damaged, name)
		} else if err != nil {
			return nil, err
		}
	}
	return damaged, nil
}
