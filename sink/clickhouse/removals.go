package clickhouse

import (
	"slices"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/digest"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Removal is rows as they stood when they were removed, with the receipts that add up to them.
type Removal struct {
	Rows     Selection
	Receipts []*change.Receipt
}

// Removals lists what a table's endings retired. Rows that were deleted from one segment come as one.
func Removals(c *checkpoint.Checkpoint, t *schema.Table, endings []change.Ending) (all []Removal) {
	endings = slices.DeleteFunc(slices.Clone(endings), func(e change.Ending) bool { return e.Receipt == nil || e.Receipt.Echo || e.Segment.Table != t.ID })
	for _, e := range endings {
		if e.Reason == change.Retired {
			all = append(all, Removal{Selection{Shape: e.Shape, Segment: e.Segment.ID, Cut: UpTo(c, e.Epoch, e.LSN)}, []*change.Receipt{e.Receipt}})
		}
	}
	for _, run := range Thinnings(t, endings) {
		run.Kept.Ever = true
		all = append(all, Removal{Selection{Shape: run.Shape, Segment: run.Segment.ID, Cut: UpTo(c, run.Kept.To.Epoch, run.Kept.To.LSN), Table: t, Kept: &run.Kept}, run.Receipts})
	}
	return all
}

// Sum is what the receipts add up to.
func (r Removal) Sum() (total digest.Sum) {
	for _, receipt := range r.Receipts {
		sum, _ := digest.Parse(receipt.Digest, receipt.Rows) // one that cannot be read will not match
		total.Add(sum)
	}
	return total
}
