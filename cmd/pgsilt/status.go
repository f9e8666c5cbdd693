package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
)

func (c *cli) status() *cobra.Command {
	return c.reporting(&cobra.Command{
		Use:   "status",
		Short: "Show lag, WAL held, and each table's state, last proof and next expiry",
		Long: `Status shows lag, WAL held, the backup, and each table's state, last proof and next expiry.
It exits with 3 if it shows an error, a gap, a loss, a table in trouble or that differs, or a backup that fails or is overdue.`,
		Example: "  pgsilt status --json",
		Args:    cobra.NoArgs,
		RunE: c.with(func(ctx context.Context, a *app.App, _ []string) error {
			status, err := a.Status(ctx)
			if status == nil {
				return err
			}
			shown := show(c, status, status.Troubled(), func(w io.Writer) {
				printPipeline(w, status)
				if err == nil {
					printTables(w, status.Tables)
				}
			})
			return cmp.Or(err, shown)
		}),
	})
}

func activity(running bool, failure string) string {
	switch {
	case running:
		return "running"
	case failure != "":
		return "not running, or waiting to try again"
	}
	return "not running"
}

func printPipeline(w io.Writer, s *app.Status) {
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(w, "%-9s %s\n", name, value)
		}
	}
	field("source", s.Source)
	field("archive", s.Archive)
	field("read it", s.Reader)
	field("pipeline", map[bool]string{true: "suspended", false: activity(s.Running, s.Error)}[s.Suspended])
	field("paused", string(s.Paused))
	field("error", s.Error)
	if s.LSN != "" {
		field("lag", fmt.Sprintf("%s, %.1f s (at %s)", size(s.LagBytes), s.LagSeconds, s.LSN))
	}
	if s.LSN != "" || s.WALHeld > 0 {
		field("WAL held", walText(s.WAL))
	}
	if r := s.Relay; r != nil {
		field("relay", r.Name)
		if r.LSN != "" {
			field("holding", fmt.Sprintf("%s of %s, from %s up to %s", size(r.Bytes), size(r.MaxBytes), moment(r.Oldest), r.LSN))
		}
		for _, name := range slices.Sorted(maps.Keys(r.Followers)) {
			field("kept for", name+", from "+r.Followers[name])
		}
		field("capture", activity(r.Capturing, r.Error))
		field("error", r.Error)
	}
	if b := s.Backup; b != nil {
		field("backup", backupText(b))
		field("error", backupError(b))
	}
	field("waiting", s.Stalled)
	if s.Gap != "" {
		field("gap", s.Gap+"; retention is held until `pgsilt run` has mended it")
	}
	for _, gap := range s.Gaps {
		if !gap.Mended.IsZero() {
			field("past gap", moment(gap.Found)+": "+gap.Cause)
		}
	}
	for _, loss := range s.Losses {
		field("lost", moment(loss.Found)+": "+loss.Cause)
	}
	fmt.Fprintln(w)
}

func backupText(b *app.BackupStatus) string {
	text := "none in " + b.Place
	if b.AgeSeconds != nil {
		text = fmt.Sprintf("%s old (%s), in %s", time.Duration(*b.AgeSeconds)*time.Second, moment(b.Made), b.Place)
	}
	if b.Overdue {
		text += "; overdue, so see that `pgsilt run` is up"
	}
	return text
}

func backupError(b *app.BackupStatus) string {
	if b.Failed.IsZero() {
		return b.Error
	}
	return moment(b.Failed) + ": " + b.Error
}

func walText(w app.WAL) string {
	text := fmt.Sprintf("%s; the log grows by %s/s", size(w.WALHeld), size(w.WALGrowth))
	switch left := w.WALSecondsLeft; {
	case w.WALLimitName == "":
		return text + ", and max_slot_wal_keep_size is unlimited"
	case left == nil:
		return fmt.Sprintf("%s, and %s is %s", text, w.WALLimitName, size(w.WALLimit))
	case *left == 0:
		return fmt.Sprintf("%s, and %s (%s) is reached", text, w.WALLimitName, size(w.WALLimit))
	default:
		now := time.Now()
		then := now.Add(time.Duration(min(*left, 1e9)) * time.Second)
		return fmt.Sprintf("%s, so unread it reaches %s (%s) in %s", text, w.WALLimitName, size(w.WALLimit), strings.TrimSpace(humanize.RelTime(now, then, "", "")))
	}
}

func printTables(w io.Writer, tables []app.TableStatus) {
	var rows [][]string
	for _, t := range tables {
		proof := "never"
		if p := t.LastProof; p != nil {
			proof = moment(p.At) + map[bool]string{true: " equal", false: " differs"}[p.Equal]
		}
		rows = append(rows, []string{t.Name, t.State, number(t.Segments), number(t.Retired), number(t.Unproven), proof, cmp.Or(t.NextExpiry, "-")})
	}
	table(w, "TABLE\tSTATE\tSEGMENTS\tRETIRED\tUNPROVEN\tLAST PROOF\tNEXT EXPIRY", rows)
	for _, t := range tables {
		lines(w, "trouble: ", t.Troubles)
		if len(t.Views) > 0 {
			fmt.Fprintf(w, "note: %s has a long name, so these views are shortened: %s\n", t.Name, strings.Join(t.Views, ", "))
		}
	}
}
