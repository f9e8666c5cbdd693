// Package backup copies the whole archive to a store, a little more each time, and back into an empty one.
//
// Rows are only appended, so an increment is what counts at this checkpoint and
// did not at the last. The manifest is replaced last, which commits it.
package backup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/progress"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/internal/store"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Result is what a backup or a restore did.
type Result struct {
	Place string    `json:"place"`
	LSN   string    `json:"lsn"`
	Made  time.Time `json:"made"`
	// Files, Rows and Bytes are what was moved this time.
	Files int    `json:"files"`
	Rows  uint64 `json:"rows"`
	Bytes int64  `json:"bytes"`
	// Mended says what a backup found damaged, and wrote again.
	Mended []string `json:"mended,omitempty"`
}

func (r *Result) add(p Piece) { r.Files, r.Rows, r.Bytes = r.Files+1, r.Rows+p.Rows, r.Bytes+p.Bytes }

// Job is a backup, a restore or a check of one.
type Job struct {
	Archive  *clickhouse.Archive
	Store    *store.Store
	Progress *progress.Display

	result Result
	// sound has the files that this job has read back.
	sound map[store.File]bool
}

// Run brings the backup up to a state. It reads back every file that it keeps or writes, and writes damaged ones again.
// With full it writes everything again. No purge may be under way.
func (j *Job) Run(ctx context.Context, state *clickhouse.State, full bool) (*Result, error) {
	old, err := j.previous(ctx, state)
	if err != nil {
		return nil, err
	}
	purges, err := j.Archive.Purges(ctx)
	if err != nil {
		return nil, err
	}
	tables, err := j.Archive.Storage(ctx, state.Catalog)
	if err != nil {
		return nil, err
	}
	m := &Manifest{Format: Format, Made: time.Now().UTC(), Checkpoint: state.Clone(), Catalog: state.Catalog, Counts: map[string]uint64{}}
	for _, p := range purges {
		m.Purges = append(m.Purges, p.ID)
	}
	if old != nil && !full {
		m.Rounds = old.Rounds
	}
	m.Rounds = append(m.Rounds, Round{state.Durable, state.Void})
	for _, s := range tables {
		if old != nil && !s.Whole {
			if err := j.carry(ctx, old, m, s, purges); err != nil {
				return nil, err
			}
		}
		rows, err := j.write(ctx, m, s, len(m.Rounds)-1)
		if err != nil {
			return nil, err
		}
		m.Counts[s.Name] += rows
	}
	if err := m.save(ctx, j.Store); err != nil {
		return nil, err
	}
	return j.finished(m), j.sweep(ctx, m)
}

// previous returns the backup to build on, or nil. One whose manifest is damaged is made anew, if all its files are this archive's.
func (j *Job) previous(ctx context.Context, state *clickhouse.State) (*Manifest, error) {
	old, damage := Of(ctx, j.Store, state)
	if !store.IsDamage(damage) {
		return old, damage
	}
	names, err := j.Store.List(ctx)
	if err != nil {
		return nil, err
	}
	pieces := slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, pieceExtension) })
	foreign := func(name string) bool { return !strings.HasSuffix(name, suffixOf(state.Catalog)) }
	if len(pieces) == 0 || slices.ContainsFunc(pieces, foreign) {
		return nil, problem.New(manifestName+" in "+j.Store.String()+" cannot be read, and may not be this archive's", "name another place")
	}
	j.noteDamage(damage)
	return nil, nil
}

func (j *Job) noteDamage(damage error) {
	cause := CauseOf(damage)
	slog.Warn("the backup is damaged, and is written again from the archive", "cause", cause)
	j.result.Mended = append(j.result.Mended, cause)
}

const pieceExtension = ".native.zst"

// suffixOf ends the names of an archive's pieces, and of nothing else.
func suffixOf(c *schema.Catalog) string {
	return fmt.Sprintf("-%.8s%s", strings.ToLower(c.Archive), pieceExtension)
}

// sweep deletes the pieces that were replaced, and those of backups that were cut short. They may have erased rows.
func (j *Job) sweep(ctx context.Context, m *Manifest) error {
	wanted := map[string]bool{}
	for _, piece := range m.Pieces {
		wanted[piece.Name] = true
	}
	names, err := j.Store.List(ctx)
	for _, name := range names {
		if err == nil && !wanted[name] && strings.Contains(name, suffixOf(m.Catalog)) {
			err = j.Store.Remove(ctx, name)
		}
	}
	return err
}

func (j *Job) finished(m *Manifest) *Result {
	j.result.Place, j.result.LSN, j.result.Made = j.Store.String(), m.Checkpoint.Durable.LSN().String(), m.Made
	return &j.result
}

// carry takes over a table's old pieces, and writes again those that are damaged or have rows which were erased since.
func (j *Job) carry(ctx context.Context, old, m *Manifest, s clickhouse.Stored, purges []clickhouse.Purge) error {
	purges = slices.DeleteFunc(slices.Clone(purges), func(p clickhouse.Purge) bool { return p.Table != s.Table || slices.Contains(old.Purges, p.ID) })
	count, err := j.Archive.Extent(ctx, s, clickhouse.Increment{To: old.Cut()})
	switch {
	case err != nil:
		return err
	case count < old.Counts[s.Name] && len(purges) == 0:
		return problem.New(fmt.Sprintf("the archive has lost %s of %s that the backup in %s has", problem.Count(old.Counts[s.Name]-count, "row"), s.Name, j.Store),
			"restore that backup; or keep it, and back up to another place")
	case len(m.Rounds) == 1:
		return nil
	}
	sound, allSound, err := j.soundPieces(ctx, old, s)
	if err != nil {
		return err
	}
	// Old history may stay in the backup, as long as the changes that superseded it are there too.
	same := allSound && count <= old.Counts[s.Name] && !slices.ContainsFunc(purges, func(p clickhouse.Purge) bool {
		return p.Kind != clickhouse.Clearing || p.Last.Point().Compare(old.Checkpoint.Durable.End()) >= 0
	})
	voided, err := j.Archive.Extent(ctx, s, clickhouse.Increment{From: m.Cut(), To: old.Cut()}) // a pair-off can be taken back
	if err != nil {
		return err
	}
	m.Counts[s.Name] = count - voided
	for round := range old.Rounds {
		piece := sound[round]
		rows := piece.Rows
		if !same {
			rows, err = j.Archive.Extent(ctx, s, m.increment(round))
		}
		if err == nil && rows != piece.Rows {
			_, err = j.write(ctx, m, s, round)
		} else if rows > 0 {
			m.Pieces = append(m.Pieces, piece)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// soundPieces reads back a table's pieces, and returns by round those that are as they were written.
func (j *Job) soundPieces(ctx context.Context, old *Manifest, s clickhouse.Stored) (sound map[int]Piece, all bool, err error) {
	sound, all = map[int]Piece{}, true
	for _, piece := range old.Pieces {
		if piece.Of.Name != s.Name {
			continue
		}
		err := j.readBack(ctx, piece)
		switch {
		case err == nil:
			sound[piece.Round] = piece
		case store.IsDamage(err):
			j.noteDamage(err)
			all = false
		default:
			return nil, false, err
		}
	}
	return sound, all, nil
}

func (j *Job) write(ctx context.Context, m *Manifest, s clickhouse.Stored, round int) (uint64, error) {
	count, err := j.Archive.Extent(ctx, s, m.increment(round))
	if count == 0 {
		return 0, err
	}
	task := j.Progress.Start("backing up "+s.Name, progress.Rows, int64(count))
	defer task.Done()
	piece := Piece{Of: s, Round: round}
	name := fmt.Sprintf("%s-%d-%s%s", s.Name, round, strings.ToLower(rand.Text()[:8]), suffixOf(m.Catalog))
	piece.File, err = j.Store.Put(ctx, name, func(w io.Writer) error {
		packed, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest))
		if err != nil {
			return err
		}
		piece.Rows, err = j.Archive.Dump(ctx, s, m.increment(round), packed)
		return errors.Join(err, packed.Close())
	})
	if err != nil {
		return 0, err
	}
	task.Add(int64(piece.Rows))
	m.Pieces = append(m.Pieces, piece)
	j.result.add(piece)
	return piece.Rows, j.readBack(ctx, piece)
}
