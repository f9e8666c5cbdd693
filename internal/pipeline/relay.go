package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/capture"
	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/preflight"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
	"github.com/pgsilt/pgsilt/sink/jetstream"
)

// relayLog reads the relay. It leaves the slot to a carrier.
type relayLog struct {
	*session
	keeper  *Keeper
	stream  *jetstream.Stream
	stretch checkpoint.Stretch
	// heard is when the relay last showed life.
	heard time.Time
}

func (*relayLog) claim(context.Context) error { return nil }

func (l *relayLog) close() {
	if l.stream != nil {
		l.stream.Close()
	}
}

// last returns the stream's last message, or nil, and says why the source's log does not go on from that.
func (l *relayLog) last(ctx context.Context) (h *jetstream.Header, gap string, err error) {
	if l.stream == nil {
		if l.stream, err = l.keeper.options.Relay.Open(ctx); errors.Is(err, jetstream.ErrNoStream) {
			return nil, "", nil
		} else if err != nil {
			return nil, "", err
		}
	}
	return preflight.Head(ctx, l.source, l.stream)
}

// live waits for a stretch that the source's log goes on from, and returns its last message.
func (l *relayLog) live(ctx context.Context) (*jetstream.Header, error) {
	l.heard = time.Now()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		h, gap, err := l.last(ctx)
		if err != nil || h != nil && gap == "" {
			return h, err
		}
		if err := errors.Join(l.bear(ctx), sleep(ctx, pause)); err != nil {
			return nil, err
		}
	}
}

// bear fails once the relay has been silent for too long. The process's own carrier gives up by itself.
func (l *relayLog) bear(ctx context.Context) error {
	patience := l.keeper.options.relayPatience()
	if carrier := l.keeper.carrier; carrier != nil && carrier.owning.Load() {
		l.heard = time.Now()
	}
	if time.Since(l.heard) < patience {
		return nil
	}
	err := silence(ctx, l.source, patience)
	if l.heard = time.Now(); l.keeper.options.Forever {
		slog.Warn(err.Line())
		return nil
	}
	return err
}

func silence(ctx context.Context, source capture.Source, length time.Duration) *problem.Problem {
	p := problem.New(fmt.Sprintf("nothing has come through the relay for %s", length), "see that `pgsilt run` captures for the pipeline "+source.Log+", into the same relay")
	if entry, _ := ledger.Read(ctx, source.DB, source.Log); entry != nil && entry.Capture.Error != "" {
		cause, fix, _ := strings.Cut(strings.Replace(entry.Capture.Error, "\n ", ";", 1), "; fix: ")
		p.Cause, p.Fix = p.Cause+": "+cause, cmp.Or(fix, p.Fix)
	}
	return p
}

// resume also reads a stretch that a gap has ended. It then sets draining to that gap, as the archive is to have the rest of it first.
func (l *relayLog) resume(ctx context.Context, now capture.Origin) (string, error) {
	state := &l.tracker.state
	gap, err := preflight.Gap(ctx, l.source, state, now, true)
	if err != nil || !now.Source.SameDatabase(state.Catalog.Source) {
		return gap, err
	}
	h, broken, err := l.last(ctx)
	if err != nil {
		return "", err
	}
	if found, err := l.find(ctx, h, state.Stretch()); found || err != nil {
		if err == nil && h.Stretch != l.stretch {
			broken = h.Cause
		}
		l.draining = cmp.Or(broken, gap)
		return "", err
	}
	if gap != "" {
		return gap, nil
	}
	// The archive has been reading the slot, or another stream. One that began at that same slot may go on from it.
	if h, err = l.live(ctx); err != nil {
		return "", err
	}
	if h.Cause != "" && h.Stretch != state.Stretch() {
		return h.Cause, nil
	}
	if found, err := l.find(ctx, h, h.Stretch); !found {
		return "the relay does not have the log from the checkpoint on: it lost messages, or the archive is an old copy", err
	}
	l.follow(state.Durable.LSN())
	return "", nil
}

// find reports whether a stretch has all that follows the checkpoint. The bookmark comes first, to keep it so.
func (l *relayLog) find(ctx context.Context, last *jetstream.Header, stretch checkpoint.Stretch) (bool, error) {
	if last == nil || stretch.ID == "" {
		return false, nil
	}
	bookmark := checkpoint.Bookmark{Stretch: stretch, LSN: l.tracker.state.Durable.LSN()}
	if err := ledger.SetBookmark(ctx, l.source.DB, l.source.Name, bookmark); err != nil {
		return false, err
	}
	seq, err := l.stream.Seek(ctx, bookmark)
	l.stretch = stretch
	return seq != 0, err
}

func (l *relayLog) follow(lsn checkpoint.LSN) {
	state := &l.tracker.state
	state.Catalog.Relay = schema.Relay{Seq: l.stretch.Seq, ID: l.stretch.ID, Epoch: uint32(max(state.Durable.Epoch(), 1)), LSN: uint64(lsn)}
}

func (l *relayLog) renew(ctx context.Context) (checkpoint.LSN, capture.Origin, error) {
	// A full stream has no room for the next stretch until it is known that the old one is done with.
	if err := ledger.SetBookmark(ctx, l.source.DB, l.source.Name, checkpoint.Nowhere); err != nil {
		return 0, capture.Origin{}, err
	}
	h, err := l.live(ctx)
	if err != nil {
		return 0, capture.Origin{}, err
	}
	lsn, err := l.source.Head(ctx)
	if err != nil {
		return 0, capture.Origin{}, err
	}
	l.stretch = h.Stretch
	l.follow(lsn)
	l.tracker.state.Catalog.Relay.Epoch = uint32(l.tracker.state.Durable.Epoch()) + 1
	return lsn, h.Origin, ledger.SetBookmark(ctx, l.source.DB, l.source.Name, checkpoint.Bookmark{Stretch: l.stretch, LSN: lsn})
}

func (l *relayLog) read(ctx context.Context, decoder *capture.Decoder) error {
	err := l.readStretch(ctx, decoder)
	var gap *checkpoint.GapError
	if errors.As(err, &gap) {
		decoder.Flush()
		if _, err := l.feed.await(ctx, func(s *clickhouse.State) bool { return s.Durable.LSN() >= decoder.Through() }); err != nil {
			return err
		}
	}
	return err
}

func (l *relayLog) readStretch(ctx context.Context, decoder *capture.Decoder) error {
	extent, err := l.stream.Extent(ctx)
	if err != nil {
		return err
	}
	cursor, err := l.stream.Read(ctx, checkpoint.Bookmark{Stretch: l.stretch, LSN: decoder.Through()})
	if err != nil {
		return err
	}
	defer cursor.Close()
	unpacker := capture.Unpacker{Consumer: decoder}
	for l.heard = time.Now(); l.draining == "" || !cursor.Passed(extent.Last); {
		h, err := cursor.Next(ctx)
		switch {
		case err != nil:
		case h == nil:
			err = l.bear(ctx)
		case h.Stretch != l.stretch:
			err = &checkpoint.GapError{Cause: cmp.Or(l.draining, h.Cause)}
		default:
			err = unpacker.Unpack(ctx, &h.Frame)
			l.heard = time.Now()
		}
		if err != nil {
			return err
		}
	}
	return &checkpoint.GapError{Cause: l.draining}
}

func (l *relayLog) passed(ctx context.Context, _ bool) error {
	return ledger.SetBookmark(ctx, l.source.DB, l.source.Name, checkpoint.Bookmark{Stretch: l.stretch, LSN: l.tracker.Durable()})
}
