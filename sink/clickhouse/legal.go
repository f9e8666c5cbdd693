package clickhouse

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/pgsilt/pgsilt/internal/schema"
)

const legalKind = "legal"

// LegalRecords is the archive's own copy of its holds and erasures, in the form that is also kept outside it.
type LegalRecords struct{ archive *Archive }

// LegalRecords returns them.
func (a *Archive) LegalRecords() LegalRecords { return LegalRecords{a} }

func (l LegalRecords) String() string { return "the archive" }

// Names lists the records.
func (l LegalRecords) Names(ctx context.Context) ([]string, error) {
	return texts(ctx, l.archive.t, fmt.Sprintf("SELECT name FROM %s WHERE kind = %s GROUP BY name HAVING argMax(record != '', version)",
		l.archive.stored(journalTable), literal(legalKind)))
}

// Read returns a record.
func (l LegalRecords) Read(ctx context.Context, name string) ([]byte, error) {
	found, err := decoded[[]byte](ctx, l.archive, l.archive.recorded(legalKind, " AND name = "+literal(name)))
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("the archive has no record %s", name)
	}
	return found[0], nil
}

// Write stores a record.
func (l LegalRecords) Write(ctx context.Context, name string, record []byte) error {
	return l.archive.record(ctx, legalKind, noTable, name, func(schema.TableID) ([]byte, error) { return json.Marshal(record) })
}

// Remove deletes a record.
func (l LegalRecords) Remove(ctx context.Context, name string) error {
	return l.archive.forget(ctx, legalKind, noTable, name)
}

// Run is the positions of consecutive versions of one transaction, in one layout. It says nothing of their values.
type Run struct {
	Layout schema.LayoutID `json:"layout"`
	Place
	Count uint64 `json:"count"`
}

// DoomedRuns returns the positions that an unfinished purge has marked in a table.
func (a *Archive) DoomedRuns(ctx context.Context, id string, t *schema.Table) ([]Run, error) {
	return a.runs(ctx, a.stored(marksPrefix+id), "tag = "+literal(string(Doomed)), t)
}

// ErasedRuns returns the positions that all finished erasures have emptied in a table.
func (a *Archive) ErasedRuns(ctx context.Context, t *schema.Table) ([]Run, error) {
	return a.runs(ctx, a.stored(erasedTable), "true", t)
}

func (a *Archive) runs(ctx context.Context, table, where string, t *schema.Table) (runs []Run, err error) {
	var ids []schema.LayoutID
	for _, layout := range t.Layouts {
		ids = append(ids, layout.ID)
	}
	var (
		layouts   proto.ColUInt32
		positions proto.ColUInt128
	)
	sql := fmt.Sprintf("SELECT DISTINCT layout, pos FROM %s WHERE %s AND has(%s, layout) ORDER BY layout, pos", table, where, array(ids))
	err = a.t.scan(ctx, sql, proto.Results{{Data: &layouts}, {Data: &positions}}, func() error {
		for i := range positions {
			runs = extend(runs, schema.LayoutID(layouts[i]), placeOf(positions[i]))
		}
		return nil
	})
	return runs, plain(err)
}

func extend(runs []Run, layout schema.LayoutID, at Place) []Run {
	if len(runs) > 0 {
		last := &runs[len(runs)-1]
		if last.Layout == layout && last.Point() == at.Point() && last.Seq+last.Count == at.Seq {
			last.Count++
			return runs
		}
	}
	return append(runs, Run{Layout: layout, Place: at, Count: 1})
}

// OpenMarks makes the marks of a purge with a given id, unless they are there.
func (a *Archive) OpenMarks(ctx context.Context, id string, cut Cut) (*Marks, error) {
	m := &Marks{Archive: a, ID: id, cut: cut}
	return m, a.exec(ctx, "CREATE TABLE IF NOT EXISTS "+m.table()+a.onCluster+" (tag String, layout UInt32, pos UInt128)"+
		a.engine(marksPrefix+id, "MergeTree")+"ORDER BY (tag, layout, pos) SETTINGS "+durable)
}

// MarkErased dooms positions, and lists them as erased whether or not the archive has them.
func (m *Marks) MarkErased(ctx context.Context, runs []Run) error {
	const runsPerInsert = 5000
	for some := range slices.Chunk(runs, runsPerInsert) {
		values := join(some, func(r Run) string {
			return fmt.Sprintf("(%d, %d, %d, %d, %d)", r.Layout, r.Epoch, uint64(r.LSN), r.Seq, r.Count)
		})
		positions := "layout, " + position + " + arrayJoin(range(n))" +
			" FROM values('layout UInt32, _epoch UInt32, _lsn UInt64, _seq UInt64, n UInt64', " + values + ")"
		if err := m.exec(ctx, "INSERT INTO "+m.table()+" SELECT "+literal(string(Doomed))+", "+positions); err != nil {
			return err
		}
		if err := m.exec(ctx, "INSERT INTO "+m.stored(erasedTable)+" SELECT "+positions); err != nil {
			return err
		}
	}
	return nil
}
