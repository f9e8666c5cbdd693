package replay

import (
	"context"
	"slices"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// history is the capture.Catalog of a replay. It gives each relation the segment that it had at the decoder's place in the log.
type history struct {
	catalog *schema.Catalog
	version uint64
	// segments has every segment that there was since the start. lives lists, by relation, those that are still to end, oldest first.
	segments map[schema.SegmentID]*schema.Segment
	lives    map[schema.OID][]*schema.Segment
	// ends lists the endings that are still to come, and next has each segment's successor.
	ends []change.Ending
	next map[schema.SegmentID]schema.SegmentID
	// aliases has the real ids of the successors that the decoder has made up.
	aliases  map[schema.SegmentID]schema.SegmentID
	receipts map[string][]schema.SegmentID
}

// madeUp is where the decoder's own segment ids begin.
const madeUp = 1 << 31

func newHistory(ctx context.Context, archive *clickhouse.Archive, state *clickhouse.State, start checkpoint.LSN) (*history, error) {
	endings, err := archive.Endings(ctx, clickhouse.Durable(&state.Checkpoint),
		change.Retired, change.Truncated, change.Superseded, change.Returned, change.Restored, change.Thinned)
	if err != nil {
		return nil, err
	}
	h := &history{catalog: state.Catalog.Clone(), version: 1, segments: map[schema.SegmentID]*schema.Segment{}, lives: map[schema.OID][]*schema.Segment{},
		next: map[schema.SegmentID]schema.SegmentID{}, aliases: map[schema.SegmentID]schema.SegmentID{}, receipts: map[string][]schema.SegmentID{}}
	for _, e := range endings {
		ahead := uint32(e.Epoch) >= state.Catalog.Relay.Epoch && e.LSN >= start
		if e.Receipt != nil && ahead {
			h.receipts[e.Receipt.Key()] = append(h.receipts[e.Receipt.Key()], e.Segment.ID)
		}
		if e.Shape == nil || e.Reason == change.Restored {
			continue
		}
		if h.segments[e.Segment.ID] = &e.Segment; ahead {
			h.lives[e.Segment.OID], h.ends, h.next[e.Segment.ID] = append(h.lives[e.Segment.OID], &e.Segment), append(h.ends, e), e.Next
		}
	}
	for _, s := range h.catalog.Segments {
		h.segments[s.ID], h.lives[s.OID] = s, append(h.lives[s.OID], s)
	}
	h.catalog.Segments, h.catalog.LastSegment = nil, madeUp
	for _, s := range h.segments {
		s.State = schema.Live
	}
	for _, lives := range h.lives {
		h.catalog.Segments = append(h.catalog.Segments, lives[0])
	}
	return h, nil
}

// reach takes in the endings below lsn.
func (h *history) reach(lsn checkpoint.LSN) {
	for ; len(h.ends) > 0 && h.ends[0].LSN < lsn; h.ends = h.ends[1:] {
		ended := &h.ends[0].Segment
		h.catalog.Segments = slices.DeleteFunc(h.catalog.Segments, func(s *schema.Segment) bool { return s.OID == ended.OID })
		if h.lives[ended.OID] = h.lives[ended.OID][1:]; len(h.lives[ended.OID]) > 0 {
			h.catalog.Segments = append(h.catalog.Segments, h.lives[ended.OID][0])
		}
		h.version++
	}
}

// real is the archive's id for one of the decoder's, or zero.
func (h *history) real(id schema.SegmentID) schema.SegmentID {
	if id > madeUp {
		return h.aliases[id]
	}
	return id
}

func (h *history) Version() uint64                               { return h.version }
func (h *history) View(read func(*schema.Catalog))               { read(h.catalog) }
func (h *history) Edit(edit func(*schema.Catalog))               { edit(h.catalog) }
func (*history) Refresh(context.Context) error                   { return nil }
func (*history) Stray(context.Context, schema.OID) (bool, error) { return false, nil }

func (h *history) Shape(_ context.Context, id schema.SegmentID) (*schema.Shape, error) {
	if s := h.segments[h.real(id)]; s != nil && s.Layout != 0 {
		return h.catalog.Shape(s), nil
	}
	return nil, nil
}

func (h *history) Locate(_ context.Context, receipt *change.Receipt) ([]schema.SegmentID, error) {
	return slices.Clone(h.receipts[receipt.Key()]), nil
}
