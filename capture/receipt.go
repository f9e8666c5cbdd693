package capture

import (
	"context"
	"encoding/binary"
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
	d.at = change.Position{LSN: d.through.Before(), Micros: time.Now().UnixMicro(), XID: d.xid}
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
	ids, err := d.locate(ctx, receipt)
	if err != nil {
		return err
	}
	keys := receipt.Keys
	if receipt.Keys = nil; len(ids) == 0 {
		d.end(change.Ending{Reason: change.Discarded, Receipt: receipt}, false)
	} else if receipt.Mode == change.DeleteRows {
		d.retiring[receipt.OID] += receipt.Rows
	}
	for i, id := range ids {
		own := *receipt
		own.Echo = i > 0
		if err := d.applyTo(ctx, id, &own, keys); err != nil {
			return err
		}
	}
	return nil
}

func (d *Decoder) applyTo(ctx context.Context, id schema.SegmentID, receipt *change.Receipt, keys []byte) error {
	ending, op := change.Ending{Reason: change.Retired, Segment: schema.Segment{ID: id}, Receipt: receipt}, change.Return
	switch {
	case receipt.Mode == change.DeleteRows:
		ending.Reason, op = change.Thinned, change.Retire
	case receipt.Mode == change.RestoreKept:
		ending.Reason, op = change.Restored, change.Recall
	case receipt.Mode == change.Restore && keys != nil:
		ending.Reason = change.Restored
	case receipt.Mode == change.Restore:
		ending.Reason = change.Returned
	}
	d.end(ending, ending.Reason == change.Retired && receipt.Mode == change.Truncate && !receipt.Echo)
	if keys == nil {
		return nil
	}
	err := d.buryAll(ctx, id, op, keys)
	if errors.Is(err, schema.ErrTuple) {
		d.out.Miss(id, d.at.LSN, "a receipt's keys do not fit it")
		return nil
	}
	return err
}

func (d *Decoder) locate(ctx context.Context, receipt *change.Receipt) ([]schema.SegmentID, error) {
	if receipt.Segment == 0 {
		return nil, nil
	}
	if id := d.located[receipt.Segment]; id != 0 && !receipt.Mode.Removes() {
		return []schema.SegmentID{id}, nil
	}
	ids, err := d.catalog.Locate(ctx, receipt)
	if len(ids) > 0 {
		if receipt.Mode.Removes() {
			ids[0] = d.latest(ids[0])
		}
		d.located[receipt.Segment] = ids[0]
	}
	return ids, err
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
		for _, i := range shape.Key {
			if row.Values[i], ok = resize(row.Values[i], shape.Columns[i].Type); !ok {
				break
			}
		}
		if row.Position, keys = d.next(), rest; !ok {
			continue
		}
		if err := d.out.Row(&row); err != nil {
			return err
		}
	}
	return nil
}

var integerSizes = map[string]int{"int2": 2, "int4": 4, "int8": 8}

// resize reads a key as an integer of another size, for an archive that has the column as it was before it was widened.
func resize(value []byte, to schema.Type) (_ []byte, fits bool) {
	size := integerSizes[to.Name]
	if size == 0 || size == len(value) || to.Kind != schema.Base {
		return value, true
	}
	if len(value) == 0 || len(value) > 8 {
		return nil, false
	}
	n := int64(int8(value[0]))
	for _, b := range value[1:] {
		n = n<<8 | int64(b)
	}
	spare := 64 - 8*size
	return binary.BigEndian.AppendUint64(nil, uint64(n))[8-size:], n<<spare>>spare == n
}
