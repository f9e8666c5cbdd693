-- The control schema as the first release makes it.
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
);
