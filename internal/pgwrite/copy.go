// Package pgwrite writes rows to PostgreSQL, exactly and without overwriting any.
package pgwrite

import (
	"bufio"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Rows passes tuples to each. It can be called more than once.
type Rows func(ctx context.Context, each func(tuple []byte) error) error

// copyIn sends rows to a table's columns by binary COPY, and returns how many there were.
func copyIn(ctx context.Context, tx pgx.Tx, table string, columns []string, rows Rows) (uint64, error) {
	reader, writer := io.Pipe()
	var reading errgroup.Group
	reading.Go(func() error {
		buffered := bufio.NewWriterSize(writer, 1<<16)
		_, _ = buffered.WriteString(pg.CopyHeader) // Flush reports any error
		err := rows(ctx, func(tuple []byte) error {
			_, err := buffered.Write(tuple)
			return err
		})
		if err == nil {
			_, _ = buffered.WriteString(pg.CopyTrailer)
			err = buffered.Flush()
		}
		return errors.Join(err, writer.CloseWithError(err))
	})
	tag, err := tx.Conn().PgConn().CopyFrom(ctx, reader, "COPY "+table+" ("+quoteAll(columns)+") FROM STDIN (FORMAT binary)")
	_ = reader.Close() // it cannot fail, and frees the other side
	if failure := reading.Wait(); failure != nil && !errors.Is(failure, io.ErrClosedPipe) {
		return 0, failure
	}
	return uint64(tag.RowsAffected()), err
}

func quoteAll(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = schema.Quote(name)
	}
	return strings.Join(quoted, ", ")
}
