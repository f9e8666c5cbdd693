package capture

import (
	"context"
	"encoding/binary"
)

// enclosing gives a message that belongs to no transaction one of its own, with
// no id and no time, so that it is stored, skipped and relayed like all else.
//
// That transaction's LSN lies inside the message's record, and PostgreSQL does not send the message to a reader that
// starts there. So no checkpoint may be made between its beginning and its end.
type enclosing struct{ Consumer }

func (e enclosing) Decode(ctx context.Context, message []byte) error {
	if len(message) < 1+1+8 || message[0] != 'M' || message[1]&1 != 0 {
		return e.Consumer.Decode(ctx, message)
	}
	// Its LSN is where its record ends, and so may be the next commit's. Two bytes earlier is no commit's, and no reconcile's.
	end := binary.BigEndian.Uint64(message[2:])
	begin := append(binary.BigEndian.AppendUint64([]byte{'B'}, end-2), make([]byte, 8+4)...)
	commit := append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{'C', 0}, end-2), end), make([]byte, 8)...)
	for _, part := range [][]byte{begin, message, commit} {
		if err := e.Consumer.Decode(ctx, part); err != nil {
			return err
		}
	}
	return nil
}
