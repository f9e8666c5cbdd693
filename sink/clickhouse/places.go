package clickhouse

import (
	"context"
	"fmt"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// everywhere scans the places of the versions that satisfy a condition, in all layouts, through a query on them.
func (a *Archive) everywhere(ctx context.Context, c *schema.Catalog, query, where string, into proto.Results, each func()) error {
	var selects []string
	for _, t := range c.Tables {
		for _, layout := range t.Layouts {
			selects = append(selects, fmt.Sprintf("SELECT _segment, _lsn, _seq, _op FROM %s WHERE %s", a.stored(rowsTable(layout.ID)), where))
		}
	}
	if len(selects) == 0 {
		return nil
	}
	return plain(a.t.scan(ctx, fmt.Sprintf(query, strings.Join(selects, " UNION ALL ")), into, func() error {
		each()
		return nil
	}))
}

// Streamed passes to each, in no order, the versions that the log has brought from one place to another in the same epoch.
func (a *Archive) Streamed(ctx context.Context, c *schema.Catalog, from, to Place, each func(Place, schema.SegmentID, change.Op)) error {
	var (
		segment  proto.ColUInt32
		lsn, seq proto.ColUInt64
		op       proto.ColUInt8
	)
	where := fmt.Sprintf("_xid != 0 AND _lsn BETWEEN %d AND %d AND %s BETWEEN %s AND %s", uint64(from.LSN), uint64(to.LSN), position, from.sql(), to.sql())
	return a.everywhere(ctx, c, "SELECT _segment, _lsn, _seq, toUInt8(_op) FROM (%s)", where, proto.Results{{Data: &segment}, {Data: &lsn}, {Data: &seq}, {Data: &op}}, func() {
		for i := range segment {
			each(Place{from.Epoch, checkpoint.LSN(lsn[i]), seq[i]}, schema.SegmentID(segment[i]), change.Op(op[i]))
		}
	})
}

// Reconciled returns, by segment, the LSN of the latest reconcile that wrote to it, from an epoch on.
func (a *Archive) Reconciled(ctx context.Context, c *schema.Catalog, cut Cut, since checkpoint.Epoch) (map[schema.SegmentID]checkpoint.LSN, error) {
	var (
		segment proto.ColUInt32
		lsn     proto.ColUInt64
	)
	latest := map[schema.SegmentID]checkpoint.LSN{}
	return latest, a.everywhere(ctx, c, "SELECT _segment, max(_lsn) FROM (%s) GROUP BY _segment", fmt.Sprintf("_xid = 0 AND _epoch >= %d AND %s", since, cut.condition()),
		proto.Results{{Data: &segment}, {Data: &lsn}}, func() {
			for i := range segment {
				latest[schema.SegmentID(segment[i])] = checkpoint.LSN(lsn[i])
			}
		})
}
