package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/feed"
	"github.com/pgsilt/pgsilt/internal/pgwrite"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// step is one transaction at the target.
type step struct {
	*Replica
	feed   *feed.Feed
	tx     pgx.Tx
	to     checkpoint.Point
	tables map[*schema.Table]*table
	result Result
	// size is about how many bytes the tables' merges hold.
	size    int
	stopped *conflicts
}

type table struct {
	state
	merge *pgwrite.Merge
}

// maxHeld is how many bytes of changes are gathered before they are written.
const maxHeld = 32 << 20

func (s *step) run(ctx context.Context, tables []*schema.Table) error {
	q, unloaded := feed.Query{From: map[*schema.Table]feed.Moment{}}, map[*schema.Table]*state{}
	s.to = s.feed.Head()
	for _, t := range slices.DeleteFunc(slices.Clone(tables), func(t *schema.Table) bool { return s.feed.Ready(t) != nil }) {
		known, obstacle, err := s.find(ctx, t)
		switch {
		case err != nil:
			return err
		case obstacle != "" && !s.Resync:
			return fmt.Errorf("%w: %w", feed.ErrResync, problem.New(obstacle, "run `pgsilt replicate --resync` once, which replaces that table's rows at the target"))
		case obstacle != "" || known == nil:
			unloaded[t] = known
		default:
			q.From[t], s.tables[t] = feed.Moment{Point: known.Point}, &table{state: *known}
			if next := s.feed.Next(known.Point); next.Compare(s.to) < 0 {
				s.to = next
			}
		}
	}
	maps.DeleteFunc(q.From, func(_ *schema.Table, from feed.Moment) bool { return from.Compare(s.to) >= 0 })
	maps.DeleteFunc(s.tables, func(_ *schema.Table, t *table) bool { return t.Point.Compare(s.to) > 0 })
	for t, own := range s.tables {
		if err := s.alter(ctx, t, &own.state); err != nil {
			return err
		}
	}
	q.To.Point = s.to
	if err := s.feed.Read(ctx, q, func(c *feed.Change) error { return s.add(ctx, c) }); err != nil {
		return err
	}
	if err := s.flush(ctx); err != nil {
		return err
	}
	for _, t := range tables { // a table joins when the others are at the head, so that all agree
		if known, waits := unloaded[t]; waits && s.to == s.feed.Head() {
			if err := s.load(ctx, t, known); err != nil {
				return err
			}
		}
	}
	return s.save(ctx)
}

// find returns what the target notes of a table, or nil, and says why it can neither go on nor begin.
func (s *step) find(ctx context.Context, t *schema.Table) (known *state, obstacle string, err error) {
	err = s.tx.QueryRow(ctx, `SELECT (SELECT state FROM pgsilt_replica.positions WHERE archive = $1 AND table_id = $2)`, s.feed.State.Catalog.Archive, t.ID).Scan(&known)
	name, exists := t.Name, false
	if known != nil {
		name = known.Name
	}
	if err == nil {
		err = s.tx.QueryRow(ctx, `SELECT to_regclass($1) IS NOT NULL`, name.SQL()).Scan(&exists)
	}
	var p *problem.Problem
	switch {
	case err != nil || !exists:
		return nil, "", err
	case known == nil:
		if err = s.tx.QueryRow(ctx, "SELECT EXISTS (SELECT FROM "+name.SQL()+")", pgx.QueryExecModeExec).Scan(&exists); exists {
			obstacle = name.String() + " has rows at the target that replicate did not put there"
		}
	case known.Layouts != len(t.Layouts):
		obstacle = "the key of " + t.Name.String() + ", or the type of a column, has changed"
	case errors.As(s.feed.Check(t, feed.Moment{Point: known.Point}, true), &p):
		obstacle = t.Name.String() + ": " + p.Cause
	}
	return known, obstacle, err
}

func (s *step) add(ctx context.Context, c *feed.Change) (err error) {
	if c.Op != feed.Insert && c.Op != feed.Update && c.Op != feed.Delete {
		return nil
	}
	t := s.tables[c.Table]
	if t.merge == nil || t.merge.Shape != c.Shape {
		if err := s.apply(ctx, c.Table); err != nil {
			return err
		}
		if t.merge, err = s.newMerge(ctx, &t.state, c.Shape); err != nil {
			return err
		}
		t.merge.Original = schema.ColumnID(c.Table.Original)
	}
	s.result.Changes++
	s.size -= t.merge.Size()
	t.merge.Add(c.Before, c.After, c.Again)
	if s.size += t.merge.Size(); s.size < maxHeld {
		return nil
	}
	return s.flush(ctx)
}

func (s *step) newMerge(ctx context.Context, t *state, shape *schema.Shape) (*pgwrite.Merge, error) {
	into, names, err := s.target(ctx, t, shape)
	if err != nil {
		return nil, err
	}
	var key []int16
	for _, i := range shape.Key {
		if a := into.Named(names[i]); a != nil {
			key = append(key, a.Num)
		}
	}
	keyed := len(key) > 0 && slices.Equal(slices.Sorted(slices.Values(key)), slices.Sorted(slices.Values(into.PrimaryKey)))
	return &pgwrite.Merge{Into: into, Shape: shape, Names: names, Keyed: keyed}, nil
}

func (s *step) flush(ctx context.Context) error {
	for _, t := range s.feed.State.Catalog.Tables {
		if err := s.apply(ctx, t); err != nil {
			return err
		}
	}
	s.size = 0
	return nil
}

func (s *step) apply(ctx context.Context, t *schema.Table) (err error) {
	own := s.tables[t]
	if own == nil || own.merge == nil {
		return nil
	}
	c := &conflicts{table: own.Name, resolution: s.OnConflict(t)}
	if c.found, err = own.merge.Apply(ctx, s.tx, c.resolution == config.SourceWins); err != nil || len(c.found) == 0 {
		return err
	}
	if s.result.Conflicts += uint64(len(c.found)); c.resolution == config.Stop {
		s.stopped = c
		return ErrStopped
	}
	slog.Warn("rows were changed at the target; see pgsilt_replica.conflicts there", "table", own.Name, "rows", len(c.found), "resolution", c.resolution)
	return c.record(ctx, s.tx)
}

func (s *step) save(ctx context.Context) error {
	batch := &pgx.Batch{}
	for t, own := range s.tables {
		own.Point = s.to
		batch.Queue(`INSERT INTO pgsilt_replica.positions VALUES ($1, $2, $3, $4::text::pg_lsn, $5)
			ON CONFLICT (archive, table_id) DO UPDATE SET table_name = $3, lsn = excluded.lsn, state = $5`,
			s.feed.State.Catalog.Archive, t.ID, own.Name.String(), (s.to.LSN - 1).String(), own.state)
	}
	s.result.Position, s.result.Tables = s.feed.Text(s.to), len(s.tables)
	return s.tx.SendBatch(ctx, batch).Close()
}
