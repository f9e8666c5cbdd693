package capture

import (
	"bytes"
	"context"
	"slices"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// change handles an insert, an update or a delete.
func (d *Decoder) change(ctx context.Context, c *cursor, kind byte) error {
	r := d.relations[schema.OID(c.uint32())]
	if c.bad = c.bad || r == nil; c.bad || d.skip {
		return nil
	}
	if kind == 'D' && d.retiring[r.oid] > 0 {
		d.retiring[r.oid]--
		return nil
	}
	// K is the old key, O the whole old row, N the new row.
	part := c.uint8()
	hasOld, fullOld := part != 'N', part == 'O'
	if hasOld {
		if c.tuple(&d.old, len(r.columns)); kind != 'D' {
			part = c.uint8()
		}
	}
	if kind != 'D' {
		c.tuple(&d.new, len(r.columns))
	}
	if c.bad = c.bad || (part == 'N') == (kind == 'D'); c.bad {
		return nil
	}
	if r.name == ledger.Removals {
		if kind != 'I' {
			return nil
		}
		return d.receipt(ctx, d.new.values)
	}
	to, err := d.route(ctx, r)
	switch {
	case err != nil || to.segment == 0:
		return err
	case to.shape == nil || kind != 'I' && len(to.shape.Key) == 0 && !fullOld:
		d.out.Miss(to.segment, d.at.LSN, "the log has changes from before or between alterations of its columns")
		return nil
	case kind == 'I':
		return d.insert(to)
	case kind == 'U':
		return d.update(to, hasOld, fullOld)
	}
	return d.delete(to)
}

// pick arranges a tuple's values in the shape's order, in the row's own slice.
func (d *Decoder) pick(to *route, t *tuple) [][]byte {
	values := d.row.Values[:0]
	for _, i := range to.from {
		if i < 0 {
			values = append(values, nil)
		} else {
			values = append(values, t.values[i])
		}
	}
	d.row.Values = values
	return values
}

func (d *Decoder) emit(to *route, op change.Op) error {
	d.row.Position, d.row.Segment, d.row.Shape, d.row.Op = d.next(), to.segment, to.shape, op
	err := d.out.Row(&d.row)
	d.row.Unchanged = d.row.Unchanged[:0]
	return err
}

// bury emits a tombstone for a key.
func (d *Decoder) bury(to *route, op change.Op, key []byte) error {
	d.row.Values = slices.Grow(d.row.Values[:0], len(to.from))[:len(to.from)]
	if err := to.shape.SplitKey(key, d.row.Values); err != nil {
		return err
	}
	return d.emit(to, op)
}

func (d *Decoder) insert(to *route) error {
	if d.held.route != nil {
		op := change.Delete
		if d.held.movesTo(to, d.pick(to, &d.new)) {
			op = change.Move
		}
		if err := d.releaseDelete(op); err != nil {
			return err
		}
	}
	d.pick(to, &d.new)
	return d.emit(to, change.Insert)
}

func (d *Decoder) update(to *route, hasOld, fullOld bool) error {
	shape := to.shape
	var unchanged []int
	for _, i := range d.new.unchanged {
		j := slices.Index(to.from, i)
		switch {
		case j < 0:
		case hasOld && (fullOld || slices.Contains(shape.Key, j)) && !slices.Contains(d.old.unchanged, i):
			d.new.values[i] = d.old.values[i]
		case len(shape.Key) == 0 || slices.Contains(shape.Key, j):
			d.out.Miss(to.segment, d.at.LSN, "the log left out a TOASTed part of a row's identity")
			return nil
		default:
			unchanged = append(unchanged, j)
		}
	}
	if hasOld {
		d.row.Base = shape.AppendKey(d.row.Base[:0], d.pick(to, &d.old))
		d.held.key = shape.AppendKey(d.held.key[:0], d.pick(to, &d.new)) // nothing is held, so its buffer is free
		if len(shape.Key) == 0 || !bytes.Equal(d.row.Base, d.held.key) {
			if err := d.bury(to, change.Move, d.row.Base); err != nil {
				return err
			}
		}
	}
	if values := d.pick(to, &d.new); !hasOld && unchanged != nil {
		d.row.Base = shape.AppendKey(d.row.Base[:0], values)
	}
	d.row.Unchanged = unchanged
	return d.emit(to, change.Update)
}

// heldDelete is a delete that waits for the next message to show whether it is
// a move: the log has an UPDATE across partitions as a delete and an insert.
type heldDelete struct {
	route *route
	key   []byte
}

func (d *Decoder) delete(to *route) error {
	d.held = heldDelete{to, to.shape.AppendKey(d.held.key[:0], d.pick(to, &d.old))}
	if to.leaf {
		return nil
	}
	return d.releaseDelete(change.Delete)
}

func (d *Decoder) releaseDelete(op change.Op) error {
	to := d.held.route
	if to == nil {
		return nil
	}
	d.held.route = nil
	return d.bury(to, op, d.held.key)
}

// movesTo reports whether an insert is the held row arriving in another
// partition. The log does not say, so it takes one whose identity differs in
// exactly one column, the partition key, and agrees in the others, of which
// there must be some. In doubt it is a delete, which loses nothing.
func (h *heldDelete) movesTo(to *route, values [][]byte) bool {
	shape := h.route.shape
	if to.segment == h.route.segment || to.shape.Signature() != shape.Signature() {
		return false
	}
	old := make([][]byte, len(values))
	if shape.SplitKey(h.key, old) != nil {
		return false
	}
	var same, different int
	for i := range old {
		switch {
		case len(shape.Key) > 0 && !slices.Contains(shape.Key, i):
		case bytes.Equal(old[i], values[i]):
			same++
		default:
			different++
		}
	}
	return same > 0 && different == 1
}
