package proof

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/digest"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Agreeing compares small segments side by side, with one query to the archive for all that share a shape. It returns the
// rows of those that are equal. The others, and those that are large or could not be read, are for Compare, which says why.
func (m *Moment) Agreeing(ctx context.Context, segments []*schema.Segment) (map[schema.OID]uint64, error) {
	var oids []schema.OID
	for _, s := range segments {
		oids = append(oids, s.OID)
	}
	relations, err := catalog.Relations(ctx, m.Snapshot.Conn(), m.sides.Config.Log(), oids)
	if err != nil {
		return nil, err
	}
	type read struct {
		*Pair
		oid schema.OID
		sum digest.Sum
	}
	var (
		mu    sync.Mutex
		group errgroup.Group
	)
	byShape, agreeing := map[string][]*read{}, map[schema.OID]uint64{}
	group.SetLimit(m.sides.Config.Copy.Workers)
	for _, s := range segments {
		group.Go(func() (err error) {
			r := &read{oid: s.OID}
			if m.Old() || !Fits(relations[s.OID], m.State.Catalog, s) {
				return nil
			}
			if r.Pair, err = m.sides.Pair(ctx, m.Snapshot, m.State.Catalog, s, m.cut()); err == nil && r.Scan.Small() &&
				r.ReadSource(ctx, "comparing", func(int) Rows { return &summing{side: &r.sum, mu: &mu} }) == nil {
				mu.Lock()
				defer mu.Unlock()
				byShape[r.Shape.Signature()] = append(byShape[r.Shape.Signature()], r)
			}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, reads := range byShape {
		group.Go(func() error {
			var ids []schema.SegmentID
			for _, r := range reads {
				ids = append(ids, r.Segment)
			}
			sums, err := m.sides.Archive.Sums(ctx, reads[0].Shape, ids, m.cut())
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			for _, r := range reads {
				if sums[r.Segment] == r.sum {
					agreeing[r.oid] = r.sum.Rows
				}
			}
			return nil
		})
	}
	return agreeing, group.Wait()
}
