// Package replica keeps tables in another PostgreSQL in step with the feed.
//
// Each step is one transaction there, with whole transactions of the source and
// the position that they reach. So a crash anywhere loses nothing and doubles nothing.
package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/feed"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/progress"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

const createSQL = `
CREATE SCHEMA IF NOT EXISTS pgsilt_replica;
CREATE TABLE IF NOT EXISTS pgsilt_replica.positions (
	archive    text,
	table_id   int,
	table_name text NOT NULL,
	lsn        pg_lsn NOT NULL,
	state      jsonb NOT NULL,
	PRIMARY KEY (archive, table_id)
);
CREATE TABLE IF NOT EXISTS pgsilt_replica.conflicts (
	id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	found_at   timestamptz NOT NULL DEFAULT now(),
	table_name text NOT NULL,
	change     text NOT NULL,
	source_row json NOT NULL,
	target_row json,
	resolution text NOT NULL
)`

// Replica writes over one connection. After any error, make another.
type Replica struct {
	Target   *pg.DB
	Progress *progress.Display
	// Tables returns those to keep in step, and OnConflict says how each settles a conflict.
	Tables     func(*schema.Catalog) ([]*schema.Table, error)
	OnConflict func(*schema.Table) config.Resolution
	// Resync lets it replace the rows of a table that cannot go on.
	Resync bool
	Result Result

	owner *ledger.Owner
	saved time.Time
}

// Result is what a replica has done.
type Result struct {
	Position  string `json:"position"`
	Tables    int    `json:"tables"`
	Loaded    uint64 `json:"loaded"`
	Changes   uint64 `json:"changes"`
	Conflicts uint64 `json:"conflicts"`
}

// state is what the target notes of a table.
type state struct {
	Point checkpoint.Point `json:"point"`
	// Name and Columns are as the target has them. Layouts is how many the table had when it was loaded.
	Name    schema.Name                `json:"name"`
	Columns map[schema.ColumnID]string `json:"columns"`
	Layouts int                        `json:"layouts"`
	// Created means that pgsilt made it.
	Created bool `json:"created"`
}

// Close ends its session.
func (r *Replica) Close(ctx context.Context) {
	if r.owner != nil {
		r.owner.Release(context.WithoutCancel(ctx))
		r.owner = nil
	}
}

func (r *Replica) open(ctx context.Context, archive string) (err error) {
	if r.owner, err = ledger.Own(ctx, r.Target, "replica of "+archive); r.owner == nil {
		return cmp.Or(err, fmt.Errorf("another `pgsilt replicate` is writing to %s", r.Target))
	}
	conn := r.owner.Conn()
	// As in PostgreSQL's own replication, triggers and foreign keys have had their say at the source.
	if _, err := conn.Exec(ctx, "SET session_replication_role = replica"); pg.Refused(err) {
		slog.Info("the target's own triggers and foreign keys will fire, as the role may not set session_replication_role")
	}
	_, err = conn.Exec(ctx, createSQL+"; SET synchronous_commit = on")
	return err
}

// Step is for feed.Follow.
func (r *Replica) Step(ctx context.Context, f *feed.Feed) (done bool, err error) {
	tables, err := r.Tables(f.State.Catalog)
	if err == nil && r.owner == nil {
		err = r.open(ctx, f.State.Catalog.Archive)
	}
	if err == nil {
		err = extendEnums(ctx, r.owner.Conn(), tables)
	}
	if err != nil {
		return false, explain(err)
	}
	s := &step{Replica: r, feed: f, tables: map[*schema.Table]*table{}, result: r.Result}
	// At this level a row that someone changes meanwhile fails the step, and is a conflict in the next.
	err = pgx.BeginTxFunc(ctx, r.owner.Conn(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		s.tx = tx
		return s.run(ctx, tables)
	})
	if s.stopped != nil {
		return false, s.stopped.report(ctx, r.owner.Conn())
	}
	if pg.Is(err, "22P02") {
		return false, fmt.Errorf("%w: %w", ErrValue, explain(err))
	}
	if err != nil {
		return false, explain(err)
	}
	r.Result, done = s.result, s.to == f.Head()
	return done, r.note(ctx, s)
}

// ErrValue is in the error for a value that the target's type does not have. A new enum label can be in the feed seconds before it is in the archive's catalog.
var ErrValue = errors.New("unknown value")

func explain(err error) error {
	if pg.Refused(err) {
		return problem.New("the target refuses: "+pg.Message(err), "mend that there, and run replicate again")
	}
	return err
}

// note tells the archive how far it is, only so that `consumer list` and `erase` know.
func (r *Replica) note(ctx context.Context, s *step) error {
	if time.Since(r.saved) < time.Second {
		return nil
	}
	positions := map[schema.TableID]clickhouse.Consumer{}
	for t := range s.tables {
		positions[t.ID] = clickhouse.Consumer{Acked: s.to, Given: s.to}
	}
	r.saved = time.Now()
	_, address, _ := strings.Cut(r.Target.String(), "@")
	return s.feed.Archive.SaveConsumer(ctx, "replica:"+address, positions)
}
