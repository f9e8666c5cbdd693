package reconcile

import (
	"cmp"
	"context"
	"math/big"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/metrics"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// transaction is one reconcile.
type transaction struct {
	*Reconciler
	snapshot *pg.Snapshot
	lsn      checkpoint.LSN
	time     time.Time
	segments []schema.SegmentID

	catalog *schema.Catalog
	cut     clickhouse.Cut
	seq     atomic.Uint64
	done    []*schema.Segment
}

// reserve returns the first of count positions in the transaction.
func (t *transaction) reserve(count uint64) change.Position {
	return change.Position{LSN: t.lsn.Before(), Seq: t.seq.Add(count) - count + 1, Micros: t.time.UnixMicro()}
}

// load copies a segment that has never been copied, in one pass. The few rows
// that the stream has brought already are cleared away first, and copied like the rest.
func (t *transaction) load(ctx context.Context, pair *proof.Pair) (uint64, error) {
	if err := t.Sides.Archive.Vacate(ctx, pair.Selection, t.reserve); err != nil {
		return 0, err
	}
	var rows atomic.Uint64
	err := pair.ReadSource(ctx, "copying", func(int) proof.Rows {
		return t.writer(ctx, pair, &rows, func(uint64) change.Op { return change.Copy })
	})
	return rows.Load(), err
}

// marks says, by ordinal, which rows of a range are to be written.
type marks struct{ missing, changed big.Int }

func (m *marks) op(ordinal uint64) change.Op {
	switch {
	case m.missing.Bit(int(ordinal)) == 1:
		return change.Insert
	case m.changed.Bit(int(ordinal)) == 1:
		return change.Update
	}
	return 0
}

// mend appends only the difference.
func (t *transaction) mend(ctx context.Context, pair *proof.Pair) (uint64, error) {
	digests, err := pair.Digest(ctx)
	if err != nil || digests.Equal() {
		return 0, err
	}
	var rows atomic.Uint64
	wanted, deletes := map[int]*marks{}, t.writer(ctx, pair, &rows, nil)
	err = pair.Diff(ctx, func(d *proof.Difference) error {
		if d.Kind == proof.Extra {
			key, err := d.Key()
			if err != nil {
				return err
			}
			return deletes.add(change.Delete, key)
		}
		if wanted[d.Part] == nil {
			wanted[d.Part] = &marks{}
		}
		set := &wanted[d.Part].missing
		if d.Kind == proof.Changed {
			set = &wanted[d.Part].changed
		}
		set.SetBit(set, int(d.Ordinal), 1)
		return nil
	})
	if err = cmp.Or(err, deletes.Close()); err != nil {
		return 0, err
	}
	err = pair.ReadSource(ctx, "repairing", func(part int) proof.Rows {
		if wanted[part] == nil {
			return nil
		}
		return t.writer(ctx, pair, &rows, wanted[part].op)
	})
	return rows.Load(), err
}

// blockSize is where a block is sent. Each writer fills one while it sends another.
const blockSize = sink.MaxBatch * 3 / 4

// writer appends rows to the transaction.
type writer struct {
	t    *transaction
	send func(*sink.Block) error
	// op says what to do with the row at an ordinal; zero skips it.
	op      func(ordinal uint64) change.Op
	ordinal uint64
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
			return t.Sides.Archive.Insert(ctx, b)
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
	w.reserved--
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
	w.written.Add(uint64(full.Rows()))
	w.sending.Go(func() error { return w.send(full) })
	return nil
}

func (w *writer) Close() error { return cmp.Or(w.flush(), w.sending.Wait()) }
