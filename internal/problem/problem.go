// Package problem holds errors that a person has to fix. Trying again does not help.
package problem

import (
	"errors"
	"fmt"
	"regexp"
)

// Problem is a cause with its remedy.
type Problem struct {
	Cause string `json:"cause"`
	Fix   string `json:"fix"`
	// Usage marks a fault in the command line or the config.
	Usage bool `json:"-"`
	// Outage marks a server that does not answer.
	Outage bool `json:"-"`
}

func (p *Problem) Error() string {
	if p.Fix == "" {
		return p.Cause
	}
	return p.Cause + "\n  fix: " + p.Fix
}

// Line is the problem on one line, for a table or a log.
func (p *Problem) Line() string { return p.Cause + "; fix: " + p.Fix }

// New is a problem with a server or its data.
func New(cause, fix string) *Problem { return &Problem{Cause: cause, Fix: fix} }

// Usage is a problem with the command line or the config.
func Usage(cause, fix string) *Problem { return &Problem{Cause: cause, Fix: fix, Usage: true} }

// Is reports whether err holds a Problem.
func Is(err error) bool {
	var p *Problem
	return errors.As(err, &p)
}

// All lists the problems that err joins.
func All(err error) []*Problem {
	all := []*Problem{}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, one := range joined.Unwrap() {
			all = append(all, All(one)...)
		}
	} else if p, ok := errors.AsType[*Problem](err); ok {
		all = append(all, p)
	}
	return all
}

// An address typed in the wrong place comes back in the message about that place.
var password = regexp.MustCompile(`(://[^:/@\s]*:)(\S+)@`)

// Text is an error's, without the password of any address in it.
func Text(err error) string { return password.ReplaceAllString(err.Error(), "${1}password@") }

// Count words a number of things: "1 row", "2 rows".
func Count[N int | int64 | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
