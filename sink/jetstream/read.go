package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/pgsilt/pgsilt/checkpoint"
)

// Cursor reads frames in order.
type Cursor struct {
	stream   *Stream
	consumer string
	messages js.MessagesContext
	next     uint64
	previous *Header

	compressed, data []byte
}

// Read starts at the frame that has a bookmark. Close the cursor.
func (s *Stream) Read(ctx context.Context, b checkpoint.Bookmark) (*Cursor, error) {
	seq, err := s.Seek(ctx, b)
	if seq == 0 {
		return nil, cmp.Or[error](err, &checkpoint.GapError{Cause: "the relay no longer has the log from " + b.LSN.String() + " on"})
	}
	ctx, cancel := s.request(ctx)
	defer cancel()
	// The archive's checkpoint is the only position, so the server need remember nothing.
	consumer, err := s.stream.CreateConsumer(ctx, js.ConsumerConfig{
		DeliverPolicy: js.DeliverByStartSequencePolicy, OptStartSeq: seq, AckPolicy: js.AckNonePolicy,
		InactiveThreshold: 30 * time.Minute, Replicas: 1, MemoryStorage: true,
	})
	if err != nil {
		return nil, s.explain(err)
	}
	messages, err := consumer.Messages(js.PullMaxBytes(8*maxPart), js.WithMessagesErrOnMissingHeartbeat(false))
	return &Cursor{stream: s, consumer: consumer.CachedInfo().Name, messages: messages, next: seq}, err
}

// Close stops reading.
func (c *Cursor) Close() {
	c.messages.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.stream.stream.DeleteConsumer(ctx, c.consumer) // else it expires
}

// Passed reports whether it has read the message with a number.
func (c *Cursor) Passed(seq uint64) bool { return c.next > seq }

// quietLimit is how long a cursor waits before it looks whether the server is keeping a message from it.
const quietLimit = 3 * time.Second

// Next returns the next frame, whose data is valid until the next call. It returns nil
// after a part that is not a frame's last, and when the stream has been quiet for some seconds.
func (c *Cursor) Next(ctx context.Context) (*Header, error) {
	h, body, err := c.receive(ctx)
	if h == nil {
		return nil, err
	}
	// A writer that died may have left a frame's first parts. The next begins that frame again.
	if h.Part == 0 {
		c.compressed = c.compressed[:0]
	}
	if c.compressed = append(c.compressed, body...); h.Part < h.Parts-1 {
		return nil, nil
	}
	if p := c.previous; p != nil && p.Stretch == h.Stretch && p.After != h.Before {
		return nil, fmt.Errorf("message %d of the relay does not go on from the one before; the server has lost some", h.Seq)
	}
	if c.data, err = s2.Decode(c.data[:cap(c.data)], c.compressed); err != nil {
		return nil, &checkpoint.GapError{Cause: fmt.Sprintf("message %d of the relay is damaged", h.Seq)}
	}
	if h.Data, c.previous = c.data, h; cap(c.data) > 8*maxPart {
		c.data, c.compressed = nil, nil
	}
	return h, nil
}

func (c *Cursor) receive(ctx context.Context) (*Header, []byte, error) {
	for withheld := 0; ; withheld++ {
		waiting, cancel := context.WithTimeout(ctx, quietLimit)
		message, err := c.messages.Next(js.NextContext(waiting))
		cancel()
		if err == nil {
			h, err := c.check(ctx, message)
			return h, message.Data(), err
		}
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, nats.ErrTimeout) {
			return nil, nil, c.stream.explain(err)
		}
		extent, err := c.stream.Extent(ctx)
		if err != nil || extent.Last+1 == c.next {
			return nil, nil, err
		}
		if withheld > 0 {
			return nil, nil, fmt.Errorf("the relay does not deliver message %d", c.next)
		}
	}
}

func (c *Cursor) check(ctx context.Context, message js.Msg) (*Header, error) {
	metadata, err := message.Metadata()
	if err != nil {
		return nil, err
	}
	if metadata.Sequence.Stream == c.next {
		c.next++
		return parseHeader(metadata.Sequence.Stream, message.Headers())
	}
	h, err := c.stream.from(ctx, c.next)
	if err == nil && (h == nil || h.Seq != c.next) {
		return nil, &checkpoint.GapError{Cause: fmt.Sprintf("message %d was removed from the relay before the archive had it", c.next)}
	}
	return nil, errors.Join(fmt.Errorf("message %d of the relay was lost on the way", c.next), err)
}
