package config

import (
	"strings"
	"time"
)

// Backup is where and when the archive is backed up.
type Backup struct {
	To string
	// Schedule, if set, also makes removal wait for a backup.
	Schedule *Schedule
}

func (r *reader) backup(block node) *Backup {
	b := &Backup{}
	r.mapping(block, fields{
		"to":       func(n node) { b.To = r.place(n) },
		"schedule": func(n node) { b.Schedule = r.schedule(n) },
	}, "to")
	return b
}

// place is a folder, or an address in S3.
func (r *reader) place(n node) string {
	text := r.text(n)
	switch scheme, _, remote := strings.Cut(text, "://"); {
	case !remote:
		return r.beside(text)
	case !strings.EqualFold(scheme, "s3"):
		r.invalid(n, text, "write a folder, or s3://bucket/prefix")
	}
	return text
}

// Storage is a ClickHouse storage policy, whose last volume gets the parts that are older than After.
type Storage struct {
	Policy string
	After  time.Duration
}

func (r *reader) storage(block node) Storage {
	s := Storage{After: 30 * 24 * time.Hour}
	if block.scalar() {
		s.Policy = r.token(block)
		return s
	}
	r.mapping(block, fields{
		"name":  func(n node) { s.Policy = r.token(n) },
		"after": func(n node) { s.After = r.duration(n, time.Second, longest) },
	}, "name")
	return s
}

// Resolution says what a replica does about a row that was changed at the target.
type Resolution string

// The resolutions.
const (
	SourceWins Resolution = "source_wins"
	TargetWins Resolution = "target_wins"
	Stop       Resolution = "stop"
)

func (r *reader) resolution(n node) Resolution {
	return Resolution(r.choice(n, string(SourceWins), string(TargetWins), string(Stop)))
}
