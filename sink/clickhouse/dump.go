package clickhouse

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink"
)

// Stored is one of the tables that make up the archive.
type Stored struct {
	Name    string             `json:"name"`
	Columns []codec.Definition `json:"columns"`
	// Table is zero unless it holds a table's rows. Whole means that its rows have no place in the log.
	Table schema.TableID `json:"table,omitempty"`
	Whole bool           `json:"whole,omitempty"`
}

// Storage lists all that a backup must have beside the state.
func (a *Archive) Storage(ctx context.Context, c *schema.Catalog) ([]Stored, error) {
	all := []Stored{{Name: endingsTable}, {Name: notesTable}, {Name: journalTable, Whole: true}, {Name: erasedTable, Whole: true}}
	for i, s := range all {
		columns, err := records(ctx, a.t, 2, "DESCRIBE TABLE "+a.stored(s.Name)+" SETTINGS describe_compact_output = 1")
		if err != nil {
			return nil, err
		}
		for _, column := range columns {
			all[i].Columns = append(all[i].Columns, codec.Definition{Name: column[0], Type: column[1]})
		}
	}
	for _, t := range c.Tables {
		for _, layout := range slices.DeleteFunc(slices.Clone(t.Layouts), func(l *schema.Layout) bool { return !l.Created }) {
			s := Stored{Name: rowsTable(layout.ID), Table: t.ID}
			for _, column := range sink.NewBlock(layout.Shape()).Columns() {
				s.Columns = append(s.Columns, codec.Definition{Name: column.Name, Type: string(column.Data.Type())})
			}
			all = append(all, s)
		}
	}
	return all, nil
}

func (s Stored) vectors() (columns []codec.Named) {
	for _, d := range s.Columns {
		columns = append(columns, codec.Opaque(d))
	}
	return columns
}

// Increment is what counts at To and did not at From, which may be the zero cut.
type Increment struct{ From, To Cut }

func (a *Archive) increment(s Stored, columns string, i Increment) string {
	if s.Whole {
		return "SELECT " + columns + " FROM " + a.stored(s.Name) + " FINAL"
	}
	floor := i.From.Bounds.LSN() // for the index
	for _, lsn := range i.From.Void {
		if !slices.Contains(i.To.Void, lsn) {
			floor = min(floor, lsn)
		}
	}
	return fmt.Sprintf("SELECT %s FROM %s WHERE (_lsn >= %d OR _epoch > %d) AND %s AND NOT (%s)",
		columns, a.stored(s.Name), floor, i.From.Bounds.Epoch(), i.To.condition(), i.From.condition())
}

// Extent counts a table's rows in an increment.
func (a *Archive) Extent(ctx context.Context, s Stored, i Increment) (uint64, error) {
	return a.number(ctx, a.increment(s, "count() AS n", i))
}

// Dump writes a table's rows in an increment in ClickHouse's Native format, and returns how many there were.
func (a *Archive) Dump(ctx context.Context, s Stored, i Increment, w io.Writer) (rows uint64, err error) {
	columns := s.vectors()
	err = a.t.scan(ctx, a.increment(s, names(columns), i), results(columns), func() error {
		rows += uint64(columns[0].Data.Rows())
		encoded, err := encodeNative(resent(columns))
		if err == nil {
			_, err = w.Write(encoded)
		}
		return err
	})
	return rows, plain(err)
}

func resent(columns []codec.Named) proto.Input {
	for _, c := range columns {
		c.Data.Resend()
	}
	return input(columns)
}

// Fill undoes Dump, and returns how many rows there were.
func (a *Archive) Fill(ctx context.Context, s Stored, r io.Reader) (rows uint64, err error) {
	columns := s.vectors()
	err = decodeNative(r, results(columns), func() error {
		rows += uint64(columns[0].Data.Rows())
		return a.insert(ctx, s.Name, resent(columns))
	})
	return rows, err
}

// HoldsRowsOf reports whether it is the table that a selection reads.
func (s Stored) HoldsRowsOf(selection Selection) bool {
	return s.Name == rowsTable(selection.Shape.Layout)
}

// Beyond counts the selected rows that are not within a cut as they are.
func (a *Archive) Beyond(ctx context.Context, s Selection, cut Cut) (uint64, error) {
	return a.Size(ctx, Rowset{sql: "SELECT 1 FROM (" + a.selection(s, "_epoch, _lsn") + ") WHERE NOT (" + cut.condition() + ")", wanted: s.wanted})
}

// fillingTable is there from the start of a restore until its checkpoint is.
const fillingTable = "restoring"

// RefuseHalfRestored fails if a restore has begun and not ended. Call it for an archive that has no checkpoint:
// a pipeline that began there would take the backup's rows for its own, erased ones too.
func (a *Archive) RefuseHalfRestored(ctx context.Context) error {
	found, err := a.comments(ctx)
	if _, begun := found[[2]string{a.store, fillingTable}]; begun {
		return problem.New("the restore of a backup into "+a.String()+" is not finished", "run `pgsilt backup restore` again")
	}
	return err
}

// BeginFill makes an empty archive ready for a backup's rows, or clears what an earlier attempt left.
func (a *Archive) BeginFill(ctx context.Context, c *schema.Catalog) error {
	found, err := a.comments(ctx)
	if err != nil {
		return err
	}
	_, again := found[[2]string{a.store, fillingTable}]
	for at := range found {
		switch {
		case at[0] != a.store || at[1] == fillingTable:
		case again:
			// These are the backup's own rows, so the server's guard against dropping a large table protects nothing.
			if err := a.exec(ctx, "DROP TABLE "+a.stored(at[1])+a.onCluster+" SYNC SETTINGS max_table_size_to_drop = 0"); err != nil {
				return err
			}
		case strings.HasPrefix(at[1], "rows_"):
			return problem.New(a.store+" has rows, though no checkpoint", "restore into another database or data_dir")
		}
	}
	if err := a.Create(ctx); err != nil {
		return err
	}
	if err := a.exec(ctx, "CREATE TABLE IF NOT EXISTS "+a.stored(fillingTable)+" (unused UInt8) ENGINE = Null"); err != nil {
		return err
	}
	c = c.Clone()
	for _, t := range c.Tables {
		for _, layout := range t.Layouts {
			layout.Created = false
		}
	}
	refusals, err := a.Prepare(ctx, c)
	for _, refusal := range refusals {
		return refusal
	}
	return err
}

// EndFill makes what was filled in count.
func (a *Archive) EndFill(ctx context.Context, c *checkpoint.Checkpoint, catalog *schema.Catalog) error {
	if err := a.Commit(ctx, c, catalog.JSON()); err != nil {
		return err
	}
	return a.exec(ctx, "DROP TABLE "+a.stored(fillingTable))
}
