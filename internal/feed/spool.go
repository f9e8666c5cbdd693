package feed

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// spool holds sorted runs of images, in memory while they are few and then in a file with no name.
// So any number of tables can be merged, and no query waits for a slow reader.
type spool struct {
	buffer []byte
	file   *os.File
	filed  int64
}

const spoolMemory = 16 << 20

// headerSize is that of an image before its tuple: two places, the transaction, its time, three bytes of flags and the tuple's length.
const headerSize = 2*(4+8+8) + 8 + 8 + 3 + 4

var order = binary.LittleEndian

func appendPlace(dst []byte, p clickhouse.Place) []byte {
	return order.AppendUint64(order.AppendUint64(order.AppendUint32(dst, uint32(p.Epoch)), uint64(p.LSN)), p.Seq)
}

func readPlace(b []byte) clickhouse.Place {
	return clickhouse.Place{Epoch: checkpoint.Epoch(order.Uint32(b)), LSN: checkpoint.LSN(order.Uint64(b[4:])), Seq: order.Uint64(b[12:])}
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

func (s *spool) size() int64 { return s.filed + int64(len(s.buffer)) }

func (s *spool) add(i *clickhouse.Image) error {
	b := order.AppendUint64(order.AppendUint64(appendPlace(appendPlace(s.buffer, i.At), i.Tie), i.XID), uint64(i.Micros))
	if s.buffer = append(order.AppendUint32(append(b, flag(i.After), flag(i.Again), byte(i.Op)), uint32(len(i.Tuple))), i.Tuple...); len(s.buffer) < spoolMemory {
		return nil
	}
	return s.flush()
}

func (s *spool) flush() (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "pgsilt-feed-"); err == nil {
			err = os.Remove(s.file.Name())
		}
	}
	if err == nil {
		_, err = s.file.Write(s.buffer)
	}
	if err != nil {
		return fmt.Errorf("keeping the changes in a temporary file: %w; make room there, or set TMPDIR", err)
	}
	s.filed, s.buffer = s.size(), s.buffer[:0]
	return nil
}

// finish returns all that was added.
func (s *spool) finish() (io.ReaderAt, error) {
	if s.file == nil {
		return bytes.NewReader(s.buffer), nil
	}
	return s.file, s.flush()
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close() // nothing in it is needed any more
	}
}

// run is one query's images.
type run struct {
	// form is nil for notes. receipts, if set, has one for each image.
	form     *Form
	receipts []*change.Receipt

	from, to int64
	reader   *bufio.Reader
	head     clickhouse.Image
}

// next reads the head, into the given memory. It reports false at the end.
func (r *run) next(tuple []byte) (bool, error) {
	b, err := r.reader.Peek(headerSize)
	if errors.Is(err, io.EOF) && len(b) == 0 {
		return false, nil
	} else if err != nil {
		return false, err
	}
	size := int(order.Uint32(b[59:]))
	r.head = clickhouse.Image{At: readPlace(b), Tie: readPlace(b[20:]), XID: order.Uint64(b[40:]), Micros: int64(order.Uint64(b[48:])),
		After: b[56] != 0, Again: b[57] != 0, Op: change.Op(b[58]), Tuple: slices.Grow(tuple[:0], size)[:size]}
	_, _ = r.reader.Discard(headerSize) // it has been seen
	_, err = io.ReadFull(r.reader, r.head.Tuple)
	return true, err
}

func (r *run) compare(other *run) int {
	return cmp.Or(r.head.At.Compare(other.head.At), r.head.Tie.Compare(other.head.Tie))
}
