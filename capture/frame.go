package capture

import (
	"bytes"
	"context"
	"encoding/binary"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Frame is a run of pgoutput's messages, each after its length as a uvarint. It may begin and end inside a
// transaction. It describes every relation that it changes, so that reading can start at any frame.
type Frame struct {
	Before checkpoint.Mark `json:"before"`
	After  checkpoint.Mark `json:"after"`
	// Micros is the source's clock at After.
	Micros int64  `json:"micros"`
	Data   []byte `json:"-"`
	// Changed means that it has more than markers and the ends of transactions. Only the packer sets it.
	Changed bool `json:"-"`
}

func appendMessage(data, message []byte) []byte {
	return append(binary.AppendUvarint(data, uint64(len(message))), message...)
}

// Unpacker passes the messages of consecutive frames to a consumer, from the first transaction that begins in them.
type Unpacker struct {
	Consumer  Consumer
	begun     bool
	relations map[schema.OID][]byte
}

// Unpack passes on one frame.
func (u *Unpacker) Unpack(ctx context.Context, frame *Frame) error {
	if u.relations == nil {
		u.relations = map[schema.OID][]byte{}
	}
	for c := (cursor{data: frame.Data}); len(c.data) > 0; {
		length, n := binary.Uvarint(c.data)
		c.take(n)
		message := c.take(int(length))
		if c.bad || length == 0 {
			return errMalformed
		}
		if u.begun = u.begun || message[0] == 'B'; message[0] == 'R' {
			oid := schema.OID((&cursor{data: message[1:]}).uint32())
			if bytes.Equal(u.relations[oid], message) {
				continue
			}
			u.relations[oid] = bytes.Clone(message)
		} else if !u.begun {
			continue
		}
		if err := u.Consumer.Decode(ctx, message); err != nil {
			return err
		}
	}
	u.Consumer.Idle(frame.After.Through, frame.Micros)
	return nil
}
