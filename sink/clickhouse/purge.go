package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/problem"
)

// This file is the only place where anything that counts leaves the archive.

// erasedTable has the positions of what was erased, so that a replay can tell them from what was lost.
const erasedTable = "erased"

// Carry takes out what a recorded purge has doomed in one table. It can be called again after any failure.
func (a *Archive) Carry(ctx context.Context, state *State, p *Purge) error {
	m, t := &Marks{Archive: a, ID: p.ID}, state.Catalog.Table(p.Table)
	for _, layout := range t.Layouts {
		doomed, table := m.has(Doomed, layout), rowsTable(layout.ID)
		if p.Kind == Erasure {
			err := a.exec(ctx, fmt.Sprintf("INSERT INTO %s SELECT %d, pos FROM %s", a.stored(erasedTable), layout.ID, m.set(Doomed, layout)))
			if err != nil {
				return err
			}
		}
		// Parts change one by one, so tombstones go last: no row that they hide is ever seen again.
		first := fmt.Sprintf("%s AND %s OR _segment IN %s", isRow, doomed, array(p.Segments))
		if p.Kind == Erasure {
			first += " OR " + dead(state)
		}
		for _, where := range []string{first, doomed} {
			if err := a.remove(ctx, table, where); err != nil {
				return err
			}
		}
		if p.Kind != Erasure {
			continue
		}
		if err := a.awaitDeletion(ctx, table); err != nil {
			return err
		}
	}
	return nil
}

// remove deletes rows, and sees that they are gone. A replica that is behind may do it by marks that it does not have yet.
func (a *Archive) remove(ctx context.Context, table, where string) error {
	for range 4 {
		found, err := a.number(ctx, fmt.Sprintf("SELECT count() AS n FROM (SELECT 1 FROM %s WHERE %s LIMIT 1)", a.stored(table), where))
		if found == 0 {
			return err
		}
		if err := a.exec(ctx, fmt.Sprintf("ALTER TABLE %s DELETE WHERE %s SETTINGS mutations_sync = 2", a.stored(table), where)); err != nil {
			return err
		}
	}
	return errors.New("ClickHouse still has rows that it was to delete from " + table)
}

// dead is true of the rows that never counted and never will. They may be copies of anything.
func dead(state *State) string {
	sealed, void := state.Durable[:len(state.Durable)-1], state.Void
	if unfinished := state.Catalog.Unfinished; unfinished != nil {
		void = slices.DeleteFunc(slices.Clone(void), func(l checkpoint.LSN) bool { return uint64(l) == unfinished.LSN })
	}
	return fmt.Sprintf("_epoch <= %d AND _lsn >= arrayElement(%s, _epoch) OR _xid = 0 AND has(%s, _lsn)", len(sealed), array(sealed), array(void))
}

// parts lists a table's parts that are in use, and those that are still to be deleted.
func (a *Archive) parts(ctx context.Context, table, where string) ([]string, error) {
	return texts(ctx, a.t, fmt.Sprintf("SELECT name FROM system.parts WHERE database = %s AND table = %s AND _state != '' AND %s", literal(a.store), literal(table+a.suffix), where))
}

// deletionLimit is how long an erasure waits for the queries that still read the old files.
const deletionLimit = time.Minute

// awaitDeletion has the server delete the files that it has written again, which by itself it does minutes later.
func (a *Archive) awaitDeletion(ctx context.Context, table string) error {
	if err := a.CheckErasing(ctx); err != nil {
		return err
	}
	old, err := a.parts(ctx, table, "NOT active")
	if len(old) == 0 {
		return err
	}
	if err := a.exec(ctx, "ALTER TABLE "+a.stored(table)+" MODIFY SETTING old_parts_lifetime = 0"); err != nil {
		return err
	}
	defer func() {
		_ = a.exec(context.WithoutCancel(ctx), "ALTER TABLE "+a.stored(table)+" RESET SETTING old_parts_lifetime")
	}() // it does no harm
	for began := time.Now(); time.Since(began) < deletionLimit; {
		if err := a.exec(ctx, "SYSTEM START CLEANUP "+a.stored(table)); err != nil {
			return err
		}
		time.Sleep(20*time.Millisecond + time.Since(began)/4)
		old, err = a.parts(ctx, table, "name IN ("+join(old, literal)+")")
		if len(old) == 0 {
			return err
		}
	}
	return problem.New(fmt.Sprintf("the rows are erased, but ClickHouse still has files of %s.%s that hold them", a.store, table),
		"end the queries that are reading the table, and finish the erasure with `pgsilt prune --execute`")
}

// DropMarks deletes those of a finished purge, and any that are over a day old and belong to no unfinished one.
func (a *Archive) DropMarks(ctx context.Context, finished string, unfinished []string) error {
	found, err := a.comments(ctx)
	old := time.Now().UTC().AddDate(0, 0, -1).Format("20060102T150405")
	for at := range found {
		if id, is := strings.CutPrefix(at[1], marksPrefix); is && at[0] == a.store && err == nil && (id == finished || id < old && !slices.Contains(unfinished, id)) {
			err = (&Marks{Archive: a, ID: id}).Drop(ctx)
		}
	}
	return err
}

// Erased passes to each the places between two, in one epoch, that erasures have emptied.
// An erasure may be from another copy of the archive, which had the same change in another epoch.
func (a *Archive) Erased(ctx context.Context, from, to Place, each func(Place)) error {
	var places proto.ColUInt128
	epoch := from.Epoch
	from.Epoch, to.Epoch = 0, 0
	sql := fmt.Sprintf("SELECT pos FROM %s WHERE bitAnd(pos, toUInt128(%s - 1)) BETWEEN %s AND %s",
		a.stored(erasedTable), Place{Epoch: 1}.sql(), from.sql(), to.sql())
	return plain(a.t.scan(ctx, sql, proto.Results{{Data: &places}}, func() error {
		for _, stored := range places {
			place := placeOf(stored)
			place.Epoch = epoch
			each(place)
		}
		return nil
	}))
}
