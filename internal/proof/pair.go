// Package proof compares the source with the archive, value by value.
//
// The comparison is a rehearsal of restore. One side hashes the bytes of a
// binary COPY as they come. The other reads the archive's stored columns, turns
// them back into the same form, and hashes that. The encoder that wrote the
// archive is on neither path, so its faults cannot cancel out.
package proof

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/zeebo/xxh3"

	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/digest"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/progress"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Sides reads the source and the archive. All its reads of the source share
// the configured workers and rate.
type Sides struct {
	DB       *pg.DB
	Archive  *clickhouse.Archive
	Config   *config.Config
	Progress *progress.Display

	workers *semaphore.Weighted
	limiter *rate.Limiter
}

// NewSides returns a reader of the two.
func NewSides(db *pg.DB, archive *clickhouse.Archive, c *config.Config, display *progress.Display) *Sides {
	s := &Sides{DB: db, Archive: archive, Config: c, Progress: display, workers: semaphore.NewWeighted(int64(c.Copy.Workers))}
	if perSecond := c.Copy.MaxRate.PerSecond; perSecond > 0 {
		s.limiter = rate.NewLimiter(rate.Limit(perSecond), int(perSecond/20)+1)
	}
	return s
}

// Pair is one segment on both sides, at one moment.
type Pair struct {
	clickhouse.Selection
	Name  schema.Name
	Scan  *pg.Scan
	sides *Sides
}

// Pair prepares to read a segment at a snapshot, and the archive at a cut that matches it.
func (s *Sides) Pair(ctx context.Context, snapshot *pg.Snapshot, c *schema.Catalog, segment *schema.Segment, cut clickhouse.Cut) (*Pair, error) {
	shape := c.Shape(segment)
	scan, err := snapshot.Scan(ctx, uint32(segment.OID), expressions(shape), s.Config.Copy.Workers)
	return &Pair{clickhouse.Selection{Shape: shape, Segment: segment.ID, Cut: cut}, segment.Name, scan, s}, err
}

// expressions selects a shape's columns in the form that the log has them in.
func expressions(shape *schema.Shape) []string {
	all := make([]string, len(shape.Columns))
	for i, column := range shape.Columns {
		if all[i] = schema.Quote(column.Name); column.Type.Kind == schema.TextOnly {
			// As in the log, this is the type's output function; a cast to text can differ from it.
			all[i] = "CASE WHEN " + all[i] + " IS NOT NULL THEN format('%s', " + all[i] + ") END"
		}
	}
	return all
}

// Rows is a consumer of one range's rows.
type Rows interface {
	// Row takes a tuple, which is valid only during the call.
	Row(tuple []byte) error
	// Close is called once, also after an error.
	Close() error
}

// ReadSource reads the ranges side by side. It skips a range for which open returns nil.
func (p *Pair) ReadSource(ctx context.Context, verb string, open func(part int) Rows) error {
	task := p.sides.Progress.Start(verb+" "+p.Name.String(), progress.Rows, p.Scan.Rows)
	defer task.Done()
	group, ctx := errgroup.WithContext(ctx)
	for part := range p.Scan.Ranges {
		if err := p.sides.workers.Acquire(ctx, 1); err != nil {
			return cmp.Or(group.Wait(), err)
		}
		group.Go(func() error {
			defer p.sides.workers.Release(1)
			rows := open(part)
			if rows == nil {
				return nil
			}
			pace := pacer{sides: p.sides, task: task}
			err := p.Scan.Read(ctx, part, func(tuple []byte) error {
				if err := pace.count(ctx, tuple); err != nil {
					return err
				}
				return rows.Row(tuple)
			})
			task.Add(pace.rows)
			return cmp.Or(err, rows.Close())
		})
	}
	return group.Wait()
}

// pacer counts rows for the progress bar and holds them to copy.max_rate.
type pacer struct {
	sides *Sides
	task  *progress.Task
	rows  int64
	owed  int
}

func (p *pacer) count(ctx context.Context, tuple []byte) error {
	if p.rows++; p.rows == 256 {
		p.task.Add(p.rows)
		p.rows = 0
	}
	limiter := p.sides.limiter
	if limiter == nil {
		return nil
	}
	if p.owed++; !p.sides.Config.Copy.MaxRate.Rows {
		p.owed += len(tuple) - 1
	}
	for ; p.owed >= limiter.Burst(); p.owed -= limiter.Burst() {
		if err := limiter.WaitN(ctx, limiter.Burst()); err != nil {
			return err
		}
	}
	return nil
}

// hashing passes each row's hash to take, and calls done at the end.
type hashing struct {
	hasher *digest.Hasher
	take   func(row digest.Row, tuple []byte) error
	done   func()
}

func (h hashing) Row(tuple []byte) error {
	row, err := h.hasher.Hash(tuple)
	if err != nil {
		return err
	}
	return h.take(row, tuple)
}

func (h hashing) Close() error {
	if h.done != nil {
		h.done()
	}
	return nil
}

// readBoth reads the two sides at once. The archive counts as part -1.
func (p *Pair) readBoth(ctx context.Context, verb string, open func(part int) Rows) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.ReadSource(ctx, verb, open) })
	group.Go(func() error {
		rows := open(archivePart)
		return errors.Join(p.sides.Archive.Rows(ctx, p.Selection, rows.Row), rows.Close())
	})
	return group.Wait()
}

const archivePart = -1

// Digests are the two sides' digests.
type Digests struct{ Source, Archive digest.Sum }

// Equal reports whether both sides hold the same rows.
func (d *Digests) Equal() bool { return d.Source == d.Archive }

// summing adds its rows to a side's digest when it is closed.
type summing struct {
	own  digest.Sum
	side *digest.Sum
	mu   *sync.Mutex
	_    [64]byte // each is written by another core
}

func (s *summing) Row(tuple []byte) error {
	s.own.Add(digest.Of(xxh3.Hash128(tuple)))
	return nil
}

func (s *summing) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.side.Add(s.own)
	return nil
}

// Digest reads both sides once.
func (p *Pair) Digest(ctx context.Context) (*Digests, error) {
	var (
		d  Digests
		mu sync.Mutex
	)
	err := p.readBoth(ctx, "comparing", func(part int) Rows {
		if part == archivePart {
			return &summing{side: &d.Archive, mu: &mu}
		}
		return &summing{side: &d.Source, mu: &mu}
	})
	return &d, err
}

// buckets is Digest by key, which takes longer and says where the sides differ.
func (p *Pair) buckets(ctx context.Context) (source, archive *digest.Buckets, err error) {
	source, archive = new(digest.Buckets), new(digest.Buckets)
	var mu sync.Mutex
	err = p.readBoth(ctx, "narrowing down", func(part int) Rows {
		own, side := new(digest.Buckets), source
		if part == archivePart {
			side = archive
		}
		return hashing{
			hasher: digest.NewHasher(p.Shape),
			take:   func(row digest.Row, _ []byte) error { own.Add(row); return nil },
			done:   func() { mu.Lock(); side.Merge(own); mu.Unlock() },
		}
	})
	return source, archive, err
}
