package proof

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/digest"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Proof shows that the archive durably held every row of a relation at one
// snapshot, and no change to it since, up to a checkpoint. Only Prove makes one.
type Proof struct {
	leaf  *catalog.Leaf
	state *clickhouse.State
	// comparison is nil for a table that the config says not to archive.
	comparison *Comparison
	rows       uint64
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

var errAltered = &Refusal{Reason: "it was altered during the proof, or is archived with other columns than this config names", Outdated: true}

// Prove compares a leaf with its archive. It returns a proof, a *Refusal, or why it could not check.
func (s *Sides) Prove(ctx context.Context, leaf *catalog.Leaf, catchUp CatchUp) (*Proof, error) {
	moment, err := s.Moment(ctx, catchUp)
	if err != nil {
		return nil, err
	}
	defer moment.Close()
	p := &Proof{leaf: leaf, state: moment.State}
	if leaf.Table.Config.Unarchived {
		return p, moment.Snapshot.Read(ctx, func(ctx context.Context, conn *pgx.Conn) error {
			return conn.QueryRow(ctx, "SELECT count(*) FROM ONLY "+leaf.Name.SQL(), pgx.QueryExecModeExec).Scan(&p.rows)
		})
	}
	segment, err := moment.segment(leaf)
	if err != nil {
		return nil, err
	}
	c, err := moment.Compare(ctx, segment)
	// The leaf was judged expired, and its excluded columns dispensable, as it was then.
	if errors.Is(err, pg.ErrChanged) || err == nil && !reflect.DeepEqual(c.Relation, leaf.Relation) {
		return nil, errAltered
	}
	if err != nil {
		return nil, err
	}
	if !c.Equal() {
		findings, err := c.Explain(ctx, 1)
		if err != nil {
			return nil, err
		}
		return nil, differs(segment, findings.Summary(), findings.Examples...)
	}
	if err := moment.checkRestorable(ctx, leaf, "true"); err != nil {
		return nil, err
	}
	unseen, err := s.Archive.Unseen(ctx, c.Selection)
	if err != nil {
		return nil, err
	}
	if unseen > 0 {
		return nil, written(unseen)
	}
	p.comparison, p.rows = c, c.Source.Rows
	return p, nil
}

// segment returns the leaf's segment, or refuses if the archive's state rules out a removal.
func (m *Moment) segment(leaf *catalog.Leaf) (*schema.Segment, error) {
	if obstacle := Obstacle(m.State, leaf.OID); obstacle != "" {
		return nil, &Refusal{Reason: obstacle}
	}
	segment := m.State.Catalog.Relation(leaf.OID)
	if segment.Print != leaf.Print() {
		return nil, errAltered
	}
	return segment, nil
}

func differs(segment *schema.Segment, summary string, examples ...string) *Refusal {
	if segment.State == schema.Unchecked {
		return &Refusal{Reason: "its archive is about to be repaired: " + segment.Reason}
	}
	return &Refusal{Differs: true, Reason: fmt.Sprintf("the archive differs (%s): %s; mend it with `pgsilt verify --repair`", summary, strings.Join(examples, "; "))}
}

func written(changes uint64) *Refusal {
	return &Refusal{Reason: "it was written to after the proof's snapshot (" + problem.Count(changes, "change") + ")", Outdated: true}
}

// Rows is how many rows were proven.
func (p *Proof) Rows() uint64 { return p.rows }

// Proven is rows that a proof covers, as the archive has them.
type Proven struct {
	State *clickhouse.State
	Name  schema.Name
	Rows  clickhouse.Selection
	Sum   digest.Sum
}

// Proven returns them, or none if the table is not archived.
func (p *Proof) Proven() []Proven {
	if p.comparison == nil {
		return nil
	}
	return []Proven{{p.state, p.leaf.Name, p.comparison.Selection, p.comparison.Source}}
}

// Claim is a proven relation, and what is about to be done to it.
type Claim struct {
	*Proof
	Mode  change.Mode
	Bytes int64
}

// Redeem checks that the proofs still hold and writes the removals' receipts. The
// transaction must have the relations locked against writers, and go on to remove them.
//
// With writers locked out, a marker committed now follows every change that
// the relations will ever have. Once the archive is durable past the marker, it
// holds them all, and there must be none that the proofs did not cover. What the
// log does not carry shows in the catalog, which must be as it was.
func (s *Sides) Redeem(ctx context.Context, tx pgx.Tx, catchUp CatchUp, claims []Claim) ([]*change.Receipt, error) {
	var (
		state     *clickhouse.State
		relations map[schema.OID]*catalog.Relation
		oids      []schema.OID
		group     errgroup.Group
	)
	for _, claim := range claims {
		oids = append(oids, claim.leaf.OID)
	}
	group.Go(func() (err error) {
		state, err = s.unwritten(ctx, catchUp, claims)
		return err
	})
	group.Go(func() (err error) {
		if relations, err = catalog.Relations(ctx, tx, s.Config.Log(), oids); err != nil {
			return err
		}
		return noStrays(ctx, tx, oids)
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	receipts := make([]*change.Receipt, len(claims))
	for i, claim := range claims {
		if err := claim.holds(state, relations[claim.leaf.OID]); err != nil {
			return nil, err
		}
		receipts[i] = receipt(claim.leaf, claim.Mode)
		if receipts[i].Rows, receipts[i].Bytes = claim.rows, claim.Bytes; claim.comparison != nil {
			receipts[i].Segment, receipts[i].Digest = claim.comparison.Segment, claim.comparison.Source.String()
			receipts[i].Form = signature(claim.state.Catalog, claim.comparison.Segment)
		}
	}
	return receipts, s.record(ctx, tx, state, receipts)
}

// unwritten waits for the archive, and refuses if it has any change that came after a proof.
func (s *Sides) unwritten(ctx context.Context, catchUp CatchUp, claims []Claim) (*clickhouse.State, error) {
	state, err := catchUp(ctx)
	if err != nil && ctx.Err() != nil {
		return nil, &pg.BusyError{Reason: fmt.Sprintf("the archive did not catch up within lock_budget (%s)", s.DB.Budget)}
	}
	var (
		selections []clickhouse.Selection
		proven     []checkpoint.LSN
	)
	for _, claim := range claims {
		if err == nil && claim.comparison != nil {
			now := claim.comparison.Selection
			now.Cut.Bounds, now.Cut.Void = state.Durable, state.Void
			selections, proven = append(selections, now), append(proven, claim.state.Durable.LSN())
		}
	}
	if len(selections) == 0 {
		return state, err
	}
	changes, err := s.Archive.Since(ctx, selections, proven)
	if changes > 0 {
		return nil, written(changes)
	}
	return state, err
}

func (p *Proof) holds(state *clickhouse.State, now *catalog.Relation) error {
	same := reflect.DeepEqual(now, p.leaf.Relation)
	if c := p.comparison; c != nil {
		if obstacle := Obstacle(state, p.leaf.OID); obstacle != "" {
			return &Refusal{Reason: obstacle}
		}
		same = same && state.Catalog.Relation(p.leaf.OID).ID == c.Segment && state.Catalog.SinceEpoch() == c.Cut.Since && now.Published()
	}
	if !same {
		return &Refusal{Reason: "its storage, columns, bounds or publication changed after the proof", Outdated: true}
	}
	return nil
}

func signature(c *schema.Catalog, id schema.SegmentID) schema.Signature {
	s := c.Segment(id)
	return c.Table(s.Table).Signature(s)
}

func receipt(leaf *catalog.Leaf, mode change.Mode) *change.Receipt {
	return &change.Receipt{Mode: mode, OID: leaf.OID, Table: leaf.Table.Name.String(), Name: leaf.Name.String(), Bound: leaf.Bound}
}

func (s *Sides) record(ctx context.Context, tx pgx.Tx, state *clickhouse.State, receipts []*change.Receipt) error {
	same, err := ledger.Unbroken(ctx, tx, s.Config.Name, state.Term)
	if err == nil && !same {
		return &Refusal{Reason: "the pipeline started over after the proof", Outdated: true}
	}
	for i := 0; i < len(receipts) && err == nil; i++ {
		err = ledger.Write(ctx, tx, state.Catalog.Archive, receipts[i])
	}
	return err
}
