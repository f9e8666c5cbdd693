package config

import (
	"regexp"
	"strings"
	"time"

	cron "github.com/netresearch/go-cron"
)

// Schedule says when retention runs by itself.
type Schedule struct {
	Text  string
	times cron.Schedule
	// A run may go on for length, or from opens to closes, counted from midnight. All are zero if there is no window.
	length, opens, closes time.Duration
}

// Next is the first start after t, in t's zone.
func (s *Schedule) Next(t time.Time) time.Time { return s.times.Next(t) }

// Overdue reports whether, with the last run at last, two starts in a row have been missed. A run may take an hour more.
func (s *Schedule) Overdue(last, now time.Time) bool {
	second := s.Next(s.Next(last))
	return !second.IsZero() && now.After(second.Add(time.Hour))
}

// NextRun is the first start after t that the window allows, or zero.
func (s *Schedule) NextRun(t time.Time) time.Time {
	for range 2 * 24 * 60 {
		t = s.Next(t)
		if _, open := s.Open(t, t); open {
			return t
		}
	}
	return time.Time{}
}

// Open reports whether work may go on at t, and until when; zero is for ever. The run was due to start at start.
func (s *Schedule) Open(start, t time.Time) (until time.Time, open bool) {
	switch {
	case s.length > 0:
		until = start.Add(s.length)
		return until, t.Before(until)
	case s.opens == s.closes:
		return time.Time{}, true
	}
	at := func(days int, clock time.Duration) time.Time {
		return time.Date(t.Year(), t.Month(), t.Day()+days, 0, int(clock.Minutes()), 0, 0, t.Location())
	}
	day := 0
	if t.Before(at(0, s.opens)) {
		day = -1
	}
	if s.closes < s.opens {
		day++
	}
	until = at(day, s.closes)
	return until, t.Before(until)
}

func daily() *Schedule {
	const text = "30 4 * * *"
	times, _ := cron.ParseStandard(text) // it is a constant
	return &Schedule{Text: text, times: times}
}

func (r *reader) schedule(n node) *Schedule {
	text := r.text(n)
	times, err := cron.ParseStandard(strings.ToLower(text))
	if err != nil {
		r.invalid(n, text, `write cron's five fields in quotes, such as "0 3 * * *", or @daily, or "@every 6h"`)
	} else if times.Next(time.Now()).IsZero() {
		r.invalid(n, text, "no day has that date; the fields are minute, hour, day, month and weekday")
	}
	return &Schedule{Text: text, times: times}
}

var clockRange = regexp.MustCompile(`^([01]?\d|2[0-4]):([0-5]\d) ?[-–] ?([01]?\d|2[0-4]):([0-5]\d)$`)

func (r *reader) window(n node, s *Schedule) {
	match := clockRange.FindStringSubmatch(r.text(n))
	if match == nil {
		s.length = r.duration(n, time.Second, longest)
		return
	}
	s.opens, _ = time.ParseDuration(match[1] + "h" + match[2] + "m") // the pattern has seen to both
	s.closes, _ = time.ParseDuration(match[3] + "h" + match[4] + "m")
	if !strings.HasPrefix(strings.ToLower(s.Text), "@every") && s.NextRun(time.Now().UTC()).IsZero() {
		r.fail(n, "the schedule never starts within the window", "move one of them")
	}
}
