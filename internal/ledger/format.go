package ledger

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/pg"
)

// Format is the version of the schema. A pipeline's entry gets it with the pipeline's next owner, and from then on
// an older pgsilt refuses that pipeline. Other pipelines in the same database can be upgraded later.
const Format = 2

// formatComment is on pgsilt.pipelines once the schema has been migrated.
var formatComment = fmt.Sprint("pgsilt format ", Format)

// migrated reports whether the schema exists and has the current format.
func migrated(ctx context.Context, q pg.Querier) (current bool, err error) {
	err = q.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
			WHERE (nspname, relname) = ('pgsilt', 'pipelines') AND obj_description(c.oid, 'pg_class') = $1)`,
		formatComment).Scan(&current)
	return current, err
}

// Create makes the schema unless it is there, and migrates it to the current format.
// A new schema takes the same steps as an old one, so the two cannot differ.
func Create(ctx context.Context, tx pgx.Tx) error {
	if _, err := tx.Exec(ctx, setupLock); err != nil {
		return err
	}
	current, err := migrated(ctx, tx)
	if current || err != nil {
		return err
	}
	found, err := Exists(ctx, tx)
	if err != nil {
		return err
	}
	if !found {
		if _, err := tx.Exec(ctx, format1SQL); err != nil {
			return err
		}
	}
	if _, err := tx.Exec(ctx, format2SQL+"COMMENT ON TABLE pgsilt.pipelines IS "+pg.Literal(formatComment)); err != nil {
		return fmt.Errorf("migrating the schema pgsilt to format %d: %w", Format, err)
	}
	return nil
}

// format2SQL migrates format 1. It must be harmless to run twice, as a dump can leave out the comment that says it has run.
//
// A publication FOR ALL TABLES takes in these tables too, and PostgreSQL then refuses to delete from one that has no replica identity.
// The application's writes can reach strays through a trigger, so the migration never queues for that table's lock.
const format2SQL = `
CREATE TABLE IF NOT EXISTS pgsilt.legal_records (
	archive text,
	name    text,
	record  bytea NOT NULL,
	PRIMARY KEY (archive, name)
);
DO $$ BEGIN
	EXECUTE format('ALTER TABLE pgsilt.legal_records OWNER TO %s', (SELECT relowner::regrole FROM pg_class WHERE oid = 'pgsilt.pipelines'::regclass));
END $$;
DO $$ BEGIN
	FOR attempt IN 1..100 LOOP
		BEGIN
			LOCK pgsilt.strays NOWAIT;
			ALTER TABLE pgsilt.strays REPLICA IDENTITY FULL;
			RETURN;
		EXCEPTION WHEN lock_not_available THEN PERFORM pg_sleep(0.03);
		END;
	END LOOP;
	RAISE lock_not_available USING MESSAGE = 'another transaction is using pgsilt.strays; try again when it has ended';
END $$;
`

// format1SQL is the schema as it was released, and never changes.
//
// A regclass keeps its meaning through a dump and restore, where an oid would not.
const format1SQL = `
CREATE SCHEMA IF NOT EXISTS pgsilt;
CREATE TABLE pgsilt.pipelines (
	name     text PRIMARY KEY,
	format   int NOT NULL,
	archive  text NOT NULL,
	term     bigint NOT NULL,
	log      text NOT NULL,
	since    timestamptz NOT NULL DEFAULT now(),
	beat     bigint NOT NULL DEFAULT 0,
	error    text NOT NULL DEFAULT '',
	released text NOT NULL DEFAULT '',
	paused   text NOT NULL DEFAULT '',
	bookmark jsonb NOT NULL DEFAULT '{}',
	capture_beat  bigint NOT NULL DEFAULT 0,
	capture_error text NOT NULL DEFAULT '',
	sample_lsns   pg_lsn[] NOT NULL DEFAULT ARRAY[pg_current_wal_lsn()],
	sample_times  timestamptz[] NOT NULL DEFAULT ARRAY[now()]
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
	chain      text NOT NULL,
	form       text NOT NULL
);
DO $$ BEGIN ALTER TABLE pgsilt.removals ALTER keys SET COMPRESSION lz4; EXCEPTION WHEN feature_not_supported THEN END $$;
CREATE INDEX ON pgsilt.removals (table_name, id) WHERE chain <> '';
CREATE TABLE pgsilt.strays (relation oid NOT NULL);
CREATE FUNCTION pgsilt.stray() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog AS
	'BEGIN INSERT INTO pgsilt.strays VALUES (TG_RELID); RETURN NULL; END';
CREATE TABLE pgsilt.rebuilds (relation regclass PRIMARY KEY);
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
	relation regclass,
	until    timestamptz NOT NULL,
	PRIMARY KEY (pipeline, relation)
)`
