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
	// Taken is the digest of those that purges have taken out of the archive.
	Taken digest.Sum
}

// Removals lists what a table's endings retired. Rows that were deleted from one segment come as one.
func Removals(c *checkpoint.Checkpoint, t *schema.Table, endings []change.Ending, purges []Purge) (all []Removal) {
	endings = slices.DeleteFunc(slices.Clone(endings), func(e change.Ending) bool { return e.Receipt == nil || e.Receipt.Echo || e.Segment.Table != t.ID })
	for _, e := range endings {
		if e.Reason == change.Retired {
			all = append(all, Removal{Rows: Selection{Shape: e.Shape, Segment: e.Segment.ID, Cut: UpTo(c, e.Epoch, e.LSN), added: e.Added}, Receipts: []*change.Receipt{e.Receipt}})
		}
	}
	for _, run := range Thinnings(t, endings) {
		run.Kept.Ever = true
		all = append(all, Removal{Rows: Selection{Shape: run.Shape, Segment: run.Segment.ID, Cut: UpTo(c, run.Kept.To.Epoch, run.Kept.To.LSN), Table: t, Kept: &run.Kept, added: run.Added}, Receipts: run.Receipts})
	}
	for i := range all {
		for _, p := range purges {
			all[i].Taken.Add(p.Taken[all[i].Key()])
		}
	}
	return all
}

// Key identifies it, as long as no earlier endings are left out.
func (r Removal) Key() string { return r.Receipts[0].Key() }

// Sum is what the archive must have: what the receipts add up to, less what was taken.
func (r Removal) Sum() (total digest.Sum) {
	for _, receipt := range r.Receipts {
		sum, _ := digest.Parse(receipt.Digest, receipt.Rows) // one that cannot be read will not match
		total.Add(sum)
	}
	total.Subtract(r.Taken)
	return total
}
