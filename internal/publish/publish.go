// Package publish sends the feed to NATS JetStream, each change once and in order.
//
// The stream's last message says where to go on, so neither a crash here nor
// one in which NATS loses its newest messages leaves a hole or a repeat.
package publish

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/feed"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
	"github.com/pgsilt/pgsilt/sink/jetstream"
)

// Publisher publishes over one connection. After any error, make another.
type Publisher struct {
	Config   *config.Config
	Events   *jetstream.Events
	Database string
	// Tables returns those to publish.
	Tables func(*schema.Catalog) ([]*schema.Table, error)

	feed *feed.Feed
	// at is the point up to which all is sent. sent, if set, is the last event, when that was beyond it.
	at   checkpoint.Point
	sent *cursor
	// known has the tables that the stream has had. One whose Joined is zero needs a new snapshot.
	known map[schema.TableID]clickhouse.Consumer
	saved time.Time

	encoder
}

// Consumer is the name under which the archive notes a stream's position.
func Consumer(c *config.Publish) string { return "publish:" + c.Stream }

// resume works out where to go on.
func (p *Publisher) resume(ctx context.Context) (err error) {
	if p.known, err = p.feed.Archive.Consumer(ctx, Consumer(p.Config.Publish)); err != nil {
		return err
	}
	var noted clickhouse.Consumer
	for _, c := range p.known {
		if c.Joined != 0 {
			noted = c
		}
	}
	switch p.at = noted.Acked; {
	case p.Events.Seq == noted.Seq:
	case p.Events.LastID != "":
		sent, ours := parseCursor(p.feed.State.Catalog.Archive, p.Events.LastID)
		if !ours {
			return problem.New("the "+p.Events.String()+" ends with a message that is not from this archive", "set another `stream:` and `subject:` under publish, or purge that stream")
		}
		p.at, p.sent = sent.At.Point(), &sent
	case p.Events.Seq < noted.Seq:
		slog.Warn("the stream of events has been made anew, so it gets each table's rows again", "stream", p.Events)
		p.at = checkpoint.Point{}
	}
	for id, c := range p.known {
		if c.Joined > p.Events.Seq+1 || p.at == (checkpoint.Point{}) {
			p.known[id] = clickhouse.Consumer{}
		}
	}
	return nil
}

// Step is for feed.Follow.
func (p *Publisher) Step(ctx context.Context, f *feed.Feed) (done bool, err error) {
	if p.feed = f; p.known == nil {
		if err := p.resume(ctx); err != nil {
			return false, err
		}
	}
	tables, err := p.Tables(f.State.Catalog)
	if err != nil {
		return false, err
	}
	if p.at == (checkpoint.Point{}) || !f.Reached(feed.Moment{Point: p.at}) || p.sent != nil && !p.sent.Snapshot && p.at == f.Head() {
		for id := range p.known {
			p.known[id] = clickhouse.Consumer{}
		}
		p.at, p.sent = f.Head(), nil
	}
	if err := p.leave(ctx, tables); err != nil {
		return false, err
	}
	if err := p.join(ctx, tables); err != nil {
		return false, err
	}
	if p.at == f.Head() && p.sent == nil {
		return true, p.save(ctx, false)
	}
	q := feed.Query{From: map[*schema.Table]feed.Moment{}, To: feed.Moment{Point: f.Next(p.at)}}
	for _, t := range tables {
		if p.known[t.ID].Joined != 0 {
			q.From[t] = feed.Moment{Point: p.at}
		}
	}
	err = f.Read(ctx, q, func(c *feed.Change) error { return p.change(ctx, c) })
	if err == nil {
		err = p.end(ctx)
	}
	if err == nil {
		err = p.Events.Flush(ctx)
	}
	if err != nil {
		return false, err
	}
	p.at, p.sent = q.To.Point, nil
	return false, nil
}

// leave stops the tables that are no longer wanted, or whose changes the feed no longer has.
func (p *Publisher) leave(ctx context.Context, tables []*schema.Table) error {
	left := map[schema.TableID]clickhouse.Consumer{}
	for id, c := range p.known {
		if c.Joined == 0 {
			continue
		}
		t := p.feed.State.Catalog.Table(id)
		if err := p.feed.Check(t, feed.Moment{Point: p.at}, true); err != nil {
			slog.Warn("the stream of events gets the table's rows again", "table", t.Name, "cause", err)
		} else if slices.Contains(tables, t) {
			continue
		}
		p.known[id], left[id] = clickhouse.Consumer{}, clickhouse.Consumer{}
	}
	return p.feed.Archive.SaveConsumer(ctx, Consumer(p.Config.Publish), left)
}

// join begins each table that can begin at the present point, and first one that was cut short. None begins within a transaction.
func (p *Publisher) join(ctx context.Context, tables []*schema.Table) error {
	if p.sent != nil && !p.sent.Snapshot {
		return nil
	}
	if p.sent != nil {
		tables = append(slices.DeleteFunc(slices.Clone(tables), func(t *schema.Table) bool { return uint64(t.ID) != p.sent.At.Seq }), tables...)
	}
	for _, t := range tables {
		c, again := p.known[t.ID]
		if c.Joined != 0 || p.feed.Check(t, feed.Moment{Point: p.at}, true) != nil {
			continue
		}
		if p.sent != nil && p.sent.At.Seq != uint64(t.ID) {
			p.sent = nil
		}
		if again || p.Config.Publish.Snapshot {
			if err := p.snapshot(ctx, t, again); err != nil {
				return err
			}
		}
		p.known[t.ID] = clickhouse.Consumer{Joined: p.Events.Seq + 1}
		if err := p.save(ctx, true); err != nil {
			return err
		}
	}
	p.sent = nil
	return nil
}

// save notes the position in the archive, for when the stream has no message left. Unless forced, it does so at most once a second.
func (p *Publisher) save(ctx context.Context, force bool) error {
	if !force && time.Since(p.saved) < time.Second {
		return nil
	}
	for id, c := range p.known {
		if c.Joined != 0 {
			p.known[id] = clickhouse.Consumer{Acked: p.at, Given: p.at, Seq: p.Events.Seq, Joined: c.Joined}
		}
	}
	p.saved = time.Now()
	return p.feed.Archive.SaveConsumer(ctx, Consumer(p.Config.Publish), p.known)
}

// Save notes the position, if no step has failed.
func (p *Publisher) Save(ctx context.Context) error {
	if p.feed == nil {
		return nil
	}
	return p.save(ctx, true)
}
