package proof

import (
	"context"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/digest"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Kind is how a row differs.
type Kind string

// The kinds of difference.
const (
	Missing Kind = "missing" // the source has it, the archive does not
	Extra   Kind = "extra"   // the archive has it, the source does not
	Changed Kind = "changed"
)

// Difference is one row that differs. It is valid only while it is being visited.
type Difference struct {
	Kind Kind
	// Part and Ordinal locate a missing or changed row in the source's scan.
	Part    int
	Ordinal uint64

	shape           *schema.Shape
	spill           *spill
	source, archive entry
}

// entriesInMemory is how many rows are matched at a time.
const entriesInMemory = 200_000

// Diff reads both sides twice more, keeps the rows of the buckets that differ, and
// visits those that do. Its memory is bounded however many there are.
func (p *Pair) Diff(ctx context.Context, visit func(*Difference) error) error {
	source, archive, err := p.buckets(ctx)
	if err != nil {
		return err
	}
	var rows uint64
	for i := range source {
		if source[i] != archive[i] {
			rows += source[i].Rows + archive[i].Rows
		}
	}
	spills := make([]*spill, min(rows/entriesInMemory+1, uint64(len(source))))
	for i := range spills {
		var err error
		if spills[i], err = newSpill(); err != nil {
			return fmt.Errorf("making room to compare rows (see TMPDIR): %w", err)
		}
		defer spills[i].file.Close()
	}
	err = p.readBoth(ctx, "finding differences in", func(part int) Rows {
		var ordinal uint64
		var detail []byte
		values := make([][]byte, len(p.Shape.Columns))
		return hashing{hasher: digest.NewHasher(p.Shape), take: func(row digest.Row, tuple []byte) error {
			ordinal++
			bucket := row.Bucket()
			if source[bucket] == archive[bucket] {
				return nil
			}
			if err := schema.SplitTuple(tuple, values); err != nil {
				return err
			}
			detail = append(appendColumnHashes(detail[:0], values), row.Key...)
			return spills[bucket%len(spills)].add(entry{key: xxh3.Hash128(row.Key), row: row.Hash, part: part, ordinal: ordinal - 1}, detail)
		}}
	})
	for i := 0; i < len(spills) && err == nil; i++ {
		err = p.match(spills[i], visit)
	}
	return err
}

// appendColumnHashes appends 16 bits for each value, zero only for NULL: enough to name a column.
func appendColumnHashes(dst []byte, values [][]byte) []byte {
	for _, value := range values {
		var hash uint16
		if value != nil {
			hash = max(uint16(xxh3.Hash(value)), 1)
		}
		dst = binary.BigEndian.AppendUint16(dst, hash)
	}
	return dst
}

func (p *Pair) match(s *spill, visit func(*Difference) error) error {
	groups, err := s.groups()
	if err != nil {
		return err
	}
	var source, archive []entry
	for _, group := range groups {
		source, archive = source[:0], archive[:0]
		for _, e := range group {
			if e.part == archivePart {
				archive = append(archive, e)
			} else {
				source = append(source, e)
			}
		}
		for _, d := range pairUp(source, archive, len(p.Shape.Key) > 0) {
			d.shape, d.spill, d.Part, d.Ordinal = p.Shape, s, d.source.part, d.source.ordinal
			if err := visit(&d); err != nil {
				return err
			}
		}
	}
	return nil
}

// pairUp compares the rows that share a key. In a multiset they are twins, and only their number matters.
func pairUp(source, archive []entry, keyed bool) (found []Difference) {
	if keyed && len(source) > 0 && len(archive) > 0 {
		if len(archive) == 1 && archive[0].row == source[0].row {
			return nil
		}
		return []Difference{{Kind: Changed, source: source[0], archive: archive[0]}}
	}
	both := min(len(source), len(archive))
	for _, e := range source[both:] {
		found = append(found, Difference{Kind: Missing, source: e})
	}
	for _, e := range archive[both:] {
		found = append(found, Difference{Kind: Extra, archive: e})
	}
	return found
}

// read returns the hashes of a side's columns, and its row with only the key set.
func (d *Difference) read(e entry) (hashes []byte, values [][]byte, err error) {
	detail, err := d.spill.detail(e)
	if err != nil {
		return nil, nil, err
	}
	values = make([][]byte, len(d.shape.Columns))
	return detail[:2*len(values)], values, d.shape.SplitKey(detail[2*len(values):], values)
}

// Key returns the row with the values that identify it, and NULL for the others.
func (d *Difference) Key() ([][]byte, error) {
	e := d.source
	if d.Kind == Extra {
		e = d.archive
	}
	_, values, err := d.read(e)
	return values, err
}

// Describe names the row, and the columns in which it differs.
func (d *Difference) Describe() (string, error) {
	values, err := d.Key()
	if err != nil {
		return "", err
	}
	row := describe(d.shape, values)
	switch d.Kind {
	case Missing:
		return row + " is missing from the archive", nil
	case Extra:
		return row + " is extra in the archive: the source does not have it", nil
	case Changed:
	}
	columns, err := d.columns()
	if len(columns) == 0 {
		return row + " differs, or is in the archive more than once", err
	}
	return row + " differs in " + strings.Join(columns, ", "), err
}

// describe names a row by its key.
func describe(shape *schema.Shape, values [][]byte) string {
	var parts []string
	for i, c := range shape.Columns {
		if values[i] != nil || len(shape.Key) == 0 {
			parts = append(parts, fmt.Sprintf("%s=%.40s", schema.Typed(c.Name), printable(codec.Text(c.Type, values[i]))))
		}
	}
	return "row (" + strings.Join(parts, ", ") + ")"
}

func printable(text string) string {
	quoted := fmt.Sprintf("%q", text)
	return quoted[1 : len(quoted)-1]
}

func (d *Difference) columns() (names []string, err error) {
	source, _, err := d.read(d.source)
	if err != nil {
		return nil, err
	}
	archive, _, err := d.read(d.archive)
	if err != nil {
		return nil, err
	}
	for i, c := range d.shape.Columns {
		switch s, a := binary.BigEndian.Uint16(source[2*i:]), binary.BigEndian.Uint16(archive[2*i:]); {
		case s == a:
		case s == 0:
			names = append(names, schema.Typed(c.Name)+" (NULL in the source, not in the archive)")
		case a == 0:
			names = append(names, schema.Typed(c.Name)+" (NULL in the archive, not in the source)")
		default:
			names = append(names, schema.Typed(c.Name))
		}
	}
	return names, nil
}
