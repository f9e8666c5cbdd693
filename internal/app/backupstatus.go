package app

import (
	"context"
	"errors"
	"time"

	"github.com/pgsilt/pgsilt/internal/backup"
	"github.com/pgsilt/pgsilt/internal/preflight"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/store"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// BackupStatus is the health of the config's backup or, if it has none, of the latest one that was made.
type BackupStatus struct {
	Place string `json:"place"`
	// Made is when the backup there was made, and AgeSeconds how long ago. Both are left out if there is none.
	Made       time.Time `json:"made,omitzero"`
	AgeSeconds *int64    `json:"age_seconds,omitempty"`
	// Overdue means that two scheduled backups in a row have not happened.
	Overdue bool `json:"overdue"`
	// Error is why the place cannot be used now. Or it is, since Failed, why the last backup failed or what has been found damaged.
	Error  string    `json:"error,omitempty"`
	Failed time.Time `json:"failed,omitzero"`
}

// backupStatus returns nil if there is neither a backup nor a place for one. Since is when the pipeline was set up, or zero.
func (a *App) backupStatus(ctx context.Context, state *clickhouse.State, since time.Time) (s *BackupStatus, err error) {
	var notes []clickhouse.BackupPlace
	if state != nil && len(state.Durable) > 0 {
		if notes, err = a.archive.BackupPlaces(ctx); err != nil {
			return nil, err
		}
	}
	if a.Config.Backup != nil {
		s = a.configuredBackup(ctx, state, notes, since)
	} else {
		s = latestBackup(notes)
	}
	if s != nil && !s.Made.IsZero() {
		s.AgeSeconds = new(int64(max(time.Since(s.Made), 0).Seconds()))
	}
	return s, nil
}

func latestBackup(notes []clickhouse.BackupPlace) (s *BackupStatus) {
	for _, note := range notes {
		if !note.Made.IsZero() && (s == nil || note.Made.After(s.Made)) {
			s = &BackupStatus{Place: note.Place, Made: note.Made}
		}
	}
	return s
}

func (a *App) configuredBackup(ctx context.Context, state *clickhouse.State, notes []clickhouse.BackupPlace, since time.Time) *BackupStatus {
	place, err := a.backupStore("", "")
	if err != nil {
		return &BackupStatus{Place: "the config's place", Error: withFixInline(problem.Text(err))}
	}
	s := &BackupStatus{Place: place.String()}
	for _, note := range notes {
		if note.Place == s.Place {
			s.Made, s.Error, s.Failed = note.Made, note.Error, note.Failed
		}
	}
	m, err := a.inspect(ctx, place, state, false)
	switch {
	case err != nil:
		s.Error = withFixInline(problem.Text(err))
	case m != nil:
		s.Made = m.Made
	case !s.Made.IsZero():
		s.Made, s.Error = time.Time{}, "the backup that was made at "+s.Made.Format(time.RFC3339)+" is no longer there"
	}
	if s.Made.After(since) {
		since = s.Made
	}
	if a.awaitsBackup() && !since.IsZero() {
		zone, _ := time.LoadLocation(a.Config.Timezone) // the config has checked it
		s.Overdue = a.Config.Backup.Schedule.Overdue(since.In(zone), time.Now())
	}
	return s
}

// inspect returns the backup in a place, or nil. It fails if the next backup could not go there. The state is nil if the archive is empty.
func (a *App) inspect(ctx context.Context, place *store.Store, state *clickhouse.State, mayWrite bool) (*backup.Manifest, error) {
	asking, cancel := context.WithTimeout(ctx, placeTimeout)
	defer cancel()
	if err := place.Probe(asking, mayWrite); err != nil {
		return nil, err
	}
	m, err := backup.Load(asking, place)
	if damage, isDamaged := errors.AsType[*store.DamageError](err); isDamaged {
		return nil, problem.New(damage.Cause, "`pgsilt backup` writes it again")
	}
	if m == nil || state == nil {
		return m, err
	}
	return m, a.backupJob(place).CheckOwner(ctx, m, state)
}

// checkPlaces adds the places for backups and exports that cannot be used. Mirroring goes on without them, but retention may not.
func (a *App) checkPlaces(ctx context.Context, report *preflight.Report, state *clickhouse.State) {
	add := func(key string, err error) {
		trouble, isProblem := errors.AsType[*problem.Problem](err)
		switch {
		case err == nil:
			return
		case !isProblem:
			trouble = problem.New(key+": "+problem.Text(err), "name a folder or a bucket that pgsilt can write to")
		}
		report.Troubles = append(report.Troubles, trouble)
	}
	if a.Config.Backup != nil {
		place, err := a.backupStore("", "")
		if err == nil {
			_, err = a.inspect(ctx, place, state, true)
		}
		add("backup", err)
	}
	probed := map[string]bool{"": true}
	for _, t := range a.Config.Tables {
		if t.Retention == nil || probed[t.Retention.ExportTo] {
			continue
		}
		probed[t.Retention.ExportTo] = true
		place, err := store.Open(t.Retention.ExportTo)
		if err == nil {
			err = place.Probe(ctx, true)
		}
		add("export_to", err)
	}
}
