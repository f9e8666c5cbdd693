package reconcile

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/metrics"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink"
)

// blockSize is where a block is sent. Each writer fills one while it sends another.
const blockSize = sink.MaxBatch * 3 / 4

// writer appends rows to the transaction.
type writer struct {
	t    *transaction
	send func(*sink.Block) error
	// op says what to do with the row at an ordinal; zero skips it.
	op      func(ordinal uint64) change.Op
	ordinal uint64
	// rows is added to written at the end of a segment.
	rows    uint64
	written *atomic.Uint64

	row            change.Row
	values         [][]byte
	reserved       uint64
	filling, spare *sink.Block
	sending        errgroup.Group
}

func (t *transaction) writer(ctx context.Context, pair *proof.Pair, written *atomic.Uint64, op func(uint64) change.Op) *writer {
	return &writer{
		t: t, op: op, written: written, send: func(b *sink.Block) error {
			metrics.Stored(t.catalog.Table(b.Shape.Table).Name, metrics.Copy, b.Rows())
			if err := t.Sides.Archive.Insert(ctx, b); err != nil {
				return t.blame(pair.Segment, err)
			}
			return nil
		},
		row: change.Row{Segment: pair.Segment, Shape: pair.Shape}, values: make([][]byte, len(pair.Shape.Columns)),
		filling: sink.NewBlock(pair.Shape), spare: sink.NewBlock(pair.Shape),
	}
}

func (w *writer) Row(tuple []byte) error {
	op := w.op(w.ordinal)
	if w.ordinal++; op == 0 {
		return nil
	}
	if err := schema.SplitTuple(tuple, w.values); err != nil {
		return err
	}
	return w.add(op, w.values)
}

func (w *writer) add(op change.Op, values [][]byte) error {
	if w.row.Seq++; w.reserved == 0 {
		w.reserved = 1 << 16
		w.row.Position = w.t.reserve(w.reserved)
	}
	w.reserved, w.rows = w.reserved-1, w.rows+1
	w.row.Op, w.row.Values = op, values
	if w.filling.Append(w.t.cut.Bounds.Epoch(), &w.row); w.filling.Size < blockSize {
		return nil
	}
	return w.flush()
}

func (w *writer) flush() error {
	if err := w.sending.Wait(); err != nil {
		return err
	}
	full := w.filling
	w.filling, w.spare = w.spare, full
	w.filling.Reset()
	w.sending.Go(func() error { return w.send(full) })
	return nil
}

func (w *writer) count() {
	w.written.Add(w.rows)
	w.rows = 0
}

func (w *writer) Close() error {
	w.count()
	if err := w.flush(); err != nil {
		return err
	}
	return w.sending.Wait()
}

// pool keeps writers open between small segments, as each insert costs a part and its fsyncs. It never has more than are at work at once.
type pool struct {
	ctx  context.Context
	mu   sync.Mutex
	idle []*writer
	err  error
}

// lent is a writer that goes back to its pool.
type lent struct {
	*writer
	pool *pool
}

func (l lent) Close() error {
	l.count()
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.pool.idle = append(l.pool.idle, l.writer)
	return l.pool.err
}

func (p *pool) take(t *transaction, pair *proof.Pair, written *atomic.Uint64, op func(uint64) change.Op) lent {
	fits := func(w *writer) bool { return w.row.Shape.Signature() == pair.Shape.Signature() }
	var w *writer
	p.mu.Lock()
	if i := max(slices.IndexFunc(p.idle, fits), 0); len(p.idle) > 0 {
		w = p.idle[i]
		p.idle = slices.Delete(p.idle, i, i+1)
	}
	p.mu.Unlock()
	if w != nil && fits(w) {
		w.row.Segment, w.written, w.op, w.ordinal = pair.Segment, written, op, 0
		w.reserved = 0 // what it had may lie before the segment's deletes
		return lent{w, p}
	}
	if w != nil {
		p.retire(w)
	}
	return lent{t.writer(p.ctx, pair, written, op), p}
}

func (p *pool) retire(w *writer) {
	err := w.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = cmp.Or(p.err, err)
}

// close sends what is left, once none is lent.
func (p *pool) close() error {
	var group sync.WaitGroup
	for _, w := range p.idle {
		group.Go(func() { p.retire(w) })
	}
	group.Wait()
	return p.err
}
