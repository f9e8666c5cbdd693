package ledger

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/pg"
)

// LegalRecords is the source's copy of an archive's holds and erasures, which outlives the archive.
type LegalRecords struct {
	DB      *pg.DB
	Archive string
}

func (l LegalRecords) String() string { return l.DB.String() }

// Pipeline names the pipeline that fills the archive from this source, or returns "" if none does.
func (l LegalRecords) Pipeline(ctx context.Context) (name string, err error) {
	if found, err := Exists(ctx, l.DB); !found {
		return "", err
	}
	err = l.DB.QueryRow(ctx, `SELECT coalesce(min(name), '') FROM pgsilt.pipelines WHERE archive = $1`, l.Archive).Scan(&name)
	return name, err
}

// Names lists the records. A schema that has not been migrated has none.
func (l LegalRecords) Names(ctx context.Context) (names []string, err error) {
	err = l.DB.QueryRow(ctx, `SELECT array(SELECT name FROM pgsilt.legal_records WHERE archive = $1)`, l.Archive).Scan(&names)
	if pg.Is(err, pg.UndefinedTable, pg.UndefinedSchema) {
		return nil, nil
	}
	return names, err
}

// Read returns a record.
func (l LegalRecords) Read(ctx context.Context, name string) (record []byte, err error) {
	err = l.DB.QueryRow(ctx, `SELECT record FROM pgsilt.legal_records WHERE archive = $1 AND name = $2`, l.Archive, name).Scan(&record)
	return record, err
}

// Write stores a record, after migrating the schema if need be.
func (l LegalRecords) Write(ctx context.Context, name string, record []byte) error {
	return pgx.BeginFunc(ctx, l.DB, func(tx pgx.Tx) error {
		if err := Create(ctx, tx); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, `INSERT INTO pgsilt.legal_records VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, l.Archive, name, record)
		return err
	})
}

// Remove deletes a record, if it is there.
func (l LegalRecords) Remove(ctx context.Context, name string) error {
	_, err := l.DB.Exec(ctx, `DELETE FROM pgsilt.legal_records WHERE archive = $1 AND name = $2`, l.Archive, name)
	return err
}
