package retention

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// longestPause is how long a run waits for replicas before it leaves a segment for the next.
const longestPause = 10 * time.Minute

// awaitReplicas pauses while a standby or a subscriber is further behind than max_replica_lag.
func (r *run) awaitReplicas(ctx context.Context) error {
	for began := time.Now(); ; {
		var name string
		err := r.db.QueryRow(ctx, `
			SELECT application_name FROM pg_stat_replication WHERE application_name <> $1 AND state IN ('streaming', 'catchup') AND replay_lag > $2 LIMIT 1`,
			pg.Application, r.Block.MaxReplicaLag).Scan(&name)
		if errors.Is(err, pgx.ErrNoRows) {
			return nil
		}
		reason := fmt.Sprintf("the replica %s is more than max_replica_lag (%s) behind", name, r.Block.MaxReplicaLag)
		if err != nil || time.Since(began) > longestPause {
			return cmp.Or[error](err, &proof.Refusal{Reason: reason})
		}
		if time.Since(began) < r.db.Budget/2 {
			slog.Info("pausing", "table", r.Table.Name, "cause", reason)
		}
		if err := r.db.Breathe(ctx); err != nil {
			return err
		}
	}
}

func (r *run) checkDelay(ctx context.Context, item *Item) error {
	if r.Block.Delay == 0 {
		return nil
	}
	state, err := r.CatchUp(ctx)
	if err != nil {
		return err
	}
	return r.Rested(ctx, r.sides.Archive, state, item)
}

// Rested returns a *proof.Refusal for a partition that was written to less than delay ago.
// A table that is for all times is always being written to, so it has no such rest.
func (p *Policy) Rested(ctx context.Context, archive *clickhouse.Archive, state *clickhouse.State, item *Item) error {
	if p.Block.Delay == 0 || item.leftover || !item.span.bounded || proof.Obstacle(state, item.Leaf.OID) != "" {
		return nil
	}
	segment := state.Catalog.Relation(item.Leaf.OID)
	last, err := archive.LastWrite(ctx, clickhouse.Selection{Shape: state.Catalog.Shape(segment), Segment: segment.ID, Cut: clickhouse.Durable(&state.Checkpoint)})
	if until := last.Add(p.Block.Delay); err == nil && time.Now().Before(until) {
		return &proof.Refusal{Reason: fmt.Sprintf("it was last written or copied at %s, and delay holds it until %s", p.Clock.Format(last), p.Clock.Format(until))}
	}
	return err
}
