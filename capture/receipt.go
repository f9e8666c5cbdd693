package capture

import (
	"context"
	"errors"
	"time"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// receipt handles a row inserted into the receipts table.
func (d *Decoder) receipt(ctx context.Context, values [][]byte) error {
	receipt, archive, err := ledger.Parse(values)
	if err != nil || archive != d.archive {
		return err
	}
	return d.apply(ctx, receipt)
}

// Bridge passes on the receipts that fell into a gap, as one transaction just
// before the decoder's start. Reconcile could not tell their removals from deletes.
func (d *Decoder) Bridge(ctx context.Context, receipts func(each func(*change.Receipt) error) error) error {
	d.at.LSN, d.at.Micros = d.through.Before(), time.Now().UnixMicro()
	if err := receipts(func(r *change.Receipt) error { return d.apply(ctx, r) }); err != nil {
		return err
	}
	d.out.Request(change.Request{})
	d.advance(d.through, d.at.Micros)
	return nil
}

// apply passes on what a receipt means for the archive. Only a receipt makes
// a removal retention's; any other TRUNCATE or DELETE is the application's.
func (d *Decoder) apply(ctx context.Context, receipt *change.Receipt) error {
	id, err := d.locate(ctx, receipt)
	if err != nil {
		return err
	}
	ending := change.Ending{Reason: change.Retired, Segment: schema.Segment{ID: id}, Receipt: receipt}
	keys := receipt.Keys
	receipt.Keys = nil
	op := change.Return
	switch {
	case id == 0:
		ending.Reason = change.Discarded
	case receipt.Mode == change.DeleteRows:
		ending.Reason, op = change.Thinned, change.Retire
		d.retiring[receipt.OID] += receipt.Rows
	case receipt.Mode == change.RestoreKept:
		ending.Reason, op = change.Restored, change.Recall
	case receipt.Mode == change.Restore && keys != nil:
		ending.Reason = change.Restored
	case receipt.Mode == change.Restore:
		ending.Reason = change.Returned
	}
	d.end(ending, ending.Reason == change.Retired && receipt.Mode == change.Truncate)
	if keys == nil || id == 0 {
		return nil
	}
	err = d.buryAll(ctx, id, op, keys)
	if errors.Is(err, schema.ErrTuple) {
		d.out.Miss(id, d.at.LSN, "a receipt's keys do not fit it")
		return nil
	}
	return err
}

func (d *Decoder) locate(ctx context.Context, receipt *change.Receipt) (id schema.SegmentID, err error) {
	if id = d.located[receipt.Segment]; receipt.Segment == 0 || id != 0 && !receipt.Mode.Removes() {
		return id, nil
	}
	if id, err = d.catalog.Locate(ctx, receipt); receipt.Mode.Removes() {
		id = d.latest(id)
	}
	d.located[receipt.Segment] = id
	return id, err
}

// buryAll emits a tombstone for each of a receipt's keys.
func (d *Decoder) buryAll(ctx context.Context, id schema.SegmentID, op change.Op, keys []byte) error {
	shape, err := d.catalog.Shape(ctx, id)
	if shape == nil {
		return err
	}
	row := change.Row{Segment: id, Op: op, Shape: shape, Values: make([][]byte, len(shape.Columns))}
	for len(keys) > 0 {
		key, rest, ok := schema.CutValue(keys)
		if !ok {
			return schema.ErrTuple
		}
		if op == change.Retire && len(shape.Key) == 0 {
			row.Hash = key
		} else if err := shape.SplitKey(key, row.Values); err != nil {
			return err
		}
		row.Position, keys = d.next(), rest
		if err := d.out.Row(&row); err != nil {
			return err
		}
	}
	return nil
}
