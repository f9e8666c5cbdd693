package capture

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Decoder turns pgoutput's messages, from whichever reader, into changes.
type Decoder struct {
	catalog Catalog
	out     change.Receiver
	prefix  string
	archive string

	relations  map[schema.OID]*relation
	successors map[schema.SegmentID]schema.SegmentID
	// located has, by the id that receipts give it, each segment that one has named.
	located map[schema.SegmentID]schema.SegmentID

	// retiring counts, by relation, the deletes still to come that the transaction's receipts have accounted for.
	retiring map[schema.OID]uint64

	// through is the LSN below which every transaction has been passed on.
	through checkpoint.LSN
	clock   int64 // the source's, at through
	open    bool
	skip    bool
	at      change.Position
	// xid is the latest transaction id, and origin the open transaction's.
	xid    uint64
	origin string

	old, new tuple
	row      change.Row
	held     heldDelete
}

// Start is where and for whom a decoder begins.
type Start struct {
	Pipeline, Archive string
	LSN               checkpoint.LSN
	// XID is any recent 64-bit transaction id, by which the log's 32-bit ones are widened.
	XID uint64
}

// NewDecoder returns a decoder that passes on the transactions from start.LSN onwards.
func NewDecoder(start Start, catalog Catalog, out change.Receiver) *Decoder {
	return &Decoder{
		catalog: catalog, out: out, prefix: markerPrefix(start.Pipeline), archive: start.Archive,
		relations: map[schema.OID]*relation{}, successors: map[schema.SegmentID]schema.SegmentID{}, retiring: map[schema.OID]uint64{},
		located: map[schema.SegmentID]schema.SegmentID{}, through: start.LSN, xid: start.XID,
	}
}

// Decode handles one message. It keeps no reference to it.
func (d *Decoder) Decode(ctx context.Context, message []byte) error {
	c := cursor{data: message}
	kind := c.uint8()
	if kind != 'I' && kind != 'R' && kind != 'Y' {
		if err := d.releaseDelete(change.Delete); err != nil {
			return err
		}
	}
	var err error
	switch kind {
	case 'B':
		d.begin(&c)
	case 'C':
		err = d.commit(&c)
	case 'R':
		r := c.relation()
		d.relations[r.oid] = r
	case 'I', 'U', 'D':
		err = d.change(ctx, &c, kind)
	case 'T':
		err = d.truncate(ctx, &c)
	case 'M':
		err = d.message(&c)
	case 'O':
		c.take(8) // its LSN there
		d.origin = c.string()
	case 'Y': // a type's name
	default:
		c.bad = true
	}
	if c.bad {
		return fmt.Errorf("%w of type %q after %s", errMalformed, kind, d.through)
	}
	return err
}

// Through is the LSN below which every transaction has been passed on.
func (d *Decoder) Through() checkpoint.LSN { return d.through }

// Open reports whether a transaction has begun and not ended.
func (d *Decoder) Open() bool { return d.open }

// Idle says that the source has sent everything below lsn.
func (d *Decoder) Idle(lsn checkpoint.LSN, micros int64) {
	if !d.open {
		d.advance(lsn, micros)
	}
}

// Flush asks for a prompt checkpoint at the last whole transaction.
func (d *Decoder) Flush() {
	d.out.Request(change.Request{})
	d.advance(d.through, 0)
}

func (d *Decoder) advance(lsn checkpoint.LSN, micros int64) {
	if lsn >= d.through {
		d.through, d.clock = lsn, cmp.Or(micros, d.clock)
		d.out.Advance(lsn, micros)
	}
}

func (d *Decoder) begin(c *cursor) {
	lsn, micros, xid := checkpoint.LSN(c.uint64()), int64(c.uint64())+codec.EpochMicros, c.uint32()
	if c.bad {
		return
	}
	// Replayed work is skipped by whole transactions, never by rows: many rows share an LSN.
	clear(d.retiring)
	if d.open, d.skip, d.origin = true, lsn < d.through, ""; xid == 0 { // see enclosing
		d.at = change.Position{LSN: lsn, Micros: cmp.Or(d.clock, time.Now().UnixMicro())}
		return
	}
	d.xid += uint64(int32(xid - uint32(d.xid)))
	d.at = change.Position{LSN: lsn, Micros: micros, XID: d.xid}
	d.advance(lsn, d.at.Micros)
}

func (d *Decoder) commit(c *cursor) error {
	c.take(1 + 8) // flags, and the LSN that Begin gave
	end := checkpoint.LSN(c.uint64())
	if c.bad {
		return nil
	}
	if origin := (change.Note{Position: d.at, Name: d.origin}); origin.Name != "" && origin.Seq > 0 {
		origin.Seq = 0
		if err := d.out.Note(origin); err != nil {
			return err
		}
	}
	d.open = false
	d.advance(end, d.at.Micros)
	return nil
}

// next returns the position of the transaction's next change.
func (d *Decoder) next() change.Position {
	d.at.Seq++
	return d.at
}

func (d *Decoder) message(c *cursor) error {
	transactional := c.uint8()&1 != 0
	c.take(8)
	prefix, content := c.string(), c.take(int(int32(c.uint32())))
	var request change.Request
	switch {
	case c.bad || d.skip || !d.open:
	case !strings.HasPrefix(prefix, markerPrefix("")):
		return d.out.Note(change.Note{Position: d.next(), Name: prefix, Content: content})
	// Anyone can write such a message, so a request can only ever ask for more checking.
	case transactional && prefix == d.prefix && json.Unmarshal(content, &request) == nil:
		d.out.Request(request)
	}
	return nil
}

func (d *Decoder) truncate(ctx context.Context, c *cursor) error {
	count := c.uint32()
	c.take(1) // CASCADE and RESTART IDENTITY; every table concerned is listed
	for ; count > 0 && !d.skip; count-- {
		r := d.relations[schema.OID(c.uint32())]
		if c.bad = c.bad || r == nil; c.bad {
			return nil
		}
		if r.name == ledger.Removals {
			continue
		}
		to, err := d.route(ctx, r)
		if err != nil {
			return err
		}
		if to.segment != 0 {
			to.segment = d.end(change.Ending{Reason: change.Truncated, Segment: schema.Segment{ID: to.segment}}, true)
		}
	}
	return nil
}

// end passes on an ending, and returns the segment that follows if the relation lives on.
func (d *Decoder) end(ending change.Ending, livesOn bool) schema.SegmentID {
	if ending.Position = d.next(); livesOn {
		d.catalog.Edit(func(c *schema.Catalog) { ending.Next = c.NewSegmentID() })
		d.successors[ending.Segment.ID] = ending.Next
	}
	d.out.End(ending)
	return ending.Next
}
