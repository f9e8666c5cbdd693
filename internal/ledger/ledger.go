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
)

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
	// Since is when it was set up. A teardown took any older receipts.
	Since time.Time
	// Released says why pgsilt gave up the slot, if it has made none since.
	Released string
	Paused   Pause
	// Apply is about writing the archive, and Capture about filling the relay.
	Apply, Capture Health
}

// Health is how one half of a pipeline is doing.
type Health struct {
	Beat uint64
	// Error is why its owner last failed, if it has not recovered since.
	Error string
}

// Read returns the entry, or nil if the pipeline has never run here. Beside an error the entry is always nil.
func Read(ctx context.Context, q pg.Querier, name string) (*Pipeline, error) {
	if found, err := Exists(ctx, q); !found {
		return nil, err
	}
	var p Pipeline
	var format int
	err := q.QueryRow(ctx, `
		SELECT format, archive, since, released, paused, beat, error, capture_beat, capture_error
		FROM pgsilt.pipelines WHERE name = $1`, name).
		Scan(&format, &p.Archive, &p.Since, &p.Released, &p.Paused, &p.Apply.Beat, &p.Apply.Error, &p.Capture.Beat, &p.Capture.Error)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil, nil
	case pg.Is(err, pg.InsufficientPrivilege):
		return nil, problem.New("the schema pgsilt belongs to another role", "connect as that role, or be granted it")
	case err != nil:
		return nil, err
	case format > Format:
		return nil, problem.New(fmt.Sprintf("the schema pgsilt has format %d, and this pgsilt knows up to %d", format, Format), "upgrade pgsilt")
	}
	return &p, nil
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
func Enlist(ctx context.Context, owner *Owner, archive, log string, floor uint32) (term uint32, err error) {
	owner.mu.Lock()
	defer owner.mu.Unlock()
	err = pgx.BeginFunc(ctx, owner.conn, func(tx pgx.Tx) error {
		if err := Create(ctx, tx); err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, `SELECT FROM pgsilt.pipelines WHERE name = $1 FOR UPDATE`, owner.name); err != nil { // see Unbroken
			return err
		}
		return tx.QueryRow(ctx, `
			INSERT INTO pgsilt.pipelines AS p (name, format, archive, term, log) VALUES ($1, $2, $3, $4::int8 + 1, $5)
			ON CONFLICT (name) DO UPDATE SET term = greatest(p.term, $4) + 1, log = $5, format = $2 RETURNING term`,
			owner.name, Format, archive, floor, log).Scan(&term)
	})
	return term, err
}

// Forget removes the pipeline's entry, receipts and legal records, and the schema with its last pipeline.
func Forget(ctx context.Context, db *pg.DB, name string) error {
	return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, setupLock); err != nil {
			return err
		}
		if found, err := Exists(ctx, tx); !found {
			return err
		}
		if err := Create(ctx, tx); err != nil {
			return err
		}
		var others bool
		err := tx.QueryRow(ctx, `
			WITH gone AS (DELETE FROM pgsilt.pipelines WHERE name = $1 RETURNING archive),
			     receipts AS (DELETE FROM pgsilt.removals WHERE archive IN (SELECT archive FROM gone)),
			     records AS (DELETE FROM pgsilt.legal_records WHERE archive IN (SELECT archive FROM gone))
			SELECT EXISTS (SELECT FROM pgsilt.pipelines WHERE name <> $1) OR EXISTS (SELECT FROM pgsilt.leases WHERE expires_at > now())`, name).Scan(&others)
		if err != nil || others {
			return err
		}
		// The schema stays if someone has put something else in it.
		_, err = tx.Exec(ctx, `
			DROP FUNCTION pgsilt.stray CASCADE; -- which takes only its own triggers
			DROP TABLE pgsilt.holds, pgsilt.removals, pgsilt.proofs, pgsilt.strays, pgsilt.rebuilds, pgsilt.subtasks, pgsilt.tasks,
				pgsilt.leases, pgsilt.last_uses, pgsilt.legal_records, pgsilt.pipelines;
			DO $$ BEGIN DROP SCHEMA pgsilt; EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN END $$`)
		return err
	})
}
