package app

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/lease"
)

// jobTTL is the TTL of the leases that retention and restore take.
const jobTTL = time.Minute

// leased runs one of pgsilt's own jobs under an exclusive lease.
func (a *App) leased(ctx context.Context, job string, tables []string, work func(context.Context) error) error {
	request := lease.Request{Resources: tables, Holder: lease.Holder(job), TTL: jobTTL, Wait: cmp.Or(a.Patience, DefaultPatience), Bound: true}
	if _, windowed := ctx.Deadline(); windowed {
		request.Wait = 0
	}
	return lease.Hold(ctx, a.db, request, func(ctx context.Context, _ *lease.Lease) error { return work(ctx) })
}

// resources turns a list of tables as users type it into the names that leases have. A partition stands for its table.
func (a *App) resources(ctx context.Context, request *lease.Request) error {
	if err := a.openSource(ctx); err != nil {
		return err
	}
	for i, text := range request.Resources {
		name, oid, err := catalog.Resolve(ctx, a.db, text)
		if err == nil && oid != 0 {
			err = a.db.QueryRow(ctx, `
				WITH RECURSIVE up(oid, n) AS (SELECT $1::oid, 0 UNION SELECT inhparent, n + 1 FROM up JOIN pg_inherits ON inhrelid = up.oid AND inhseqno = 1)
				SELECT nspname, relname FROM up JOIN pg_class c USING (oid) JOIN pg_namespace s ON s.oid = relnamespace ORDER BY n DESC LIMIT 1`, oid).
				Scan(&name.Schema, &name.Table)
		}
		if err != nil {
			return err
		}
		known := oid != 0
		for _, entry := range a.Config.Tables {
			if entry.PartitionNames == nil {
				continue
			}
			mask, _, err := catalog.Resolve(ctx, a.db, entry.Name)
			if err != nil {
				return err
			}
			if mask == name || mask.Schema == name.Schema && entry.PartitionNames.Pattern.MatchString(name.Table) {
				name, known = mask, true
			}
		}
		if request.Resources[i] = name.String(); !known {
			slog.Warn("there is no such table, so this lease keeps no retention away", "resource", name)
		}
	}
	request.Resources = slices.Compact(slices.Sorted(slices.Values(request.Resources)))
	a.db.Reset() // a waiter needs only its own connection
	return nil
}

// Leases runs work on a client of the lease queue.
func (a *App) Leases(ctx context.Context, work func(*lease.Client) error) error {
	if err := a.openSource(ctx); err != nil {
		return err
	}
	client := &lease.Client{DB: a.db}
	defer client.Close()
	return work(client)
}

// AcquireLease waits for a lease, and leaves it to the caller to renew and release.
func (a *App) AcquireLease(ctx context.Context, request lease.Request) (granted *lease.Lease, err error) {
	if err := a.resources(ctx, &request); err != nil {
		return nil, err
	}
	err = a.Leases(ctx, func(client *lease.Client) (err error) {
		granted, err = client.Acquire(ctx, request)
		return err
	})
	return granted, err
}

// UnderLease runs a user's job under a lease.
func (a *App) UnderLease(ctx context.Context, request lease.Request, job func(context.Context, *lease.Lease) error) error {
	if err := a.resources(ctx, &request); err != nil {
		return err
	}
	return lease.Hold(ctx, a.db, request, job)
}
