package app

import (
	"context"
	"log/slog"

	"github.com/pgsilt/pgsilt/internal/rehearse"
)

// Rehearsal is how far one got.
type Rehearsal struct {
	Version string   `json:"clickhouse_version"`
	Passed  []string `json:"passed"`
}

// Rehearse runs the whole job on a scratch table in the archive's databases. It returns what passed also beside an error.
func (a *App) Rehearse(ctx context.Context) (*Rehearsal, error) {
	if err := a.openArchive(ctx, true); err != nil {
		return nil, err
	}
	return a.rehearse(ctx, true)
}

// rehearsed fails unless the archive's server, as it is now, has passed a rehearsal. The embedded one is what pgsilt is tested on.
func (a *App) rehearsed(ctx context.Context) error {
	if a.engine != nil {
		return nil
	}
	_, err := a.rehearse(ctx, false)
	return err
}

func (a *App) rehearse(ctx context.Context, again bool) (*Rehearsal, error) {
	readerURL := a.Config.Archive
	if a.engine != nil {
		readerURL = a.engine.ReaderURL("")
	}
	scratch, err := a.archive.Scratch(ctx, readerURL)
	if err != nil {
		return nil, err
	}
	defer scratch.Close()
	version, conditions, err := scratch.Conditions(ctx)
	if err != nil {
		return nil, err
	}
	result := &Rehearsal{Version: version}
	if !again {
		if passed, err := a.archive.Rehearsed(ctx, conditions); passed || err != nil {
			return result, err
		}
		slog.Info("rehearsing the job before the first removal on this server", "version", version)
	}
	if result.Passed, err = rehearse.Run(ctx, scratch); err != nil {
		return result, err
	}
	state, err := a.archive.Load(ctx, nil)
	if state == nil { // there is no journal yet
		return result, err
	}
	return result, a.archive.NoteRehearsal(ctx, conditions)
}
