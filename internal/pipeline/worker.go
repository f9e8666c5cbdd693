package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/problem"
)

// worker runs one half of a pipeline in the background, whenever no other process does.
type worker struct {
	source  capture.Source
	half    ledger.Half
	options Options
	owning  atomic.Bool

	stop context.CancelCauseFunc
	done chan struct{}
	err  error
}

// spell is one unbroken time of owning a half. Any error ends it, and the next
// starts from what is stored, exactly as after a crash.
type spell struct {
	// source leaves the slot alone once the lock is lost.
	source capture.Source
	owner  *ledger.Owner
	half   ledger.Half
	// gap is why the spell before could not read on, if it found that out.
	gap     string
	healthy atomic.Bool
	options Options
}

// ErrSuspended refuses to do the work of a pipeline that an operator has suspended.
var ErrSuspended = problem.New(ledger.Suspended, "resume it with `pgsilt run`")

// admit keeps a command that has waited for the lock from undoing a `suspend` that had it.
func (s *spell) admit(ctx context.Context) error {
	if s.options.Resumes {
		return nil
	}
	entry, err := ledger.Read(ctx, s.source.DB, s.source.Log)
	if entry != nil && entry.Released == ledger.Suspended {
		return ErrSuspended
	}
	return err
}

// recovered records that the half works.
func (s *spell) recovered(ctx context.Context) error {
	s.healthy.Store(true)
	return s.half.SetError(ctx, s.source.DB, s.source.Name, "")
}

// stopped reports whether ctx ended by request, and not for the loss of the lock or of the other half.
func stopped(ctx context.Context) bool {
	var lost *interruption
	return ctx.Err() != nil && !errors.As(context.Cause(ctx), &lost)
}

type interruption struct{ error }

func (i *interruption) Unwrap() error { return i.error }

// start runs work in each spell. If the worker gives up, it calls failed.
func (w *worker) start(ctx context.Context, work func(context.Context, *spell) error, failed func(context.Context) error) {
	w.done = make(chan struct{})
	stoppable, stop := context.WithCancelCause(ctx)
	w.stop = stop
	go func() {
		defer close(w.done)
		if w.err = w.supervise(stoppable, work); w.err != nil && !stopped(stoppable) {
			w.err = errors.Join(w.err, failed(ctx))
		}
	}()
}

// Wait returns when the context has ended, or it has given up.
func (w *worker) Wait() error {
	<-w.done
	return w.err
}

// Close stops it in good order.
func (w *worker) Close() error {
	w.stop(nil)
	return w.Wait()
}

// maxAttempts is how many spells may fail, and maxGaps how many may end in a gap, unless Forever is set.
const maxAttempts, maxGaps = 3, 5

// Pauses returns the waits between attempts at something that keeps failing.
func Pauses() *backoff.ExponentialBackOff {
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval, pause.MaxInterval = 100*time.Millisecond, 4*time.Second
	return pause
}

func sleep(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(length):
		return nil
	}
}

func (w *worker) supervise(ctx context.Context, work func(context.Context, *spell) error) error {
	pause := Pauses()
	for failures, gaps, gap := 0, 0, ""; ctx.Err() == nil; {
		s := &spell{source: w.source, half: w.half, gap: gap, options: w.options}
		err := w.take(ctx, s, work)
		if stopped(ctx) && !errors.Is(err, context.Canceled) || errors.Is(err, errFenced) {
			return err
		}
		if ctx.Err() != nil {
			break
		}
		if s.healthy.Load() {
			pause.Reset()
		}
		var found *checkpoint.GapError
		wait := pause.NextBackOff()
		if gap = ""; errors.As(err, &found) {
			gap, gaps = found.Cause, gaps+1
		} else {
			failures++
		}
		if !w.options.Forever && (failures == maxAttempts || gaps == maxGaps || problem.Is(err)) {
			return err
		}
		if gap == "" {
			slog.Error(w.name()+" stopped", "cause", err, "retry_in", wait.Round(time.Millisecond))
		}
		if sleep(ctx, wait) == nil && w.options.Revive != nil {
			if err := w.options.Revive(ctx); err != nil {
				slog.Error("cannot restart the embedded ClickHouse", "cause", err)
			}
		}
	}
	if stopped(ctx) {
		return nil
	}
	return context.Cause(ctx)
}

func (w *worker) name() string {
	return map[ledger.Half]string{ledger.Apply: "the pipeline", ledger.Capture: "capture"}[w.half]
}

// take waits for the half to be free, and runs one spell.
func (w *worker) take(ctx context.Context, s *spell, work func(context.Context, *spell) error) (err error) {
	for waited := false; ; waited = true {
		asking, cancel := context.WithTimeout(ctx, 15*time.Second)
		s.owner, err = ledger.Own(asking, w.source.DB, w.half.Lock(w.source.Name))
		if cancel(); err != nil {
			return err
		}
		if s.owner != nil {
			break
		}
		if s.gap = ""; !waited && w.options.Forever { // the other process sees to any gap
			slog.Info("another process runs " + w.name() + "; standing by")
		}
		if err := sleep(ctx, 250*time.Millisecond); err != nil {
			return err
		}
	}
	w.owning.Store(true)
	owned, lose := context.WithCancelCause(ctx)
	defer lose(nil)
	if s.source.Fence, err = s.owner.Keep(ctx, func(err error) { lose(&interruption{err}) }); err == nil {
		err = s.admit(owned)
	}
	if err == nil {
		err = work(owned, s)
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	var gap *checkpoint.GapError
	switch {
	case owned.Err() != nil && !stopped(owned):
		err = context.Cause(owned)
	case err == nil || ctx.Err() != nil || errors.As(err, &gap) || errors.Is(err, ErrSuspended):
	default:
		if lost := s.owner.Check(); lost == nil {
			_ = w.half.SetError(last, w.source.DB, w.source.Name, err.Error()) // the source may be what failed
		} else if errors.Is(err, errFenced) { // by a successor on the same source, so it can stand by
			err = lost
		}
	}
	w.owning.Store(false)
	s.owner.Release(last)
	return err
}
