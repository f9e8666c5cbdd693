package clickhouse

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/digest"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// The journal has the archive's small records that are not part of the log. Any process may write one; the latest with a name counts.
const journalTable = "journal"

// noTable stands for the whole archive.
var noTable = []schema.TableID{0}

func (a *Archive) record(ctx context.Context, kind string, tables []schema.TableID, name string, value func(schema.TableID) ([]byte, error)) error {
	var rows []string
	for _, table := range tables {
		encoded, err := value(table)
		if err != nil {
			return err
		}
		rows = append(rows, fmt.Sprintf("(%s, %d, %s, %s)", literal(kind), table, literal(name), literal(string(encoded))))
	}
	// The server's clock orders them, as the writers may be on several machines.
	return a.exec(ctx, fmt.Sprintf("INSERT INTO %s (kind, table_id, name, record, version) SELECT *, toUnixTimestamp64Nano(now64(9)) FROM values('kind String, table_id UInt32, name String, record String', %s)",
		a.stored(journalTable), strings.Join(rows, ", ")))
}

func (a *Archive) recorded(kind, more string) string {
	return fmt.Sprintf("SELECT argMax(record, version) AS latest FROM %s WHERE kind = %s%s GROUP BY table_id, name HAVING latest != '' ORDER BY min(version)",
		a.stored(journalTable), literal(kind), more)
}

func (a *Archive) forget(ctx context.Context, kind string, tables []schema.TableID, name string) error {
	return a.record(ctx, kind, tables, name, func(schema.TableID) ([]byte, error) { return nil, nil })
}

// Consumer is how far a reader of the feed is in one table.
type Consumer struct {
	Name  string         `json:"name"`
	Table schema.TableID `json:"table"`
	// Acked is zero until it has acknowledged anything. Given is how far it was last given changes.
	Acked checkpoint.Point `json:"acked"`
	Given checkpoint.Point `json:"given"`
	Seen  time.Time        `json:"seen"`
	// Seq is the number that a stream had reached at Acked, and Joined the one at which it had the table's snapshot.
	Seq    uint64 `json:"seq,omitempty"`
	Joined uint64 `json:"joined,omitempty"`
}

// Consumers returns those with a name, or with "" all.
func (a *Archive) Consumers(ctx context.Context, name string) ([]Consumer, error) {
	return decoded[Consumer](ctx, a, a.recorded("consumer", " AND "+literal(name)+" IN ('', name)"))
}

// Consumer returns one consumer's positions.
func (a *Archive) Consumer(ctx context.Context, name string) (map[schema.TableID]Consumer, error) {
	all, err := a.Consumers(ctx, name)
	positions := map[schema.TableID]Consumer{}
	for _, c := range all {
		positions[c.Table] = c
	}
	return positions, err
}

// SaveConsumer stores a consumer's positions.
func (a *Archive) SaveConsumer(ctx context.Context, name string, positions map[schema.TableID]Consumer) error {
	if len(positions) == 0 {
		return nil
	}
	return a.record(ctx, "consumer", slices.Collect(maps.Keys(positions)), name, func(table schema.TableID) ([]byte, error) {
		c := positions[table]
		c.Name, c.Table, c.Seen = name, table, time.Now().UTC()
		return json.Marshal(c)
	})
}

// DropConsumer forgets a consumer's positions in some tables.
func (a *Archive) DropConsumer(ctx context.Context, name string, tables []schema.TableID) error {
	return a.forget(ctx, "consumer", tables, name)
}

// NoteCopy records that a table's rows, or with zero all, were copied to somewhere that an erasure cannot reach.
func (a *Archive) NoteCopy(ctx context.Context, table schema.TableID, where string) error {
	return a.record(ctx, "copy", []schema.TableID{table}, where, func(schema.TableID) ([]byte, error) { return json.Marshal(where) })
}

// Copies returns what NoteCopy has recorded of some tables.
func (a *Archive) Copies(ctx context.Context, tables []schema.TableID) ([]string, error) {
	return decoded[string](ctx, a, a.recorded("copy", " AND table_id IN "+array(append(tables, 0))))
}

// BackupPlace is what the archive knows of its backups in one place.
type BackupPlace struct {
	// Place names it, and Address opens it. Neither has a secret.
	Place   string `json:"place"`
	Address string `json:"address"`
	// Made is the time of the last good backup, or zero.
	Made time.Time `json:"made,omitzero"`
	// Error is why the last attempt failed, or what has been found wrong since, at Failed.
	Error  string    `json:"error,omitempty"`
	Failed time.Time `json:"failed,omitzero"`
}

// BackupPlaces returns all that the archive knows of.
func (a *Archive) BackupPlaces(ctx context.Context) ([]BackupPlace, error) {
	return decoded[BackupPlace](ctx, a, a.recorded("backup", ""))
}

// SaveBackupPlace replaces what it knows of one.
func (a *Archive) SaveBackupPlace(ctx context.Context, p BackupPlace) error {
	return a.record(ctx, "backup", noTable, p.Place, func(schema.TableID) ([]byte, error) { return json.Marshal(p) })
}

// DropBackupPlace forgets one.
func (a *Archive) DropBackupPlace(ctx context.Context, place string) error {
	return a.forget(ctx, "backup", noTable, place)
}

// Hold freezes a table's rows that satisfy a condition, and their children.
type Hold struct {
	Name   string         `json:"name"`
	Table  schema.TableID `json:"table"`
	Where  string         `json:"where"`
	Reason string         `json:"reason"`
	Since  time.Time      `json:"since"`
	// Columns has the names that the condition may read, as they were.
	Columns map[schema.ColumnID]string `json:"columns,omitempty"`
}

// Holds returns those in force.
func (a *Archive) Holds(ctx context.Context) ([]Hold, error) {
	return decoded[Hold](ctx, a, a.recorded("hold", ""))
}

// SaveHold puts a hold in force.
func (a *Archive) SaveHold(ctx context.Context, h Hold) error {
	return a.record(ctx, "hold", []schema.TableID{h.Table}, h.Name, func(schema.TableID) ([]byte, error) { return json.Marshal(h) })
}

// DropHold ends a hold.
func (a *Archive) DropHold(ctx context.Context, h Hold) error {
	return a.forget(ctx, "hold", []schema.TableID{h.Table}, h.Name)
}

// PurgeKind is why versions were taken out of the archive. The words are stored.
type PurgeKind string

// The kinds of purge.
const (
	Erasure  PurgeKind = "erase"
	Expiry   PurgeKind = "archive_keep"
	Clearing PurgeKind = "history"
)

// Purge records that versions of one table were taken out. The views read it.
type Purge struct {
	ID    string         `json:"id"`
	Kind  PurgeKind      `json:"kind"`
	Table schema.TableID `json:"table"`
	Time  time.Time      `json:"time"`
	// Condition is the SHA-256 of an erasure's, which may itself be what was to be erased.
	Condition string `json:"condition,omitempty"`
	Reason    string `json:"reason,omitempty"`
	Versions  uint64 `json:"versions"`
	// The feed lacks a change for whoever starts after First and no later than Last.
	First Mark `json:"first"`
	Last  Mark `json:"last"`
	// Taken has, by the key of a removal's first receipt, the digest of the rows that it has lost.
	Taken map[string]digest.Sum `json:"taken,omitempty"`
	// Segments lists those that go whole.
	Segments []schema.SegmentID `json:"segments,omitempty"`
	Done     bool               `json:"done"`
	// Reapplied names the legal record that it was made from, if another copy of the archive made the erasure.
	Reapplied string `json:"reapplied,omitempty"`
}

// Blurs reports whether it has cleared history that a read at a cut would need.
func (p Purge) Blurs(cut Cut) bool {
	return p.Kind == Clearing && (int(p.Last.Epoch) > len(cut.Bounds) || p.Last.LSN >= cut.Bounds[p.Last.Epoch-1] || cut.Until != 0 && cut.Until < p.Last.Micros)
}

// Mark is a place with its time.
type Mark struct {
	Place
	Micros int64 `json:"micros"`
}

// Purges returns them all, oldest first.
func (a *Archive) Purges(ctx context.Context) ([]Purge, error) {
	return decoded[Purge](ctx, a, a.recorded("purge", ""))
}

// SavePurges stores the records of one purge, all or none.
func (a *Archive) SavePurges(ctx context.Context, id string, purges map[schema.TableID]*Purge) error {
	return a.record(ctx, "purge", slices.Collect(maps.Keys(purges)), id, func(table schema.TableID) ([]byte, error) { return json.Marshal(purges[table]) })
}
