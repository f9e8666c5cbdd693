package app

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/feed"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// ChangesRequest says which changes to give.
type ChangesRequest struct {
	Tables []string
	// From and To are LSNs or times. Without From it starts at the consumer's position, or else at the oldest valid one.
	From, To, Consumer string
	Net, Snapshot      bool
	// Ack acknowledges for the consumer once all is written.
	Ack bool
	// Peek leaves the consumer as it is. Public refuses a table that has readers.
	Peek, Public bool
}

func (r ChangesRequest) check() error {
	switch {
	case r.Snapshot && (r.From != "" || r.Net):
		return problem.Usage("--snapshot gives rows, not changes, so it takes no --from or --net", "use --to for the rows at an earlier position")
	case r.Ack && r.Consumer == "":
		return problem.Usage("--ack needs a consumer", "add --consumer NAME")
	case r.Consumer != "":
		return checkConsumer(r.Consumer)
	}
	return nil
}

// ErrRestricted is in the error for a table that only some may read.
var ErrRestricted = errors.New("only an operator may read it here")

// Changes writes the feed as lines of JSON. Before the first it calls begin with the position that they reach.
func (a *App) Changes(ctx context.Context, request ChangesRequest, w io.Writer, begin func(position string)) error {
	if err := request.check(); err != nil {
		return err
	}
	f, err := a.openFeed(ctx)
	if err != nil {
		return err
	}
	tables, err := find(f.State.Catalog, request.Tables...)
	if err != nil {
		return err
	}
	q, known := feed.Query{From: map[*schema.Table]feed.Moment{}, Net: request.Net}, map[schema.TableID]clickhouse.Consumer{}
	if q.To, err = a.end(ctx, f, tables, "--to", request.To); err != nil {
		return err
	}
	if request.Consumer != "" {
		if known, err = a.archive.Consumer(ctx, request.Consumer); err != nil {
			return err
		}
	}
	for _, t := range tables {
		if request.Public && len(t.Readers) > 0 {
			return fmt.Errorf("%w: %s has `readers`", ErrRestricted, t.Name)
		}
		if q.From[t], err = a.beginning(f, t, request, known[t.ID].Acked); err != nil {
			return err
		}
	}
	lines := &feed.Lines{Out: bufio.NewWriterSize(w, 1<<20)}
	if begin(f.Text(q.To.Point)); request.Snapshot {
		lines.Position = f.Text(q.To.Point)
		for i := 0; i < len(tables) && err == nil; i++ {
			err = f.Snapshot(ctx, tables[i], q.To, lines.Write)
		}
	} else {
		err = f.Read(ctx, q, lines.Write)
	}
	if err = cmp.Or(err, lines.Out.Flush()); err != nil || request.Consumer == "" || request.Peek {
		return err
	}
	given := map[schema.TableID]clickhouse.Consumer{}
	for _, t := range tables {
		c := clickhouse.Consumer{Acked: known[t.ID].Acked, Given: q.To.Point}
		if request.Ack {
			c.Acked = c.Given
		} else if c.Acked == (checkpoint.Point{}) && !request.Snapshot { // so that it is told if that start becomes too old
			c.Acked = q.From[t].Point
		}
		given[t.ID] = c
	}
	return a.archive.SaveConsumer(ctx, request.Consumer, given)
}

// end returns the point that an LSN or a time stands for.
func (a *App) end(ctx context.Context, f *feed.Feed, tables []*schema.Table, flag, text string) (feed.Moment, error) {
	m, err := a.moment(f, flag, text)
	for i := 0; i < len(tables) && err == nil; i++ {
		err = f.Check(tables[i], m, false)
	}
	if err == nil && m.Micros != 0 {
		m, err = f.Locate(ctx, tables, m)
	}
	return feed.Moment{Point: m.Point}, err
}

func (a *App) beginning(f *feed.Feed, t *schema.Table, request ChangesRequest, acked checkpoint.Point) (m feed.Moment, err error) {
	for _, trouble := range troubles(f.State.Catalog, t) {
		slog.Warn("some of the table is not being mirrored, so its changes will come later", "table", t.Name, "cause", trouble)
	}
	if m.Point = acked; request.From != "" {
		m, err = a.moment(f, "--from", request.From)
	} else if acked == (checkpoint.Point{}) {
		m.Point = f.Oldest(t)
	}
	if gaps := f.Gaps(m); len(gaps) > 0 && !request.Net && !request.Snapshot && err == nil {
		slog.Warn("the log had a gap, so what happened in it is given as its net change", "table", t.Name, "found", gaps[0].Found, "cause", gaps[0].Cause)
	}
	return m, err
}

// Positions is how far the feed reaches.
type Positions struct {
	Current Position        `json:"current"`
	Tables  []TablePosition `json:"tables"`
	// At is the one that was asked for.
	At *Position `json:"at,omitempty"`
}

// Position is an LSN with its time.
type Position struct {
	LSN  string    `json:"lsn"`
	Time time.Time `json:"time,omitzero"`
}

// TablePosition is where a table's feed begins. That is empty until its first copy is whole.
type TablePosition struct {
	Table  string `json:"table"`
	Oldest string `json:"oldest"`
}

// Positions reports the current position and the oldest valid ones. It maps at, unless that is "", from a time to an LSN or back.
func (a *App) Positions(ctx context.Context, names []string, at string) (*Positions, error) {
	f, err := a.openFeed(ctx)
	if err != nil {
		return nil, err
	}
	tables, err := find(f.State.Catalog, names...)
	if err != nil {
		return nil, err
	}
	p := &Positions{Current: Position{f.Text(f.Head()), f.State.Shown}, Tables: []TablePosition{}}
	for _, t := range tables {
		if p.Tables = append(p.Tables, TablePosition{Table: t.Name.String()}); f.Ready(t) == nil {
			p.Tables[len(p.Tables)-1].Oldest = f.Text(f.Oldest(t))
		}
	}
	if at == "" {
		return p, nil
	}
	m, err := a.moment(f, "--at", at)
	for i := 0; i < len(tables) && err == nil; i++ {
		err = f.Check(tables[i], m, false)
	}
	if err == nil {
		m, err = f.Locate(ctx, tables, m)
	}
	if p.At = (&Position{LSN: f.Text(m.Point)}); m.Micros != 0 {
		p.At.Time = time.UnixMicro(m.Micros).UTC()
	}
	return p, err
}
