package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/feed"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pipeline"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/publish"
	"github.com/pgsilt/pgsilt/internal/replica"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/jetstream"
)

// persist runs work until it returns nil or ctx ends. It gives up on a problem, unless stubborn is set.
func (a *App) persist(ctx context.Context, what string, stubborn bool, work func() error) error {
	for pause := pipeline.Pauses(); ; {
		began, err := time.Now(), work()
		if ctx.Err() != nil {
			return nil //nolint:nilerr // it was told to stop
		}
		if err == nil || problem.Is(err) && !stubborn {
			return err
		}
		if time.Since(began) > time.Minute {
			pause.Reset()
		}
		a.backOff(ctx, what+" stopped", err, pause.NextBackOff())
	}
}

var errNotOwner = errors.New("another process runs the pipeline")

// publish sends the feed to NATS over one connection, for as long as owning holds or, with once, up to the present.
func (a *App) publish(ctx context.Context, once bool, owning func() bool) error {
	events, err := jetstream.OpenEvents(ctx, a.Config.Publish)
	if err != nil {
		return err
	}
	defer events.Close()
	p := &publish.Publisher{Config: a.Config, Events: events, Database: a.db.Config().ConnConfig.Database,
		Tables: func(c *schema.Catalog) ([]*schema.Table, error) { return find(c, a.Config.Publish.Tables...) }}
	err = feed.Follow(ctx, a.archive, once, func(f *feed.Feed) (bool, error) {
		if !owning() {
			return false, errNotOwner
		}
		return p.Step(ctx, f)
	})
	if err != nil {
		return err
	}
	return p.Save(ctx)
}

// keepPublishing publishes whenever this process owns the pipeline. Nothing that NATS does holds up the archive.
func (a *App) keepPublishing(ctx context.Context, r *running) {
	_ = a.persist(ctx, "publishing", true, func() error { // which ends only with ctx
		for ctx.Err() == nil {
			if r.Streaming() {
				if err := a.publish(ctx, false, r.Streaming); !errors.Is(err, errNotOwner) {
					return err
				}
			}
			time.Sleep(100 * time.Millisecond)
		}
		return nil
	})
}

// ReplicateRequest says which tables to keep in step, and where.
type ReplicateRequest struct {
	To           string
	Tables       []string
	OnConflict   string
	Once, Resync bool
}

// Replicate keeps tables in another PostgreSQL in step until ctx ends or, with Once, brings them up to the present.
func (a *App) Replicate(ctx context.Context, request ReplicateRequest) (*replica.Result, error) {
	resolution := config.Resolution(strings.ToLower(request.OnConflict))
	if !slices.Contains([]config.Resolution{"", config.SourceWins, config.TargetWins, config.Stop}, resolution) {
		return nil, problem.Usage(fmt.Sprintf("--on-conflict cannot be %q", request.OnConflict), "write source_wins, target_wins or stop")
	}
	state, err := a.current(ctx)
	if err != nil {
		return nil, err
	}
	r := &replica.Replica{Progress: a.Progress, Resync: request.Resync,
		Tables: func(c *schema.Catalog) ([]*schema.Table, error) { return find(c, request.Tables...) },
		OnConflict: func(t *schema.Table) config.Resolution {
			return cmp.Or(resolution, a.entryOf(t).OnConflict, a.Config.OnConflict)
		}}
	if r.Target, err = a.connect(ctx, request.To); err != nil {
		return nil, err
	}
	defer r.Target.Close()
	if mirrored, err := a.mirrors(ctx, r.Target, state); mirrored || err != nil {
		return nil, cmp.Or[error](err, problem.Usage("--to is the source itself", "name another database; `pgsilt restore` puts rows back"))
	}
	follow := func() error {
		defer r.Close(ctx)
		for failures := 0; ; time.Sleep(500 * time.Millisecond) {
			err := feed.Follow(ctx, a.archive, request.Once, func(f *feed.Feed) (done bool, err error) {
				if done, err = r.Step(ctx, f); err == nil {
					failures = 0
				}
				r.Resync = r.Resync && !done // it is leave for now, not for whatever happens later
				return done, err
			})
			if failures++; !errors.Is(err, replica.ErrValue) || failures > 60 {
				return err
			}
		}
	}
	if request.Once {
		return &r.Result, follow()
	}
	var group sync.WaitGroup
	defer group.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if !a.Offline && a.db != nil {
		group.Go(func() { a.keepCurrent(ctx) })
	}
	return &r.Result, a.persist(ctx, "the replica", false, follow)
}

// keepCurrent catches the archive up every few seconds in which nobody else runs the pipeline.
func (a *App) keepCurrent(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(5 * time.Second):
		}
		if owned, err := ledger.Owned(ctx, a.db, a.Config.Name); !owned && err == nil {
			if err := a.catchUp(ctx); err != nil && ctx.Err() == nil {
				slog.Warn("the archive could not be caught up", "cause", err)
			}
		}
	}
}
