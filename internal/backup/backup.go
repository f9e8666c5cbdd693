// Package backup copies the whole archive to a store, a little more each time, and back into an empty one.
//
// Rows are only appended, so an increment is what counts at this checkpoint and
// did not at the last. The manifest is replaced last, which commits it.
package backup

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/progress"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/internal/store"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

const manifestName = "backup.json"

// Manifest describes a backup.
type Manifest struct {
	Format     int                   `json:"format"`
	Made       time.Time             `json:"made"`
	Checkpoint checkpoint.Checkpoint `json:"checkpoint"`
	Catalog    *schema.Catalog       `json:"catalog"`
	// Rounds has the cut of each increment.
	Rounds []Round `json:"rounds"`
	Pieces []Piece `json:"pieces"`
	// Counts is how many rows each storage table had at the last round, and Purges lists those that had been made.
	Counts map[string]uint64 `json:"counts"`
	Purges []string          `json:"purges"`
}

// Round is how far an increment goes.
type Round struct {
	Bounds checkpoint.Bounds `json:"bounds"`
	Void   []checkpoint.LSN  `json:"void"`
}

// Piece is one storage table's share of a round.
type Piece struct {
	store.File
	Of    clickhouse.Stored `json:"of"`
	Round int               `json:"round"`
	Rows  uint64            `json:"rows"`
}

// Cut is what the backup holds.
func (m *Manifest) Cut() clickhouse.Cut { return clickhouse.Durable(&m.Checkpoint) }

func (m *Manifest) increment(round int) (i clickhouse.Increment) {
	if i.To = (clickhouse.Cut{Bounds: m.Rounds[round].Bounds, Void: m.Rounds[round].Void}); round > 0 {
		i.From = clickhouse.Cut{Bounds: m.Rounds[round-1].Bounds, Void: m.Rounds[round-1].Void}
	}
	return i
}

func load(ctx context.Context, s *store.Store) (*Manifest, error) {
	m, err := store.Load[Manifest](ctx, s, manifestName)
	switch {
	case m == nil:
	case m.Format > clickhouse.Format:
		return nil, problem.New(fmt.Sprintf("the backup in %s has format %d, and this pgsilt knows up to %d", s, m.Format, clickhouse.Format), "upgrade pgsilt")
	case m.Catalog == nil || len(m.Checkpoint.Durable) == 0 || len(m.Rounds) == 0:
		return nil, problem.New(manifestName+" in "+s.String()+" is not a backup's", "name another place")
	}
	return m, err
}

// Of returns the backup in a store, or nil if it has none. It refuses one that is not of this archive's past.
func Of(ctx context.Context, s *store.Store, state *clickhouse.State) (*Manifest, error) {
	m, err := load(ctx, s)
	if m == nil {
		return nil, err
	}
	then, now := m.Checkpoint.Durable, state.Durable
	if m.Catalog.Archive != state.Catalog.Archive {
		return nil, problem.New(s.String()+" has the backup of another archive", "give this one a place of its own")
	}
	if len(then) > len(now) || !slices.Equal(then, now.UpTo(then.End())) {
		return nil, problem.New("the backup in "+s.String()+" has rows that this archive lacks: the archive is an older copy", "keep that backup, and back up to another place")
	}
	return m, nil
}

// Result is what a backup or a restore did.
type Result struct {
	Place string    `json:"place"`
	LSN   string    `json:"lsn"`
	Made  time.Time `json:"made"`
	// Files, Rows and Bytes are what was moved this time.
	Files int    `json:"files"`
	Rows  uint64 `json:"rows"`
	Bytes int64  `json:"bytes"`
}

func (r *Result) add(p Piece) { r.Files, r.Rows, r.Bytes = r.Files+1, r.Rows+p.Rows, r.Bytes+p.Bytes }

// Job is a backup or a restore.
type Job struct {
	Archive  *clickhouse.Archive
	Store    *store.Store
	Progress *progress.Display

	result Result
}

// Run brings the backup up to a state. With full it writes everything again. No purge may be under way.
func (j *Job) Run(ctx context.Context, state *clickhouse.State, full bool) (*Result, error) {
	old, err := Of(ctx, j.Store, state)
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
	m := &Manifest{Format: clickhouse.Format, Made: time.Now().UTC(), Checkpoint: state.Clone(), Catalog: state.Catalog, Counts: map[string]uint64{}}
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
		if m.Counts[s.Name] += rows; err != nil {
			return nil, err
		}
	}
	if err := store.Save(ctx, j.Store, manifestName, m); err != nil {
		return nil, err
	}
	return j.finished(m), j.sweep(ctx, m)
}

// suffix ends the names of an archive's pieces, and of nothing else.
func (m *Manifest) suffix() string {
	return fmt.Sprintf("-%.8s.native.zst", strings.ToLower(m.Catalog.Archive))
}

// sweep deletes the pieces that were replaced, and those of backups that were cut short. They may have erased rows.
func (j *Job) sweep(ctx context.Context, m *Manifest) error {
	wanted := map[string]bool{}
	for _, piece := range m.Pieces {
		wanted[piece.Name] = true
	}
	names, err := j.Store.List(ctx)
	for _, name := range names {
		if err == nil && !wanted[name] && strings.Contains(name, m.suffix()) {
			err = j.Store.Remove(ctx, name)
		}
	}
	return err
}

func (j *Job) finished(m *Manifest) *Result {
	j.result.Place, j.result.LSN, j.result.Made = j.Store.String(), m.Checkpoint.Durable.LSN().String(), m.Made
	return &j.result
}

// carry takes over a table's old pieces, and writes again those that have rows which were erased since.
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
	// Old history may stay in the backup, as long as the changes that superseded it are there too.
	same := count <= old.Counts[s.Name] && !slices.ContainsFunc(purges, func(p clickhouse.Purge) bool {
		return p.Kind != clickhouse.Clearing || p.Last.Point().Compare(old.Checkpoint.Durable.End()) >= 0
	})
	m.Counts[s.Name] = count
	for round := range old.Rounds {
		var piece Piece
		if i := slices.IndexFunc(old.Pieces, func(p Piece) bool { return p.Of.Name == s.Name && p.Round == round }); i >= 0 {
			piece = old.Pieces[i]
		}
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

func (j *Job) write(ctx context.Context, m *Manifest, s clickhouse.Stored, round int) (uint64, error) {
	count, err := j.Archive.Extent(ctx, s, m.increment(round))
	if count == 0 {
		return 0, err
	}
	task := j.Progress.Start("backing up "+s.Name, progress.Rows, int64(count))
	defer task.Done()
	piece := Piece{Of: s, Round: round}
	piece.File, err = j.Store.Put(ctx, fmt.Sprintf("%s-%d-%s%s", s.Name, round, strings.ToLower(rand.Text()[:8]), m.suffix()), func(w io.Writer) error {
		packed, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest))
		if err != nil {
			return err
		}
		piece.Rows, err = j.Archive.Dump(ctx, s, m.increment(round), packed)
		return cmp.Or(err, packed.Close())
	})
	task.Add(int64(piece.Rows))
	m.Pieces = append(m.Pieces, piece)
	j.result.add(piece)
	return piece.Rows, err
}

// Find returns the backup in a store.
func Find(ctx context.Context, s *store.Store) (*Manifest, error) {
	m, err := load(ctx, s)
	if m == nil && err == nil {
		err = problem.Usage("there is no backup in "+s.String(), "name the place that `pgsilt backup` wrote to")
	}
	return m, err
}

// Restore fills an empty archive. Nothing of it counts until all is there, and after a failure it can be run again.
func (j *Job) Restore(ctx context.Context, m *Manifest) (*Result, error) {
	if state, err := j.Archive.Load(ctx, nil); state != nil || err != nil {
		return nil, cmp.Or[error](err, problem.New("the archive "+j.Archive.String()+" is not empty", "point archive or data_dir at an empty one"))
	}
	if err := j.Archive.BeginFill(ctx, m.Catalog); err != nil {
		return nil, err
	}
	task := j.Progress.Start("restoring the archive", progress.Bytes, 0)
	defer task.Done()
	for _, piece := range m.Pieces {
		err := j.Store.Get(ctx, piece.File, func(r io.Reader) error {
			unpacked, err := zstd.NewReader(r)
			if err != nil {
				return err
			}
			defer unpacked.Close()
			return j.Archive.Fill(ctx, piece.Of, unpacked)
		})
		if err != nil {
			return nil, err
		}
		task.Add(piece.Bytes)
		j.result.add(piece)
	}
	return j.finished(m), j.Archive.EndFill(ctx, &m.Checkpoint, m.Catalog)
}
