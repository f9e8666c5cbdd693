package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
)

// show prints a result as JSON or, by text, for a person. It returns errFound if found is set.
func show[T any](c *cli, result T, found bool, text func(io.Writer)) error {
	var out strings.Builder
	if c.json {
		encoder := json.NewEncoder(&out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(result); err != nil {
			return err
		}
	} else {
		text(&out)
	}
	if _, err := os.Stdout.WriteString(out.String()); err != nil || !found {
		return err
	}
	return errFound
}

// table lines up rows under a heading whose words are separated by tabs.
func table(w io.Writer, heading string, rows [][]string) {
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, heading)
	for _, row := range rows {
		for i := range row {
			row[i] = strings.Map(visible, row[i])
		}
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	_ = columns.Flush() // show writes to memory
}

// visible keeps a name from moving the cursor.
func visible(r rune) rune {
	if r < ' ' || r == 0x7f {
		return ' '
	}
	return r
}

func lines(w io.Writer, label string, texts []string) {
	for _, text := range texts {
		fmt.Fprintln(w, label+text)
	}
}

func size[N int64 | uint64](bytes N) string { return humanize.Bytes(uint64(bytes)) }

// number writes a count, or ? for one that is not known.
func number[N int | int64 | uint64](n N) string {
	if int64(n) < 0 {
		return "?"
	}
	return humanize.Comma(int64(n))
}

func moment(t time.Time) string { return t.UTC().Format(time.RFC3339) }
