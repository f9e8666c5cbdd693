package ledger

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/pg"
)

// Half is a part of a pipeline that has an owner of its own. Its value is the prefix of its columns.
type Half string

// The halves. Without a relay, Apply reads the slot itself.
const (
	Apply   Half = ""
	Capture Half = "capture_"
)

// Lock is the name by which a pipeline's half is owned.
func (h Half) Lock(pipeline string) string {
	if h == Capture {
		return pipeline + "/capture"
	}
	return pipeline
}

// Beat raises the half's count past floor, and returns it. It also keeps two samples of the log's end, for Growth.
func (h Half) Beat(ctx context.Context, q pg.Querier, name string, floor uint64) (beat uint64, err error) {
	const due = "sample_times[1] < now() - interval '5 min' OR sample_lsns[1] > pg_current_wal_lsn()"
	err = q.QueryRow(ctx, fmt.Sprintf(`
		UPDATE pgsilt.pipelines SET %sbeat = greatest(%[1]sbeat, $2) + 1,
			sample_lsns = CASE WHEN %s THEN ARRAY[pg_current_wal_lsn(), least(sample_lsns[1], pg_current_wal_lsn())] ELSE sample_lsns END,
			sample_times = CASE WHEN %[2]s THEN ARRAY[now(), sample_times[1]] ELSE sample_times END
		WHERE name = $1 RETURNING %[1]sbeat`, h, due), name, floor).Scan(&beat)
	return beat, err
}

// SetError records why the half's owner failed, or with "" that it works.
func (h Half) SetError(ctx context.Context, q pg.Querier, name, text string) error {
	_, err := q.Exec(ctx, fmt.Sprintf(`UPDATE pgsilt.pipelines SET %serror = $2 WHERE name = $1 AND %[1]serror <> $2`, h), name, text)
	return err
}

// Growth is how many bytes of log the source has written per second, since the older of the pipeline's samples.
func Growth(ctx context.Context, q pg.Querier, name string) (rate float64, err error) {
	err = q.QueryRow(ctx, `
		SELECT greatest(pg_current_wal_lsn() - sample_lsns[n], 0) / greatest(extract(epoch FROM now() - sample_times[n]), 1)
		FROM pgsilt.pipelines, cardinality(sample_lsns) n WHERE name = $1`, name).Scan(&rate)
	return rate, err
}

// Suspended is what Pipeline.Released says after `suspend`.
const Suspended = "the pipeline was suspended"

// SetReleased records why the slot is about to be given up, or with "" that there is a new one.
func SetReleased(ctx context.Context, q pg.Querier, name, why string) error {
	_, err := q.Exec(ctx, `UPDATE pgsilt.pipelines SET released = $2 WHERE name = $1 AND released <> $2`, name, why)
	return err
}

// SetBookmark records from where on the pipeline's archive still needs the relay.
func SetBookmark(ctx context.Context, q pg.Querier, name string, bookmark checkpoint.Bookmark) error {
	_, err := q.Exec(ctx, `UPDATE pgsilt.pipelines SET bookmark = $2 WHERE name = $1 AND bookmark <> $2`, name, bookmark)
	return err
}

// Follower is a pipeline that reads a relay. Its bookmark is zero until it has begun to.
type Follower struct {
	Name     string
	Bookmark checkpoint.Bookmark
}

// Followers lists the pipelines that read a log, its own too.
func Followers(ctx context.Context, q pg.Querier, log string) ([]Follower, error) {
	rows, _ := q.Query(ctx, `SELECT name, bookmark FROM pgsilt.pipelines WHERE log = $1 ORDER BY name`, log)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Follower])
}

// Pause says what an operator has paused, if anything. The words are stored.
type Pause string

// The pauses. Nothing can be proven without mirroring, so that stops retention too.
const (
	PauseRetention Pause = "retention"
	PauseMirroring Pause = "mirroring"
)

// SetPaused pauses, or with "" resumes.
func SetPaused(ctx context.Context, q pg.Querier, name string, what Pause) error {
	_, err := q.Exec(ctx, `UPDATE pgsilt.pipelines SET paused = $2 WHERE name = $1 AND ($2 = '' OR paused <> $3)`, name, what, PauseMirroring) // only resume ends that
	return err
}

// Paused says what is paused.
func Paused(ctx context.Context, q pg.Querier, name string) (Pause, error) {
	entry, err := Read(ctx, q, name)
	if entry == nil {
		return "", err
	}
	return entry.Paused, nil
}
