package capture

import (
	"context"
	"errors"
	"strings"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/progress"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// farBehind is the lag, in bytes of log, from which SQL decoding pays.
const farBehind = 48 << 20

// Consumer takes the log's messages: a Decoder, or a Packer for the relay.
type Consumer interface {
	// Decode handles one message. It keeps no reference to it.
	Decode(ctx context.Context, message []byte) error
	// Idle says that the source has sent everything below lsn. Micros is its clock there, or zero.
	Idle(lsn checkpoint.LSN, micros int64)
	// Flush asks for the whole transactions to be stored promptly.
	Flush()
	// Through is the LSN below which it has had every transaction.
	Through() checkpoint.LSN
	// Open reports whether it is in the middle of one.
	Open() bool
}

// Reader feeds a consumer from the slot: over the replication protocol when near
// the head of the log, and by SQL in chunks, about three times as fast, when far behind.
type Reader struct {
	Source
	Consumer Consumer
	// Durable is the LSN below which everything is on disk downstream. The slot is told no more.
	Durable  func() checkpoint.LSN
	Progress *progress.Display
	// Workers is how many of the source's processes it may keep busy.
	Workers int

	// chunksPay is false from when chunks fail or stop paying until the stream has caught up.
	chunksPay bool
}

// Run reads until ctx ends or it fails.
func (r *Reader) Run(ctx context.Context) error {
	r.chunksPay, r.Consumer = true, enclosing{r.Consumer}
	for {
		slot, err := r.Slot(ctx)
		if err != nil {
			return err
		}
		// A copy of a failover slot would not wait for the standbys.
		if r.chunksPay = r.chunksPay && !slot.Failover; r.chunksPay && r.Consumer.Through().Behind(slot.Head) > farBehind {
			if err := r.readChunks(ctx); err != nil {
				return err
			}
		}
		if err := r.stream(ctx); !errors.Is(err, errFarBehind) {
			return err
		}
	}
}

// options are pgoutput's, as pairs of name and value.
func (r *Reader) options() [][2]string {
	names := catalog.Publications(r.Log)
	return [][2]string{
		{"proto_version", "1"}, {"binary", "true"}, {"messages", "true"},
		{"publication_names", schema.Quote(names[0]) + "," + schema.Quote(names[1])},
	}
}

func (r *Reader) joinOptions(pair func(name, value string) string) string {
	var pairs []string
	for _, option := range r.options() {
		pairs = append(pairs, pair(option[0], pg.Literal(option[1])))
	}
	return strings.Join(pairs, ", ")
}

// classify tells when PostgreSQL cannot decode its own log at the slot's position, and never will.
func classify(err error) error {
	if pg.Is(err, pg.UndefinedObject, pg.UndefinedFunction, pg.BadEncoding, pg.Untranslatable) {
		return &checkpoint.GapError{Cause: "PostgreSQL cannot decode its log: " + pg.Message(err)}
	}
	return err
}
