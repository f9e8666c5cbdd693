package proof

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/zeebo/xxh3"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/digest"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Set names row versions by where they lie, in order.
type Set map[*catalog.Leaf][]pg.TID

// Len is how many there are.
func (s Set) Len() (n int) {
	for _, ids := range s {
		n += len(ids)
	}
	return n
}

// Leaves lists those that have any, in a fixed order.
func (s Set) Leaves() []*catalog.Leaf {
	return slices.SortedFunc(maps.Keys(s), func(a, b *catalog.Leaf) int { return cmp.Compare(a.OID, b.OID) })
}

// RowProof shows that the archive durably holds certain row versions. It is
// good while its moment is open: the snapshot keeps vacuum from giving their
// places to others, and an update always puts a row in a new place.
type RowProof struct {
	moment *Moment
	leaves map[*catalog.Leaf]*provenRows
}

// Proven returns the rows, but for those of tables that are not archived.
func (p *RowProof) Proven() (all []Proven) {
	for leaf, rows := range p.leaves {
		if rows.segment != 0 {
			all = append(all, Proven{p.moment.State, leaf.Name, rows.selection, sum(rows.hashes)})
		}
	}
	return all
}

type provenRows struct {
	segment   schema.SegmentID // zero for a table that is not archived
	form      schema.Signature
	print     string
	selection clickhouse.Selection
	ids       []pg.TID
	hashes    []digest.Hash
	// keys holds each row's key as its receipt will, and ends where each ends.
	keys []byte
	ends []int
}

// ErrUnproven means that a row was written after the proof's snapshot.
var ErrUnproven = errors.New("it was written to after the proof's snapshot")

// printsSQL gives a text that changes with a relation's storage, columns, identity, triggers and rules.
const printsSQL = `
SELECT oid, concat(relfilenode, relreplident,
	array(SELECT (attnum, attname, atttypid, atttypmod, attgenerated) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum),
	array(SELECT indexrelid FROM pg_index WHERE indrelid = c.oid AND (indisprimary OR indisreplident) ORDER BY 1),
	array(SELECT (oid, tgenabled) FROM pg_trigger WHERE tgrelid = c.oid ORDER BY oid),
	array(SELECT (oid, ev_enabled) FROM pg_rewrite WHERE ev_class = c.oid ORDER BY oid))
FROM pg_class c WHERE oid = ANY ($1)`

func prints(ctx context.Context, q pg.Querier, set Set) (map[schema.OID]string, error) {
	var (
		oids []schema.OID
		oid  schema.OID
		text string
	)
	for leaf := range set {
		oids = append(oids, leaf.OID)
	}
	found := map[schema.OID]string{}
	rows, _ := q.Query(ctx, printsSQL, oids)
	_, err := pgx.ForEachRow(rows, []any{&oid, &text}, func() error {
		found[oid] = text
		return nil
	})
	return found, err
}

// ProveRows compares rows, as the moment's snapshot has them, with the archive.
func (m *Moment) ProveRows(ctx context.Context, set Set) (*RowProof, error) {
	before, err := prints(ctx, m.Snapshot.Conn(), set)
	if err != nil {
		return nil, err
	}
	p := &RowProof{m, map[*catalog.Leaf]*provenRows{}}
	for leaf, ids := range set {
		p.leaves[leaf] = &provenRows{print: before[leaf.OID], ids: ids}
		if leaf.Table.Config.Unarchived {
			continue
		}
		err := m.proveRows(ctx, leaf, p.leaves[leaf])
		if errors.Is(err, pg.ErrChanged) {
			err = errAltered
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", leaf.Name, err)
		}
	}
	return p, nil
}

func (m *Moment) proveRows(ctx context.Context, leaf *catalog.Leaf, p *provenRows) error {
	segment, err := m.segment(leaf)
	if err != nil {
		return err
	}
	if _, err := m.relation(ctx, segment); err != nil {
		return err
	}
	p.segment, p.form = segment.ID, signature(m.State.Catalog, segment.ID)
	shape, where := m.State.Catalog.Shape(segment), pg.Covering("ctid", p.ids)
	keys, err := p.readSource(ctx, m.Snapshot, shape, " FROM ONLY "+leaf.Name.SQL()+" WHERE "+where)
	if err != nil {
		return err
	}
	p.selection = clickhouse.Selection{Shape: shape, Segment: segment.ID, Cut: m.cut()}.Among(keys)
	archived := make([]digest.Hash, 0, len(p.ids))
	err = m.sides.Archive.Rows(ctx, p.selection, func(tuple []byte) error {
		archived = append(archived, xxh3.Hash128(tuple))
		return nil
	})
	if err != nil {
		return err
	}
	if err := p.match(segment, shape, archived); err != nil {
		return err
	}
	return m.checkRestorable(ctx, leaf, where)
}

// readSource hashes the rows, and returns their keys as the archive stores them.
func (p *provenRows) readSource(ctx context.Context, snapshot *pg.Snapshot, shape *schema.Shape, from string) (*codec.Block, error) {
	block, values, onlyKey := codec.NewBlock(shape), make([][]byte, len(shape.Columns)), make([][]byte, len(shape.Columns))
	var key, tuple []byte
	p.hashes, p.ends = make([]digest.Hash, 0, len(p.ids)), make([]int, 0, len(p.ids))
	err := snapshot.Read(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		// A scan of places and a scan of the table both return rows in the order of their places.
		if _, err := conn.Exec(ctx, "SET LOCAL enable_indexscan = off; SET LOCAL enable_indexonlyscan = off"); err != nil {
			return err
		}
		return pg.CopyOut(ctx, conn.PgConn(), "SELECT "+strings.Join(expressions(shape), ", ")+", ctid"+from, func(withPlace []byte) error {
			end := len(withPlace) - 4 - 6
			if len(p.hashes) == len(p.ids) || pg.ParseTID(withPlace[end+4:]) != p.ids[len(p.hashes)] {
				return nil
			}
			tuple = append(binary.BigEndian.AppendUint16(tuple[:0], uint16(len(values))), withPlace[2:end]...)
			if err := schema.SplitTuple(tuple, values); err != nil {
				return err
			}
			for _, i := range shape.Key {
				onlyKey[i] = values[i]
			}
			if block.Append(onlyKey); len(shape.Key) > 0 {
				key = shape.AppendKey(key[:0], values)
			} else {
				key = block.Hash(key[:0], values)
				block.SetHash(key)
			}
			p.keys = schema.AppendValue(p.keys, key)
			p.hashes, p.ends = append(p.hashes, xxh3.Hash128(tuple)), append(p.ends, len(p.keys))
			return nil
		})
	})
	if err == nil && len(p.hashes) != len(p.ids) {
		err = pg.ErrChanged
	}
	return block, err
}

func (p *provenRows) key(i int) []byte {
	if i == 0 {
		return p.keys[:p.ends[0]]
	}
	return p.keys[p.ends[i-1]:p.ends[i]]
}

func sum(hashes []digest.Hash) (total digest.Sum) {
	for _, hash := range hashes {
		total.Add(digest.Of(hash))
	}
	return total
}

// match refuses unless the archive has each row. In a multiset it may have twins of them too.
func (p *provenRows) match(segment *schema.Segment, shape *schema.Shape, archived []digest.Hash) error {
	if sum(archived) == sum(p.hashes) {
		return nil
	}
	left := map[digest.Hash]int{}
	for _, hash := range archived {
		left[hash]++
	}
	for i, hash := range p.hashes {
		if left[hash]--; left[hash] >= 0 {
			continue
		}
		row, values := fmt.Sprint("the row at ctid ", pg.TIDs(p.ids[i:i+1])), make([][]byte, len(shape.Columns))
		if len(shape.Key) > 0 && shape.SplitKey(p.key(i)[4:], values) == nil {
			row = describe(shape, values)
		}
		return differs(segment, "an expired row", row+" is missing from the archive, or has another value there")
	}
	if len(shape.Key) > 0 {
		return differs(segment, "an expired row", "one is in the archive more than once")
	}
	return nil
}

// Redeem writes the receipts for some of the proven rows and calls remove, which must delete exactly those.
func (p *RowProof) Redeem(ctx context.Context, tx pgx.Tx, set Set, remove func() error) error {
	var receipts []*change.Receipt
	for _, leaf := range set.Leaves() {
		r, err := p.leaves[leaf].receipt(leaf, set[leaf])
		if err != nil {
			return err
		}
		receipts = append(receipts, r)
	}
	if err := p.moment.sides.record(ctx, tx, p.moment.State, receipts); err != nil {
		return err
	}
	if err := remove(); err != nil {
		return err
	}
	// Only now are the tables locked against new triggers and foreign keys.
	now, err := prints(ctx, tx, set)
	for leaf := range set {
		if err == nil && now[leaf.OID] != p.leaves[leaf].print {
			return errAltered
		}
	}
	if err != nil {
		return err
	}
	return p.moment.Snapshot.Conn().Ping(context.WithoutCancel(ctx))
}

func (p *provenRows) receipt(leaf *catalog.Leaf, ids []pg.TID) (*change.Receipt, error) {
	if p == nil {
		return nil, ErrUnproven
	}
	r := receipt(leaf, change.DeleteRows)
	var total digest.Sum
	for _, id := range ids {
		i, proven := slices.BinarySearch(p.ids, id)
		if !proven {
			return nil, ErrUnproven
		}
		if p.segment != 0 {
			r.Keys = append(r.Keys, p.key(i)...)
			total.Add(digest.Of(p.hashes[i]))
		}
	}
	if r.Rows = uint64(len(ids)); p.segment != 0 {
		r.Segment, r.Digest, r.Form = p.segment, total.String(), p.form
	}
	return r, nil
}
