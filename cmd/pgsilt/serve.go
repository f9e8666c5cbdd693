package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/pgsilt/pgsilt/internal/api"
	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/problem"
)

// serve runs the pipeline, and any listener, until ctx ends. On SIGHUP it goes on with the config as it is then, if that is sound.
func (c *cli) serve(ctx context.Context, loaded *config.Config, role app.Role) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	a := &app.App{Config: loaded, Progress: c.display, Patience: c.wait}
	defer func() { a.Close() }()
	var server *api.Server
	if loaded.Listen != nil {
		started, stop, err := api.Start(ctx, loaded, role == app.Capture)
		if err != nil {
			return err
		}
		defer stop()
		server = started
	}
	for {
		running, stop := context.WithCancel(ctx)
		ended := make(chan error, 1)
		go func() { ended <- a.Run(running, role) }()
		var next *app.App
		for next == nil {
			select {
			case err := <-ended:
				stop()
				return err
			case <-hangups:
			}
			var err error
			if next, err = c.reload(ctx, a.Config, role, server); err != nil {
				slog.Error("the config was not reloaded, and the old one stays", "cause", problem.Text(err))
			}
		}
		stop()
		if err := <-ended; err != nil {
			slog.Warn("the pipeline did not stop in good order", "cause", err)
		}
		a.Close()
		a = next
		c.logAs(a.Config.JSONLogs)
		slog.Info("reloaded the config")
	}
}

// reload returns an App for the config as it is now, having checked it. That also keeps the embedded archive up meanwhile.
func (c *cli) reload(ctx context.Context, old *config.Config, role app.Role, server *api.Server) (*app.App, error) {
	loaded, err := config.Load(c.path)
	if err != nil {
		return nil, err
	}
	loaded.IsRun = true
	listener := func(c *config.Config) string {
		if c.Listen == nil {
			return ""
		}
		return fmt.Sprint(c.Listen.Address, c.Listen.Cert == "")
	}
	if loaded.Name != old.Name || loaded.DataDir != old.DataDir || listener(loaded) != listener(old) {
		return nil, problem.Usage("name, data_dir, and where and how it listens cannot change while it runs", "restart pgsilt")
	}
	next := &app.App{Config: loaded, Progress: c.display, Patience: c.wait}
	if server != nil { // first, so that a token can be revoked while a database is down
		if err := server.Secure(loaded); err != nil {
			return nil, err
		}
	}
	if err := next.ReadyFor(ctx, role); err != nil {
		next.Close()
		return nil, err
	}
	if server != nil {
		server.Use(loaded)
	}
	return next, nil
}
