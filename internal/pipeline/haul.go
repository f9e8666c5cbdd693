package pipeline

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/preflight"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/sink/jetstream"
)

// haul is one spell of a carrier. Its checkpoint is the stream's last message.
type haul struct {
	*spell
	carrier *Carrier
	stream  *jetstream.Stream
	archive string
	// header is the last frame's.
	header jetstream.Header

	durable, beats atomic.Uint64
	flowing        atomic.Bool
}

func (h *haul) run(stop context.Context) (err error) {
	if err := h.awaitEntry(stop); err != nil {
		return err
	}
	if h.stream, err = h.carrier.options.Relay.Create(stop); err != nil {
		return err
	}
	defer h.stream.Close()
	if err := h.open(stop); err != nil {
		return err
	}
	packer, publications := capture.NewPacker(h.header.After, h.header.Micros), h.header.Publications
	reader := capture.Reader{Source: h.source, Consumer: packer, Progress: h.carrier.progress, Workers: h.carrier.config.Copy.Workers,
		Durable: func() checkpoint.LSN { return checkpoint.LSN(h.durable.Load()) }}
	slog.Info("capturing", "from", reader.Durable(), "into", h.stream.Relay)

	group, ctx := errgroup.WithContext(stop)
	group.Go(func() error { return packer.Run(ctx, func(f *capture.Frame) error { return h.store(ctx, f) }) })
	group.Go(func() error { return reader.Run(ctx) })
	group.Go(func() error { return h.tend(ctx, publications) })
	if err := group.Wait(); !stopped(stop) {
		return err
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(stop), time.Minute)
	defer cancel()
	h.carrier.confirmed.Store(h.durable.Load())
	return h.source.Advance(last, reader.Durable())
}

// awaitEntry waits for the other half to set the pipeline up. Until then a slot would be for nobody.
func (h *haul) awaitEntry(ctx context.Context) error {
	for polls := 0; ; polls++ {
		entry, err := ledger.Read(ctx, h.source.DB, h.source.Name)
		if err != nil {
			return err
		}
		if entry != nil {
			h.archive = entry.Archive
			return nil
		}
		if polls == 20 {
			slog.Info("capture waits for the archive to be set up by `pgsilt run --role apply`")
		}
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

// open goes on from the stream's last message, or else starts another stretch.
func (h *haul) open(ctx context.Context) error {
	// A former owner that has lost the slot can confirm nothing more, so the stream is read after that.
	if err := h.source.Evict(ctx, capture.ChunkSlots); err != nil {
		return err
	}
	if err := h.source.Free(ctx); err != nil {
		return err
	}
	origin, err := h.source.Origin(ctx)
	if err != nil {
		return err
	}
	slot, err := h.source.Slot(ctx)
	if err != nil {
		return err
	}
	last, err := h.stream.Last(ctx)
	if err != nil {
		return err
	}
	var gap string
	if last == nil {
		gap, err = h.unsound(ctx, slot)
		h.begin(origin, slot.Confirmed, "")
	} else if err = preflight.Feeds(ctx, h.source, h.carrier.config, h.stream, last); err == nil {
		gap, err = h.source.Gap(ctx, origin, last.Progress(), slot.Confirmed)
		h.header = *last
		capture.Reached(&h.header.Source, origin.Source, h.carrier.config.IsRun)
		h.header.Frame = capture.Frame{Before: last.Stored(), After: last.Stored(), Micros: last.Micros}
	}
	if gap = cmp.Or(h.gap, gap); err == nil && gap != "" {
		err = h.renew(ctx, gap, last != nil)
	}
	if err != nil {
		return err
	}
	if err := h.beat(ctx, h.header.Beat); err != nil {
		return err
	}
	if err := h.recovered(ctx); err != nil {
		return err
	}
	return h.store(ctx, &h.header.Frame)
}

// unsound says why an empty stream cannot begin at the slot.
func (h *haul) unsound(ctx context.Context, slot capture.Slot) (string, error) {
	if gap := checkpoint.Gap(slot.Confirmed, slot.Slot); gap != "" {
		return h.source.Released(ctx, gap)
	}
	if sound, err := h.source.Published(ctx); !sound {
		return capture.Republished, err
	}
	return "", nil
}

func (h *haul) renew(ctx context.Context, gap string, begun bool) error {
	if begun {
		slog.Warn("there is a gap in the log; the relay goes on from its head", "cause", gap)
		// This fails if the message that was read is not the last, and so spares a sound slot.
		h.beats.Store(h.header.Beat)
		if err := h.store(ctx, &h.header.Frame); err != nil {
			return err
		}
	}
	lsn, err := h.source.Renew(ctx, func() error { return nil })
	if err != nil {
		return err
	}
	origin, err := h.source.Origin(ctx)
	h.begin(origin, lsn, gap)
	return err
}

func (h *haul) begin(origin capture.Origin, lsn checkpoint.LSN, cause string) {
	mark := checkpoint.Mark{Through: lsn}
	h.header = jetstream.Header{
		Frame: capture.Frame{Before: mark, After: mark, Micros: time.Now().UnixMicro()}, Origin: origin,
		Stretch: checkpoint.Stretch{Seq: h.stream.NextSeq(), ID: rand.Text()[:10]}, Cause: fmt.Sprintf("%.300s", cause),
	}
}

var errFull = problem.New("the relay is full, so PostgreSQL holds the log again",
	"raise max_size under relay, which must exceed the largest transaction; or, if `pgsilt status` shows an archive that is behind, bring that back or tear it down")

// store returns once a frame is durable. Only then may the slot be told.
func (h *haul) store(ctx context.Context, frame *capture.Frame) error {
	var full time.Time
	h.header.Frame, h.header.Beat, h.header.Archive = *frame, h.beats.Load(), h.archive
	err := h.stream.Append(ctx, h.header, func() error {
		switch options := h.carrier.options; {
		case full.IsZero():
			full = time.Now()
		case time.Since(full) > options.relayPatience() && !options.Forever:
			return errFull
		case time.Since(full) > 3*time.Second && h.healthy.Swap(false):
			slog.Warn(errFull.Line())
			if err := h.half.SetError(ctx, h.source.DB, h.source.Name, errFull.Line()); err != nil {
				return err
			}
		}
		if err := h.trim(ctx); err != nil {
			return err
		}
		return sleep(ctx, 100*time.Millisecond)
	})
	if err != nil {
		return err
	}
	if h.durable.Store(uint64(frame.After.Through)); frame.Changed {
		h.flowing.Store(true)
	}
	if !full.IsZero() {
		return h.recovered(ctx)
	}
	return nil
}

func (h *haul) beat(ctx context.Context, floor uint64) error {
	beat, err := h.half.Beat(ctx, h.source.DB, h.source.Name, floor)
	h.beats.Store(max(beat, floor))
	return err
}

// tend beats, clears what every archive has, and watches the publications.
func (h *haul) tend(ctx context.Context, publications string) error {
	for beaten := time.Now(); sleep(ctx, beatEvery) == nil; {
		if h.flowing.Swap(false) || time.Since(beaten) > beatAtLeastEvery {
			if err := h.beat(ctx, h.beats.Load()); err != nil {
				return err
			}
			if err := h.trim(ctx); err != nil {
				return err
			}
			beaten = time.Now()
		}
		if err := h.source.Unaltered(ctx, publications); err != nil {
			return err
		}
	}
	return nil
}

func (h *haul) trim(ctx context.Context) error {
	followers, err := ledger.Followers(ctx, h.source.DB, h.source.Log)
	if err != nil {
		return err
	}
	var bookmarks []checkpoint.Bookmark
	for _, f := range followers {
		bookmarks = append(bookmarks, f.Bookmark)
	}
	return h.stream.Trim(ctx, bookmarks)
}
