package app

import (
	"context"

	"github.com/pgsilt/pgsilt/internal/preflight"
	"github.com/pgsilt/pgsilt/internal/problem"
)

// checkArchiveGrants adds to a report the grants that the archive's user lacks, of those that a pipeline can start without.
func (a *App) checkArchiveGrants(ctx context.Context, report *preflight.Report) error {
	if a.archive == nil {
		return nil
	}
	err := a.archive.CheckGrants(ctx)
	if !problem.Is(err) {
		return err
	}
	report.Problems = append(report.Problems, problem.All(err)...)
	return nil
}
