package jetstream

import (
	"context"
	"errors"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/pgsilt/pgsilt/checkpoint"
)

// Extent is what the stream holds.
type Extent struct {
	First, Last     uint64
	Bytes, MaxBytes uint64
	Oldest          time.Time
}

// Extent asks the server.
func (s *Stream) Extent(ctx context.Context) (Extent, error) {
	ctx, cancel := s.request(ctx)
	defer cancel()
	stream, err := s.api.Stream(ctx, s.config.Stream) // Info would change what other goroutines read
	if err != nil {
		return Extent{}, s.explain(err)
	}
	info := stream.CachedInfo()
	return Extent{max(info.State.FirstSeq, 1), info.State.LastSeq, info.State.Bytes, uint64(info.Config.MaxBytes), info.State.FirstTime}, nil
}

// from returns the first message at seq or later, or nil.
func (s *Stream) from(ctx context.Context, seq uint64) (*Header, error) {
	ctx, cancel := s.request(ctx)
	defer cancel()
	message, err := s.stream.GetMsg(ctx, seq, js.WithGetMsgSubject(s.subject()))
	if errors.Is(err, js.ErrMsgNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, s.explain(err)
	}
	return parseHeader(message.Sequence, message.Header)
}

// Last returns the last message, or nil if that is not there.
func (s *Stream) Last(ctx context.Context) (*Header, error) {
	extent, err := s.Extent(ctx)
	if s.last = extent.Last; err != nil || extent.Last < extent.First {
		return nil, err
	}
	h, err := s.from(ctx, extent.Last)
	if h != nil {
		s.last = h.Seq
	}
	return h, err
}

// Search returns the last message for which early is true, or nil. It must be true of all before that.
func (s *Stream) Search(ctx context.Context, early func(*Header) bool) (found *Header, _ error) {
	extent, err := s.Extent(ctx)
	// An archive that keeps up needs only the last, so that is tried first.
	for low, high, seq := extent.First, extent.Last, extent.Last; err == nil && low <= high; seq = low + (high-low)/2 {
		var h *Header
		if h, err = s.from(ctx, seq); h != nil && early(h) {
			found, low = h, h.Seq+1
		} else {
			high = seq - 1
		}
	}
	return found, err
}

// Oldest returns the first message of a stretch that begins a frame.
func (s *Stream) Oldest(ctx context.Context, stretch checkpoint.Stretch) (*Header, error) {
	h, err := s.from(ctx, stretch.Seq)
	for h != nil && h.Part > 0 {
		h, err = s.from(ctx, h.Seq+1)
	}
	if err == nil && (h == nil || h.Stretch != stretch) {
		err = errors.New("the relay no longer has the log that the archive was filled from")
	}
	return h, err
}

// Seek returns the number of the message from which reading gives all that follows a bookmark, or zero if the stream does not have that.
func (s *Stream) Seek(ctx context.Context, b checkpoint.Bookmark) (uint64, error) {
	h, err := s.Search(ctx, func(h *Header) bool {
		return h.Stretch.Seq < b.Seq || h.Stretch.Seq == b.Seq && h.Before.Next() <= b.LSN
	})
	if err != nil || h == nil || h.Stretch != b.Stretch {
		return 0, err
	}
	return h.Seq - uint64(h.Part), nil
}

// Trim removes messages that lie before every bookmark, once they are older than keep or the stream is half full.
// The last frame always stays: it is the writer's checkpoint.
func (s *Stream) Trim(ctx context.Context, bookmarks []checkpoint.Bookmark) error {
	extent, err := s.Extent(ctx)
	crowded := extent.Bytes > min(extent.MaxBytes, s.config.MaxSize)/2
	if err != nil || extent.Last < extent.First || !crowded && time.Since(extent.Oldest) < s.config.Keep+s.config.Keep/20 {
		return err
	}
	enough, old := extent.First, time.Now().Add(-s.config.Keep).UnixMicro()
	if crowded {
		enough += (extent.Last-extent.First)/4 + 1
	}
	h, err := s.Search(ctx, func(h *Header) bool { return h.Seq-uint64(h.Part) <= enough || h.Micros < old })
	if h == nil {
		return err
	}
	limit := h.Seq - uint64(h.Part)
	if crowded && limit == extent.First && h.Seq < extent.Last { // the first frame alone has that many parts
		limit = h.Seq + 1
	}
	for _, b := range bookmarks {
		if b != checkpoint.Nowhere && err == nil {
			var needed uint64
			needed, err = s.Seek(ctx, b)
			limit = min(limit, needed)
		}
	}
	if err != nil || limit <= extent.First {
		return err
	}
	ctx, cancel := s.request(ctx)
	defer cancel()
	if err := s.stream.Purge(ctx, js.WithPurgeSequence(limit)); err != nil {
		return s.explain(err)
	}
	return nil
}
