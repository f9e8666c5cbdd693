package clickhouse

import (
	"reflect"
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

	noted []schema.Column
}

// Thinnings groups the table's endings that record deleted rows, oldest first.
func Thinnings(t *schema.Table, endings []change.Ending) (runs []*Thinning) {
	open := map[schema.SegmentID]*Thinning{}
	for _, e := range endings {
		if e.Reason != change.Thinned || e.Segment.Table != t.ID {
			continue
		}
		run := open[e.Segment.ID]
		if run == nil || run.Added != e.Added || !slices.Equal(run.Segment.Attrs, e.Segment.Attrs) || !reflect.DeepEqual(run.noted, e.Columns) {
			run = &Thinning{Ending: e, Kept: Kept{By: change.Retire, From: Place{e.Epoch, e.LSN, e.Seq}}, noted: e.Columns}
			run.Shape, run.Columns = t.Shape(&e.Segment), nil
			for _, column := range e.Columns {
				if i := slices.IndexFunc(run.Shape.Columns, func(c schema.Column) bool { return c.ID == column.ID }); i >= 0 {
					run.Shape.Columns[i].Type = column.Type
				} else {
					run.Columns = append(run.Columns, column)
				}
			}
			run.Columns = append(run.Columns, run.Shape.Columns...)
			open[e.Segment.ID], runs = run, append(runs, run)
		}
		run.Receipts, run.Kept.To = append(run.Receipts, e.Receipt), Place{e.Epoch, e.LSN, e.Seq + e.Receipt.Rows}
	}
	return runs
}
