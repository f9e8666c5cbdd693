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

// Reader feeds a decoder from the slot: over the replication protocol when near
// the head of the log, and by SQL in chunks, about three times as fast, when far behind.
type Reader struct {
	Source
	Decoder *Decoder
	// Durable is the LSN below which everything is on disk downstream. The slot is told no more.
	Durable  func() checkpoint.LSN
	Progress *progress.Display

	// chunksPay is false from when chunks fail or stop paying until the stream has caught up.
	chunksPay bool
}

// Run reads until ctx ends or it fails.
func (r *Reader) Run(ctx context.Context) error {
	r.chunksPay = true
	for {
		slot, err := r.Slot(ctx)
		if err != nil {
			return err
		}
		// A copy of a failover slot would not wait for the standbys.
		if r.chunksPay = r.chunksPay && !slot.Failover; r.chunksPay && r.Decoder.through.Behind(slot.Head) > farBehind {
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
	names := catalog.Publications(r.Name)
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

// UndecodableError means that PostgreSQL cannot decode its own log at the
// slot's position, and never will. Only a new slot gets past it.
type UndecodableError struct{ Cause string }

func (e *UndecodableError) Error() string { return "PostgreSQL cannot decode its log: " + e.Cause }

func classify(err error) error {
	if pg.Is(err, pg.UndefinedObject, pg.UndefinedFunction, pg.BadEncoding, pg.Untranslatable) {
		return &UndecodableError{pg.Message(err)}
	}
	return err
}
