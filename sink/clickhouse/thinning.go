package clickhouse

import (
	"slices"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Thinning is a run of receipts for rows that were deleted from one segment while it had the same columns.
type Thinning struct {
	// Ending is the first receipt's, described in full.
	change.Ending
	Receipts []*change.Receipt
	// Kept selects the versions that they retired.
	Kept Kept
}

// Thinnings groups the table's endings that record deleted rows, oldest first.
func Thinnings(t *schema.Table, endings []change.Ending) (runs []*Thinning) {
	open := map[schema.SegmentID]*Thinning{}
	for _, e := range endings {
		if e.Reason != change.Thinned || e.Segment.Table != t.ID {
			continue
		}
		run := open[e.Segment.ID]
		if run == nil || !slices.Equal(run.Segment.Attrs, e.Segment.Attrs) {
			run = &Thinning{Ending: e, Kept: Kept{By: change.Retire, From: Place{e.Epoch, e.LSN, e.Seq}}}
			run.Shape = t.Shape(&e.Segment)
			run.Columns = slices.Clone(run.Shape.Columns)
			for _, column := range t.Columns {
				if column.Generated != "" && !column.Dropped {
					run.Columns = append(run.Columns, column)
				}
			}
			open[e.Segment.ID], runs = run, append(runs, run)
		}
		run.Receipts, run.Kept.To = append(run.Receipts, e.Receipt), Place{e.Epoch, e.LSN, e.Seq + e.Receipt.Rows}
	}
	return runs
}
