package clickhouse

import (
	"context"
	"fmt"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/schema"
)

const notesTable = "notes"

type noteColumns struct {
	epoch         proto.ColUInt32
	lsn, seq, xid proto.ColUInt64
	micros        *codec.Vector
	name, content proto.ColStr
}

func (c *noteColumns) all() proto.Results {
	c.micros = codec.Fixed("DateTime64(6, 'UTC')", 8)
	return proto.Results{{Name: "_epoch", Data: &c.epoch}, {Name: "_lsn", Data: &c.lsn}, {Name: "_seq", Data: &c.seq}, {Name: "_xid", Data: &c.xid},
		{Name: "_committed_at", Data: c.micros}, {Name: "name", Data: &c.name}, {Name: "content", Data: &c.content}}
}

// Note stores notes. Like rows, they count once a checkpoint has passed them.
func (a *Archive) Note(ctx context.Context, epoch checkpoint.Epoch, notes []change.Note) error {
	if len(notes) == 0 {
		return nil
	}
	var c noteColumns
	var in proto.Input
	for _, column := range c.all() {
		in = append(in, proto.InputColumn{Name: column.Name, Data: column.Data.(proto.ColInput)})
	}
	for _, n := range notes {
		c.epoch, c.lsn, c.seq, c.xid = append(c.epoch, uint32(epoch)), append(c.lsn, uint64(n.LSN)), append(c.seq, n.Seq), append(c.xid, n.XID)
		c.micros.AppendUint(uint64(n.Micros))
		c.name.Append(n.Name)
		c.content.AppendBytes(n.Content)
	}
	return a.insert(ctx, notesTable, in)
}

// Notes passes the notes in a range to each, in order. The tuple of each has its name and its content.
func (a *Archive) Notes(ctx context.Context, r Range, each func(*Image) error) error {
	var c noteColumns
	var image Image
	into := c.all()
	sql := fmt.Sprintf("SELECT %s FROM %s WHERE %s AND %s ORDER BY _epoch, _lsn, _seq",
		join(into, func(column proto.ResultColumn) string { return column.Name }), a.stored(notesTable), r.window().has(), r.To.all())
	return plain(a.t.scan(ctx, sql, into, func() (err error) {
		for i := 0; i < len(c.epoch) && err == nil; i++ {
			image = Image{At: Place{checkpoint.Epoch(c.epoch[i]), checkpoint.LSN(c.lsn[i]), c.seq[i]}, XID: c.xid[i], Micros: int64(c.micros.Uint(i)), After: true,
				Tuple: schema.AppendTuple(image.Tuple[:0], [][]byte{c.name.RowBytes(i), c.content.RowBytes(i)})}
			err = each(&image)
		}
		return err
	}))
}
