package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/internal/store"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Format is the version of a backup. Format 1 has no checksum in its manifest, and no legal records.
const Format = 2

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

// checksumLine opens the manifest's JSON, with the SHA-256 of all that follows the line.
func checksumLine(rest []byte) []byte {
	return fmt.Appendf(nil, "{\"sha256\": \"%x\",", sha256.Sum256(rest))
}

func (m *Manifest) save(ctx context.Context, s *store.Store) error {
	encoded, err := json.MarshalIndent(m, "", " ")
	if err != nil {
		return err
	}
	_, rest, _ := bytes.Cut(encoded, []byte("\n"))
	return s.Write(ctx, manifestName, slices.Concat(checksumLine(rest), []byte("\n"), rest))
}

// Load returns the backup in a store, or nil if it has none.
func Load(ctx context.Context, s *store.Store) (*Manifest, error) {
	content, err := s.Read(ctx, manifestName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	m := &Manifest{}
	err = json.Unmarshal(content, m)
	first, rest, _ := bytes.Cut(content, []byte("\n"))
	hasChecksum := m.Format > 1 || bytes.Contains(first, []byte("sha256"))
	switch {
	case m.Format > Format:
		return nil, problem.New(fmt.Sprintf("the backup in %s has format %d, and this pgsilt knows up to %d", s, m.Format, Format), "upgrade pgsilt")
	case err != nil:
		return nil, s.Damage(manifestName, err.Error())
	case m.Catalog == nil || len(m.Checkpoint.Durable) == 0 || len(m.Rounds) == 0:
		return nil, s.Damage(manifestName, "it is not a backup's manifest")
	case hasChecksum && !bytes.Equal(first, checksumLine(rest)):
		return nil, s.Damage(manifestName, "it does not match its own SHA-256")
	}
	return m, nil
}

// Of returns the backup in a store, or nil if it has none. It refuses one that is not of this archive's past.
func Of(ctx context.Context, s *store.Store, state *clickhouse.State) (*Manifest, error) {
	m, err := Load(ctx, s)
	if m == nil {
		return nil, err
	}
	if err := m.isOf(s, state); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *Manifest) isOf(s *store.Store, state *clickhouse.State) error {
	then, now := m.Checkpoint.Durable, state.Durable
	if m.Catalog.Archive != state.Catalog.Archive {
		return problem.New(s.String()+" has the backup of another archive", "give this one a place of its own")
	}
	if len(then) > len(now) || !slices.Equal(then, now.UpTo(then.End())) {
		return problem.New("the backup in "+s.String()+" has rows that this archive lacks: the archive is an older copy",
			"keep that backup, and back up to another place")
	}
	return nil
}

// Find returns the backup in a store.
func Find(ctx context.Context, s *store.Store) (*Manifest, error) {
	m, err := Load(ctx, s)
	if m == nil && err == nil {
		err = NoneIn(s)
	}
	return m, err
}

// NoneIn is the error for a store that should have a backup.
func NoneIn(s *store.Store) error {
	return problem.Usage("there is no backup in "+s.String(), "name the place that `pgsilt backup` wrote to")
}
