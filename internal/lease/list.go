package lease

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/ledger"
)

// Resource is who has a resource, who waits for it, and who had it last.
type Resource struct {
	Name    string  `json:"name"`
	Holders []Entry `json:"holders"`
	Queue   []Entry `json:"queue"`
	LastUse *Use    `json:"last_use"`
}

// Entry is a request, granted or not.
type Entry struct {
	Holder  string    `json:"holder"`
	Shared  bool      `json:"shared"`
	Since   time.Time `json:"since"`
	Expires time.Time `json:"expires"`
}

// Use is a lease that has ended. Its outcome is succeeded, failed or expired.
type Use struct {
	Holder  string    `json:"holder"`
	Ended   time.Time `json:"ended"`
	Outcome string    `json:"outcome"`
}

// List returns every resource that has been asked for.
func (c *Client) List(ctx context.Context) ([]Resource, error) {
	if found, err := ledger.Exists(ctx, c.DB); !found {
		return []Resource{}, err
	}
	if err := c.change(ctx, func(pgx.Tx) error { return nil }); err != nil {
		return nil, err
	}
	rows, _ := c.conn.Query(ctx, `
		SELECT resource, coalesce(holders, '[]'), coalesce(queue, '[]'),
			CASE WHEN outcome IS NOT NULL THEN json_build_object('holder', holder, 'ended', ended_at, 'outcome', outcome) END
		FROM pgsilt.last_uses FULL JOIN (
			SELECT resource, json_agg(entry ORDER BY id) FILTER (WHERE granted_at IS NOT NULL) AS holders,
				json_agg(entry ORDER BY id) FILTER (WHERE granted_at IS NULL) AS queue
			FROM pgsilt.leases, unnest(resources) resource,
				json_build_object('holder', holder, 'shared', shared, 'since', coalesce(granted_at, asked_at), 'expires', expires_at) entry
			GROUP BY resource) live USING (resource)
		ORDER BY resource`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Resource])
}
