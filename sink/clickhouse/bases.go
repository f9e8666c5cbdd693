package clickhouse

import (
	"context"
	"fmt"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink"
)

// Version is a stored version of a row.
type Version struct {
	Segment schema.SegmentID
	Epoch   checkpoint.Epoch
	LSN     checkpoint.LSN
	Seq     uint64
	Tuple   []byte
}

// Bases returns, oldest first, the versions that rows between from and to in
// the open epoch can take unchanged values from: for each key in keys, its
// last version before from and all that follow. Tombstones are left out.
func (a *Archive) Bases(ctx context.Context, cut Cut, keys *sink.Block, from, to change.Position) ([]Version, error) {
	wanted := append([]codec.Named{{Name: "_segment", Data: keys.Segment}}, keys.Values.Key()...)
	table, key, epoch := a.stored(rowsTable(keys.Shape.Layout)), names(wanted), cut.Bounds.Epoch()
	cut.Bounds = cut.Bounds.At(to.LSN + 1)
	block := sink.NewBlock(keys.Shape)
	// Positions are picked first, so that only the values that are needed are read.
	sql := fmt.Sprintf(`SELECT %s FROM %s WHERE (%s, _epoch, _lsn, _seq) IN (
		SELECT %[3]s, _epoch, _lsn, _seq FROM %[2]s
		WHERE %[4]s AND %s AND %s AND (_epoch, _lsn, _seq) < (%d, %d, %d)
		ORDER BY _epoch DESC, _lsn DESC, _seq DESC
		LIMIT 1 BY %[3]s, if((_epoch, _lsn, _seq) > (%[7]d, %[10]d, %d), (_lsn, _seq), (0, 0))
	) ORDER BY _epoch, _lsn, _seq`,
		names(block.Columns()), table, key, among(wanted), isRow, cut.condition(),
		epoch, uint64(to.LSN), to.Seq, uint64(from.LSN), from.Seq)
	var versions []Version
	err := a.t.scan(ctx, sql, results(block.Columns()), func() error {
		for row := range block.Rows() {
			tuple, err := block.Values.AppendTuple(nil, row)
			if err != nil {
				return err
			}
			versions = append(versions, Version{schema.SegmentID(block.Segment.Uint(row)), checkpoint.Epoch(block.Epoch.Uint(row)),
				checkpoint.LSN(block.LSN.Uint(row)), block.Seq.Uint(row), tuple})
		}
		return nil
	}, input(wanted)...)
	return versions, plain(err)
}
