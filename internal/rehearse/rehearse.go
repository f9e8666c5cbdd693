// Package rehearse runs the whole job on a scratch table, to find out whether a ClickHouse server can be trusted with it.
// It needs no PostgreSQL: the changes are made up, and so is what each read must give.
package rehearse

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/audit"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/purge"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// The sample's transactions commit at these positions, a minute apart.
const (
	copied checkpoint.LSN = 0x1000 * (iota + 1)
	changed
	replayed
	retired
)

// rehearsal is one run.
type rehearsal struct {
	archive *clickhouse.Scratch
	state   clickhouse.State
	table   *schema.Table
	shape   *schema.Shape
	began   time.Time
}

// Run takes every step, and then drops the scratch archive. It returns the steps that passed, also beside an error.
func Run(ctx context.Context, archive *clickhouse.Scratch) (passed []string, err error) {
	c := newCatalog()
	r := &rehearsal{archive: archive, table: c.Tables[0], shape: c.Shape(c.Segments[0]), began: time.Now().UTC().Truncate(time.Second)}
	r.state.Catalog = c
	defer func() {
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		if failure := archive.Drop(last); failure != nil && err == nil {
			err = failed("clean up", failure)
		}
	}()
	for _, step := range []struct {
		name string
		take func(context.Context) error
	}{{"store", r.store}, {"replay", r.replay}, {"read", r.read}, {"prove", r.prove}, {"erase", r.erase}} {
		if err := step.take(ctx); err != nil {
			return passed, failed(step.name, err)
		}
		passed = append(passed, step.name)
	}
	return passed, nil
}

func failed(step string, err error) error {
	cause := "the rehearsal failed at the step `" + step + "`: "
	if p, ok := errors.AsType[*problem.Problem](err); ok {
		return problem.New(cause+p.Cause, p.Fix)
	}
	return problem.New(cause+clickhouse.Cause(err), "mend that in the server's settings or grants, and try again with `pgsilt check --rehearse`")
}

func (r *rehearsal) timeOf(lsn checkpoint.LSN) time.Time {
	return r.began.Add(time.Duration(lsn/copied)*time.Minute - 10*time.Minute)
}

// version is one change to the sample.
type version struct {
	segment schema.SegmentID
	op      change.Op
	row     row
}

// write stores a transaction in the open epoch.
func (r *rehearsal) write(ctx context.Context, lsn checkpoint.LSN, versions ...version) error {
	block := sink.NewBlock(r.shape)
	for i, v := range versions {
		values, err := v.row.values()
		if err != nil {
			return err
		}
		position := change.Position{LSN: lsn, Seq: uint64(i + 1), XID: uint64(lsn), Micros: r.timeOf(lsn).UnixMicro()}
		block.Append(r.state.Durable.Epoch(), &change.Row{Position: position, Segment: v.segment, Op: v.op, Shape: r.shape, Values: values})
	}
	return r.archive.Insert(ctx, block)
}

// commit makes the transactions up to lsn count.
func (r *rehearsal) commit(ctx context.Context, lsn checkpoint.LSN) error {
	s := &r.state
	s.Counter++
	s.Durable, s.Time = s.Durable.At(lsn+8), r.timeOf(lsn)
	s.Visible, s.Shown = s.Durable, s.Time
	if err := r.archive.Commit(ctx, &s.Checkpoint, s.Catalog.JSON()); err != nil {
		return err
	}
	current, err := r.archive.Current(ctx, &s.Checkpoint)
	if err == nil && !current {
		return errors.New("a checkpoint that was acknowledged cannot be read back")
	}
	return err
}

// expect reads an expression from a view, and requires its values in any order.
func (r *rehearsal) expect(ctx context.Context, suffix, arguments, expression string, want ...string) error {
	got, err := r.archive.Read(ctx, fmt.Sprintf("SELECT assumeNotNull(%s) FROM %s%s", expression, r.archive.View(tableName+suffix), arguments))
	if err != nil {
		return err
	}
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		return fmt.Errorf("the view TABLE%s gives %q instead of %q", suffix, got, want)
	}
	return nil
}

func (r *rehearsal) expectRows(ctx context.Context, rows ...row) error {
	return r.expect(ctx, "", "", shownSQL, shown(rows...)...)
}

// store makes the archive, and writes a first copy and some changes.
func (r *rehearsal) store(ctx context.Context) error {
	if err := r.archive.Create(ctx); err != nil {
		return err
	}
	refusals, err := r.archive.Prepare(ctx, r.state.Catalog)
	if err != nil {
		return err
	}
	if refusal := refusals[r.table.ID]; refusal != nil {
		return refusal
	}
	r.state.Resume(1, copied)
	r.state.Whole = map[uint32]checkpoint.Moment{uint32(r.table.ID): {LSN: copied, Micros: r.timeOf(copied).UnixMicro()}}
	err = r.write(ctx, copied, version{oldPartition, change.Copy, erased}, version{oldPartition, change.Copy, extreme}, version{oldPartition, change.Copy, infinite},
		version{newPartition, change.Copy, original}, version{newPartition, change.Copy, deleted})
	if err != nil {
		return err
	}
	if err := r.write(ctx, changed, version{newPartition, change.Update, updated}, version{newPartition, change.Delete, deleted}); err != nil {
		return err
	}
	return r.commit(ctx, changed)
}

// replay writes a transaction again after a crash, and once more after the server has lost it.
func (r *rehearsal) replay(ctx context.Context) error {
	insert := func() error { return r.write(ctx, replayed, version{newPartition, change.Insert, inserted}) }
	if err := insert(); err != nil {
		return err
	}
	r.state.Resume(2, r.state.Durable.LSN())
	if err := insert(); err != nil {
		return err
	}
	if err := r.archive.Lose(ctx, r.shape.Layout, r.state.Durable.Epoch(), replayed); err != nil {
		return err
	}
	if err := insert(); err != nil {
		return err
	}
	if err := r.commit(ctx, replayed); err != nil {
		return err
	}
	return r.holds(ctx, newPartition, updated, inserted)
}

// holds requires that restore would give a partition's rows back exactly.
func (r *rehearsal) holds(ctx context.Context, segment schema.SegmentID, rows ...row) error {
	want, err := sum(rows...)
	if err != nil {
		return err
	}
	got, err := r.archive.Sum(ctx, clickhouse.Selection{Shape: r.shape, Segment: segment, Cut: clickhouse.Durable(&r.state.Checkpoint)}, func() {})
	if err == nil && got != want {
		return fmt.Errorf("%s went in, and %d came back, not all with the same values", problem.Count(want.Rows, "row"), got.Rows)
	}
	return err
}

// read tries each kind of view.
func (r *rehearsal) read(ctx context.Context) error {
	first, then := shown(erased, extreme, infinite, original, deleted), fmt.Sprintf("'%s'", copied+8)
	const event = "concat(op, ' ', toString(ifNull(after.id, before.id)))"
	for _, view := range []struct {
		suffix, arguments, expression string
		want                          []string
	}{
		{"", "", shownSQL, shown(erased, extreme, infinite, updated, inserted)},
		{schema.HistorySuffix, " WHERE id > 3", "concat(toString(_op), ' ', toString(id))", []string{"copy 4", "copy 5", "update 4", "delete 5", "insert 6"}},
		{schema.AsOfSuffix, "(lsn = " + then + ")", shownSQL, first},
		{schema.AtSuffix, "(time = '" + r.timeOf(copied).Format(time.DateTime) + "')", shownSQL, first},
		{schema.ChangesSuffix, "(from = " + then + ", to = 'now')", event, []string{"update 4", "delete 5", "insert 6"}},
		{schema.NetSuffix, "(from = " + then + ", to = 'now')", event, []string{"update 4", "delete 5", "insert 6"}},
		{schema.VersionsSuffix, " WHERE _valid_to IS NOT NULL", shownSQL, shown(original, deleted)},
	} {
		if err := r.expect(ctx, view.suffix, view.arguments, view.expression, view.want...); err != nil {
			return err
		}
	}
	return nil
}

// prove compares the old partition, and retires it.
func (r *rehearsal) prove(ctx context.Context) error {
	if err := r.holds(ctx, oldPartition, erased, extreme, infinite); err != nil {
		return err
	}
	proven, err := sum(erased, extreme, infinite)
	if err != nil {
		return err
	}
	segment := r.state.Catalog.Segment(oldPartition)
	receipt := &change.Receipt{ID: 1, Time: r.timeOf(retired), Mode: change.Drop, Segment: segment.ID,
		Table: r.table.Name.String(), Name: segment.Name.String(), Rows: proven.Rows, Digest: proven.String()}
	receipt.Chain = receipt.Link()
	ending := change.Ending{Position: change.Position{LSN: retired, Seq: 1, XID: uint64(retired), Micros: receipt.Time.UnixMicro()}, Reason: change.Retired, Receipt: receipt}
	ending.Describe(r.table, segment)
	if err := r.archive.End(ctx, r.state.Durable.Epoch(), []change.Ending{ending}); err != nil {
		return err
	}
	r.state.Catalog.Remove(segment.ID)
	if err := r.commit(ctx, retired); err != nil {
		return err
	}
	return r.expectRows(ctx, erased, extreme, infinite, updated, inserted)
}

// erase takes one retired row out. The receipt must then match what is left.
func (r *rehearsal) erase(ctx context.Context) error {
	if err := r.archive.CheckErasing(ctx); err != nil {
		return err
	}
	purger := &purge.Purger{Archive: r.archive.Archive, State: &r.state, Execute: true}
	if _, err := purger.Erase(ctx, r.table, "amount IN (19.99)", "rehearsal"); err != nil {
		return err
	}
	if err := r.expectRows(ctx, extreme, infinite, updated, inserted); err != nil {
		return err
	}
	report, err := (&audit.Auditor{Archive: r.archive.Archive, State: &r.state}).Audit(ctx, r.table.Name.String(), r.table)
	if err == nil && len(report.Faults) > 0 {
		return errors.New(report.Faults[0])
	}
	return err
}
