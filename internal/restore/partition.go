package restore

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/pgwrite"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// recreate makes a part's partition again, empty, if it is gone and its parent
// is there. It is done apart from the rows, so that its locks are brief. If
// other partitions cover the range now, the rows go to those.
func (r *Restorer) recreate(ctx context.Context, plan *Plan, j *job, part *Part) error {
	s := part.Segment
	if j.into != j.table.InSource() || s.Name == j.into || s.OID == j.table.OID {
		return nil
	}
	if s.Bound == "" {
		return r.recreateMember(ctx, plan, j, part)
	}
	if s.Parent == j.table.Name {
		s.Parent, part.Segment.Parent = j.into, j.into
	}
	// Creating a partition locks its parent, the default partition, and the tables at the far end of foreign keys.
	rows, _ := r.Target.Query(ctx, `
		SELECT l.oid::regclass::text, l.mode, l.tree FROM pg_partitioned_table p, LATERAL (
			SELECT p.partrelid, 'ACCESS EXCLUSIVE', false, 1
			UNION SELECT p.partdefid, 'ACCESS EXCLUSIVE', true, 2 WHERE p.partdefid <> 0
			UNION SELECT CASE conrelid WHEN p.partrelid THEN confrelid ELSE conrelid END, 'SHARE ROW EXCLUSIVE', true, 3
			FROM pg_constraint WHERE contype = 'f' AND p.partrelid IN (conrelid, confrelid)
		) l(oid, mode, tree, n)
		WHERE p.partrelid = to_regclass($1) AND to_regclass($2) IS NULL AND has_table_privilege(l.oid, 'UPDATE') ORDER BY n`,
		s.Parent.SQL(), s.Name.SQL())
	locks, err := pgx.CollectRows(rows, pgx.RowToStructByPos[pg.Lock])
	if err != nil || len(locks) == 0 {
		return err
	}
	err = pg.Persist(ctx, 6, s.Name.String(), func() error {
		return r.Target.Locked(ctx, locks, func(ctx context.Context, tx pgx.Tx) error { return r.create(ctx, tx, plan, j, part) })
	})
	if pg.Is(err, pg.Overlap, pg.CheckViolation) {
		plan.Notes = append(plan.Notes, fmt.Sprintf("%s was not made again: %s", s.Name, pg.Message(err)))
		return nil
	}
	return err
}

func (r *Restorer) create(ctx context.Context, tx pgx.Tx, plan *Plan, j *job, part *Part) error {
	s := part.Segment
	if _, err := tx.Exec(ctx, fmt.Sprintf("CREATE TABLE %s PARTITION OF %s %s", s.Name.SQL(), s.Parent.SQL(), s.Bound)); err != nil {
		return err
	}
	return r.finish(ctx, tx, plan, j, part, &pgwrite.Definition{Name: s.Name, Owner: s.Owner})
}

// member is the job of writing one part to its own relation.
func (j *job) member(part *Part) *job {
	return &job{table: j.table, into: part.Segment.Name, home: j.home, parts: []*Part{part}}
}

// recreateMember is recreate for an inheritance child or a member of a name mask. Its locks block no reads or writes.
func (r *Restorer) recreateMember(ctx context.Context, plan *Plan, j *job, part *Part) error {
	d := j.member(part).definition()
	d.Owner, d.Inherits = part.Segment.Owner, part.Segment.Parent
	orphan := d.Inherits == schema.Name{}
	if orphan && j.table.OID != 0 { // the table itself, under an earlier name
		return nil
	}
	return pgx.BeginFunc(ctx, r.Target, func(tx pgx.Tx) error {
		var wanted bool
		err := tx.QueryRow(ctx, `SELECT to_regclass($1) IS NULL AND CASE WHEN $2 THEN true ELSE to_regclass($3) IS NOT NULL END`,
			d.Name.SQL(), orphan, cmp.Or(d.Inherits, d.Name).SQL()).Scan(&wanted)
		if err != nil || !wanted {
			return err
		}
		if err := d.Create(ctx, tx); err != nil {
			return err
		}
		return r.finish(ctx, tx, plan, j, part, d)
	})
}

// finish gives a relation that was made again its identity and its owner, and keeps retention off it.
func (r *Restorer) finish(ctx context.Context, tx pgx.Tx, plan *Plan, j *job, part *Part, d *pgwrite.Definition) error {
	s := part.Segment
	d.Mirrored = len(part.Shape.Key) == 0 && !j.table.AppendOnly
	notes, err := d.Finish(ctx, tx)
	if plan.Notes = append(plan.Notes, notes...); err != nil || !j.home {
		return err
	}
	var oid schema.OID
	if err := tx.QueryRow(ctx, `SELECT $1::text::regclass::oid`, s.Name.SQL()).Scan(&oid); err != nil {
		return err
	}
	plan.made = append(plan.made, oid)
	return ledger.Hold(ctx, tx, r.Config.Name, []schema.OID{oid}, plan.hold)
}
