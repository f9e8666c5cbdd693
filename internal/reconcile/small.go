package reconcile

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/digest"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Small segments are repaired together: one query fetches the keys and hashes of them all, and their differences share inserts.
const (
	// bulkBytes is how much of the source one such query covers.
	bulkBytes = 8 << 20
	// bulkMemory is the most that its result may take. The archive can have far more than the source still does.
	bulkMemory = 64 << 20
)

// archived is what the archive has of one small segment, by key.
type archived map[string]archivedRow

type archivedRow struct {
	hash digest.Hash
	// count is above one for twins, and for a row that is there more than once.
	count int
}

var errTooMany = errors.New("too many rows to hold")

// fetch reads the archive's side of pairs that share a shape. It leaves out the segments that are to be repaired one by one.
func (t *transaction) fetch(ctx context.Context, pairs []*proof.Pair) (map[schema.SegmentID]archived, error) {
	found, damaged := map[schema.SegmentID]archived{}, []schema.SegmentID(nil)
	var ids []schema.SegmentID
	for _, pair := range pairs {
		ids = append(ids, pair.Segment)
		found[pair.Segment] = archived{}
	}
	hasher, memory := digest.NewHasher(pairs[0].Shape), 0
	err := t.Sides.Archive.RowsOf(ctx, pairs[0].Shape, ids, t.cut, func(stored clickhouse.SegmentRow) error {
		row, err := hasher.Hash(stored.Tuple)
		if err != nil {
			return err
		}
		if stored.Damaged {
			damaged = append(damaged, stored.Segment)
		}
		rows := found[stored.Segment]
		rows[string(row.Key)] = archivedRow{row.Hash, rows[string(row.Key)].count + 1}
		memory += len(row.Key) + 100
		if memory > bulkMemory {
			return errTooMany
		}
		return nil
	})
	if errors.Is(err, errTooMany) {
		return nil, nil
	}
	for _, id := range damaged {
		delete(found, id)
	}
	return found, err
}

// comparer strikes the source's rows off the archive's, and marks those that are to be written.
type comparer struct {
	left    archived
	hasher  *digest.Hasher
	keyed   bool
	ordinal int
	marks   marks
}

func (c *comparer) Row(tuple []byte) error {
	row, err := c.hasher.Hash(tuple)
	if err != nil {
		return err
	}
	old, found := c.left[string(row.Key)]
	switch {
	case !found:
		c.marks.missing.SetBit(&c.marks.missing, c.ordinal, 1)
	case c.keyed && (old.hash != row.Hash || old.count > 1):
		c.marks.changed.SetBit(&c.marks.changed, c.ordinal, 1)
	}
	if c.keyed || old.count <= 1 {
		delete(c.left, string(row.Key))
	} else {
		c.left[string(row.Key)] = archivedRow{old.hash, old.count - 1}
	}
	c.ordinal++
	return nil
}

func (*comparer) Close() error { return nil }

// mendSmall is mend for a segment whose archive has been fetched.
func (t *transaction) mendSmall(ctx context.Context, pair *proof.Pair, rows archived) (uint64, error) {
	c := &comparer{left: rows, hasher: digest.NewHasher(pair.Shape), keyed: len(pair.Shape.Key) > 0}
	if err := pair.ReadSource(ctx, "comparing", func(int) proof.Rows { return c }); err != nil {
		return 0, err
	}
	var written atomic.Uint64
	if len(c.left) > 0 {
		deletes := t.writers.take(t, pair, &written, nil)
		err := c.deleteRest(deletes.writer, pair.Shape)
		closed := deletes.Close()
		if err != nil || closed != nil {
			return 0, cmp.Or(err, closed)
		}
	}
	if c.marks.missing.BitLen() == 0 && c.marks.changed.BitLen() == 0 {
		return written.Load(), nil
	}
	err := pair.ReadSource(ctx, "repairing", func(int) proof.Rows { return t.writers.take(t, pair, &written, c.marks.op) })
	return written.Load(), err
}

// deleteRest appends a delete for each row that the source did not have.
func (c *comparer) deleteRest(w *writer, shape *schema.Shape) error {
	values := make([][]byte, len(shape.Columns))
	for key, row := range c.left {
		if err := shape.SplitKey([]byte(key), values); err != nil {
			return err
		}
		if c.keyed {
			row.count = 1
		}
		for range row.count {
			if err := w.add(change.Delete, values); err != nil {
				return err
			}
		}
	}
	return nil
}

// bulks divides pairs into the small ones that one fetch serves, and the rest.
func bulks(pairs []*proof.Pair) (small [][]*proof.Pair, rest []*proof.Pair) {
	open, bytes := map[string]int{}, map[string]int64{}
	for _, pair := range pairs {
		if pair.Scan.Bytes > bulkBytes {
			rest = append(rest, pair)
			continue
		}
		shape := pair.Shape.Signature()
		if _, begun := open[shape]; !begun || bytes[shape]+pair.Scan.Bytes > bulkBytes {
			open[shape], bytes[shape] = len(small), 0
			small = append(small, nil)
		}
		small[open[shape]] = append(small[open[shape]], pair)
		bytes[shape] += pair.Scan.Bytes
	}
	return small, rest
}
