package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/progress"
	"github.com/pgsilt/pgsilt/internal/store"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// readBack fails unless a piece has the size and the SHA-256 that it was written with. A job reads a sound one only once.
func (j *Job) readBack(ctx context.Context, piece Piece) error {
	if j.sound[piece.File] {
		return nil
	}
	if err := j.Store.Get(ctx, piece.File, func(io.Reader) error { return ctx.Err() }); err != nil {
		return err
	}
	if j.sound == nil {
		j.sound = map[store.File]bool{}
	}
	j.sound[piece.File] = true
	return nil
}

// damage reads back every piece, and says what is wrong with those that are not as they were written.
func (j *Job) damage(ctx context.Context, m *Manifest) (faults []string, err error) {
	unread := slices.DeleteFunc(slices.Clone(m.Pieces), func(piece Piece) bool { return j.sound[piece.File] })
	if len(unread) == 0 {
		return nil, nil
	}
	task := j.Progress.Start("reading the backup back", progress.Bytes, 0)
	defer task.Done()
	for _, piece := range unread {
		err := j.readBack(ctx, piece)
		if store.IsDamage(err) {
			faults = append(faults, CauseOf(err))
		} else if err != nil {
			return nil, err
		}
		task.Add(piece.Bytes)
	}
	return faults, nil
}

// CauseOf leaves out the fix, which depends on who has found the fault.
func CauseOf(damage error) string {
	if p, ok := errors.AsType[*problem.Problem](damage); ok {
		return p.Cause
	}
	return damage.Error()
}

// Sound returns the backup, or nil, once it has read all of it back: a restore needs every file.
// If any is damaged it returns the faults instead.
func (j *Job) Sound(ctx context.Context) (m *Manifest, faults []string, err error) {
	for {
		latest, err := Load(ctx, j.Store)
		switch {
		case store.IsDamage(err):
			return nil, []string{CauseOf(err)}, nil
		case latest == nil:
			return nil, nil, err
		case m != nil && m.Made.Equal(latest.Made):
			return nil, faults, nil
		}
		m = latest
		faults, err = j.damage(ctx, m)
		if err != nil || len(faults) == 0 {
			return m, nil, err
		}
		// A backup that ended meanwhile has deleted the files that it replaced, so look at the manifest again.
	}
}

// CheckOwner refuses a backup that is not of the archive's past. The state may be older than the backup, so it is read again.
func (j *Job) CheckOwner(ctx context.Context, m *Manifest, state *clickhouse.State) error {
	latest, err := j.Archive.Load(ctx, state)
	if err != nil {
		return err
	}
	return m.isOf(j.Store, cmp.Or(latest, state))
}

// Lacks counts the selected rows that the backup does not have as they are.
func (j *Job) Lacks(ctx context.Context, m *Manifest, state *clickhouse.State, rows clickhouse.Selection) (uint64, error) {
	if err := j.CheckOwner(ctx, m, state); err != nil {
		return 0, err
	}
	lacking, err := j.Archive.Beyond(ctx, rows, m.Cut())
	if lacking > 0 || err != nil {
		return lacking, err
	}
	// A replay can put back, at their old positions, versions that the archive had lost when the backup was made.
	tables, err := j.Archive.Storage(ctx, state.Catalog)
	if err != nil {
		return 0, err
	}
	i := slices.IndexFunc(tables, func(s clickhouse.Stored) bool { return s.HoldsRowsOf(rows) })
	if i < 0 {
		return 0, fmt.Errorf("the archive has no storage table for layout %d", rows.Shape.Layout)
	}
	count, err := j.Archive.Extent(ctx, tables[i], clickhouse.Increment{To: m.Cut()})
	return count - min(count, m.Counts[tables[i].Name]), err
}
