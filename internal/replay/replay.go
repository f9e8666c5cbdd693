// Package replay applies the relay's stream to the archive again.
//
// A change has the same position each time that it is decoded, so only the
// versions that the archive lacks are written, and a second replay writes none.
package replay

import (
	"context"
	"fmt"
	"time"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/progress"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
	"github.com/pgsilt/pgsilt/sink/jetstream"
)

// Replayer replays up to the checkpoint of State.
type Replayer struct {
	Source   capture.Source
	Stream   *jetstream.Stream
	Archive  *clickhouse.Archive
	State    *clickhouse.State
	Progress *progress.Display
	// It starts at Time if that is set, and else at LSN.
	LSN  checkpoint.LSN
	Time time.Time
}

// Result is what a replay did.
type Result struct {
	From string `json:"from"`
	To   string `json:"to"`
	// Read counts the versions in the stream, and Written those that the archive lacked.
	Read    uint64 `json:"read"`
	Written uint64 `json:"written"`
	// Skipped counts those that it lacks and did not get: a copy or a repair has stood in for them, or their columns were altered since.
	Skipped uint64   `json:"skipped"`
	Notes   []string `json:"notes"`
	// Touched lists the relations that got any, or whose versions could not be placed. Compare them with the source.
	Touched []schema.OID `json:"-"`
}

// Run replays.
func (r *Replayer) Run(ctx context.Context) (*Result, error) {
	end, result := r.State.Durable.LSN(), &Result{Notes: []string{}}
	start, err := r.start(ctx, result)
	if err != nil {
		return nil, err
	}
	result.From, result.To = start.String(), end.String()
	past, err := newHistory(ctx, r.Archive, r.State, start)
	if err != nil {
		return nil, err
	}
	w, err := r.newWindow(ctx, past, result)
	if err != nil {
		return nil, err
	}
	xid, err := r.Source.XID(ctx)
	if err != nil {
		return nil, err
	}
	cursor, err := r.Stream.Read(ctx, checkpoint.Bookmark{Stretch: r.State.Stretch(), LSN: start})
	if err != nil {
		return nil, err
	}
	defer cursor.Close()
	task := r.Progress.Start("replaying", progress.Bytes, int64(start.Behind(end)))
	defer task.Done()
	decoder := capture.NewDecoder(capture.Start{Pipeline: r.Source.Name, Archive: r.State.Catalog.Signer(), LSN: start, XID: xid}, past, w)
	for unpacker := (capture.Unpacker{Consumer: decoder}); decoder.Through() < end; {
		h, err := cursor.Next(ctx)
		if h != nil && h.Stretch != r.State.Stretch() {
			break
		}
		if h != nil {
			err = unpacker.Unpack(ctx, &h.Frame)
		}
		if err != nil {
			return nil, err
		}
		task.Set(int64(start.Behind(min(decoder.Through(), end))), int64(start.Behind(end)))
	}
	return result, w.flush()
}

// start returns the LSN that was asked for, or the oldest that can be replayed if the archive itself begins there.
func (r *Replayer) start(ctx context.Context, result *Result) (checkpoint.LSN, error) {
	stretch, joined := r.State.Stretch(), checkpoint.LSN(r.State.Catalog.Relay.LSN)
	oldest, err := r.Stream.Oldest(ctx, stretch)
	if err != nil {
		return 0, err
	}
	start, first := r.LSN, max(joined, oldest.Before.Next())
	if !r.Time.IsZero() {
		h, err := r.Stream.Search(ctx, func(h *jetstream.Header) bool {
			return h.Stretch.Seq < stretch.Seq || h.Stretch == stretch && h.Micros < r.Time.UnixMicro()
		})
		if start = 0; err != nil {
			return 0, err
		} else if h != nil && h.Stretch == stretch {
			start = min(h.After.Next(), r.State.Durable.LSN())
		}
	}
	switch {
	case start > r.State.Durable.LSN() || r.Time.After(time.Now()):
		return 0, problem.Usage("--from is later than the archive's checkpoint at "+r.State.Durable.LSN().String(), "name an earlier LSN or time")
	case start >= first:
		return start, nil
	case first > joined:
		return 0, problem.New(fmt.Sprintf("the relay has the log only from %s, about %s, on", first, time.UnixMicro(oldest.Micros).UTC().Format(time.RFC3339)),
			"replay --from that LSN, and mend what is older with `pgsilt verify --repair`")
	}
	result.Notes = append(result.Notes, fmt.Sprintf("what lies before %s did not come through this relay, or is from before a gap", first))
	return first, nil
}
