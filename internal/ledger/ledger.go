// Package ledger keeps pgsilt's small schema in the source: which archive each
// pipeline feeds, who owns it, and a receipt for each removal.
package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Format is the version of the schema.
const Format = 1

const createSQL = `
CREATE SCHEMA IF NOT EXISTS pgsilt;
CREATE TABLE pgsilt.pipelines (
	name     text PRIMARY KEY,
	format   int NOT NULL,
	archive  text NOT NULL,
	term     bigint NOT NULL,
	beat     bigint NOT NULL DEFAULT 0,
	error    text NOT NULL DEFAULT ''
);
CREATE TABLE pgsilt.proofs (
	pipeline   text REFERENCES pgsilt.pipelines ON DELETE CASCADE,
	table_name text,
	proved_at  timestamptz NOT NULL,
	equal      boolean NOT NULL,
	PRIMARY KEY (pipeline, table_name)
);
CREATE TABLE pgsilt.removals (
	id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	archive    text NOT NULL,
	made_at    timestamptz NOT NULL DEFAULT now(),
	mode       text NOT NULL,
	segment    bigint NOT NULL,
	relation   oid NOT NULL,
	name       text NOT NULL,
	bound      text NOT NULL,
	row_count  bigint NOT NULL,
	bytes      bigint NOT NULL,
	digest     text NOT NULL,
	keys       bytea,
	table_name text NOT NULL,
	previous   text NOT NULL,
	chain      text NOT NULL
);
DO $$ BEGIN ALTER TABLE pgsilt.removals ALTER keys SET COMPRESSION lz4; EXCEPTION WHEN feature_not_supported THEN END $$;
CREATE INDEX ON pgsilt.removals (table_name, id) WHERE chain <> '';
CREATE TABLE pgsilt.strays (relation oid NOT NULL);
CREATE FUNCTION pgsilt.stray() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog AS
	'BEGIN INSERT INTO pgsilt.strays VALUES (TG_RELID); RETURN NULL; END';
CREATE TABLE pgsilt.rebuilds (relation oid PRIMARY KEY);
CREATE TABLE pgsilt.tasks (
	id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	pipeline   text NOT NULL REFERENCES pgsilt.pipelines ON DELETE CASCADE,
	table_name text NOT NULL,
	request    jsonb NOT NULL,
	state      text NOT NULL,
	started_at timestamptz NOT NULL DEFAULT now(),
	ended_at   timestamptz,
	reason     text NOT NULL DEFAULT ''
);
CREATE INDEX ON pgsilt.tasks (pipeline, table_name, id);
CREATE TABLE pgsilt.subtasks (
	task       bigint REFERENCES pgsilt.tasks ON DELETE CASCADE,
	segment    text,
	state      text NOT NULL,
	row_count  bigint NOT NULL,
	bytes      bigint NOT NULL,
	started_at timestamptz NOT NULL DEFAULT clock_timestamp(),
	updated_at timestamptz NOT NULL DEFAULT clock_timestamp(),
	reason     text NOT NULL,
	PRIMARY KEY (task, segment)
);
CREATE TABLE pgsilt.leases (
	id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	key_hash     bytea NOT NULL UNIQUE,
	resources    text[] NOT NULL,
	shared       boolean NOT NULL,
	holder       text NOT NULL,
	ttl          interval NOT NULL,
	session_lock bigint,
	asked_at     timestamptz NOT NULL DEFAULT clock_timestamp(),
	granted_at   timestamptz,
	expires_at   timestamptz NOT NULL
);
CREATE TABLE pgsilt.last_uses (
	resource text PRIMARY KEY,
	holder   text NOT NULL,
	ended_at timestamptz NOT NULL,
	outcome  text NOT NULL
);
CREATE TABLE pgsilt.holds (
	pipeline text REFERENCES pgsilt.pipelines ON DELETE CASCADE,
	relation oid,
	until    timestamptz NOT NULL,
	PRIMARY KEY (pipeline, relation)
)`

// setupLock keeps two pipelines from creating or dropping the schema at once.
const setupLock = `SELECT pg_advisory_xact_lock(hashtextextended('pgsilt schema', 0))`

// Exists reports whether the schema has been made.
func Exists(ctx context.Context, q pg.Querier) (found bool, err error) {
	err = q.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_tables WHERE (schemaname, tablename) = ('pgsilt', 'pipelines'))`).Scan(&found)
	return found, err
}

// Pipeline is a pipeline's entry.
type Pipeline struct {
	Archive string
	Beat    uint64
	// Error is why its owner last failed, if it has not recovered since.
	Error string
}

// Read returns the entry, or nil if the pipeline has never run here.
func Read(ctx context.Context, q pg.Querier, name string) (*Pipeline, error) {
	if found, err := Exists(ctx, q); !found {
		return nil, err
	}
	var p Pipeline
	var format int
	err := q.QueryRow(ctx, `SELECT format, archive, beat, error FROM pgsilt.pipelines WHERE name = $1`, name).Scan(&format, &p.Archive, &p.Beat, &p.Error)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil, nil
	case pg.Is(err, pg.InsufficientPrivilege):
		return nil, problem.New("the schema pgsilt belongs to another role", "connect as that role, or be granted it")
	case err == nil && format > Format:
		return nil, problem.New(fmt.Sprintf("the schema pgsilt has format %d, and this pgsilt knows up to %d", format, Format), "upgrade pgsilt")
	}
	return &p, err
}

// Create makes the schema unless it is there.
func Create(ctx context.Context, tx pgx.Tx) error {
	if _, err := tx.Exec(ctx, setupLock); err != nil {
		return err
	}
	found, err := Exists(ctx, tx)
	if err == nil && !found {
		_, err = tx.Exec(ctx, createSQL)
	}
	return err
}

// Unbroken reports whether the pipeline still has the owner of a term, and keeps it from getting another until
// the transaction ends. A new owner may read the receipts to bridge a gap, and must not meet one again in its stream.
func Unbroken(ctx context.Context, tx pgx.Tx, name string, term uint32) (same bool, err error) {
	err = tx.QueryRow(ctx, `SELECT term = $2 FROM pgsilt.pipelines WHERE name = $1 FOR KEY SHARE`, name, term).Scan(&same)
	return same, err
}

// Enlist creates the schema and the pipeline's entry if need be, and returns a
// term higher than any before and than floor. Call it on the owner's session:
// once that is gone, so is the right to a new term.
func Enlist(ctx context.Context, owner *Owner, archive string, floor uint32) (term uint32, err error) {
	err = pgx.BeginFunc(ctx, owner.conn, func(tx pgx.Tx) error {
		if err := Create(ctx, tx); err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, `SELECT FROM pgsilt.pipelines WHERE name = $1 FOR UPDATE`, owner.name); err != nil { // see Unbroken
			return err
		}
		return tx.QueryRow(ctx, `
			INSERT INTO pgsilt.pipelines AS p (name, format, archive, term) VALUES ($1, $2, $3, $4::int8 + 1)
			ON CONFLICT (name) DO UPDATE SET term = greatest(p.term, $4) + 1 RETURNING term`,
			owner.name, Format, archive, floor).Scan(&term)
	})
	return term, err
}

// Beat raises the pipeline's count past floor, and returns it.
func Beat(ctx context.Context, q pg.Querier, name string, floor uint64) (beat uint64, err error) {
	err = q.QueryRow(ctx, `UPDATE pgsilt.pipelines SET beat = greatest(beat, $2) + 1 WHERE name = $1 RETURNING beat`, name, floor).Scan(&beat)
	return beat, err
}

// SetError records why the pipeline's owner failed, or with "" that it works.
func SetError(ctx context.Context, q pg.Querier, name, text string) error {
	_, err := q.Exec(ctx, `UPDATE pgsilt.pipelines SET error = $2 WHERE name = $1 AND error <> $2`, name, text)
	return err
}

// Forget removes the pipeline's entry and receipts, and the schema with its last pipeline.
func Forget(ctx context.Context, db *pg.DB, name string) error {
	return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, setupLock); err != nil {
			return err
		}
		if found, err := Exists(ctx, tx); !found {
			return err
		}
		var others bool
		err := tx.QueryRow(ctx, `
			WITH gone AS (DELETE FROM pgsilt.pipelines WHERE name = $1 RETURNING archive),
			     receipts AS (DELETE FROM pgsilt.removals WHERE archive IN (SELECT archive FROM gone))
			SELECT EXISTS (SELECT FROM pgsilt.pipelines WHERE name <> $1) OR EXISTS (SELECT FROM pgsilt.leases WHERE expires_at > now())`, name).Scan(&others)
		if err != nil || others {
			return err
		}
		// The schema stays if someone has put something else in it.
		_, err = tx.Exec(ctx, `
			DROP FUNCTION pgsilt.stray CASCADE; -- which takes only its own triggers
			DROP TABLE pgsilt.holds, pgsilt.removals, pgsilt.proofs, pgsilt.strays, pgsilt.rebuilds, pgsilt.subtasks, pgsilt.tasks,
				pgsilt.leases, pgsilt.last_uses, pgsilt.pipelines;
			DO $$ BEGIN DROP SCHEMA pgsilt; EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN END $$`)
		return err
	})
}

// Proof is the outcome of the latest comparison of a table.
type Proof struct {
	Table string    `json:"-"`
	At    time.Time `json:"at"`
	Equal bool      `json:"equal"`
}

// RecordProof notes a comparison, for status.
func RecordProof(ctx context.Context, q pg.Querier, pipeline, table string, equal bool) error {
	_, err := q.Exec(ctx, `
		INSERT INTO pgsilt.proofs VALUES ($1, $2, now(), $3)
		ON CONFLICT (pipeline, table_name) DO UPDATE SET proved_at = now(), equal = $3`, pipeline, table, equal)
	return err
}

// Proofs lists the latest comparison of each table.
func Proofs(ctx context.Context, q pg.Querier, pipeline string) ([]Proof, error) {
	if found, err := Exists(ctx, q); !found {
		return nil, err
	}
	rows, _ := q.Query(ctx, `SELECT table_name, proved_at, equal FROM pgsilt.proofs WHERE pipeline = $1`, pipeline)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Proof])
}

// Rebuilds lists the relations that have had rows deleted and are still to be rewritten.
func Rebuilds(ctx context.Context, q pg.Querier) (oids []schema.OID, err error) {
	if found, err := Exists(ctx, q); !found {
		return nil, err
	}
	err = q.QueryRow(ctx, `SELECT array(SELECT relation FROM pgsilt.rebuilds)`).Scan(&oids)
	return oids, err
}

// SetRebuild adds a relation to Rebuilds, or takes it out.
func SetRebuild(ctx context.Context, q pg.Querier, oid schema.OID, pending bool) error {
	sql := `DELETE FROM pgsilt.rebuilds WHERE relation = $1`
	if pending {
		sql = `INSERT INTO pgsilt.rebuilds VALUES ($1) ON CONFLICT DO NOTHING`
	}
	_, err := q.Exec(ctx, sql, oid)
	return err
}
