package sink

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// MaxBatch is the size in bytes at which a batch is full. One is filled while one is written.
const MaxBatch = 32 << 20

const (
	// After a write the next waits for twice as long as writes take, within
	// these limits. So a quiet source is archived at once, a busy one in large
	// blocks, and ClickHouse is never sent parts faster than it merges them.
	minPause, maxPause = 25 * time.Millisecond, time.Second
	pauseFactor        = 2
	// idleEvery is how often a checkpoint with no changes is written.
	idleEvery = 5 * time.Second
)

// Batcher is the change.Receiver that fills batches for a Sink.
type Batcher struct {
	epoch checkpoint.Epoch
	wake  chan struct{}
	// skew is how far the source's clock is ahead of this machine's.
	skew atomic.Int64

	mu      sync.Mutex
	room    sync.Cond
	filling *Batch
	// dirty: the batch has changes. ready: some are whole. asked: a marker has
	// been seen. urgent: its transaction has ended.
	dirty, ready, asked, urgent bool
	// awaited, unless zero, is a position that is urgent once it is reached.
	awaited checkpoint.LSN
	err     error
}

var _ change.Receiver = (*Batcher)(nil)

// NewBatcher returns a batcher for an epoch that is durable up to lsn.
func NewBatcher(epoch checkpoint.Epoch, lsn checkpoint.LSN) *Batcher {
	b := &Batcher{epoch: epoch, wake: make(chan struct{}, 1), filling: newBatch()}
	b.room.L, b.filling.Through = &b.mu, lsn
	return b
}

func (b *Batcher) signal() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// Row adds a row. It blocks while the batch is full.
func (b *Batcher) Row(row *change.Row) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.awaitRoom()
	b.filling.add(b.epoch, row)
	b.dirty = true
	return b.err
}

func (b *Batcher) awaitRoom() {
	for b.filling.size >= MaxBatch && b.err == nil {
		b.signal()
		b.room.Wait()
	}
}

// Note adds a note. It blocks while the batch is full.
func (b *Batcher) Note(note change.Note) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.awaitRoom()
	f := b.filling
	note.Content = slices.Clone(note.Content)
	f.Notes, f.Last, f.size, b.dirty = append(f.Notes, note), note.LSN, f.size+len(note.Name)+len(note.Content)+100, true
	return b.err
}

// End adds an ending.
func (b *Batcher) End(ending change.Ending) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.filling.Endings, b.dirty = append(b.filling.Endings, ending), true
}

// Miss records a change that could not be stored.
func (b *Batcher) Miss(segment schema.SegmentID, lsn checkpoint.LSN, reason string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.filling.Misses[segment], b.dirty = Miss{lsn, reason}, true
}

// Request adds a request, and has the batch written as soon as its transaction ends.
func (b *Batcher) Request(request change.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.filling.Requests, b.asked = append(b.filling.Requests, request), true
}

// Advance moves the batch's checkpoint.
func (b *Batcher) Advance(lsn checkpoint.LSN, micros int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.filling.Through, b.filling.Micros = lsn, cmp.Or(micros, b.filling.Micros)
	if b.arrive(); b.asked || b.dirty && !b.ready {
		b.signal()
	}
	b.ready, b.urgent = b.ready || b.dirty, b.urgent || b.asked
	b.dirty, b.asked = false, false
}

// Await has the batch written as soon as it reaches lsn, for a caller who cannot put a marker there.
func (b *Batcher) Await(lsn checkpoint.LSN) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.awaited = lsn
	b.arrive()
}

func (b *Batcher) arrive() {
	if b.awaited != 0 && b.filling.Through >= b.awaited {
		b.awaited, b.urgent = 0, true
		b.signal()
	}
}

// Run writes batches to sink until ctx ends or a write fails.
func (b *Batcher) Run(ctx context.Context, sink Sink) (err error) {
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.err = err
		b.room.Broadcast()
	}()
	spare, written := newBatch(), time.Now()
	var pause, took time.Duration
	for ctx.Err() == nil {
		batch, wait := b.take(spare, time.Since(written), pause)
		if batch == nil {
			select {
			case <-ctx.Done():
			case <-b.wake:
			case <-time.After(wait):
			}
			continue
		}
		began := time.Now()
		if err := sink.Write(ctx, batch); err != nil {
			return err
		}
		usual := min(took, time.Since(began)) // one slow fsync is no push-back
		written, took, pause = time.Now(), time.Since(began), min(max(pauseFactor*usual, minPause), maxPause)
		if batch.Rows() && b.age(batch) > 2*maxPause { // in a backlog nobody waits for the next rows
			pause = maxPause
		}
		batch.reset()
		spare = batch
	}
	return ctx.Err()
}

// SetClock says what time it is on the source, whose clock the commit times are from.
func (b *Batcher) SetClock(now time.Time) { b.skew.Store(int64(time.Until(now))) }

// age is how long ago a batch's last transaction committed.
func (b *Batcher) age(batch *Batch) time.Duration {
	return time.Since(time.UnixMicro(batch.Micros)) + time.Duration(b.skew.Load())
}

// take swaps the batch for spare if it is due, and else says how long to wait.
func (b *Batcher) take(spare *Batch, since, pause time.Duration) (*Batch, time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.ready {
		pause = idleEvery
	}
	batch := b.filling
	if since < pause && !b.urgent && batch.size < MaxBatch {
		return nil, pause - since
	}
	spare.Through, spare.Micros, spare.Last = batch.Through, batch.Micros, batch.Last
	b.filling, b.ready, b.urgent = spare, false, false
	b.room.Broadcast()
	return batch, 0
}
