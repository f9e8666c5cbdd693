package api

import (
	"context"
	"slices"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/task"
	"github.com/pgsilt/pgsilt/retention"
)

// withhold takes out of a result the reasons that can quote a row, if a read-only token asks and any table has `readers`.
func (s *Server) withhold(ctx context.Context, result any) {
	if roleOf(ctx) == operator || len(s.config.Load().Roles()) == 0 {
		return
	}
	hide := func(reason *string, quoting bool) {
		if quoting && *reason != "" {
			*reason = "the operator's token shows why"
		}
	}
	switch result := result.(type) {
	case *app.Retained:
		for i := 0; result != nil && i < len(result.Partitions); i++ {
			hide(&result.Partitions[i].Reason, result.Partitions[i].Verdict == retention.Held)
		}
	case *app.Timeline:
		for i := 0; result != nil && i < len(result.Partitions); i++ {
			hide(&result.Partitions[i].Reason, result.Partitions[i].State == string(retention.Held))
		}
	case []*task.Task:
		for _, t := range result {
			s.withhold(ctx, t)
		}
	case *task.Task:
		if result != nil {
			hide(&result.Reason, true)
			result.Subtasks = slices.Clone(result.Subtasks) // events share them
			for i := range result.Subtasks {
				hide(&result.Subtasks[i].Reason, true)
			}
		}
	}
}
