package app

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/pgsilt/pgsilt/internal/backup"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/purge"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/internal/store"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// A backup knows nothing of the holds and erasures that follow it. So each is also recorded in the source and beside every backup,
// and a restore applies the records from both before it commits.

func (a *App) legalRecordsInSource(c *schema.Catalog) ledger.LegalRecords {
	return ledger.LegalRecords{DB: a.db, Archive: c.Archive}
}

// catchUpOnRecords applies the holds and erasures that the archive lacks, and finishes any purge that was cut short.
func (a *App) catchUpOnRecords(ctx context.Context, p *purge.Purger) (err error) {
	if a.Offline {
		err = p.Reapply(ctx)
	} else {
		err = p.Exchange(ctx, a.legalRecordsInSource(p.State.Catalog))
	}
	if err != nil {
		return err
	}
	purges, err := a.archive.Purges(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(purges, func(one clickhouse.Purge) bool { return one.Kind == clickhouse.Erasure && !one.Done }) {
		if err := a.recordOutside(ctx, p); err != nil {
			return err
		}
	}
	return p.Finish(ctx)
}

// recordOutside copies the archive's holds and erasures to the source, and to the side of each backup.
// A backup that is out of reach can do without, as its restore asks the source. Offline, the config's backup has to take them.
func (a *App) recordOutside(ctx context.Context, p *purge.Purger) error {
	if !a.Offline {
		if err := p.Share(ctx, a.legalRecordsInSource(p.State.Catalog)); err != nil {
			return err
		}
	}
	places, err := a.archive.BackupPlaces(ctx)
	if err != nil {
		return err
	}
	var addresses []string
	for _, place := range places {
		if !place.Made.IsZero() && !a.isConfigured(place.Place) {
			addresses = append(addresses, place.Address)
		}
	}
	if a.Config.Backup != nil {
		addresses = append(addresses, a.Config.Backup.To)
	}
	for _, address := range addresses {
		err := recordBeside(ctx, p, address)
		if err != nil && a.Offline && a.Config.Backup != nil && address == a.Config.Backup.To {
			return problem.New("nothing outside the archive has the record, so a restore of the backup would undo it: "+err.Error(),
				"make the backup's place writable, or leave out --offline, and run `pgsilt prune --execute`")
		}
		if err != nil {
			slog.Warn("a backup cannot be told of holds and erasures; its restore gets them from PostgreSQL", "cause", err)
		}
	}
	return nil
}

// placeTimeout is how long a backup's place may take to answer a command that is not about the backup.
const placeTimeout = 5 * time.Second

func recordBeside(ctx context.Context, p *purge.Purger, address string) error {
	place, err := store.Open(address)
	if err != nil {
		return err
	}
	asking, cancel := context.WithTimeout(ctx, placeTimeout)
	defer cancel()
	exists, err := backup.Exists(asking, place, p.State.Catalog)
	if !exists {
		return err
	}
	return p.Share(ctx, backup.LegalRecordsIn(place, p.State.Catalog.Archive))
}

// forget is ledger.Forget, once the archive and its backups have the source's legal records. A teardown does not depend on that:
// a restore refuses a source that has forgotten its archive.
func (a *App) forget(ctx context.Context) error {
	if err := a.saveRecordsOfSource(ctx); err != nil {
		slog.Warn("the archive and its backups could not be given the source's records of holds and erasures", "cause", err)
	}
	return ledger.Forget(ctx, a.db, a.Config.Name)
}

func (a *App) saveRecordsOfSource(ctx context.Context) error {
	state, err := a.open(ctx)
	if state == nil {
		return err
	}
	inSource := a.legalRecordsInSource(state.Catalog)
	if pipeline, err := inSource.Pipeline(ctx); pipeline != a.Config.Name {
		return err
	}
	if err := purge.Copy(ctx, inSource, a.archive.LegalRecords()); err != nil {
		return err
	}
	return a.recordOutside(ctx, &purge.Purger{Archive: a.archive, State: state})
}

// sourceOfBackup returns the source's records for a backup's archive, and the pipeline that they belong to.
// It refuses a source that cannot be known to have them all.
func (a *App) sourceOfBackup(ctx context.Context, m *backup.Manifest) (records ledger.LegalRecords, pipeline string, err error) {
	refuse := func(cause string) error {
		return problem.New("holds and erasures that were made after this backup cannot be looked up: "+cause,
			"point source at the database that the archive mirrors; if that is gone, add --offline to go by the records beside the backup")
	}
	if err := a.openSource(ctx); err != nil {
		return records, "", refuse(problem.Text(err))
	}
	records = a.legalRecordsInSource(m.Catalog)
	if pipeline, err = records.Pipeline(ctx); err != nil {
		return records, "", err
	}
	if pipeline == "" {
		return records, "", refuse(fmt.Sprintf("%s has no pipeline for its archive, as after a teardown", a.db))
	}
	now, err := a.source().Identify(ctx)
	if err != nil {
		return records, "", refuse(problem.Text(err))
	}
	then := m.Catalog.Source
	if then.Address != "" && then.Address != now.Address && then.Started != now.Started {
		return records, "", refuse(fmt.Sprintf("the source was at %s, and the server at %s may be an older copy of it", then.Address, now.Address))
	}
	return records, pipeline, nil
}
