// Package progress shows how long work is going: bars on a terminal, log lines elsewhere.
package progress

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// Display draws tasks. Log lines written to it appear above the bars. A nil
// Display draws no bars.
type Display struct {
	out      *os.File
	terminal bool

	mu     sync.Mutex
	bars   *mpb.Progress // only while there are tasks, so that results print cleanly
	active int
}

// New returns a display on out.
func New(out *os.File) *Display {
	return &Display{out: out, terminal: term.IsTerminal(int(out.Fd()))}
}

func (d *Display) Write(line []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var out io.Writer = d.out
	if d.bars != nil {
		out = d.bars
	}
	return out.Write(line)
}

// Unit is what a task counts.
type Unit int

// The units.
const (
	Rows Unit = iota
	Bytes
)

func (u Unit) format(n int64) string {
	if u == Bytes {
		return humanize.Bytes(uint64(n))
	}
	return humanize.Comma(n) + " rows"
}

// Task is one piece of work. Its methods may be called concurrently.
type Task struct {
	name        string
	unit        Unit
	done, total atomic.Int64
	began       time.Time
	finished    chan struct{}
	drawn       sync.WaitGroup
}

// Start begins a task. A total that is not positive is unknown.
func (d *Display) Start(name string, unit Unit, total int64) *Task {
	t := &Task{name: name, unit: unit, began: time.Now(), finished: make(chan struct{})}
	t.total.Store(total)
	if d != nil && d.terminal {
		t.drawn.Go(func() { d.draw(t) })
	} else {
		t.drawn.Go(func() { t.every(10*time.Second, func() { slog.Info(name, "progress", t.String()) }) })
	}
	return t
}

// Add counts work done.
func (t *Task) Add(n int64) { t.done.Add(n) }

// Set replaces both the work done and the total.
func (t *Task) Set(done, total int64) {
	t.done.Store(done)
	t.total.Store(total)
}

// Done removes the task from the display.
func (t *Task) Done() {
	close(t.finished)
	t.drawn.Wait()
}

func (t *Task) String() string {
	done, total := t.done.Load(), t.total.Load()
	rate := float64(done) / time.Since(t.began).Seconds()
	text := fmt.Sprintf("%s, %s/s", t.unit.format(done), t.unit.format(int64(rate)))
	if done > 0 && total > done {
		text += fmt.Sprintf(", %s left", time.Duration(float64(total-done)/rate+1)*time.Second)
	}
	return text
}

func (t *Task) every(interval time.Duration, show func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-t.finished:
			return
		case <-ticker.C:
			show()
		}
	}
}

func (d *Display) draw(t *Task) {
	var bar *mpb.Bar // made on the first tick, so that quick tasks do not flicker
	t.every(150*time.Millisecond, func() {
		if bar == nil {
			bar = d.add(t)
		}
		done := t.done.Load()
		bar.SetTotal(max(t.total.Load(), done+1), false)
		bar.SetCurrent(done)
	})
	if bar == nil {
		return
	}
	bar.Abort(true)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.active--; d.active == 0 {
		d.bars.Wait()
		d.bars = nil
	}
}

func (d *Display) add(t *Task) *mpb.Bar {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.active++; d.bars == nil {
		d.bars = mpb.New(mpb.WithOutput(d.out), mpb.WithWidth(24))
	}
	return d.bars.AddBar(0,
		mpb.PrependDecorators(decor.Name(t.name, decor.WCSyncSpaceR)),
		mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return t.String() })))
}
