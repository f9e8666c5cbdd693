package testenv

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

// Event is a message as a subscriber got it.
type Event struct {
	Seq         uint64
	Subject, ID string
	Data        json.RawMessage
}

// Subscriber is a plain nats.go client in a process of its own. It appends a stream's messages to a file, and goes on from the last one there.
type Subscriber struct {
	t                 T
	url, stream, file string
	process           *exec.Cmd
}

const subscriberArg = "subscribe"

// Subscriber makes one for a stream. Start it.
func (n *NATS) Subscriber(stream string) *Subscriber {
	s := &Subscriber{t: n.t, url: n.URL(), stream: stream, file: filepath.Join(n.Dir, stream+".jsonl")}
	n.t.Cleanup(s.Kill)
	return s
}

// Start starts it.
func (s *Subscriber) Start() *Subscriber {
	self, err := os.Executable()
	require.NoError(s.t, err)
	s.process = exec.Command(self, subscriberArg, s.url, s.stream, s.file)
	s.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(s.t, s.process.Start())
	return s
}

// Kill is kill -9.
func (s *Subscriber) Kill() {
	if s.process != nil {
		_ = s.process.Process.Kill() // it may be dead already
		_ = s.process.Wait()
	}
}

// Events returns all that it has stored.
func (s *Subscriber) Events() (events []Event) {
	content, _ := os.ReadFile(s.file) // it may not be there yet
	for line := range bytes.Lines(content) {
		var e Event
		if json.Unmarshal(line, &e) == nil { // else a kill cut it short
			events = append(events, e)
		}
	}
	return events
}

func subscribe() {
	if len(os.Args) != 5 || os.Args[1] != subscriberArg {
		return
	}
	for s := (&Subscriber{url: os.Args[2], stream: os.Args[3], file: os.Args[4]}); ; time.Sleep(100 * time.Millisecond) {
		_ = s.receive() // NATS is down, or has no stream yet
	}
}

func (s *Subscriber) receive() error {
	next := uint64(1)
	if events := s.Events(); len(events) > 0 {
		next = events[len(events)-1].Seq + 1
	}
	file, err := os.OpenFile(s.file, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	conn, err := nats.Connect(s.url, nats.NoReconnect())
	if err != nil {
		return err
	}
	defer conn.Close()
	api, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	consumer, err := api.CreateConsumer(context.Background(), s.stream,
		jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: next, AckPolicy: jetstream.AckNonePolicy})
	for err == nil {
		var batch jetstream.MessageBatch
		if batch, err = consumer.Fetch(1000, jetstream.FetchMaxWait(200*time.Millisecond)); err != nil {
			break
		}
		for message := range batch.Messages() {
			meta, err := message.Metadata()
			if err != nil || meta.Sequence.Stream != next {
				return err
			}
			line, _ := json.Marshal(Event{next, message.Subject(), message.Headers().Get(jetstream.MsgIDHeader), message.Data()}) // bad JSON shows as a hole
			if _, err := file.Write(slices.Concat([]byte("\n"), line, []byte("\n"))); err != nil {
				return err
			}
			next++
		}
	}
	return err
}
