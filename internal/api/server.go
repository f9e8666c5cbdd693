// Package api serves the HTTP API, the metrics and the console.
//
// Each request works as a command does, on connections of its own, so none can disturb the pipeline.
package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/feed"
	"github.com/pgsilt/pgsilt/internal/lease"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/task"
)

// The limits on requests.
const (
	maxBody    = 256 << 10
	maxHeaders = 16 << 10
	// maxWorking is how many may use the databases at once. More wait for up to maxQueue.
	maxWorking = 8
	maxQueue   = 10 * time.Second
)

// Server is one listener.
type Server struct {
	config   atomic.Pointer[config.Config]
	guard    atomic.Pointer[guard]
	sessions sessions
	// lifetime ends with the server. Work that must outlast its request runs in it.
	lifetime context.Context
	working  chan struct{}
	watch    watch
	cert     atomic.Pointer[tls.Certificate]
}

// Start listens, and serves until stop is called. Capturing means that this process has no archive to be ready with.
func Start(ctx context.Context, c *config.Config, capturing bool) (s *Server, stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	s = &Server{lifetime: ctx, working: make(chan struct{}, maxWorking)}
	s.watch.capturing = capturing
	var listener net.Listener
	s.Use(c)
	if err = s.Secure(c); err == nil {
		if listener, err = net.Listen("tcp", c.Listen.Address); err != nil {
			err = problem.New(err.Error(), "stop what has that port, or set another under listen")
		}
	}
	if err != nil {
		cancel()
		return nil, nil, err
	}
	server, scheme := &http.Server{Handler: s.handler(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: maxHeaders,
		BaseContext: func(net.Listener) context.Context { return ctx }, ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug)}, "http"
	if c.Listen.Cert != "" {
		certificate := func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.cert.Load(), nil }
		listener, scheme = tls.NewListener(listener, &tls.Config{GetCertificate: certificate, MinVersion: tls.VersionTLS12}), "https"
	}
	slog.Info("serving the console and the API; `pgsilt token` prints the token", "url", scheme+"://"+c.Listen.Address)
	var group sync.WaitGroup
	group.Go(func() { _ = server.Serve(listener) }) // which ends only when it is closed
	group.Go(func() { s.sample(ctx) })
	return s, func() {
		cancel()
		closing, giveUp := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer giveUp()
		_ = server.Shutdown(closing) // the process is ending
		group.Wait()
	}, nil
}

// Use takes in a config's tables.
func (s *Server) Use(c *config.Config) { s.config.Store(c) }

// Secure takes in a config's tokens and certificate.
func (s *Server) Secure(c *config.Config) error {
	tokens, err := TokensOf(c)
	if err != nil {
		return err
	}
	if l := c.Listen; l.Cert != "" {
		cert, err := tls.LoadX509KeyPair(l.Cert, l.Key)
		if err != nil {
			return problem.Usage("the certificate under listen cannot be used: "+err.Error(), "name PEM files that belong together, by paths relative to the config")
		}
		s.cert.Store(&cert)
	}
	s.guard.Store(&guard{tokens})
	return nil
}

// using runs work on an App of its own.
func using[R any](ctx context.Context, s *Server, work func(*app.App) (R, error)) (result R, err error) {
	select {
	case s.working <- struct{}{}:
		defer func() { <-s.working }()
	case <-ctx.Done():
		return result, ctx.Err()
	case <-time.After(maxQueue):
		return result, huma.Error429TooManyRequests(fmt.Sprint("more than ", maxWorking, " requests are at work; try again later"))
	}
	a := &app.App{Config: s.config.Load()}
	defer a.Close()
	return work(a)
}

// failure gives an error its status.
func failure(err error) error {
	var known huma.StatusError
	p, isProblem := errors.AsType[*problem.Problem](err)
	switch {
	case err == nil || errors.As(err, &known):
		return err
	case errors.Is(err, app.ErrRestricted):
		return huma.Error403Forbidden(err.Error())
	case errors.Is(err, feed.ErrResync):
		return huma.Error410Gone(problem.Text(err))
	case isProblem && p.Outage:
	case isProblem && p.Usage || pg.Is(err, "25006"): // SQL that would write
		return huma.Error400BadRequest(problem.Text(err))
	case isProblem || pg.Busy(err) || errors.Is(err, task.ErrCancelled) || errors.Is(err, lease.ErrGone):
		return huma.Error409Conflict(problem.Text(err))
	}
	return huma.Error503ServiceUnavailable(problem.Text(err))
}
