package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// grant is a privilege on something, beyond those on the archive's two databases.
type grant struct{ privilege, on string }

func selectOn(systemTable string) grant { return grant{"SELECT", "system." + systemTable} }

// checkPlacementGrants refuses a user who lacks what `cluster` and `storage_policy` need.
func (a *Archive) checkPlacementGrants(ctx context.Context) error {
	var grants []grant
	if a.cluster != "" {
		grants = append(grants, selectOn("clusters"), selectOn("replicas"),
			grant{"SYSTEM SYNC REPLICA", identifier(a.store) + ".*"}, grant{"CLUSTER", "*.*"})
	}
	if a.storage.Policy != "" {
		grants = append(grants, selectOn("storage_policies"))
	}
	return a.requireGrants(ctx, "`cluster` or `storage_policy`", grants...)
}

// CheckGrants refuses a user who lacks what only some servers ask for, or only some commands need.
func (a *Archive) CheckGrants(ctx context.Context) error {
	engines := []grant{{"TABLE ENGINE", a.family("MergeTree")}, {"TABLE ENGINE", a.family("ReplacingMergeTree")}, {"TABLE ENGINE", "Null"}}
	return errors.Join(a.requireGrants(ctx, "creating tables", engines...), a.CheckErasing(ctx))
}

// CheckErasing refuses a user who could not see to it that the files of erased rows are deleted.
func (a *Archive) CheckErasing(ctx context.Context) error {
	return a.requireGrants(ctx, "`erase`", selectOn("parts"), grant{"SYSTEM CLEANUP", identifier(a.store) + ".*"})
}

// requireGrants names in one problem all of the grants that the user lacks.
func (a *Archive) requireGrants(ctx context.Context, purpose string, grants ...grant) error {
	var lacking, fixes []string
	for _, g := range grants {
		allowed, err := a.allowed(ctx, g)
		if err != nil {
			return err
		}
		if !allowed {
			lacking = append(lacking, g.privilege+" on "+g.on)
			fixes = append(fixes, fmt.Sprintf("GRANT %s ON %s TO %s;", g.privilege, g.on, identifier(a.user())))
		}
	}
	if lacking == nil {
		return nil
	}
	return problem.New(fmt.Sprintf("%s needs what the archive's user lacks: %s", purpose, strings.Join(lacking, ", ")), strings.Join(fixes, " "))
}

// allowed tries a system table, as some servers let everyone read those.
func (a *Archive) allowed(ctx context.Context, g grant) (bool, error) {
	if g.privilege != "SELECT" {
		return a.granted(ctx, g.privilege+" ON "+g.on)
	}
	_, err := a.number(ctx, "SELECT count() AS n FROM (SELECT * FROM "+g.on+" LIMIT 0)")
	if hasCode(err, codeAccessDenied) {
		return false, nil
	}
	return err == nil, err
}
