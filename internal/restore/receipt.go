package restore

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// addReceipt plans a job for exactly the rows that one receipt covers, as they were removed, whatever has become of them since.
func (p *planner) addReceipt(ctx context.Context, t *schema.Table) (err error) {
	j := &job{table: t, into: t.InSource()}
	if p.request.Into != "" {
		if j.into, _, err = catalog.Resolve(ctx, p.Target, p.request.Into); err != nil {
			return err
		}
	}
	if p.Settle != nil && j.into == t.InSource() {
		return problem.Usage("--receipt gives rows as they were, and the table may have them again", "add --into with a new table, or --to with another database")
	}
	ending, err := p.findReceipt(t)
	if err != nil {
		return err
	}
	part := &Part{Ending: ending, State: string(change.Retired), From: ending.Segment.Name.String(), Into: j.into.String()}
	if ending.Reason == change.Thinned {
		part.Ending = clickhouse.Thinnings(t, []change.Ending{ending})[0].Ending
	}
	part.selection = clickhouse.Removals(&p.State.Checkpoint, t, []change.Ending{ending}, nil)[0].Rows
	part.selection.Table, part.selection.Filter, part.kept = t, p.request.Where, part.selection.Kept
	if err := p.count(ctx, j, part); err != nil {
		return err
	}
	p.plan.jobs, p.plan.Parts = []*job{j}, append(p.plan.Parts, j.parts...)
	return nil
}

// findReceipt takes a receipt's number, or the start of its link. Numbers repeat after a source has gone back in time.
func (p *planner) findReceipt(t *schema.Table) (change.Ending, error) {
	name := p.request.Receipt
	found := slices.DeleteFunc(slices.Clone(p.now), func(e change.Ending) bool {
		r := e.Receipt
		if r == nil || r.Echo || !r.Mode.Removes() || e.Segment.Table != t.ID {
			return true
		}
		return fmt.Sprint(r.ID) != name && (len(name) < 16 || !strings.HasPrefix(r.Chain, name))
	})
	switch {
	case len(found) == 0:
		return change.Ending{}, problem.Usage(fmt.Sprintf("%s has no removal with the receipt %s", t.Name, name), "name one that `pgsilt audit` lists")
	case slices.ContainsFunc(found, func(e change.Ending) bool { return e.Receipt.Key() != found[0].Receipt.Key() }):
		return change.Ending{}, problem.Usage(fmt.Sprintf("%s has several receipts numbered %s", t.Name, name), "give its CHAIN from `pgsilt audit` instead")
	}
	return found[0], nil
}
