package app

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// The results of verifying a table.
const (
	Equal      = "equal"
	Differs    = "differs"
	Repaired   = "repaired"
	Unverified = "unverified"
)

// Verified is the comparison of one table.
type Verified struct {
	Table  string `json:"table"`
	Result string `json:"result"`
	// Rows is how many the source has.
	Rows        uint64       `json:"rows"`
	Differences []Difference `json:"differences"`
	Troubles    []string     `json:"troubles"`
}

// Difference is a relation that differs from its archive.
type Difference struct {
	Relation string `json:"relation"`
	*proof.Findings
	oid schema.OID
}

// OK reports whether the table is now known to equal its archive.
func (v *Verified) OK() bool { return v.Result == Equal || v.Result == Repaired }

// examples is how many rows are named for each relation.
const examples = 10

// Verify compares the named tables, or all, with the archive. With repair it
// mends what differs and compares again.
func (a *App) Verify(ctx context.Context, names []string, repair bool) (_ []*Verified, err error) {
	state, err := a.open(ctx)
	if err != nil {
		return nil, err
	}
	tables, err := a.describe(ctx, state)
	if err == nil {
		tables, err = a.choose(ctx, catalog.Archived(tables), names)
	}
	if err != nil {
		return nil, err
	}
	r, err := a.start(ctx)
	if err != nil {
		return nil, err
	}
	defer r.stop(&err)
	if _, err := r.Settle(ctx); err != nil {
		return nil, err
	}
	v := &verifier{running: r}
	defer v.release()
	if err := v.skim(ctx, tables); err != nil {
		return nil, err
	}
	results := make([]*Verified, len(tables))
	for i, t := range tables {
		if results[i], err = v.table(ctx, t, repair); err != nil {
			return nil, err
		}
		if results[i].Result != Unverified {
			if err := ledger.RecordProof(ctx, a.db, a.Config.Name, results[i].Table, results[i].OK()); err != nil {
				return nil, err
			}
		}
	}
	return results, nil
}

// verifier shares one moment among many relations, until it grows old.
type verifier struct {
	*running
	moment *proof.Moment
	// equal has the rows of the relations that need no closer look.
	equal map[schema.OID]uint64
}

// skim compares the small relations in bulk.
func (v *verifier) skim(ctx context.Context, tables []*catalog.Table) error {
	var oids []schema.OID
	for _, t := range tables {
		for _, leaf := range t.Leaves {
			oids = append(oids, leaf.OID)
		}
	}
	v.equal = map[schema.OID]uint64{}
	for some := range slices.Chunk(oids, 1000) {
		if err := v.renew(ctx); err != nil {
			return err
		}
		equal, err := v.moment.Agreeing(ctx, v.moment.State.Catalog.Where(func(s *schema.Segment) bool {
			return s.Open() && s.State != schema.Blocked && !s.Due() && slices.Contains(some, s.OID)
		}))
		if err != nil {
			return err
		}
		maps.Copy(v.equal, equal)
	}
	return nil
}

func (v *verifier) release() {
	if v.moment != nil {
		v.moment.Close()
		v.moment = nil
	}
}

func (v *verifier) renew(ctx context.Context) (err error) {
	if v.moment == nil || v.moment.Old() {
		v.release()
		v.moment, err = v.sides.Moment(ctx, v.CatchUp)
	}
	return err
}

func (v *verifier) table(ctx context.Context, t *catalog.Table, repair bool) (*Verified, error) {
	result := &Verified{Table: t.Name.String(), Result: Equal, Differences: []Difference{}, Troubles: []string{}}
	if t.Problem != nil {
		result.Troubles = append(result.Troubles, t.Problem.Line())
	}
	var oids []schema.OID
	for _, leaf := range t.Leaves {
		oids = append(oids, leaf.OID)
	}
	if err := v.relations(ctx, result, oids); err != nil {
		return nil, err
	}
	switch {
	case len(result.Differences) > 0:
		result.Result = Differs
	case len(result.Troubles) > 0:
		result.Result = Unverified
	}
	if !repair || result.Result != Differs {
		return result, nil
	}
	oids = nil
	for _, d := range result.Differences {
		oids = append(oids, d.oid)
	}
	v.release()
	if _, err := v.Settle(ctx, oids...); err != nil {
		return nil, err
	}
	again := &Verified{}
	err := v.relations(ctx, again, oids)
	if result.Troubles = append(result.Troubles, again.Troubles...); len(again.Differences) == 0 && len(result.Troubles) == 0 {
		result.Result = Repaired
	}
	return result, err
}

func (v *verifier) relations(ctx context.Context, result *Verified, oids []schema.OID) error {
	for _, oid := range oids {
		err := v.relation(ctx, result, oid)
		for attempt := 1; attempt < 5 && (errors.Is(err, pg.ErrChanged) || pg.Busy(err)); attempt++ {
			v.release()
			if _, err = v.Settle(ctx); err == nil {
				err = v.relation(ctx, result, oid)
			}
		}
		if err != nil {
			return fmt.Errorf("could not verify %s: %w", result.Table, err)
		}
	}
	return nil
}

func (v *verifier) relation(ctx context.Context, result *Verified, oid schema.OID) error {
	if rows, equal := v.equal[oid]; equal {
		result.Rows += rows
		return nil
	}
	if err := v.renew(ctx); err != nil {
		return err
	}
	segment := v.moment.State.Catalog.Relation(oid)
	switch {
	case segment == nil: // dropped since the command began
		return nil
	case segment.State == schema.Blocked:
		if !slices.Contains(result.Troubles, segment.Reason) {
			result.Troubles = append(result.Troubles, segment.Reason)
		}
		return nil
	case segment.Due():
		return pg.ErrChanged
	}
	comparison, err := v.moment.Compare(ctx, segment)
	if err != nil {
		return err
	}
	if !comparison.Equal() {
		findings, err := comparison.Explain(ctx, examples)
		if err != nil {
			return err
		}
		result.Differences = append(result.Differences, Difference{segment.Name.String(), findings, oid})
	}
	result.Rows += comparison.Source.Rows
	return nil
}
