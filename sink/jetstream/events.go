package jetstream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/problem"
)

// Events is one connection to the stream of published events. After any error, open another.
//
// Each event is sent on the condition that it follows the one before, so an
// acknowledgement of one stands for all before it, and only a few ask for one.
type Events struct {
	config *config.Publish
	conn   *nats.Conn
	api    js.JetStream
	// Seq is the number of the last event that was sent, and LastID that of the stream's last when it was opened, unless it is empty.
	Seq    uint64
	LastID string
	// Room is the size of the largest event.
	Room int

	// held is the last event, which is sent when it is known whether it must ask. unasked is the size of those since one did.
	held    nats.Msg
	unasked int
	pending []js.PubAckFuture
	objects js.ObjectStore
}

// OpenEvents connects to the stream, and makes it if it is not there.
func OpenEvents(ctx context.Context, c *config.Publish) (*Events, error) {
	conn, api, err := dial(c.NATS, "the stream of events", describe(c.NATS))
	if err != nil {
		return nil, err
	}
	e := &Events{config: c, conn: conn, api: api, unasked: askEvery, held: nats.Msg{Header: nats.Header{js.MsgIDHeader: {""}, js.ExpectedLastSeqHeader: {""}}}}
	if err := e.open(ctx); err != nil {
		defer e.Close()
		return nil, e.explain(err)
	}
	return e, nil
}

func (e *Events) String() string { return describe(e.config.NATS) }

func (e *Events) explain(err error) error {
	if err = errors.Join(err, e.conn.LastError()); problem.Is(err) {
		return err
	}
	return fmt.Errorf("publishing to the %s: %w", e, err)
}

func (e *Events) open(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	c, subjects := e.config, e.config.Subject+".>"
	stream, err := e.api.Stream(ctx, c.Stream)
	if errors.Is(err, js.ErrStreamNotFound) {
		stream, err = e.api.CreateStream(ctx, js.StreamConfig{Name: c.Stream, Description: "Changes published by pgsilt", Subjects: []string{subjects},
			Storage: js.FileStorage, Replicas: c.Replicas, MaxAge: c.Keep, MaxBytes: cmp.Or(int64(c.MaxSize), -1)})
	}
	var refused *js.APIError
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return problem.New("JetStream is off for the "+e.String(), "start the server with -js, and enable it for the account")
	case errors.As(err, &refused) && refused.ErrorCode == codeOverlap:
		return problem.New("another stream has the subjects "+subjects, "name it in `stream:` under publish, or set another `subject:`")
	case err != nil:
		return err
	case !slices.Contains(stream.CachedInfo().Config.Subjects, subjects):
		return problem.New("the "+e.String()+" does not have the subjects "+subjects, "add them, or set another `stream:` under publish")
	}
	info := stream.CachedInfo()
	if e.Seq, e.Room = info.State.LastSeq, int(e.conn.MaxPayload()); info.Config.MaxMsgSize > 0 {
		e.Room = min(e.Room, int(info.Config.MaxMsgSize))
	}
	if e.Room -= 512; e.Seq == 0 { // for the headers
		return nil
	}
	last, err := stream.GetMsg(ctx, e.Seq)
	if errors.Is(err, js.ErrMsgNotFound) {
		return nil
	} else if err == nil {
		e.LastID = cmp.Or(last.Header.Get(js.MsgIDHeader), "none")
	}
	return err
}

// Close ends the connection.
func (e *Events) Close() { e.conn.Close() }

// An event asks for an acknowledgement after askEvery bytes, and at most maxPending wait for theirs.
const askEvery, maxPending = 512 << 10, 4

// Publish sends an event, sooner or later. It keeps no reference to data.
func (e *Events) Publish(ctx context.Context, subject, id string, data []byte) error {
	if err := e.send(ctx, e.unasked >= askEvery, maxPending); err != nil {
		return err
	}
	e.held.Subject, e.held.Data = subject, append(e.held.Data[:0], data...)
	e.held.Header[js.MsgIDHeader][0], e.held.Header[js.ExpectedLastSeqHeader][0] = id, strconv.FormatUint(e.Seq, 10)
	e.Seq++
	return nil
}

// Flush returns once the stream has every event.
func (e *Events) Flush(ctx context.Context) error { return e.send(ctx, true, 0) }

// send sends the held event, and waits until no more than some acknowledgements are outstanding.
func (e *Events) send(ctx context.Context, ask bool, outstanding int) (err error) {
	switch {
	case e.held.Subject == "":
	case ask:
		var future js.PubAckFuture
		future, err = e.api.PublishMsgAsync(&nats.Msg{Subject: e.held.Subject, Header: e.held.Header, Data: e.held.Data}, js.WithRetryAttempts(0))
		e.pending, e.unasked = append(e.pending, future), 0
	default:
		err = e.conn.PublishMsg(&e.held)
		e.unasked += len(e.held.Data) + 200
	}
	for e.held.Subject = ""; len(e.pending) > outstanding && err == nil; e.pending = e.pending[1:] {
		select {
		case ack := <-e.pending[0].Ok():
			if ack.Duplicate {
				err = errors.New("it has had an event already, which another process may have sent")
			}
		case err = <-e.pending[0].Err():
		case <-time.After(3 * requestLimit):
			err = errors.New("it does not answer")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if err != nil {
		return e.explain(err)
	}
	return nil
}

// Store puts an event that is too large into the object store, and returns the bucket.
func (e *Events) Store(ctx context.Context, name string, data []byte) (bucket string, err error) {
	ctx, cancel := context.WithTimeout(ctx, 30*requestLimit)
	defer cancel()
	if c := e.config; e.objects == nil {
		if e.objects, err = e.api.ObjectStore(ctx, c.Stream); errors.Is(err, js.ErrBucketNotFound) {
			e.objects, err = e.api.CreateObjectStore(ctx, js.ObjectStoreConfig{Bucket: c.Stream, Description: "Large events published by pgsilt", TTL: c.Keep, Replicas: c.Replicas})
		}
	}
	if err == nil {
		_, err = e.objects.Put(ctx, js.ObjectMeta{Name: name, Opts: &js.ObjectMetaOptions{ChunkSize: uint32(min(e.Room, 128<<10))}}, bytes.NewReader(data))
	}
	if err != nil {
		return "", e.explain(err)
	}
	return e.config.Stream, nil
}
