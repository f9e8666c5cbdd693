package proof

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Proof shows that the archive durably held every row of a relation at one
// snapshot, and no change to it since, up to a checkpoint. Only Prove makes one.
type Proof struct {
	comparison *Comparison
	state      *clickhouse.State
	catchUp    CatchUp
}

// Refusal is a finding that forbids the removal, as opposed to a failure to check.
type Refusal struct {
	Reason string
	// Outdated means that the relation changed during or after the proof, so another may succeed.
	Outdated bool
	// Differs means that the archive's rows are not the source's.
	Differs bool
}

func (r *Refusal) Error() string { return r.Reason }

// Obstacle says why the archive's state rules out removing a relation, or returns "".
func Obstacle(state *clickhouse.State, oid schema.OID) string {
	if state == nil {
		return "it has not been archived yet"
	}
	if gap := state.Catalog.OpenGap(); gap != nil {
		return "the archive has a gap that is not mended yet: " + gap.Cause
	}
	switch s := state.Catalog.Relation(oid); {
	case s == nil || s.State == schema.Copying:
		return "it has not been archived yet"
	case s.State == schema.Blocked:
		return "it is not being mirrored: " + s.Reason
	case !s.Trusted():
		return "its archive is being repaired: " + s.Reason
	}
	return ""
}

// Prove compares a leaf with its archive. It returns a proof, a *Refusal, or why it could not check.
func (s *Sides) Prove(ctx context.Context, leaf *catalog.Leaf, catchUp CatchUp) (*Proof, error) {
	moment, err := s.Moment(ctx, catchUp)
	if err != nil {
		return nil, err
	}
	defer moment.Close()
	if obstacle := Obstacle(moment.State, leaf.OID); obstacle != "" {
		return nil, &Refusal{Reason: obstacle}
	}
	segment := moment.State.Catalog.Relation(leaf.OID)
	c, err := moment.Compare(ctx, segment)
	// The leaf was judged expired, and its excluded columns dispensable, as it was then.
	if errors.Is(err, pg.ErrChanged) || err == nil && (!reflect.DeepEqual(c.Relation, leaf.Relation) || segment.Print != leaf.Print()) {
		return nil, &Refusal{Reason: "it was altered during the proof, or is archived with other columns than this config names", Outdated: true}
	}
	if err != nil {
		return nil, err
	}
	if !c.Equal() {
		findings, err := c.Explain(ctx, 1)
		if err != nil {
			return nil, err
		}
		return nil, &Refusal{Differs: true, Reason: fmt.Sprintf("the archive differs (%s): %s; mend it with `pgsilt verify --repair`",
			findings.Summary(), strings.Join(findings.Examples, "; "))}
	}
	if err := s.checkEncoding(ctx, moment.Snapshot, leaf); err != nil {
		return nil, err
	}
	unseen, err := s.Archive.Unseen(ctx, c.Selection)
	if err != nil {
		return nil, err
	}
	if unseen > 0 {
		return nil, written(unseen)
	}
	return &Proof{c, moment.State, catchUp}, nil
}

func written(changes uint64) *Refusal {
	return &Refusal{Reason: "it was written to after the proof's snapshot (" + problem.Count(changes, "change") + ")", Outdated: true}
}

// Rows is how many rows were proven.
func (p *Proof) Rows() uint64 { return p.comparison.Source.Total().Rows }

// Redeem checks that the proof still holds and writes the removal's receipt.
// The transaction must have the relation locked against writers, and go on to remove it.
//
// With writers locked out, a marker committed now follows every change that
// the relation will ever have. Once the archive is durable past the marker, it
// holds them all, and there must be none that the proof did not cover. What the
// log does not carry shows in the catalog, which must be as it was.
func (p *Proof) Redeem(ctx context.Context, tx pgx.Tx, mode string) (*change.Receipt, error) {
	c, sides := p.comparison, p.comparison.sides
	var (
		state     *clickhouse.State
		changes   uint64
		relations map[schema.OID]*catalog.Relation
		group     errgroup.Group
	)
	group.Go(func() (err error) {
		if state, err = p.catchUp(ctx); err != nil {
			if ctx.Err() != nil {
				return &pg.BusyError{Reason: fmt.Sprintf("the archive did not catch up within lock_budget (%s)", sides.DB.Budget)}
			}
			return err
		}
		now := c.Selection
		now.Cut.Bounds, now.Cut.Void = state.Durable, state.Void
		changes, err = sides.Archive.Since(ctx, now, p.state.Durable.LSN())
		return err
	})
	group.Go(func() (err error) {
		relations, err = catalog.Relations(ctx, tx, sides.Config.Name, []schema.OID{c.Relation.OID})
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if obstacle := Obstacle(state, c.Relation.OID); obstacle != "" {
		return nil, &Refusal{Reason: obstacle}
	}
	if changes > 0 {
		return nil, written(changes)
	}
	if state.Catalog.Relation(c.Relation.OID).ID != c.Segment || state.Catalog.SinceEpoch() != c.Cut.Since ||
		!reflect.DeepEqual(relations[c.Relation.OID], c.Relation) || !c.Relation.Published() {
		return nil, &Refusal{Reason: "its storage, columns, bounds or publication changed after the proof", Outdated: true}
	}
	sum := c.Source.Total()
	receipt := &change.Receipt{
		Mode: mode, Segment: c.Segment, OID: c.Relation.OID, Name: c.Relation.Name.String(), Bound: c.Relation.Bound,
		Rows: sum.Rows, Bytes: c.Scan.Bytes, Digest: sum.String(),
	}
	return receipt, ledger.Write(ctx, tx, state.Catalog.Archive, receipt)
}
