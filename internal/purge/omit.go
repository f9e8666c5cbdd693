package purge

import (
	"context"
	"maps"
	"strings"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// logPosition is a change's place in the log, which is the same each time that it is decoded.
type logPosition struct {
	lsn checkpoint.LSN
	seq uint64
}

// omitter keeps erased versions out of an older copy of the archive while that catches up. They can come again in two ways:
// from the relay, and after a gap as tombstones for the keys in a receipt.
type omitter struct {
	change.Receiver
	// erased has the time of each position's erasure, in microseconds. A later change there is from a source that has gone back in time.
	erased   map[logPosition]int64
	receipts map[string]clickhouse.Place
	// receipt is where the latest receipt is now, and origin where it was at the erasure. Origin is zero if no erasure names it.
	receipt change.Position
	origin  clickhouse.Place
}

// OmitErased wraps the receiver of a stream that goes on from the archive's checkpoint. Call it after Reapply.
func (p *Purger) OmitErased(ctx context.Context, receiver change.Receiver) (change.Receiver, error) {
	own := p.Archive.LegalRecords()
	names, err := namesOn(ctx, own)
	if err != nil || len(names) == 0 {
		return receiver, err
	}
	purges, err := p.Archive.Purges(ctx)
	if err != nil {
		return nil, err
	}
	for _, purge := range purges {
		if purge.Reapplied == "" { // this copy made it, so all that it took lies before the checkpoint
			delete(names, erasureName(purge))
		}
	}
	o := &omitter{Receiver: receiver, erased: map[logPosition]int64{}, receipts: map[string]clickhouse.Place{}}
	for name := range names {
		if !strings.HasPrefix(name, erasurePrefix) {
			continue
		}
		record, _, err := readRecord(ctx, own, name)
		if err != nil {
			return nil, err
		}
		o.add(record.Erasure, p.State.Durable.LSN())
	}
	if len(o.erased) == 0 {
		return receiver, nil
	}
	return o, nil
}

// add takes in those of an erasure's positions that a stream from start can meet.
func (o *omitter) add(e *erasure, start checkpoint.LSN) {
	maps.Copy(o.receipts, e.Receipts)
	hasReceipt := map[checkpoint.LSN]bool{}
	for _, at := range e.Receipts {
		hasReceipt[at.LSN] = true
	}
	erasedAt := max(e.Purge.Time.UnixMicro(), e.Purge.Last.Micros) // the source's clock may be ahead
	for _, run := range e.Runs {
		if run.LSN < start && !hasReceipt[run.LSN] {
			continue
		}
		for i := range run.Count {
			o.erased[logPosition{run.LSN, run.Seq + i}] = erasedAt
		}
	}
}

func (o *omitter) End(e change.Ending) {
	o.receipt, o.origin = e.Position, clickhouse.Place{}
	if e.Receipt != nil {
		o.origin = o.receipts[e.Receipt.Key()]
	}
	o.Receiver.End(e)
}

func (o *omitter) Row(row *change.Row) error {
	if o.wasErased(row) {
		return nil
	}
	return o.Receiver.Row(row)
}

func (o *omitter) wasErased(row *change.Row) bool {
	fromReceipt := row.Op == change.Retire || row.Op == change.Recall || row.Op == change.Return
	if fromReceipt && o.origin != (clickhouse.Place{}) && row.LSN == o.receipt.LSN {
		_, erased := o.erased[logPosition{o.origin.LSN, o.origin.Seq + row.Seq - o.receipt.Seq}]
		return erased
	}
	erasedAt, erased := o.erased[logPosition{row.LSN, row.Seq}]
	return erased && row.Micros <= erasedAt
}
