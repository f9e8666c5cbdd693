package capture

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/pgsilt/pgsilt/internal/schema"
)

var errMalformed = errors.New("malformed pgoutput message")

// cursor walks a pgoutput message. Past the end it yields zeros and sets bad.
type cursor struct {
	data []byte
	bad  bool
}

var nothing [8]byte

func (c *cursor) take(n int) []byte {
	if n < 0 || n > len(c.data) {
		c.data, c.bad = nil, true
		return nothing[:]
	}
	taken := c.data[:n:n]
	c.data = c.data[n:]
	return taken
}

func (c *cursor) uint8() byte    { return c.take(1)[0] }
func (c *cursor) uint16() uint16 { return binary.BigEndian.Uint16(c.take(2)) }
func (c *cursor) uint32() uint32 { return binary.BigEndian.Uint32(c.take(4)) }
func (c *cursor) uint64() uint64 { return binary.BigEndian.Uint64(c.take(8)) }

func (c *cursor) string() string {
	text := string(c.take(bytes.IndexByte(c.data, 0)))
	c.take(1)
	return text
}

// tuple is a row as the log has it. Its values point into the message.
type tuple struct {
	values [][]byte
	// unchanged lists the TOASTed values that were left out.
	unchanged []int
}

func (c *cursor) tuple(t *tuple, columns int) {
	t.values, t.unchanged = t.values[:0], t.unchanged[:0]
	c.bad = int(c.uint16()) != columns || c.bad
	for i := range columns {
		var value []byte
		switch c.uint8() {
		case 'b', 't': // text only for a type with no binary form
			value = c.take(int(int32(c.uint32())))
		case 'u':
			t.unchanged = append(t.unchanged, i)
		case 'n':
		default:
			c.bad = true
		}
		t.values = append(t.values, value)
	}
}

// relation is a table as the log describes it: no attribute numbers, no nullability.
type relation struct {
	oid     schema.OID
	name    schema.Name
	full    bool // REPLICA IDENTITY FULL
	columns []relationColumn

	route   *route
	version uint64 // of the catalog that route was made from
}

type relationColumn struct {
	name string
	key  bool
	oid  schema.OID
	mod  int32
}

func (c *cursor) relation() *relation {
	r := &relation{oid: schema.OID(c.uint32()), name: schema.Name{Schema: c.string(), Table: c.string()}, full: c.uint8() == 'f'}
	for n := c.uint16(); n > 0 && !c.bad; n-- {
		r.columns = append(r.columns, relationColumn{key: c.uint8()&1 != 0, name: c.string(), oid: schema.OID(c.uint32()), mod: int32(c.uint32())})
	}
	return r
}
