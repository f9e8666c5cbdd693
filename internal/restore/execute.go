package restore

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pgwrite"
	"github.com/pgsilt/pgsilt/internal/progress"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Run plans and writes. If no row is going to a mirrored table, it calls
// unneeded first, as decoding what it writes would only slow it down. It returns
// the plan beside an error if the rows were written and only the archive has yet to follow.
func (r *Restorer) Run(ctx context.Context, request Request, unneeded func() error) (*Plan, error) {
	plan, err := r.Plan(ctx, request)
	if err != nil {
		return nil, err
	}
	home := slices.ContainsFunc(plan.jobs, func(j *job) bool { return j.home && len(j.parts) > 0 })
	if !home {
		if err := unneeded(); err != nil {
			return nil, err
		}
	}
	if err = r.execute(ctx, plan, home); !plan.Executed {
		if len(plan.made) > 0 { // retention may take them away again, empty as they are
			err = errors.Join(err, ledger.Unhold(context.WithoutCancel(ctx), r.Target, r.Config.Name, plan.made))
		}
		return nil, err
	}
	return plan, err
}

// execute writes the plan's rows in one transaction. Rows that return to a
// mirrored table come back through the log, and a receipt in the same
// transaction cancels the archive's copies, so that readers never see both.
func (r *Restorer) execute(ctx context.Context, plan *Plan, home bool) error {
	for _, j := range plan.jobs {
		for _, part := range j.parts {
			if err := r.recreate(ctx, plan, j, part); err != nil {
				return pgwrite.Explain(err)
			}
		}
	}
	if home { // new partitions are published before they get rows
		if err := r.Settle(ctx); err != nil {
			return err
		}
	}
	err := pgx.BeginFunc(ctx, r.Target, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SET CONSTRAINTS ALL DEFERRED; SET LOCAL synchronous_commit = on"); err != nil {
			return err
		}
		for i, j := range plan.jobs {
			if i > 0 && len(j.parts) == 0 {
				continue
			}
			if err := r.write(ctx, tx, plan, j); err != nil {
				return err
			}
		}
		if !home {
			return nil
		}
		var touched []schema.OID
		if err := tx.QueryRow(ctx, `SELECT array(SELECT relation FROM pg_locks
			JOIN pg_class c ON c.oid = relation AND relkind = 'r' AND relpersistence = 'p' AND relnamespace <> 'pgsilt'::regnamespace
			WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock')`).Scan(&touched); err != nil {
			return err
		}
		return ledger.Hold(ctx, tx, r.Config.Name, touched, plan.hold)
	})
	if plan.Executed = err == nil; err != nil || !home {
		return pgwrite.Explain(err)
	}
	return r.Settle(ctx)
}

func (r *Restorer) relation(ctx context.Context, tx pgx.Tx, name schema.Name) (*catalog.Relation, error) {
	return catalog.Named(ctx, tx, r.Config.Log(), name)
}

func (r *Restorer) write(ctx context.Context, tx pgx.Tx, plan *Plan, j *job) error {
	into, err := r.relation(ctx, tx, j.into)
	if err != nil {
		return err
	}
	if j.table.OID == 0 && j.into == j.table.Name { // only a name mask, so each member is written by itself
		for _, part := range j.parts {
			if part.Into = part.From; err == nil {
				err = r.write(ctx, tx, plan, j.member(part))
			}
		}
		return err
	}
	var created *pgwrite.Definition
	if into == nil {
		created, j.home = j.definition(), j.home && !j.table.Unlisted
		created.Mirrored = j.home && !j.table.AppendOnly
		if err := created.Create(ctx, tx); err != nil {
			return err
		}
		if into, err = r.relation(ctx, tx, j.into); err != nil {
			return err
		}
	}
	err = pgwrite.Silently(ctx, tx, into.OID, func() error {
		// Of two rows that had one key, the later gets it. But rows that refer to their own table need the earlier ones first.
		parts := slices.Clone(j.parts)
		if created == nil && len(selfReferences(j.table)) == 0 {
			slices.Reverse(parts)
		}
		for _, part := range parts {
			if err := r.writePart(ctx, tx, plan, j, part, into, created != nil); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil || created == nil {
		return err
	}
	notes, err := created.Finish(ctx, tx)
	plan.Notes = append(plan.Notes, notes...)
	return err
}

func (r *Restorer) writePart(ctx context.Context, tx pgx.Tx, plan *Plan, j *job, part *Part, into *catalog.Relation, created bool) (err error) {
	task := r.Progress.Start("restoring "+part.From, progress.Rows, int64(part.Rows))
	defer task.Done()
	load := &pgwrite.Load{Into: into, Shape: part.Shape, Distinct: created, Additional: j.home && part.shown, Zone: r.Config.Timezone}
	load.Parents = part.shown && slices.ContainsFunc(plan.jobs, func(other *job) bool {
		return other != j && len(other.parts) > 0 && slices.ContainsFunc(other.table.References, func(key schema.Reference) bool { return key.To == j.table.InSource() })
	})
	load.Rows = func(ctx context.Context, each func([]byte) error) error {
		return r.Archive.Rows(ctx, part.selection, func(tuple []byte) error {
			task.Add(1)
			return each(tuple)
		})
	}
	if !created {
		if err := r.aim(ctx, tx, j, part, load); err != nil {
			return err
		}
	}
	if err := plan.checkColumns(j, part, load); err != nil {
		return err
	}
	if j.home && part.shown {
		mode := change.Restore
		if part.kept != nil {
			mode = change.RestoreKept
		}
		receipt := func(keys []byte, count uint64) error {
			return ledger.Write(ctx, tx, r.State.Catalog.Archive, &change.Receipt{
				Mode: mode, Segment: part.Segment.ID, OID: part.Segment.OID, Table: j.table.Name.String(), Name: part.From, Bound: part.Segment.Bound, Rows: count, Keys: keys,
			})
		}
		if !load.Distinct || part.selection.Filter != "" || part.kept != nil {
			load.Keys = receipt
		} else if err := receipt(nil, part.Rows); err != nil {
			return err
		}
	}
	part.Written, err = load.Write(ctx, tx)
	return err
}

// aim points a load at the part's own relation if that is still in the table
// with the same bounds, and sees whether it can have any of the rows.
func (r *Restorer) aim(ctx context.Context, tx pgx.Tx, j *job, part *Part, load *pgwrite.Load) error {
	if j.into == j.table.InSource() {
		own, err := r.relation(ctx, tx, part.Segment.Name)
		if err != nil {
			return err
		}
		if own != nil && own.Bound == part.Segment.Bound && r.belongs(own, j, part) {
			load.Into, part.Into = own, own.Name.String()
		}
	}
	return tx.QueryRow(ctx, "SELECT NOT EXISTS (SELECT FROM "+load.Into.Name.SQL()+")", pgx.QueryExecModeExec).Scan(&load.Distinct)
}

// belongs reports whether a relation with the part's name is still part of the table.
func (r *Restorer) belongs(own *catalog.Relation, j *job, part *Part) bool {
	if j.home {
		s := r.State.Catalog.Relation(own.OID)
		return s != nil && s.Table == j.table.ID
	}
	return own.Parent != nil && own.Parent.Name == part.Segment.Parent || own.Inherits == j.into
}
