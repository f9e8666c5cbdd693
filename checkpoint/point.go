package checkpoint

import "cmp"

// Point lies between two transactions: after all of earlier epochs, and those of its own below LSN.
type Point struct {
	Epoch Epoch `json:"epoch"`
	LSN   LSN   `json:"lsn"`
}

// Compare orders points.
func (p Point) Compare(other Point) int {
	return cmp.Or(cmp.Compare(p.Epoch, other.Epoch), cmp.Compare(p.LSN, other.LSN))
}

// End is the point that the bounds reach.
func (b Bounds) End() Point { return Point{b.Epoch(), b.LSN()} }

// UpTo returns the bounds that end at a point within them.
func (b Bounds) UpTo(p Point) Bounds { return b[:p.Epoch].At(min(p.LSN, b[p.Epoch-1])) }

// Point finds the place of an LSN in the source's present history.
func (c *Checkpoint) Point(lsn LSN) Point {
	epoch := max(c.Since, 1)
	for epoch < c.Visible.Epoch() && c.Visible[epoch-1] < lsn {
		epoch++
	}
	return Point{epoch, lsn}
}
