package clickhouse

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Format is the version of the storage format. Every checkpoint carries it. Format 1 is read as it is.
const Format = 2

const (
	stateTable   = "state"
	endingsTable = "endings"
)

// State is a checkpoint with the catalog that goes with it.
type State struct {
	checkpoint.Checkpoint
	Catalog *schema.Catalog
	// catalogVersion is the version of the checkpoint that last changed the catalog.
	catalogVersion uint64
}

// IsWhole reports whether a table's first copy is complete.
func (s *State) IsWhole(id schema.TableID) bool {
	_, whole := s.Whole[uint32(id)]
	return whole
}

// Stretch is the relay's stretch that the archive follows, or zero.
func (s *State) Stretch() checkpoint.Stretch {
	return checkpoint.Stretch{Seq: s.Catalog.Relay.Seq, ID: s.Catalog.Relay.ID}
}

// Load returns the newest state, or nil if the archive is empty. If previous,
// which may be nil, has the same catalog, that is shared and not read again.
func (a *Archive) Load(ctx context.Context, previous *State) (*State, error) {
	var known uint64
	if previous != nil {
		known = previous.catalogVersion
	}
	if err := a.catchUp(ctx, stateTable); err != nil {
		return nil, err
	}
	rows, err := records(ctx, a.t, 4, fmt.Sprintf(`
		SELECT toString(max(format)), argMax(checkpoint, version), toString(maxIf(version, has_catalog)), argMaxIf(catalog, version, has_catalog)
		FROM %s WHERE version > %d HAVING count() > 0`, a.stored(stateTable), known))
	switch {
	case hasCode(err, codeUnknownTable) || hasCode(err, codeUnknownDatabase):
		return nil, nil
	case hasCode(err, codeAccessDenied):
		return nil, a.denied(err)
	case hasCode(err, codeConstraint) || hasCode(err, codeReadOnly):
		return nil, problem.New("the archive's user may not have the settings that pgsilt needs: "+err.Error(),
			"use a user whose profile is not read-only and has no constraint on that setting")
	case err != nil:
		return nil, fmt.Errorf("reading the archive's checkpoint: %w", err)
	case len(rows) == 0:
		return previous, nil
	}
	format, marks, version, catalog := rows[0][0], rows[0][1], rows[0][2], rows[0][3]
	if number, _ := strconv.Atoi(format); number < 1 || number > Format {
		return nil, problem.New(fmt.Sprintf("the archive has format %s, and this pgsilt knows up to %d", format, Format), "upgrade pgsilt")
	}
	state := &State{}
	if catalog == "" && previous != nil {
		state.Catalog, state.catalogVersion = previous.Catalog, known
	} else if err = json.Unmarshal([]byte(catalog), &state.Catalog); err == nil {
		state.catalogVersion, err = strconv.ParseUint(version, 10, 64)
	}
	if err == nil {
		err = json.Unmarshal([]byte(marks), &state.Checkpoint)
	}
	if err != nil {
		return nil, fmt.Errorf("the archive's checkpoint is damaged: %w", err)
	}
	return state, a.catchUp(ctx, "%")
}

// Commit stores a checkpoint and, unless it is nil, a catalog in JSON, in one row.
func (a *Archive) Commit(ctx context.Context, c *checkpoint.Checkpoint, catalog []byte) error {
	marks, err := json.Marshal(c)
	if err != nil {
		return err
	}
	var marksColumn, catalogColumn proto.ColStr
	marksColumn.AppendBytes(marks)
	catalogColumn.AppendBytes(catalog)
	return a.insert(ctx, stateTable, proto.Input{
		{Name: "version", Data: proto.ColUInt64{c.Version()}},
		{Name: "format", Data: proto.ColUInt32{Format}},
		{Name: "has_catalog", Data: proto.ColBool{catalog != nil}},
		{Name: "checkpoint", Data: marksColumn},
		{Name: "catalog", Data: catalogColumn},
	})
}

// End stores endings. Like rows, they count once a checkpoint has passed them.
func (a *Archive) End(ctx context.Context, epoch checkpoint.Epoch, endings []change.Ending) error {
	if len(endings) == 0 {
		return nil
	}
	var (
		table, segment, epochs proto.ColUInt32
		lsn, seq               proto.ColUInt64
		micros                 proto.ColInt64
		reason, record         proto.ColStr
	)
	for _, e := range endings {
		e.Epoch = epoch
		encoded, err := json.Marshal(e)
		if err != nil {
			return err
		}
		table, segment, epochs = append(table, uint32(e.Segment.Table)), append(segment, uint32(e.Segment.ID)), append(epochs, uint32(epoch))
		lsn, seq, micros = append(lsn, uint64(e.LSN)), append(seq, e.Seq), append(micros, e.Micros)
		reason.Append(string(e.Reason))
		record.AppendBytes(encoded)
	}
	return a.insert(ctx, endingsTable, proto.Input{
		{Name: "table_id", Data: table}, {Name: "segment", Data: segment}, {Name: "_epoch", Data: epochs}, {Name: "_lsn", Data: lsn},
		{Name: "_seq", Data: seq}, {Name: "micros", Data: micros}, {Name: "reason", Data: reason}, {Name: "record", Data: record},
	})
}

// Endings returns the endings within a cut that have one of the reasons, oldest first.
func (a *Archive) Endings(ctx context.Context, cut Cut, reasons ...change.Reason) ([]change.Ending, error) {
	return a.EndingsIn(ctx, Range{After: math.MinInt64 + 1, To: cut}, reasons...)
}

// EndingsIn is Endings within a range.
func (a *Archive) EndingsIn(ctx context.Context, r Range, reasons ...change.Reason) ([]change.Ending, error) {
	return decoded[change.Ending](ctx, a, fmt.Sprintf(
		`SELECT record FROM %s WHERE reason IN (%s) AND %s AND %s >= %s AND micros > %d AND micros <= %d ORDER BY _epoch, _lsn, _seq`,
		a.stored(endingsTable), reasonList(reasons), r.To.condition(), position, r.window().from, r.After, cmp.Or(r.To.Until, math.MaxInt64)))
}

// LatestReceipts returns a table's, or with "" all, newest first.
func (a *Archive) LatestReceipts(ctx context.Context, cut Cut, table string, limit int) ([]*change.Receipt, error) {
	return decoded[*change.Receipt](ctx, a, fmt.Sprintf(`SELECT JSONExtractRaw(record, 'receipt') AS receipt FROM %s
		WHERE receipt != '' AND NOT JSONHas(receipt, 'echo') AND reason NOT IN (%s) AND %s IN ('', JSONExtractString(receipt, 'table')) AND %s
		ORDER BY _epoch DESC, _lsn DESC, _seq DESC LIMIT %d`, a.stored(endingsTable), reasonList([]change.Reason{change.Undone, change.Redone}), literal(table), cut.condition(), limit))
}

// Receipts returns a test for whether the archive has a receipt, and has not undone it.
func (a *Archive) Receipts(ctx context.Context, cut Cut) (func(*change.Receipt) bool, error) {
	found, err := texts(ctx, a.t, fmt.Sprintf(`SELECT concat(JSONExtractRaw(latest, 'receipt', 'id'), ' ', JSONExtractString(latest, 'receipt', 'time'))
		FROM (%s) WHERE latest_reason != '%s'`, a.latestByReceipt(cut), change.Undone))
	slices.Sort(found)
	return func(r *change.Receipt) bool {
		_, saved := slices.BinarySearch(found, r.Key())
		return saved
	}, err
}

func reasonList(reasons []change.Reason) string {
	return join(reasons, func(r change.Reason) string { return literal(string(r)) })
}
