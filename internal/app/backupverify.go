package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/pgsilt/pgsilt/internal/audit"
	"github.com/pgsilt/pgsilt/internal/backup"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/purge"
	"github.com/pgsilt/pgsilt/internal/store"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// VerifiedBackup is what reading a backup back has shown.
type VerifiedBackup struct {
	backup.Result
	// Receipts counts the removals in it whose rows have the digest that they were removed with.
	Receipts int `json:"receipts"`
	// Faults says what does not check out. Notes says what could not be checked.
	Faults []string `json:"faults"`
	Notes  []string `json:"notes"`
}

// VerifyBackup checks the files in a place, or in the config's, against their manifest. It then restores them
// into a throwaway archive under scratch, or under data_dir, and checks that against the receipts. It needs no source.
func (a *App) VerifyBackup(ctx context.Context, place, scratch string) (*VerifiedBackup, error) {
	from, err := a.backupStore("--from", place)
	if err != nil {
		return nil, err
	}
	v := &VerifiedBackup{Result: backup.Result{Place: from.String()}, Faults: []string{}, Notes: []string{}}
	state, unread := a.archived(ctx)
	m, err := a.verifyFiles(ctx, v, from)
	if err == nil && len(v.Faults) == 0 {
		err = a.inScratchArchive(ctx, cmp.Or(scratch, a.Config.DataDir), func(trial *App) error { return trial.verifyReceipts(ctx, v, from, m) })
	}
	if err != nil {
		return nil, err
	}
	if len(v.Faults) > 0 {
		a.noteBackupFailure(ctx, from, summary(v.Faults)+mendAdvice)
		return v, nil
	}
	if unread == nil {
		unread = a.backupJob(from).CheckOwner(ctx, m, state)
	}
	if unread != nil {
		v.Notes = append(v.Notes, "removals since the backup were not checked: "+backup.CauseOf(unread))
		return v, nil
	}
	lacking, err := purge.Lacking(ctx, a.archive.LegalRecords(), backup.LegalRecordsIn(from, m.Catalog.Archive))
	if err != nil {
		return nil, err
	}
	if len(lacking) > 0 {
		v.Faults = append(v.Faults, fmt.Sprintf("it lacks %s of holds and erasures, which `backup restore --offline` would undo",
			problem.Count(len(lacking), "record")))
	}
	return v, a.verifyLaterRemovals(ctx, v, m, state)
}

// verifyFiles returns the manifest, unless it adds a fault.
func (a *App) verifyFiles(ctx context.Context, v *VerifiedBackup, from *store.Store) (*backup.Manifest, error) {
	m, faults, err := a.backupJob(from).Sound(ctx)
	switch {
	case err != nil || len(faults) > 0:
		v.Faults = append(v.Faults, faults...)
		return nil, err
	case m == nil:
		return nil, backup.NoneIn(from)
	}
	records := backup.LegalRecordsIn(from, m.Catalog.Archive)
	damaged, err := purge.Damaged(ctx, records)
	v.Faults = append(v.Faults, recordFaults(records, damaged)...)
	return m, err
}

// inScratchArchive runs work on an empty embedded archive in a folder, and deletes that afterwards.
func (a *App) inScratchArchive(ctx context.Context, parent string, work func(*App) error) (err error) {
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	dir := filepath.Join(parent, "pgsilt-backup-verify")
	lock := flock.New(dir + ".lock")
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	if err := os.RemoveAll(dir); err != nil { // what a killed one has left
		return err
	}
	settings := config.Default()
	settings.Name, settings.DataDir = a.Config.Name, dir
	trial := &App{Config: settings, Progress: a.Progress, Offline: true}
	defer func() {
		trial.Close()
		err = errors.Join(err, os.RemoveAll(dir))
	}()
	if err := trial.openArchive(ctx, true); err != nil {
		return err
	}
	return work(trial)
}

// verifyReceipts restores a backup into this App's empty archive, and audits every table that has receipts.
func (a *App) verifyReceipts(ctx context.Context, v *VerifiedBackup, from *store.Store, m *backup.Manifest) error {
	result, err := a.backupJob(from).Restore(ctx, m, func(*clickhouse.State) error { return nil })
	if store.IsDamage(err) {
		v.Faults = append(v.Faults, backup.CauseOf(err))
		return nil
	}
	if err != nil {
		return err
	}
	v.Result = *result
	state, err := a.archived(ctx)
	if err != nil {
		return err
	}
	auditor := &audit.Auditor{Archive: a.archive, State: state, Progress: a.Progress}
	for _, t := range state.Catalog.Tables {
		report, err := auditor.Audit(ctx, t.Name.String(), t)
		if err != nil {
			return err
		}
		for _, removal := range report.Removals {
			if removal.Check == audit.Intact {
				v.Receipts++
			}
		}
		for _, fault := range report.Faults {
			v.Faults = append(v.Faults, report.Table+": "+fault)
		}
	}
	return nil
}

// verifyLaterRemovals adds a fault for each removal since the backup whose rows it does not have as they were removed.
func (a *App) verifyLaterRemovals(ctx context.Context, v *VerifiedBackup, m *backup.Manifest, state *clickhouse.State) error {
	endings, err := a.archive.Endings(ctx, clickhouse.Durable(&state.Checkpoint), change.Retired, change.Thinned)
	if err != nil {
		return err
	}
	for _, t := range state.Catalog.Tables {
		for _, removal := range clickhouse.Removals(&state.Checkpoint, t, endings, nil) {
			if removal.Rows.Cut.Bounds.End().Compare(m.Checkpoint.Durable.End()) <= 0 {
				continue
			}
			lacking, err := a.archive.Beyond(ctx, removal.Rows, m.Cut())
			if err != nil {
				return err
			}
			if lacking > 0 {
				v.Faults = append(v.Faults, fmt.Sprintf("it lacks %s of %s that retention has removed since, and that only the archive has",
					problem.Count(lacking, "row"), removal.Receipts[0].Name))
			}
		}
	}
	return nil
}
