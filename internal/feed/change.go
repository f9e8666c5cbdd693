package feed

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Op is what a change is.
type Op string

// The operations. A row whose identity changes is deleted and inserted.
const (
	Insert Op = "insert"
	Update Op = "update"
	Delete Op = "delete"
	// Retire: the row has left PostgreSQL, and the archive keeps it.
	Retire   Op = "retire"
	Snapshot Op = "snapshot"
	Message  Op = "message"
	// Removal comes before the retirements that one receipt covers.
	Removal Op = "removal"
)

// Change is one step of the feed. It is valid only during the call that passes it.
type Change struct {
	Op Op
	// At is its place. Tie orders those that share one.
	At, Tie clickhouse.Place
	XID     uint64
	Micros  int64
	Origin  string
	// Form is nil for a message. Before and After have a value for each of its columns, or are nil.
	*Form
	Before, After [][]byte
	// Again marks the insert of a row that was retired, or deleted, and is back.
	Again bool

	Prefix, Content []byte
	Receipt         *change.Receipt
}

// Form is the columns of some of a table's rows.
type Form struct {
	Table *schema.Table
	Shape *schema.Shape
	// name and names are in JSON.
	name    []byte
	names   [][]byte
	writers []codec.JSON
}

func newForm(t *schema.Table, layout *schema.Layout) *Form {
	f := &Form{Table: t, Shape: t.Form(layout), name: codec.AppendString(nil, []byte(t.Name.String()))}
	for _, c := range f.Shape.Columns {
		f.names, f.writers = append(f.names, codec.AppendString(nil, []byte(t.ViewName(c.ID)))), append(f.writers, codec.JSONFor(c.Type))
	}
	return f
}

func (f *Form) appendRow(dst []byte, values [][]byte) []byte {
	if values == nil {
		return append(dst, "null"...)
	}
	dst = append(dst, '{')
	for i, value := range values {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = f.writers[i].Append(append(append(dst, f.names[i]...), ':'), value)
	}
	return append(dst, '}')
}

// AppendImages appends the members before, after and changed.
func (c *Change) AppendImages(dst []byte) []byte {
	dst = c.appendRow(append(dst, `"before":`...), c.Before)
	dst = append(c.appendRow(append(dst, `,"after":`...), c.After), `,"changed":[`...)
	for i := 0; c.Op == Update && i < len(c.After); i++ {
		if (c.Before[i] == nil) != (c.After[i] == nil) || !bytes.Equal(c.Before[i], c.After[i]) {
			dst = append(append(dst, c.names[i]...), ',')
		}
	}
	return append(bytes.TrimSuffix(dst, []byte(",")), ']')
}

// AppendOrigin appends the origin as a value.
func (c *Change) AppendOrigin(dst []byte) []byte {
	if c.Origin == "" {
		return append(dst, "null"...)
	}
	return codec.AppendString(dst, []byte(c.Origin))
}

// Lines writes changes as lines of JSON.
type Lines struct {
	Out *bufio.Writer
	// Position stands for the LSN of a snapshot's rows.
	Position string

	// shared is what the lines of one transaction have in common.
	shared []byte
	point  checkpoint.Point
	micros int64
}

// Write writes a change, unless it is a removal, which its retirements tell of.
func (l *Lines) Write(c *Change) error {
	if c.Op == Removal {
		return nil
	}
	if l.point != c.At.Point() || l.micros != c.Micros {
		l.point, l.micros = c.At.Point(), c.Micros
		l.shared = fmt.Appendf(l.shared[:0], `,"lsn":"%s","xid":%d,"time":"`, cmp.Or(l.Position, c.At.LSN.String()), c.XID)
		l.shared = c.AppendOrigin(append(time.UnixMicro(c.Micros).UTC().AppendFormat(l.shared, "2006-01-02T15:04:05.000000Z"), `","origin":`...))
	}
	line := append(append(append(l.Out.AvailableBuffer(), `{"op":"`...), c.Op...), '"')
	if c.Form != nil {
		line = append(append(line, `,"table":`...), c.name...)
	}
	line = append(strconv.AppendUint(append(append(line, l.shared...), `,"seq":`...), c.At.Seq, 10), ',')
	switch {
	case c.Op != Message:
		line = c.AppendImages(line)
	case utf8.Valid(c.Content):
		line = codec.AppendString(append(codec.AppendString(append(line, `"prefix":`...), c.Prefix), `,"content":`...), c.Content)
	default:
		line = append(base64.StdEncoding.AppendEncode(append(codec.AppendString(append(line, `"prefix":`...), c.Prefix), `,"content_base64":"`...), c.Content), '"')
	}
	_, err := l.Out.Write(append(line, '}', '\n'))
	return err
}
