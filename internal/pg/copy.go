package pg

import (
	"bytes"
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"
)

// The fixed parts of a binary COPY.
const (
	CopyHeader  = "PGCOPY\n\xff\r\n\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	CopyTrailer = "\xff\xff"
)

// CopyOut passes each row of a query to row as a tuple of binary COPY, which is
// valid only during the call.
func CopyOut(ctx context.Context, conn *pgconn.PgConn, query string, row func(tuple []byte) error) error {
	_, err := conn.CopyTo(ctx, &tuples{row: row}, "COPY ("+query+") TO STDOUT (FORMAT binary)")
	return err
}

// tuples relies on the protocol's promise of one message per row.
type tuples struct {
	row     func([]byte) error
	started bool
}

func (t *tuples) Write(message []byte) (int, error) {
	tuple := message
	if !t.started {
		if tuple, t.started = bytes.CutPrefix(message, []byte(CopyHeader)); !t.started {
			return 0, errors.New("binary COPY began with an unknown header")
		}
	}
	if len(tuple) == 0 || string(tuple) == CopyTrailer {
		return len(message), nil
	}
	return len(message), t.row(tuple)
}
