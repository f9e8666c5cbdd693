package capture

import (
	"bytes"
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// recorder is a catalog of one table, t (id text PRIMARY KEY, v text), and a log of what the decoder passes on.
type recorder struct {
	catalog schema.Catalog
	t       *testing.T
	events  []string
}

func newRecorder(t *testing.T) *recorder {
	text := schema.Type{Kind: schema.Base, Name: "text", OID: 25, BaseOID: 25}
	return &recorder{t: t, catalog: schema.Catalog{
		Tables: []*schema.Table{{
			ID: 1, Columns: []schema.Column{{ID: 1, Name: "id", Type: text}, {ID: 2, Name: "v", Type: text}},
			Layouts: []*schema.Layout{{ID: 1, Key: []schema.ColumnID{1}, Fields: []schema.Field{{ID: 1, Type: text}, {ID: 2, Type: text}}}},
		}},
		Segments: []*schema.Segment{{
			ID: 1, Table: 1, Layout: 1, OID: 1, State: schema.Live, Bound: "DEFAULT",
			Attrs: []schema.Attr{{Num: 1, ID: 1, Name: "id", Type: 25}, {Num: 2, ID: 2, Name: "v", Type: 25}},
		}},
		LastSegment: 1,
	}}
}

func (*recorder) Version() uint64                                                { return 1 }
func (r *recorder) View(read func(*schema.Catalog))                              { read(&r.catalog) }
func (r *recorder) Edit(edit func(*schema.Catalog))                              { edit(&r.catalog) }
func (*recorder) Refresh(context.Context) error                                  { return nil }
func (*recorder) Shape(context.Context, schema.SegmentID) (*schema.Shape, error) { return nil, nil }
func (r *recorder) End(e change.Ending)                                          { r.events = append(r.events, string(e.Reason)) }
func (r *recorder) Miss(schema.SegmentID, checkpoint.LSN, string) {
	r.events = append(r.events, "miss")
}
func (*recorder) Locate(context.Context, *change.Receipt) ([]schema.SegmentID, error) {
	return []schema.SegmentID{1}, nil
}
func (*recorder) Stray(context.Context, schema.OID) (bool, error) { return true, nil }
func (*recorder) Note(change.Note) error                          { return nil }
func (*recorder) Request(change.Request)                          {}
func (*recorder) Advance(checkpoint.LSN, int64)                   {}

func (r *recorder) Row(row *change.Row) error {
	require.Len(r.t, row.Values, len(row.Shape.Columns))
	r.events = append(r.events, fmt.Sprintf("xid %d seq %d op %d %s %v", row.XID, row.Seq, row.Op, row.Values, row.Unchanged))
	return nil
}

const (
	four = "\x00\x00\x00"
	// transaction is messages as PostgreSQL's manual lays them out, with | between them.
	transaction = "B" + four + "\x00" + four + "\x64" + four + "\x00" + four + "\x00" + four + "\x05" +
		"|R" + four + "\x01public\x00t\x00d\x00\x02\x01id\x00" + four + "\x19" + four + "\x00\x00v\x00" + four + "\x19" + four + "\x00" +
		"|I" + four + "\x01N\x00\x02b" + four + "\x01ab" + four + "\x01x" +
		"|U" + four + "\x01K\x00\x02b" + four + "\x01anN\x00\x02b" + four + "\x01bu" +
		"|D" + four + "\x01K\x00\x02b" + four + "\x01bn" +
		"|T" + four + "\x01\x00" + four + "\x01" +
		"|C\x00" + four + "\x00" + four + "\x64" + four + "\x00" + four + "\x70"
)

func decode(t *testing.T, start Start, messages []byte) ([]string, error) {
	r := newRecorder(t)
	decoder := NewDecoder(start, r, r)
	for message := range bytes.SplitSeq(messages, []byte("|")) {
		if err := decoder.Decode(t.Context(), message); err != nil {
			return r.events, err
		}
	}
	return r.events, nil
}

func TestATransactionIsPassedOnWholeAndOnce(t *testing.T) {
	// It starts exactly at the checkpoint, just after transaction ids have wrapped round.
	events, err := decode(t, Start{LSN: 0x64, XID: 1<<32 - 9}, []byte(transaction+"|"+transaction))
	require.NoError(t, err)
	require.Equal(t, []string{
		"xid 4294967301 seq 1 op 2 [a x] []", "xid 4294967301 seq 2 op 5 [a ] []", "xid 4294967301 seq 3 op 3 [b ] [1]",
		"xid 4294967301 seq 4 op 4 [b ] []", "truncated",
	}, events)
}

func TestAShortTupleIsAnError(t *testing.T) {
	_, err := decode(t, Start{}, bytes.Replace([]byte(transaction), []byte("\x01x"), []byte("\x02x"), 1))
	require.ErrorIs(t, err, errMalformed)
}

func FuzzDecoder(f *testing.F) {
	f.Add([]byte(transaction))
	f.Add([]byte("M\x01" + four + "\x00" + four + "\x00pgsilt:\x00" + four + "\x02{}"))
	f.Fuzz(func(t *testing.T, messages []byte) {
		if _, err := decode(t, Start{}, messages); err != nil {
			require.Regexp(t, "malformed|pgsilt.removals", err.Error())
		}
	})
}
