package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/problem"
)

// Format is the version of the messages. Each carries it.
const Format = 1

const headerName = "Pgsilt-Frame"

// Header is all that a message says of itself, in JSON. Its body is one part of a frame's data, compressed with S2.
type Header struct {
	Format int `json:"format"`
	capture.Frame
	Part  int `json:"part"`
	Parts int `json:"parts"`

	Stretch checkpoint.Stretch `json:"stretch"`
	// Cause is the gap that lies before the stretch. It is empty if that began at a slot that was there.
	Cause string `json:"cause,omitempty"`
	// Archive is the identity of the pipeline's own archive.
	Archive string `json:"archive"`
	capture.Origin
	Beat uint64 `json:"beat"`

	// Seq is the message's number.
	Seq uint64 `json:"-"`
}

// Stored is how far the stream has the log, up to and with this message. A frame counts once its last part is there.
func (h *Header) Stored() checkpoint.Mark {
	if h.Part < h.Parts-1 {
		return h.Before
	}
	return h.After
}

// Progress is how far capture had got with this message.
func (h *Header) Progress() capture.Progress {
	return capture.Progress{Origin: h.Origin, Half: ledger.Capture, LSN: h.Stored().Through, Beat: h.Beat}
}

func parseHeader(seq uint64, headers nats.Header) (*Header, error) {
	h := &Header{Seq: seq}
	if err := json.Unmarshal([]byte(headers.Get(headerName)), h); err != nil || h.Part < 0 || h.Part >= h.Parts || uint64(h.Part) >= seq {
		return nil, problem.New(fmt.Sprintf("message %d of the relay is not pgsilt's", seq), "let nothing else publish to it, and delete the stream; pgsilt mends the gap")
	}
	if h.Format != Format {
		return nil, problem.New(fmt.Sprintf("the relay has format %d, and this pgsilt knows up to %d", h.Format, Format), "upgrade pgsilt")
	}
	return h, nil
}

// NextSeq is the number that the next message will have. Call Last first.
func (s *Stream) NextSeq() uint64 { return s.last + 1 }

// maxPart keeps messages small whatever the server allows.
const maxPart = 1 << 20

// Append returns nil once the frame is durable, right after the message that Last gave or that it last appended.
// While the stream is full it calls full, and then tries again.
func (s *Stream) Append(ctx context.Context, h Header, full func() error) error {
	if s.compressed = s2.Encode(s.compressed[:cap(s.compressed)], h.Data); uint64(len(s.compressed)) > s.config.MaxSize/3 { //nolint:staticcheck // S2 is the stream's format
		return problem.New(fmt.Sprintf("a row takes %s, over a third of the relay", humanize.Bytes(uint64(len(s.compressed)))), "raise max_size under relay")
	}
	body, size := s.compressed, maxPart
	if cap(body) > 8*maxPart {
		s.compressed = nil
	}
	for _, limit := range []int{int(s.conn.MaxPayload()), int(s.stream.CachedInfo().Config.MaxMsgSize)} {
		if limit > 0 {
			size = min(size, limit)
		}
	}
	if size -= 1024 + 6*len(h.Cause); size < 1024 { // for the headers
		return problem.New("the NATS server's max_payload is too small for the relay", "raise it to 8KB or more")
	}
	for h.Format, h.Part, h.Parts = Format, 0, (len(body)-1)/size+1; h.Part < h.Parts; {
		err := s.publish(ctx, &h, body[h.Part*size:min(len(body), (h.Part+1)*size)])
		var api *js.APIError
		switch {
		case err == nil:
			h.Part++
		case errors.As(err, &api) && api.ErrorCode == codeStoreFailed && strings.Contains(api.Description, "maximum bytes"): // it has no code of its own
			err = full()
		default:
			if ctx.Err() == nil && (api == nil || api.ErrorCode != js.JSErrCodeStreamWrongLastSequence) {
				s.Stop()
			}
			err = s.explain(errors.Join(err, s.conn.LastError()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Stream) publish(ctx context.Context, h *Header, body []byte) error {
	header, err := json.Marshal(h)
	if err != nil {
		return err
	}
	ctx, cancel := s.request(ctx)
	defer cancel()
	ack, err := s.api.PublishMsg(ctx, &nats.Msg{Subject: s.subject(), Header: nats.Header{headerName: {string(header)}}, Data: body},
		js.WithExpectLastSequence(s.last))
	if err == nil {
		s.last = ack.Sequence
	}
	return err
}

func (s *Stream) request(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, requestLimit)
}
