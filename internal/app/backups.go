package app

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/internal/backup"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/purge"
	"github.com/pgsilt/pgsilt/internal/store"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

func (a *App) backupStore(flag, place string) (*store.Store, error) {
	if place == "" && a.Config.Backup == nil {
		return nil, problem.Usage(flag+" is missing", "name a folder or s3://bucket/prefix, there or as `backup: {to: ...}` in the config")
	}
	if place == "" {
		place = a.Config.Backup.To
	}
	return store.Open(place)
}

// isConfigured reports whether a place, by its name, is the config's.
func (a *App) isConfigured(place string) bool {
	configured, err := a.backupStore("", "")
	return err == nil && configured.String() == place
}

func (a *App) backupJob(place *store.Store) *backup.Job {
	return &backup.Job{Archive: a.archive, Store: place, Progress: a.Progress}
}

// Backup brings the backup in a place, or in the config's, up to the present.
func (a *App) Backup(ctx context.Context, place string, full bool) (result *backup.Result, err error) {
	to, err := a.backupStore("--to", place)
	if err != nil {
		return nil, err
	}
	began := false
	err = a.exclusively(ctx, "backup", nil, func(ctx context.Context, p *purge.Purger) (err error) {
		began = true
		if result, err = a.backupJob(to).Run(ctx, p.State, full); err != nil {
			return err
		}
		mended, err := renewRecords(ctx, p, backup.LegalRecordsIn(to, p.State.Catalog.Archive))
		if err != nil {
			return err
		}
		result.Mended = append(result.Mended, mended...)
		return a.noteBackup(ctx, to, result.Made)
	})
	refused := !began && problem.Is(err) // as for a wrong source, which says nothing about the backup
	if err != nil && !refused && ctx.Err() == nil {
		a.noteBackupFailure(ctx, to, problem.Text(err))
	}
	return result, err
}

// renewRecords brings the legal records beside a backup up to date, and says which were damaged.
func renewRecords(ctx context.Context, p *purge.Purger, records backup.LegalRecords) (faults []string, err error) {
	damaged, err := purge.Damaged(ctx, records)
	if err != nil {
		return nil, err
	}
	for _, name := range damaged {
		if err := records.Remove(ctx, name); err != nil {
			return nil, err
		}
	}
	return recordFaults(records, damaged), p.Share(ctx, records)
}

func recordFaults(records backup.LegalRecords, damaged []string) (faults []string) {
	for _, name := range damaged {
		faults = append(faults, fmt.Sprintf("%s in %s is damaged", name, records))
	}
	return faults
}

func (a *App) noteBackup(ctx context.Context, place *store.Store, made time.Time) error {
	if err := a.archive.NoteCopy(ctx, 0, "the backup in "+place.String()); err != nil {
		return err
	}
	return a.archive.SaveBackupPlace(ctx, clickhouse.BackupPlace{Place: place.String(), Address: place.Address(), Made: made})
}

const mendAdvice = "; `pgsilt backup` mends that now"

// noteBackupFailure has status show what is wrong with the config's backup, until the next good one.
func (a *App) noteBackupFailure(ctx context.Context, place *store.Store, cause string) {
	if a.archive == nil || !a.isConfigured(place.String()) {
		return
	}
	note := clickhouse.BackupPlace{Place: place.String(), Address: place.Address()}
	known, err := a.archive.BackupPlaces(ctx)
	if i := slices.IndexFunc(known, func(other clickhouse.BackupPlace) bool { return other.Place == note.Place }); i >= 0 {
		note = known[i]
	}
	note.Error, note.Failed = withFixInline(cause), time.Now().UTC()
	if err == nil {
		err = a.archive.SaveBackupPlace(ctx, note)
	}
	if err != nil {
		slog.Debug("the backup's failure cannot be recorded in the archive", "cause", err)
	}
}

func withFixInline(text string) string { return strings.ReplaceAll(text, "\n ", ";") }

// RestoreBackup fills an empty archive from the backup in a place, or in the config's, and applies the holds and erasures that followed it.
func (a *App) RestoreBackup(ctx context.Context, place string) (*backup.Result, error) {
	from, err := a.backupStore("--from", place)
	if err != nil {
		return nil, err
	}
	m, err := backup.Find(ctx, from)
	if err != nil {
		return nil, err
	}
	var shelves []purge.Shelf
	takesOver := false
	if !a.Offline {
		inSource, pipeline, err := a.sourceOfBackup(ctx, m)
		if err != nil {
			return nil, err
		}
		shelves, takesOver = append(shelves, inSource), pipeline == a.Config.Name
	}
	shelves = append(shelves, backup.LegalRecordsIn(from, m.Catalog.Archive))
	if err := a.openArchive(ctx, true); err != nil {
		return nil, err
	}
	return a.backupJob(from).Restore(ctx, m, func(state *clickhouse.State) error {
		for _, shelf := range shelves {
			if err := purge.Copy(ctx, shelf, a.archive.LegalRecords()); err != nil {
				return err
			}
		}
		if err := (&purge.Purger{Archive: a.archive, State: state}).Reapply(ctx); err != nil {
			return err
		}
		if err := a.claimArchive(); err != nil {
			return err
		}
		if takesOver {
			return a.noteBackup(ctx, from, m.Made)
		}
		return a.forgetBackups(ctx)
	})
}

// forgetBackups is for an archive that may be only a trial copy. What is erased in it must not be recorded beside the real one's backups.
func (a *App) forgetBackups(ctx context.Context) error {
	places, err := a.archive.BackupPlaces(ctx)
	if err != nil {
		return err
	}
	for _, place := range places {
		if err := a.archive.DropBackupPlace(ctx, place.Place); err != nil {
			return err
		}
	}
	return nil
}

// awaitsBackup reports whether removal waits until a backup holds the rows.
func (a *App) awaitsBackup() bool { return a.Config.Backup != nil && a.Config.Backup.Schedule != nil }

// backupGuard returns a check that fails unless the config's backup has some proven rows, and can be restored.
// It reads each of the backup's files once, however often it is called.
func (a *App) backupGuard() func(context.Context, proof.Proven) error {
	place, unopened := a.backupStore("", "")
	job := a.backupJob(place)
	return func(ctx context.Context, p proof.Proven) error {
		if unopened != nil {
			return unopened
		}
		m, faults, err := job.Sound(ctx)
		if err != nil {
			return err
		}
		if len(faults) > 0 {
			a.noteBackupFailure(ctx, place, summary(faults)+mendAdvice)
			return fmt.Errorf("it waits for a backup, as %s%s", summary(faults), mendAdvice)
		}
		lacking := p.Sum.Rows
		if m != nil {
			lacking, err = job.Lacks(ctx, m, p.State, p.Rows)
		}
		if err == nil && lacking > 0 {
			return fmt.Errorf("it waits for a backup, as the one in %s lacks %s of %s; `pgsilt backup` makes one now",
				place, problem.Count(min(lacking, p.Sum.Rows), "row"), p.Name)
		}
		return err
	}
}

func summary(faults []string) string {
	if len(faults) == 1 {
		return faults[0]
	}
	return fmt.Sprintf("%s (one of %d faults)", faults[0], len(faults))
}
