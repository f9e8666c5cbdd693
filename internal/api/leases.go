package api

import (
	"context"
	"time"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/lease"
)

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }

func (r router) leases() {
	add(r, "GET /leases", "Who has each resource, and who waits", func(ctx context.Context, a *app.App, _ *none) (list []lease.Resource, err error) {
		err = a.Leases(ctx, func(c *lease.Client) (err error) {
			list, err = c.List(ctx)
			return err
		})
		return list, err
	})
	add(r, "POST /leases", "Wait for a lease", func(ctx context.Context, a *app.App, in *struct {
		Body struct {
			Resources []string `json:"resources" minItems:"1" maxItems:"1000"`
			Holder    string   `json:"holder" minLength:"1" maxLength:"200"`
			Shared    bool     `json:"shared,omitempty"`
			TTL       int      `json:"ttl_seconds,omitempty" default:"60" minimum:"1" maximum:"604800"`
			Wait      int      `json:"wait_seconds,omitempty" default:"5" minimum:"1" maximum:"60"`
		}
	}) (*lease.Lease, error) {
		b := in.Body
		return a.AcquireLease(ctx, lease.Request{Resources: b.Resources, Holder: b.Holder, Shared: b.Shared, TTL: seconds(b.TTL), Wait: seconds(b.Wait)})
	})
	add(r, "POST /leases/renew", "Extend a lease", func(ctx context.Context, a *app.App, in *struct {
		Body struct {
			Key string `json:"key" maxLength:"200"`
			TTL int    `json:"ttl_seconds,omitempty" minimum:"1" maximum:"604800"`
		}
	}) (*lease.Lease, error) {
		renewed := &lease.Lease{Key: in.Body.Key}
		return renewed, a.Leases(ctx, func(c *lease.Client) (err error) {
			renewed.Expires, err = c.Renew(ctx, in.Body.Key, seconds(in.Body.TTL))
			return err
		})
	})
	add(r, "POST /leases/release", "End a lease", func(ctx context.Context, a *app.App, in *struct {
		Body struct {
			Key    string `json:"key" maxLength:"200"`
			Failed bool   `json:"failed,omitempty"`
		}
	}) (none, error) {
		return none{}, a.Leases(ctx, func(c *lease.Client) error { return c.Release(ctx, in.Body.Key, !in.Body.Failed) })
	})
}
