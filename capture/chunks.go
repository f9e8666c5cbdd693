package capture

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/progress"
)

// PostgreSQL gathers a whole chunk in memory before it sends any of it, and
// rereads the log from the slot's restart_lsn for each.
const (
	chunkLog    = 160 << 20
	chunkMemory = "256MB"
	maxJoined   = 3
	// maxReread is where rereading costs about as much as chunks save. It is lower inside a huge
	// transaction, which is decoded again for each chunk and shows as chunks that bring little.
	maxReread, maxBarrenReread = 3 << 30, 1 << 30
	confirmEvery               = 15 * time.Second
)

// errNoChunks ends the reading by chunks where the stream can go on.
var errNoChunks = errors.New("PostgreSQL cannot gather a chunk")

// readChunks decodes until near the head. One PostgreSQL process decodes more slowly than
// the archive takes rows in, so lanes decode side by side and hand their chunks over in order.
func (r *Reader) readChunks(ctx context.Context) error {
	lanes, err := r.openLanes(ctx)
	for _, l := range lanes {
		defer pg.Hangup(l.conn)
	}
	if err != nil {
		return err
	}
	if len(lanes) == 0 {
		slog.Info("no replication slot is spare, so the backlog is read by the slower protocol")
		r.chunksPay = false
		return nil
	}
	b := &backlog{Reader: r, lanes: len(lanes), began: r.Consumer.Through(), last: make(chan struct{}),
		task: r.Progress.Start("catching up on the log", progress.Bytes, 0)}
	defer b.task.Done()
	b.end = b.began
	close(b.last)

	group, ctx := errgroup.WithContext(ctx)
	finished := make(chan struct{})
	group.Go(func() error {
		defer close(finished)
		reading, ctx := errgroup.WithContext(ctx)
		for _, l := range lanes {
			reading.Go(func() error { return b.read(ctx, l) })
		}
		if err := reading.Wait(); !errors.Is(err, errNoChunks) {
			return err
		}
		r.chunksPay = false
		return nil
	})
	group.Go(func() error {
		for {
			select {
			case <-finished:
				return r.skipAhead(ctx)
			case <-time.After(confirmEvery):
			}
			if err := r.Advance(ctx, r.Durable()); err != nil {
				return err
			}
		}
	})
	return group.Wait()
}

// backlog deals the log out in chunks.
type backlog struct {
	*Reader
	lanes int
	began checkpoint.LSN
	task  *progress.Task

	// mu guards the rest, and chunksPay.
	mu sync.Mutex
	// end is where the last chunk ends, and last is closed once that has been handed over.
	end  checkpoint.LSN
	last chan struct{}
	// aim is a recent head of the log, and micros the source's clock there. The way there is cut into so many more chunks.
	aim    checkpoint.LSN
	micros int64
	chunks checkpoint.LSN
}

// chunk is the transactions that commit from one LSN up to another.
type chunk struct {
	from, to, head checkpoint.LSN
	// micros is the source's clock at its end, or zero.
	micros int64
	// turn is closed when the chunk before has been handed over, and done when this one has.
	turn, done chan struct{}
}

// next returns nil when the stream should take over.
func (b *backlog) next(ctx context.Context, l *lane) (*chunk, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.chunks == 0 {
		first := b.aim == 0
		err := l.conn.QueryRow(ctx, `SELECT (pg_current_wal_flush_lsn() - '0/0')::int8, (extract(epoch FROM now()) * 1e6)::int8`).Scan(&b.aim, &b.micros)
		// A command's marker lies below the first aim, so it need not wait for the stream to start.
		left := int(b.end.Behind(b.aim))
		if err != nil || left == 0 || !first && left < farBehind/2 {
			return nil, err
		}
		// Equal chunks, as many for each lane, leave no small one at the end, which would cost a whole rereading.
		b.chunks = checkpoint.LSN(b.lanes * (left/(b.lanes*chunkLog) + 1))
	}
	if !b.chunksPay {
		return nil, nil
	}
	// Where much is reread for each chunk, taking several at once pays, although PostgreSQL then spills part of them to disk.
	taken := min(max(checkpoint.LSN(l.restart.Behind(l.confirmed)/(3*chunkLog/2)), 1), maxJoined, b.chunks)
	c := &chunk{from: b.end, to: b.end + (b.aim-b.end)*taken/b.chunks, head: b.aim, turn: b.last, done: make(chan struct{})}
	if b.chunks -= taken; b.chunks == 0 {
		c.micros = b.micros
	}
	b.end, b.last = c.to, c.done
	return c, nil
}

func (b *backlog) read(ctx context.Context, l *lane) error {
	for {
		c, err := b.next(ctx, l)
		if c == nil {
			return err
		}
		brought, err := b.handOver(ctx, l, c)
		if err != nil {
			return err
		}
		b.Consumer.Idle(l.confirmed, c.micros)
		b.task.Set(int64(b.began.Behind(l.confirmed)), int64(b.began.Behind(c.head)))
		reread := l.restart.Behind(l.confirmed)
		b.mu.Lock()
		b.chunksPay = b.chunksPay && (reread < maxBarrenReread || reread < maxReread && brought > chunkLog/8)
		b.mu.Unlock()
		close(c.done)
	}
}

// handOver has a lane decode a chunk, and passes that to the consumer in its turn. It returns its size.
func (b *backlog) handOver(ctx context.Context, l *lane, c *chunk) (brought int, err error) {
	await := sync.OnceValue(func() error {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-c.turn:
			return nil
		}
	})
	var failure error // the decoder's, which is no sign of an undecodable log
	err = l.decode(ctx, c.from, c.to, func(message []byte) error {
		if brought += len(message); await() == nil {
			failure = b.Consumer.Decode(ctx, message)
		}
		return cmp.Or(await(), failure)
	})
	if failure == nil && await() == nil && pg.Is(err, pg.LimitExceeded) && !b.Consumer.Open() { // temp_file_limit
		return 0, errNoChunks
	}
	return brought, cmp.Or(failure, await(), classify(err))
}

// skipAhead moves the slot past what the chunks have brought. The stream would
// otherwise read all of that again, ten times slower, only to skip it.
func (r *Reader) skipAhead(ctx context.Context) error {
	for r.Consumer.Flush(); r.Durable() < r.Consumer.Through(); {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
	return r.Advance(ctx, r.Durable())
}
