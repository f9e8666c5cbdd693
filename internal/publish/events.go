package publish

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/feed"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// encoder is what is kept from one event to the next.
type encoder struct {
	data []byte
	// subjects and sources have each table's subject, and the start of its member `source`.
	subjects map[schema.Name]string
	sources  map[schema.Name][]byte
	open     transaction
}

// transaction is the one whose events are being sent. Its point is zero if there is none.
type transaction struct {
	point  checkpoint.Point
	id     string
	micros int64
	events uint64
	tables []collection
}

type collection struct {
	Name   string `json:"data_collection"`
	Events uint64 `json:"event_count"`

	table *schema.Table
}

// boundary is the event that begins or ends a transaction or a snapshot.
type boundary struct {
	Status      string       `json:"status"`
	ID          string       `json:"id"`
	Millis      int64        `json:"ts_ms"`
	Events      *uint64      `json:"event_count"`
	Collections []collection `json:"data_collections"`
}

// ops gives Debezium's name for each operation that it has.
var ops = map[feed.Op]string{feed.Insert: "c", feed.Update: "u", feed.Delete: "d", feed.Snapshot: "r", feed.Message: "m", feed.Retire: "retire", feed.Removal: "removal", truncate: "t"}

const truncate feed.Op = "truncate"

var unsafe = regexp.MustCompile(`[^\pL\pN_-]`)

// token keeps a name from being read as several tokens, or as a wildcard.
func token(name string) string {
	return unsafe.ReplaceAllStringFunc(name, func(c string) string { return "%" + strings.ReplaceAll(fmt.Sprintf("% X", c), " ", "%") })
}

func (p *Publisher) source(name schema.Name) (subject string, source []byte) {
	if p.subjects == nil {
		p.subjects, p.sources = map[schema.Name]string{}, map[schema.Name][]byte{}
	}
	if p.subjects[name] == "" {
		source = []byte(`,"source":{"connector":"postgresql"`)
		for _, member := range [][2]string{{"name", p.Config.Name}, {"db", p.Database}, {"schema", name.Schema}, {"table", name.Table}} {
			source = codec.AppendString(append(source, `,"`+member[0]+`":`...), []byte(member[1]))
		}
		p.subjects[name], p.sources[name] = p.Config.Publish.Subject+"."+token(name.Schema)+"."+token(name.Table), source
	}
	return p.subjects[name], p.sources[name]
}

func (p *Publisher) skips(at cursor) bool { return p.sent != nil && at.compare(*p.sent) <= 0 }

// event sends a change in Debezium's envelope. Order is its place in the transaction and among its table's changes there.
func (p *Publisher) event(ctx context.Context, at cursor, c *feed.Change, order [2]uint64) error {
	if p.skips(at) {
		return nil
	}
	var name schema.Name
	if c.Form != nil {
		name = c.Table.Name
	}
	subject, source := p.source(name)
	d := append(append(append(append(p.data[:0], `{"op":"`...), ops[c.Op]...), '"'), source...)
	d = strconv.AppendBool(append(strconv.AppendInt(append(d, `,"ts_ms":`...), c.Micros/1000, 10), `,"snapshot":`...), at.Snapshot)
	d = strconv.AppendUint(append(strconv.AppendUint(append(d, `,"txId":`...), c.XID, 10), `,"lsn":`...), uint64(at.At.LSN), 10)
	d = strconv.AppendInt(append(c.AppendOrigin(append(d, `,"origin":`...)), `},"ts_ms":`...), time.Now().UnixMilli(), 10)
	if at.Snapshot {
		d = append(d, `,"transaction":null,`...)
	} else {
		d = strconv.AppendUint(append(append(append(d, `,"transaction":{"id":"`...), p.open.id...), `","total_order":`...), order[0], 10)
		d = append(strconv.AppendUint(append(d, `,"data_collection_order":`...), order[1], 10), "},"...)
	}
	head := len(d)
	switch c.Op {
	case feed.Message:
		subject = p.Config.Publish.Subject + "._message"
		d = append(base64.StdEncoding.AppendEncode(append(codec.AppendString(append(d, `"message":{"prefix":`...), c.Prefix), `,"content":"`...), c.Content), `"}`...)
	case feed.Removal:
		receipt, err := json.Marshal(c.Receipt)
		if err != nil {
			return err
		}
		subject, d = p.Config.Publish.Subject+"._removal", append(append(d, `"receipt":`...), receipt...)
	default:
		d = c.AppendImages(d)
	}
	id := at.id(p.feed.State.Catalog.Archive)
	if p.data = append(d, '}'); len(p.data) > p.Events.Room {
		bucket, err := p.Events.Store(ctx, id, p.data)
		if err != nil {
			return err
		}
		p.data = fmt.Appendf(slices.Clone(p.data[:head]), `"reference":{"bucket":%q,"object":%q,"bytes":%d}}`, bucket, id, len(p.data))
	}
	return p.Events.Publish(ctx, subject, id, p.data)
}

func (p *Publisher) boundary(ctx context.Context, subject string, at cursor, b boundary) error {
	if p.skips(at) {
		return nil
	}
	data, err := json.Marshal(b)
	if err != nil {
		return err
	}
	return p.Events.Publish(ctx, p.Config.Publish.Subject+subject, at.id(p.feed.State.Catalog.Archive), data)
}

// change sends a change, within its transaction's boundaries.
func (p *Publisher) change(ctx context.Context, c *feed.Change) error {
	t := &p.open
	if point := c.At.Point(); point != t.point {
		if err := p.end(ctx); err != nil {
			return err
		}
		*t = transaction{point: point, id: fmt.Sprint(c.XID, ":", uint64(point.LSN)), micros: c.Micros}
		begin := cursor{At: clickhouse.Place{Epoch: point.Epoch, LSN: point.LSN}}
		if err := p.boundary(ctx, "._transaction", begin, boundary{Status: "BEGIN", ID: t.id, Millis: t.micros / 1000}); err != nil {
			return err
		}
	}
	t.events++
	order := [2]uint64{t.events}
	if c.Form != nil {
		i := slices.IndexFunc(t.tables, func(one collection) bool { return one.table == c.Table })
		if i < 0 {
			i, t.tables = len(t.tables), append(t.tables, collection{Name: c.Table.Name.String(), table: c.Table})
		}
		t.tables[i].Events++
		order[1] = t.tables[i].Events
	}
	return p.event(ctx, cursor{At: c.At, Tie: c.Tie}, c, order)
}

// end ends the open transaction, if there is one.
func (p *Publisher) end(ctx context.Context) error {
	t := p.open
	if p.open = (transaction{}); t.events == 0 {
		return nil
	}
	return p.boundary(ctx, "._transaction", cursor{At: clickhouse.Place{Epoch: t.point.Epoch, LSN: t.point.LSN, Seq: lastSeq}},
		boundary{"END", t.id, t.micros / 1000, &t.events, t.tables})
}

// snapshot sends a table's rows at the present point. If the stream has had some before, it first says that those are void.
func (p *Publisher) snapshot(ctx context.Context, t *schema.Table, again bool) error {
	at, rows, now := cursor{At: clickhouse.Place{Epoch: p.at.Epoch, LSN: p.at.LSN, Seq: uint64(t.ID)}, Snapshot: true}, uint64(0), time.Now().UnixMicro()
	if again {
		if err := p.event(ctx, at, &feed.Change{Op: truncate, Form: &feed.Form{Table: t}, Micros: now}, [2]uint64{}); err != nil {
			return err
		}
	}
	err := p.feed.Snapshot(ctx, t, feed.Moment{Point: p.at}, func(c *feed.Change) error {
		at.Tie, rows = c.Tie, rows+1
		return p.event(ctx, at, c, [2]uint64{})
	})
	if at.Tie = (clickhouse.Place{Epoch: lastEpoch}); err == nil {
		err = p.boundary(ctx, "._snapshot", at, boundary{"END", p.feed.Text(p.at), now / 1000, &rows, []collection{{Name: t.Name.String(), Events: rows}}})
	}
	if err != nil {
		return err
	}
	return p.Events.Flush(ctx)
}
