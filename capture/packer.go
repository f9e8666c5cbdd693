package capture

import (
	"bytes"
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/schema"
)

const (
	// maxFrame is the size in bytes at which a frame is full. One is filled while one is stored.
	maxFrame = 2 << 20
	// framePause is the least time between frames that are neither full nor awaited.
	framePause = 50 * time.Millisecond
	// IdleFrameEvery is how often a frame is stored even if it is empty.
	IdleFrameEvery = 5 * time.Second
)

// Packer is the Consumer that fills frames for the relay.
//
// It can go on from the middle of a transaction. PostgreSQL then sends that
// transaction again from its start, and the packer leaves out the messages that
// are stored already, having checked by their hash that they are the same ones.
type Packer struct {
	wake      chan struct{}
	relations map[schema.OID]*description
	// open: a transaction is being received. old: it is stored already, whole. seen is how much of it has come.
	open, old bool
	seen      checkpoint.Mark

	mu      sync.Mutex
	room    sync.Cond
	filling *Frame
	frames  uint64
	// asked: the open transaction has a marker. urgent: such a one has ended.
	asked, urgent bool
	// enclosed: the open transaction is one that enclosing has made, so the frame cannot end yet.
	enclosed bool
	err      error
}

// description is a Relation message, and the last frame that has it.
type description struct {
	message []byte
	frame   uint64
}

// NewPacker returns a packer that goes on from a mark.
func NewPacker(from checkpoint.Mark, micros int64) *Packer {
	p := &Packer{wake: make(chan struct{}, 1), relations: map[schema.OID]*description{}, frames: 1,
		filling: &Frame{Before: from, After: from, Micros: micros}, seen: checkpoint.Mark{Through: from.Through}}
	p.room.L = &p.mu
	return p
}

// Through is the LSN below which it has had every transaction.
func (p *Packer) Through() checkpoint.LSN { return p.seen.Through }

// Open reports whether a transaction has begun and not ended.
func (p *Packer) Open() bool { return p.open }

var errOtherwise = &checkpoint.GapError{Cause: "PostgreSQL sent a transaction again, and not as the relay has its first part"}

// Decode adds a message. It blocks while the frame is full.
func (p *Packer) Decode(_ context.Context, message []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.filling.Data) >= maxFrame && !p.enclosed && p.err == nil {
		p.room.Wait()
	}
	f, c := p.filling, cursor{data: message}
	kind := c.uint8()
	switch kind {
	case 'R':
		p.relations[schema.OID(c.uint32())] = &description{message: bytes.Clone(message)}
		return p.err
	case 'Y':
		return p.err
	case 'C':
		if p.enclosed {
			p.enclosed = false
			p.signal()
		}
	case 'B':
		lsn, micros := checkpoint.LSN(c.uint64()), int64(c.uint64())+codec.EpochMicros
		p.enclosed = c.uint32() == 0
		if p.enclosed {
			micros = f.Micros
		}
		if p.old = lsn < f.After.Through; !p.old {
			p.seen, f.Micros = checkpoint.Mark{Through: lsn}, micros
		}
	}
	if p.open = kind != 'C' && (p.open || kind == 'B'); p.old || !p.open && kind != 'C' {
		return p.err
	}
	p.seen.Count, p.seen.Hash = p.seen.Count+1, p.seen.Hash*31+xxh3.Hash(message)
	if stored := f.After; p.seen.Count <= stored.Count {
		if kind == 'C' || p.seen.Through != stored.Through || p.seen.Count == stored.Count && p.seen != stored {
			return errOtherwise
		}
		return p.err
	}
	empty := len(f.Data) == 0
	if p.note(kind, &c); c.bad {
		return errMalformed
	}
	if f.Data, f.After = appendMessage(f.Data, message), p.seen; empty || p.urgent || len(f.Data) >= maxFrame {
		p.signal()
	}
	return p.err
}

// note takes in what a message means for the frame.
func (p *Packer) note(kind byte, c *cursor) {
	switch kind {
	case 'I', 'U', 'D':
		p.describe(c)
	case 'T':
		count := c.uint32()
		for c.take(1); count > 0 && !c.bad; count-- {
			p.describe(c)
		}
	case 'M':
		c.take(1 + 8)
		p.asked = p.asked || strings.HasPrefix(c.string(), markerPrefix(""))
	case 'C':
		c.take(1 + 8)
		p.seen, p.urgent, p.asked = checkpoint.Mark{Through: checkpoint.LSN(c.uint64())}, p.urgent || p.asked, false
	}
}

func (p *Packer) describe(c *cursor) {
	d := p.relations[schema.OID(c.uint32())]
	p.filling.Changed = true
	if c.bad = c.bad || d == nil; !c.bad && d.frame != p.frames {
		p.filling.Data, d.frame = appendMessage(p.filling.Data, d.message), p.frames
	}
}

// Idle says that the source has sent everything below lsn.
func (p *Packer) Idle(lsn checkpoint.LSN, micros int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if f := p.filling; !p.open && f.After.Count == 0 && lsn >= f.After.Through {
		p.seen.Through, f.After.Through, f.Micros = lsn, lsn, cmp.Or(micros, f.Micros)
	}
}

// Flush has the frame stored at once.
func (p *Packer) Flush() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.urgent = true
	p.signal()
}

func (p *Packer) signal() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// Run passes frames to store, which must not keep them, until ctx ends or it fails.
func (p *Packer) Run(ctx context.Context, store func(*Frame) error) (err error) {
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.err = err
		p.room.Broadcast()
	}()
	for spare, stored := []byte(nil), time.Now(); ctx.Err() == nil; {
		frame, wait := p.take(spare, time.Since(stored))
		if frame == nil {
			select {
			case <-ctx.Done():
			case <-p.wake:
			case <-time.After(wait):
			}
			continue
		}
		if err := store(frame); err != nil {
			return err
		}
		if spare, stored = frame.Data[:0], time.Now(); cap(spare) > 2*maxFrame {
			spare = nil
		}
	}
	return ctx.Err()
}

// take starts another frame if this one is due, and else says how long to wait.
func (p *Packer) take(spare []byte, since time.Duration) (*Frame, time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f, pause := p.filling, framePause
	if len(f.Data) == 0 {
		pause = IdleFrameEvery
	}
	if p.enclosed {
		return nil, framePause
	}
	if since < pause && !p.urgent && len(f.Data) < maxFrame {
		return nil, pause - since
	}
	p.filling, p.frames, p.urgent = &Frame{Before: f.After, After: f.After, Micros: f.Micros, Data: spare}, p.frames+1, false
	p.room.Broadcast()
	return f, 0
}
