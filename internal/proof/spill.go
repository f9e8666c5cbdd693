package proof

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/pgsilt/pgsilt/internal/digest"
)

// entry is what Diff remembers of a row. Its detail stays on disk until it is needed.
type entry struct {
	key, row     digest.Hash
	part         int
	ordinal      uint64
	offset, size int64 // of the detail
}

const entryHeader = 7 * 8

// spill is a temporary file of entries, so that memory does not grow with the difference.
type spill struct {
	mu     sync.Mutex
	file   *os.File
	writer *bufio.Writer
}

func newSpill() (*spill, error) {
	file, err := os.CreateTemp("", "pgsilt-diff-")
	if err != nil {
		return nil, err
	}
	// With no name it is private, and goes with the process.
	return &spill{file: file, writer: bufio.NewWriterSize(file, 16<<10)}, os.Remove(file.Name())
}

func (s *spill) add(e entry, detail []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	header := s.writer.AvailableBuffer()
	for _, field := range [...]uint64{e.key.Hi, e.key.Lo, e.row.Hi, e.row.Lo, uint64(e.part), e.ordinal, uint64(len(detail))} {
		header = binary.LittleEndian.AppendUint64(header, field)
	}
	_, _ = s.writer.Write(header) // the next call reports its error
	_, err := s.writer.Write(detail)
	return err
}

// groups reads the entries back, by key.
func (s *spill) groups() (map[digest.Hash][]entry, error) {
	if err := s.writer.Flush(); err != nil {
		return nil, err
	}
	groups, reader := map[digest.Hash][]entry{}, bufio.NewReader(io.NewSectionReader(s.file, 0, 1<<62))
	var header [entryHeader]byte
	field := func(i int) uint64 { return binary.LittleEndian.Uint64(header[8*i:]) }
	for offset := int64(0); ; {
		if _, err := io.ReadFull(reader, header[:]); errors.Is(err, io.EOF) {
			return groups, nil
		} else if err != nil {
			return nil, err
		}
		e := entry{
			key: digest.Hash{Hi: field(0), Lo: field(1)}, row: digest.Hash{Hi: field(2), Lo: field(3)},
			part: int(field(4)), ordinal: field(5), offset: offset + entryHeader, size: int64(field(6)),
		}
		groups[e.key], offset = append(groups[e.key], e), e.offset+e.size
		if _, err := reader.Discard(int(e.size)); err != nil {
			return nil, err
		}
	}
}

func (s *spill) detail(e entry) ([]byte, error) {
	detail := make([]byte, e.size)
	_, err := s.file.ReadAt(detail, e.offset)
	return detail, err
}
