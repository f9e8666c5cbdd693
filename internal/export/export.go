// Package export writes a table's rows to a file, with a manifest that says what is in it.
package export

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/store"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// ManifestName is the manifest's file. It is written last, so without it an export is not whole.
const ManifestName = "manifest.json"

// formats gives ClickHouse's name for each of ours.
var formats = map[string]string{"parquet": "Parquet", "csv": "CSVWithNames", "jsonl": "JSONEachRow"}

// Format reads a format's name.
func Format(text string) (string, error) {
	format := strings.ToLower(text)
	if format == "json" || format == "ndjson" {
		format = "jsonl"
	}
	if formats[format] == "" {
		return "", problem.Usage("there is no format "+text, "choose parquet, csv or jsonl")
	}
	return format, nil
}

// Manifest describes an export.
type Manifest struct {
	Table     string `json:"table"`
	Partition string `json:"partition,omitempty"`
	Where     string `json:"where,omitempty"`
	// Position is the feed's at which the rows stood.
	Position string    `json:"position"`
	Made     time.Time `json:"made"`
	Format   string    `json:"format"`
	// Guarded means that text which a spreadsheet would run has an apostrophe in front.
	Guarded bool   `json:"formulas_guarded,omitempty"`
	Rows    uint64 `json:"rows"`
	// Digest is that of the proof that it was written for, as receipts have it.
	Digest string       `json:"digest,omitempty"`
	Files  []store.File `json:"files"`
}

// ErrExists means that the place has an export already.
var ErrExists = errors.New("there is an export there")

// Write writes the rows, and then the manifest, which it completes. It overwrites no export.
func Write(ctx context.Context, archive *clickhouse.Archive, rows clickhouse.Rowset, to *store.Store, m *Manifest) (err error) {
	if old, err := store.Load[Manifest](ctx, to, ManifestName); old != nil || err != nil {
		return cmp.Or(err, ErrExists)
	}
	if m.Rows, err = archive.Size(ctx, rows); err != nil {
		return err
	}
	file, err := to.Put(ctx, store.Name(cmp.Or(m.Partition, m.Table))+"."+m.Format, func(w io.Writer) error {
		return archive.Export(ctx, rows, formats[m.Format], m.Guarded, w)
	})
	if err != nil {
		return err
	}
	m.Made, m.Files = time.Now().UTC(), []store.File{file}
	return store.Save(ctx, to, ManifestName, m)
}
