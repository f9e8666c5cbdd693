package pipeline

import (
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// tracker is the owner's copy of the archive's state, and its only writer.
// Whenever mu is free the catalog agrees with the checkpoint, so either may be committed.
type tracker struct {
	archive *clickhouse.Archive
	// publish is called with each state once it is committed. Nobody changes that state again.
	publish func(*clickhouse.State)
	// repairable reports whether a table's changes may be left out for now.
	repairable func(context.Context, *clickhouse.State, *schema.Table) (bool, error)
	// began is the source's clock when the session began.
	began   time.Time
	version atomic.Uint64
	durable atomic.Uint64

	mu    sync.Mutex
	state clickhouse.State
	// edited: the catalog may differ from stored, which is as last committed.
	edited bool
	stored *schema.Catalog
	// prepared is the catalog's tables as they were when the views were last made.
	prepared []*schema.Table
	// unstorable has the tables whose storage ClickHouse refused then.
	unstorable map[schema.Name]*problem.Problem
	// viewsReady: the views know of every kind of row that is stored. Until they do, nothing more is revealed.
	viewsReady bool
	// looked: the source's catalog has been taken in since the session began.
	looked bool
	// ended holds every retired segment, and the other ended ones that a restore has named.
	ended map[schema.SegmentID]change.Ending
	// suspected has, by table, the count of the last checkpoint before a removal was put in doubt.
	suspected map[string]uint32
	// checked is when it last made sure that no other process has taken the archive.
	checked time.Time
	// failed is set by a commit that did not succeed, after which memory and archive may disagree.
	failed error
}

func (t *tracker) Version() uint64 { return t.version.Load() + 1 }

func (t *tracker) Durable() checkpoint.LSN { return checkpoint.LSN(t.durable.Load()) }

func (t *tracker) View(read func(*schema.Catalog)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	read(t.state.Catalog)
}

func (t *tracker) Edit(edit func(*schema.Catalog)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	edit(t.state.Catalog)
	t.edited = true
	t.version.Add(1)
}

// Update commits a change to the state.
func (t *tracker) Update(ctx context.Context, edit func(*clickhouse.State)) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	edit(&t.state)
	t.edited = true
	return t.commit(ctx)
}

// commit writes the checkpoint, and then whatever tables and views its catalog calls for.
func (t *tracker) commit(ctx context.Context) error {
	if t.failed == nil {
		t.failed = t.write(ctx)
	}
	return t.failed
}

func (t *tracker) write(ctx context.Context) error {
	s := &t.state
	if t.viewsReady {
		t.reveal()
	}
	var encoded []byte
	if t.edited && !reflect.DeepEqual(t.stored, s.Catalog) {
		t.stored, encoded = s.Catalog.Clone(), s.Catalog.JSON()
	}
	t.edited = false
	s.Counter++
	// A request to stop does not cut this short, so that a stop can be clean.
	patient, cancel := lingering(ctx)
	defer cancel()
	if err := t.archive.Commit(patient, &s.Checkpoint, encoded); err != nil {
		return err
	}
	if err := t.checkOwner(patient); err != nil {
		return err
	}
	t.durable.Store(uint64(s.Durable.LSN()))
	if (encoded != nil || t.prepared == nil) && !reflect.DeepEqual(t.prepared, s.Catalog.Tables) {
		if err := t.prepare(ctx); err != nil {
			return err
		}
		if !reflect.DeepEqual(t.stored.Segments, s.Catalog.Segments) { // nobody may act on segments that it has just blocked
			return t.write(ctx)
		}
	}
	if !t.viewsReady {
		t.viewsReady = true
		return t.write(ctx)
	}
	t.publish(&clickhouse.State{Checkpoint: s.Clone(), Catalog: t.stored})
	return nil
}

var errFenced = problem.New("another process has taken over the archive, from another copy of the source",
	"stop one of the two; if this is the source, start again with `pgsilt run --adopt-source`")

// checkOwner fails once the checkpoint just written is not the one that readers go by. It asks at most once a second.
func (t *tracker) checkOwner(ctx context.Context) error {
	if time.Since(t.checked) < time.Second {
		return nil
	}
	newest, err := t.archive.Newest(ctx)
	if err != nil {
		return err
	}
	if newest > t.state.Version() {
		return errFenced
	}
	t.checked = time.Now()
	return nil
}

// lingering returns a context that ends a few seconds after ctx.
func lingering(ctx context.Context) (context.Context, context.CancelFunc) {
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(3*time.Second, cancel) })
	return patient, func() { stop(); cancel() }
}

// reveal moves the visible mark, unless readers would see part of a transaction:
// they would while a table that they can read is waiting for a repair, or for a look at a relation that has joined it.
func (t *tracker) reveal() {
	s, c := &t.state, t.state.Catalog
	unfinished, inUse := map[schema.TableID]bool{}, map[schema.LayoutID]bool{}
	for _, segment := range c.Segments {
		if (segment.Due() || segment.Unheard && segment.Open()) && s.IsWhole(segment.Table) {
			return
		}
		unfinished[segment.Table] = unfinished[segment.Table] || segment.Due() || segment.State == schema.Blocked && !segment.Loaded
		inUse[segment.Layout] = true
	}
	if gap := c.OpenGap(); gap != nil {
		if !t.looked || gap.Rewound != 0 {
			return
		}
		gap.Mended, t.edited = time.Now().UTC(), true
		slog.Info("the gap is mended")
	}
	s.Visible, s.Shown = s.Durable, s.Time
	for _, table := range c.Tables {
		if t.looked && !unfinished[table.ID] && !s.IsWhole(table.ID) && len(table.Layouts) > 0 && !table.Unlisted && table.Trouble == "" {
			s.Whole[uint32(table.ID)] = checkpoint.Moment{LSN: s.Durable.LSN(), Micros: s.Time.UnixMicro()}
		}
		if table.KeepDeleted || !slices.ContainsFunc(table.Layouts, func(l *schema.Layout) bool { return inUse[l.ID] }) {
			continue
		}
		for _, layout := range table.Layouts {
			if spent := !inUse[layout.ID] && !layout.Keeps; spent != layout.Spent {
				layout.Spent, t.edited = spent, true
				table.Shed = schema.Sight{Epoch: uint32(s.Visible.Epoch()), LSN: uint64(s.Visible.LSN()), Micros: s.Shown.UnixMicro()}
			}
		}
	}
}
