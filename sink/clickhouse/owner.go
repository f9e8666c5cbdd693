package clickhouse

import (
	"context"
	"fmt"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// A lock in the source keeps two owners apart only if they have the same source. Between copies of it, claims do.
//
// A new owner records its term, and only then reads the checkpoint. The old owner commits a checkpoint, and only then looks for
// a higher claim. So either the new owner starts from that checkpoint, or the old one learns of it before it relies on it.

const claimKind = "claim"

// highestClaim selects the highest term that has been claimed from the servers whose names satisfy a condition.
func (a *Archive) highestClaim(servers string) string {
	return fmt.Sprintf("SELECT max(toUInt64OrZero(record)) AS n FROM %s WHERE kind = '%s' AND %s", a.stored(journalTable), claimKind, servers)
}

// Claim takes the archive for a term, on behalf of a source server. It reports false if another server has claimed that term or a later one.
func (a *Archive) Claim(ctx context.Context, server schema.Source, term uint32) (bool, error) {
	name := fmt.Sprint(server.System, " ", server.Started)
	err := a.record(ctx, claimKind, []schema.TableID{0}, name, func(schema.TableID) ([]byte, error) { return fmt.Append(nil, term), nil })
	if err != nil {
		return false, err
	}
	if err := a.catchUp(ctx, journalTable); err != nil {
		return false, err
	}
	rival, err := a.number(ctx, a.highestClaim("name != "+literal(name)))
	return rival < uint64(term), err
}

// Newest is the version of the checkpoint that readers go by, or the first of a later term if one has been claimed.
func (a *Archive) Newest(ctx context.Context) (uint64, error) {
	for _, table := range []string{stateTable, journalTable} {
		if err := a.catchUp(ctx, table); err != nil {
			return 0, err
		}
	}
	return a.number(ctx, fmt.Sprintf("SELECT max(v) AS n FROM (SELECT max(version) AS v FROM %s UNION ALL SELECT bitShiftLeft(n, 32) FROM (%s))",
		a.stored(stateTable), a.highestClaim("true")))
}

// Current reports whether a checkpoint is stored, and its writer is still the archive's.
func (a *Archive) Current(ctx context.Context, c *checkpoint.Checkpoint) (bool, error) {
	newest, err := a.Newest(ctx)
	return c.Precedes(newest), err
}
