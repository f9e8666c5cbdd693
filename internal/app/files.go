package app

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/export"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/proof"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/internal/store"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// ExportRequest says which rows to write, and where.
type ExportRequest struct {
	Table, Partition, Where, AsOf string
	To, Format                    string
	// Verbatim leaves text in CSV as it is, though a spreadsheet would run it.
	Verbatim bool
}

// Exported is an export's manifest and its place.
type Exported struct {
	Place string `json:"place"`
	export.Manifest
}

// Export writes rows of a table's view to a file.
func (a *App) Export(ctx context.Context, request ExportRequest) (*Exported, error) {
	format, err := export.Format(request.Format)
	if err != nil {
		return nil, err
	}
	to, err := store.Open(request.To)
	if err != nil {
		return nil, err
	}
	f, err := a.openFeed(ctx)
	if err != nil {
		return nil, err
	}
	tables, err := find(f.State.Catalog, request.Table)
	if err != nil {
		return nil, err
	}
	at, err := a.end(ctx, f, tables, "--as-of", request.AsOf)
	if err != nil {
		return nil, err
	}
	t := tables[0]
	e := &Exported{to.String(), export.Manifest{Table: t.Name.String(), Partition: request.Partition, Where: request.Where, Position: f.Text(at.Point),
		Format: format, Guarded: format == "csv" && !request.Verbatim}}
	segments, err := a.partition(ctx, f.State, t, request.Partition)
	if err != nil {
		return nil, err
	}
	rows, err := a.archive.Viewed(ctx, t, f.Cut(at), request.AsOf != "", segments, request.Where)
	if err != nil {
		return nil, clickhouse.BadFilter(err, t)
	}
	switch err = export.Write(ctx, a.archive, rows, to, &e.Manifest); {
	case errors.Is(err, export.ErrExists):
		return nil, problem.Usage(to.String()+" has an export already", "name an empty folder or prefix")
	case err != nil && request.Where != "":
		return nil, clickhouse.BadFilter(err, t)
	case err != nil:
		return nil, err
	}
	return e, a.archive.NoteCopy(ctx, t.ID, "the export in "+to.String())
}

// partition returns the segments that a partition has had, or nil for "".
func (a *App) partition(ctx context.Context, state *clickhouse.State, t *schema.Table, text string) (ids []schema.SegmentID, err error) {
	if text == "" {
		return nil, nil
	}
	endings, err := a.archive.Endings(ctx, clickhouse.Durable(&state.Checkpoint), change.Retired, change.Truncated, change.Superseded, change.Returned)
	segments, name := slices.Clone(state.Catalog.Segments), schema.Split(text)
	for _, e := range endings {
		segments = append(segments, &e.Segment)
	}
	for _, s := range segments {
		if s.Table == t.ID && name != nil && (s.Name.Is(name) || s.Parent.Is(name)) {
			ids = append(ids, s.ID)
		}
	}
	if ids == nil && err == nil {
		err = problem.Usage(fmt.Sprintf("the archive of %s has no partition %s", t.Name, text), "`pgsilt restore "+t.Name.String()+"` lists those that it has")
	}
	return ids, err
}

// safeguard returns the step between a policy's proofs and its removals.
func (a *App) safeguard(policy *config.Retention) func(context.Context, []proof.Proven) error {
	backedUp := a.backupGuard()
	return func(ctx context.Context, all []proof.Proven) (err error) {
		err = a.unpaused(ctx, ledger.PauseRetention)
		for _, p := range slices.DeleteFunc(all, func(p proof.Proven) bool { return p.Sum.Rows == 0 }) {
			if err == nil && a.awaitsBackup() {
				err = backedUp(ctx, p)
			}
			if err == nil && policy.ExportTo != "" {
				err = a.exportProven(ctx, policy.ExportTo, p)
			}
		}
		if err != nil && ctx.Err() == nil { // whatever failed, the rows only stay
			return &proof.Refusal{Reason: withFixInline(err.Error())}
		}
		return ctx.Err()
	}
}

func (a *App) exportProven(ctx context.Context, place string, p proof.Proven) error {
	to, err := store.Open(place)
	if err != nil {
		return err
	}
	t := p.State.Catalog.Table(p.Rows.Shape.Table)
	m := &export.Manifest{Table: t.Name.String(), Partition: p.Name.View(), Position: (p.State.Durable.LSN() - 1).String(), Format: "parquet", Digest: p.Sum.String()}
	// The same rows have the same folder, so a removal that is tried again exports nothing twice.
	err = export.Write(ctx, a.archive, a.archive.Selected(t, p.Rows), to.Within(t.Name.View(), p.Name.Table+"-"+m.Digest[16:]), m)
	switch {
	case errors.Is(err, export.ErrExists):
		return nil
	case err != nil:
		return fmt.Errorf("it could not be exported: %w", err)
	case m.Rows != p.Sum.Rows:
		return fmt.Errorf("its export has %s, and its proof %d", problem.Count(m.Rows, "row"), p.Sum.Rows)
	}
	return a.archive.NoteCopy(ctx, t.ID, "the exports in "+to.String())
}
