// Package sink gathers changes into batches and hands them to what stores them.
package sink

import (
	"context"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Sink stores batches, one at a time and in order.
type Sink interface {
	// Write returns nil once b is durable and its checkpoint with it. After an
	// error any part of b may have landed, so the epoch must be sealed. Write does not keep b.
	Write(ctx context.Context, b *Batch) error
}

// Miss is a change that could not be stored.
type Miss struct {
	LSN    checkpoint.LSN
	Reason string
}

// Batch is a stretch of the log. It may begin and end inside a transaction.
type Batch struct {
	// Blocks holds the rows, by their shape's signature.
	Blocks map[string]*Block
	// Unfilled holds the rows that still lack TOASTed values, in order.
	Unfilled []*change.Row
	Endings  []change.Ending
	Notes    []change.Note
	Misses   map[schema.SegmentID]Miss
	Requests []change.Request
	// Through is the LSN below which every transaction is whole, in this batch
	// or earlier ones. Micros is the source's clock there.
	Through checkpoint.LSN
	Micros  int64
	// Last is the LSN of the newest row that was ever in a batch.
	Last checkpoint.LSN

	size    int
	byShape map[*schema.Shape]*Block
}

func newBatch() *Batch {
	return &Batch{Blocks: map[string]*Block{}, Misses: map[schema.SegmentID]Miss{}, byShape: map[*schema.Shape]*Block{}}
}

// Rows reports whether it has any.
func (b *Batch) Rows() bool { return b.size > 0 }

func (b *Batch) add(epoch checkpoint.Epoch, row *change.Row) {
	b.Last = row.LSN
	if len(row.Unchanged) > 0 {
		kept, size := row.Clone()
		b.Unfilled, b.size = append(b.Unfilled, kept), b.size+size
		return
	}
	block := b.byShape[row.Shape]
	if block == nil {
		signature := row.Shape.Signature()
		if block = b.Blocks[signature]; block == nil {
			block = NewBlock(row.Shape)
		}
		b.Blocks[signature], b.byShape[row.Shape] = block, block
	}
	b.size += block.Append(epoch, row)
}

// reset empties the batch. It keeps the memory of the blocks that were well used.
func (b *Batch) reset() {
	for signature, block := range b.Blocks {
		if block.Size <= b.size/16 || block.Size > 2*MaxBatch || b.size < MaxBatch/4 {
			delete(b.Blocks, signature)
		}
		block.Reset()
	}
	clear(b.byShape)
	clear(b.Misses)
	b.Unfilled, b.Endings, b.Notes, b.Requests, b.size = nil, nil, nil, nil, 0
}
