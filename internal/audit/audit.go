// Package audit gathers the evidence for a table's removals, and checks the archive against it.
package audit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/progress"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Report is the evidence for one table.
type Report struct {
	Table    string    `json:"table"`
	Removals []Removal `json:"removals"`
	// Head is the last link of the chain. Whoever keeps it can later tell whether anything before it was changed.
	Head string `json:"head"`
	// Restores are the times that rows went back to PostgreSQL.
	Restores []*change.Receipt `json:"restores"`
	Gaps     []schema.Gap      `json:"gaps"`
	Erasures []Erasure         `json:"erasures"`
	Unproven []Unproven        `json:"unproven"`
	// Faults says what does not check out. Notes says what could not be checked.
	Faults []string `json:"faults"`
	Notes  []string `json:"notes"`

	// links has the removals so far, by their links.
	links map[string]change.Ending
}

// Removal is a receipt with the result of checking it now.
type Removal struct {
	*change.Receipt
	Check string `json:"check"`
}

// The results of a check.
const (
	Intact     = "intact"
	Damaged    = "damaged"
	Missing    = "missing"
	Unarchived = "not archived"
)

// Erasure is a time that rows were taken out of the archive. The receipts are checked against what it left.
type Erasure struct {
	ID   string               `json:"id"`
	By   clickhouse.PurgeKind `json:"by"`
	Time time.Time            `json:"time"`
	// Condition is a SHA-256.
	Condition string `json:"condition_sha256,omitempty"`
	Reason    string `json:"reason,omitempty"`
	Versions  uint64 `json:"versions"`
}

// Unproven is a relation that left without a receipt.
type Unproven struct {
	Name   string `json:"name"`
	Bound  string `json:"bound"`
	Reason string `json:"reason"`
}

// Auditor audits one archive.
type Auditor struct {
	Archive  *clickhouse.Archive
	State    *clickhouse.State
	Progress *progress.Display
	// From and To, if set, limit the report to what happened between them.
	From, To time.Time
}

func (a *Auditor) within(t time.Time) bool {
	return !t.Before(a.From) && (a.To.IsZero() || t.Before(a.To))
}

// Audit reports on a table, by the name that its receipts have. The table is nil if it was never archived.
func (a *Auditor) Audit(ctx context.Context, name string, t *schema.Table) (*Report, error) {
	endings, err := a.Archive.Endings(ctx, clickhouse.Durable(&a.State.Checkpoint),
		change.Retired, change.Thinned, change.Discarded, change.Returned, change.Restored)
	if err != nil {
		return nil, err
	}
	endings = slices.DeleteFunc(endings, func(e change.Ending) bool {
		return e.Receipt.Echo || e.Receipt.Table != name && (t == nil || e.Segment.Table != t.ID)
	})
	r := &Report{Table: name, Removals: []Removal{}, Restores: []*change.Receipt{}, Gaps: []schema.Gap{}, Unproven: []Unproven{}, Erasures: []Erasure{},
		Faults: []string{}, Notes: []string{},
		links: map[string]change.Ending{}}
	checks, err := a.check(ctx, r, t, endings)
	if err != nil {
		return nil, err
	}
	for _, e := range endings {
		switch receipt := e.Receipt; {
		case !receipt.Mode.Removes() && a.within(receipt.Time):
			r.Restores = append(r.Restores, receipt)
		case receipt.Mode.Removes():
			if a.link(r, e); !a.within(receipt.Time) {
				continue
			}
			if e.Reason == change.Discarded && receipt.Digest != "" && receipt.Rows > 0 {
				checks[receipt] = Missing
				r.Faults = append(r.Faults, fmt.Sprintf("receipt %d took %s of %s, which this archive never held", receipt.ID, problem.Count(receipt.Rows, "row"), receipt.Name))
			}
			r.Removals = append(r.Removals, Removal{receipt, cmp.Or(checks[receipt], map[bool]string{true: Unarchived, false: Intact}[receipt.Digest == ""])})
		}
	}
	for _, gap := range a.State.Catalog.Gaps {
		if a.within(gap.Found) {
			r.Gaps = append(r.Gaps, gap)
		}
	}
	for _, s := range a.State.Catalog.Segments {
		if t != nil && s.Table == t.ID && s.State == schema.Unproven {
			r.Unproven = append(r.Unproven, Unproven{s.Name.String(), s.Bound, s.Reason})
		}
	}
	return r, nil
}

// link adds a receipt to the chain. The whole chain is checked, whatever the report's period.
func (a *Auditor) link(r *Report, e change.Ending) {
	receipt := e.Receipt
	previous, known := r.links[receipt.Previous]
	switch {
	case receipt.Link() != receipt.Chain:
		r.Faults = append(r.Faults, fmt.Sprintf("receipt %d is not what it was when it was written", receipt.ID))
	case receipt.Previous == r.Head:
	case r.Head == "" && a.State.Catalog.Leader.Archive != "":
		r.Notes = append(r.Notes, fmt.Sprintf("the receipts before %d are from before this archive began to follow", receipt.ID))
	case known && slices.ContainsFunc(a.State.Catalog.Gaps, func(g schema.Gap) bool { return uint32(r.links[r.Head].Epoch) < g.Epoch && g.Epoch <= uint32(e.Epoch) }):
		r.Notes = append(r.Notes, fmt.Sprintf("the source went back in time, so after a gap the chain forks at receipt %d; the earlier branch ends in %s",
			previous.Receipt.ID, r.Head))
	case receipt.Previous == "":
		r.Notes = append(r.Notes, fmt.Sprintf("a new chain starts at receipt %d, after a teardown, a new name or a recovery; the one before ends in %s", receipt.ID, r.Head))
	default:
		r.Faults = append(r.Faults, fmt.Sprintf("the chain is broken before receipt %d: a receipt is missing or was changed", receipt.ID))
	}
	r.Head, r.links[receipt.Chain] = receipt.Chain, e
}

// check reads the removed rows back from the archive, as they were when they were removed.
func (a *Auditor) check(ctx context.Context, r *Report, t *schema.Table, endings []change.Ending) (map[*change.Receipt]string, error) {
	checks := map[*change.Receipt]string{}
	if t == nil {
		return checks, nil
	}
	purges, err := a.Archive.Purges(ctx)
	if err != nil {
		return nil, err
	}
	purges = slices.DeleteFunc(purges, func(p clickhouse.Purge) bool { return p.Table != t.ID || p.Kind == clickhouse.Clearing })
	for _, p := range purges {
		if a.within(p.Time) {
			r.Erasures = append(r.Erasures, Erasure{p.ID, p.Kind, p.Time, p.Condition, p.Reason, p.Versions})
		}
		if !p.Done {
			r.Notes = append(r.Notes, fmt.Sprintf("the %s %s is not finished, so receipts may not match yet; `pgsilt prune --execute` finishes it", p.Kind, p.ID))
		}
	}
	if len(purges) == 0 { // what is older than the period is left out, as it may be far more
		endings = slices.DeleteFunc(slices.Clone(endings), func(e change.Ending) bool { return e.Receipt.Time.Before(a.From) })
	}
	for _, removal := range clickhouse.Removals(&a.State.Checkpoint, t, endings, purges) {
		if err := a.compare(ctx, r, removal, checks); err != nil {
			return nil, err
		}
	}
	return checks, nil
}

// compare checks rows against the sum of their receipts.
func (a *Auditor) compare(ctx context.Context, r *Report, removal clickhouse.Removal, checks map[*change.Receipt]string) error {
	receipts, want := removal.Receipts, removal.Sum()
	if !slices.ContainsFunc(receipts, func(receipt *change.Receipt) bool { return a.within(receipt.Time) }) {
		return nil
	}
	task := a.Progress.Start("checking "+receipts[0].Name, progress.Rows, int64(want.Rows))
	defer task.Done()
	got, err := a.Archive.Sum(ctx, removal.Rows, func() { task.Add(1) })
	result := Intact
	if got != want {
		result = Damaged
		r.Faults = append(r.Faults, fmt.Sprintf("from receipt %d on, %s had %d rows with digest %s, but the archive now gives %d with digest %s",
			receipts[0].ID, receipts[0].Name, want.Rows, want, got.Rows, got))
	}
	for _, receipt := range receipts {
		checks[receipt] = result
	}
	return err
}

// CrossCheck adds a fault for each of the source's receipts for the table that the archive lacks or has otherwise.
func (a *Auditor) CrossCheck(ctx context.Context, db *pg.DB, r *Report) error {
	if found, err := ledger.Exists(ctx, db); !found { // a teardown has taken them
		return err
	}
	saved := map[string]bool{}
	for _, removal := range r.Removals {
		saved[removal.Link()] = true
	}
	return ledger.Receipts(ctx, db, a.State.Catalog.Signer(), func(receipt *change.Receipt) error {
		if receipt.Table == r.Table && receipt.Mode.Removes() && a.within(receipt.Time) && !saved[receipt.Link()] && !receipt.Time.Before(a.State.Catalog.Leader.Since) {
			r.Faults = append(r.Faults, fmt.Sprintf("the source has receipt %d (%s, %d rows), which the archive lacks or has otherwise; "+
				"if that is only lag, `pgsilt run --once` ends it", receipt.ID, receipt.Name, receipt.Rows))
		}
		return nil
	})
}
