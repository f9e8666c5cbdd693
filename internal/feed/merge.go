package feed

import (
	"bufio"
	"context"
	"io"
	"slices"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// merger turns the runs' images into changes.
type merger struct {
	change Change
	// before and after are the memory of the change's tuples, and values that of its rows.
	before, after []byte
	values        [2][][]byte
	// origin is that of the transaction at point, and restored lists the tables that it has put rows back into.
	point    checkpoint.Point
	origin   string
	restored []*schema.Table
}

func (r *reading) merge(ctx context.Context, each func(*Change) error) error {
	all, err := r.finish()
	if err != nil {
		return err
	}
	for _, one := range r.runs {
		one.reader = bufio.NewReaderSize(io.NewSectionReader(all, one.from, one.to-one.from), int(min(one.to-one.from, 256<<10)))
		if _, err := one.next(nil); err != nil {
			return err
		}
	}
	runs, m := slices.SortedFunc(slices.Values(r.runs), (*run).compare), &merger{}
	for count := 0; len(runs) > 0; count++ {
		first := runs[0]
		more, err := m.take(first)
		if err == nil && m.change.Op != "" {
			err = each(&m.change)
		}
		if err == nil && count%1024 == 0 {
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
		if !more {
			runs = runs[1:]
			continue
		}
		i, _ := slices.BinarySearchFunc(runs[1:], first, (*run).compare)
		copy(runs, runs[1:i+1])
		runs[i] = first
	}
	return nil
}

// take makes the change of a run's next image or two. It leaves Op empty if they are none, and reports whether the run has more.
func (m *merger) take(r *run) (more bool, err error) {
	image, c := r.head, &m.change
	if more, err = r.next(m.before); err != nil {
		return false, err
	}
	if m.before = image.Tuple; image.At.Point() != m.point {
		m.point, m.origin, m.restored = image.At.Point(), "", nil
	}
	*c = Change{At: image.At, Tie: image.Tie, XID: image.XID, Micros: image.Micros, Origin: m.origin, Form: r.form}
	switch {
	case r.receipts != nil:
		if c.Op, c.Receipt, r.receipts = Removal, r.receipts[0], r.receipts[1:]; !c.Receipt.Mode.Removes() {
			c.Op, m.restored = "", append(m.restored, c.Table)
		}
	case r.form == nil:
		var note [2][]byte
		if err = schema.SplitTuple(image.Tuple, note[:]); image.At.Seq == 0 {
			m.origin = string(note[0])
		} else {
			c.Op, c.Prefix, c.Content = Message, note[0], note[1]
		}
	case image.After:
		c.Op, c.Again = Insert, image.Again || slices.Contains(m.restored, c.Table)
		c.After, err = m.split(1, image.Tuple)
	case more && r.head.After && r.head.At == image.At && r.head.Tie == image.Tie:
		after := r.head.Tuple
		if more, err = r.next(m.after); err != nil {
			return false, err
		}
		m.after, c.Op = after, Update
		if c.Before, err = m.split(0, image.Tuple); err == nil {
			c.After, err = m.split(1, after)
		}
	default:
		if c.Op = Delete; image.Op == change.Retire {
			c.Op = Retire
		}
		c.Before, err = m.split(0, image.Tuple)
	}
	return more, err
}

func (m *merger) split(side int, tuple []byte) ([][]byte, error) {
	count := len(m.change.Shape.Columns)
	m.values[side] = slices.Grow(m.values[side][:0], count+1)[:count]
	return m.values[side], schema.SplitTuple(tuple, m.values[side])
}
