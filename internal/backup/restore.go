package backup

import (
	"context"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/progress"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Restore fills an empty archive, and then calls amend with the state that it is about to commit.
// Until amend has returned the archive has no checkpoint, so no view shows a row. After a failure it can be run again.
func (j *Job) Restore(ctx context.Context, m *Manifest, amend func(*clickhouse.State) error) (*Result, error) {
	state, err := j.Archive.Load(ctx, nil)
	if err != nil {
		return nil, err
	}
	if state != nil {
		return nil, problem.New("the archive "+j.Archive.String()+" is not empty", "point archive or data_dir at an empty one")
	}
	if err := j.Archive.BeginFill(ctx, m.Catalog); err != nil {
		return nil, err
	}
	task := j.Progress.Start("restoring the archive", progress.Bytes, 0)
	defer task.Done()
	for _, piece := range m.Pieces {
		if err := j.fill(ctx, piece); err != nil {
			return nil, err
		}
		task.Add(piece.Bytes)
		j.result.add(piece)
	}
	if err := amend(&clickhouse.State{Checkpoint: m.Checkpoint, Catalog: m.Catalog}); err != nil {
		return nil, err
	}
	return j.finished(m), j.Archive.EndFill(ctx, &m.Checkpoint, m.Catalog)
}

func (j *Job) fill(ctx context.Context, piece Piece) error {
	return j.Store.Get(ctx, piece.File, func(r io.Reader) error {
		unpacked, err := zstd.NewReader(r)
		if err != nil {
			return err
		}
		defer unpacked.Close()
		rows, err := j.Archive.Fill(ctx, piece.Of, unpacked)
		if err == nil && rows != piece.Rows {
			return j.Store.Damage(piece.Name, fmt.Sprintf("it has %s, and the manifest says %d", problem.Count(rows, "row"), piece.Rows))
		}
		return err
	})
}
