package proof

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/jackc/pgx/v5"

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
// snapshot. Only Prove makes one.
type Proof struct {
	leaf  *catalog.Leaf
	state *clickhouse.State
	// comparison is nil for a table that the config says not to archive.
	comparison *Comparison
	rows       uint64
	// watch is nil if the proof is only a forecast.
	watch *Watch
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
	case state.Catalog.Table(s.Table).Refused != "":
		return "its archive cannot be read: " + state.Catalog.Table(s.Table).Refused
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

// StillStored refuses proofs that were made against a checkpoint which no longer counts. Call it just before taking the locks.
func (s *Sides) StillStored(ctx context.Context, claims []Claim) error {
	for _, claim := range claims {
		if claim.state.Term != claims[0].state.Term {
			return errStartedOver
		}
	}
	current, err := s.Archive.Current(ctx, &claims[0].state.Checkpoint)
	if err == nil && !current {
		return errStartedOver
	}
	return err
}

var errStartedOver = &Refusal{Reason: "the pipeline started over after the proof", Outdated: true}

// Redeem checks that the proofs still hold and writes the removals' receipts. The
// transaction must have the relations locked exclusively, and go on to remove them.
//
// It asks only PostgreSQL. The watches show that no row has been written, and the
// catalog, which must be as it was, shows whatever else could have changed one.
func (s *Sides) Redeem(ctx context.Context, tx pgx.Tx, claims []Claim) ([]*change.Receipt, error) {
	var oids []schema.OID
	for _, claim := range claims {
		if claim.watch == nil {
			return nil, fmt.Errorf("%s was not watched during its proof", claim.leaf.Name)
		}
		oids = append(oids, claim.leaf.OID)
	}
	relations, err := catalog.Relations(ctx, tx, s.Config.Log(), oids)
	if err != nil {
		return nil, err
	}
	receipts := make([]*change.Receipt, len(claims))
	for i, claim := range claims {
		now := relations[claim.leaf.OID]
		if !reflect.DeepEqual(now, claim.leaf.Relation) || claim.comparison != nil && !now.Published() {
			return nil, &Refusal{Reason: "its storage, columns, bounds or publication changed after the proof", Outdated: true}
		}
		if err := claim.watch.end(ctx, tx); err != nil {
			return nil, err
		}
		receipts[i] = claim.receipt()
	}
	return receipts, s.record(ctx, tx, claims[0].state, receipts)
}

func (c Claim) receipt() *change.Receipt {
	r := receipt(c.leaf, c.Mode)
	r.Rows, r.Bytes = c.rows, c.Bytes
	if c.comparison != nil {
		r.Segment, r.Digest = c.comparison.Segment, c.comparison.Source.String()
		r.Form = signature(c.state.Catalog, c.comparison.Segment)
	}
	return r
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
		return errStartedOver
	}
	for i := 0; i < len(receipts) && err == nil; i++ {
		err = ledger.Write(ctx, tx, state.Catalog.Archive, receipts[i])
	}
	return err
}
