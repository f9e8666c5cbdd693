package config

import (
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Age is a length of time by the calendar.
type Age struct {
	Months int
	Rest   time.Duration
}

// Before is the moment that is that much earlier than t. A day that the month lacks becomes its last, so that nothing ends early.
func (a Age) Before(t time.Time) time.Time {
	then := t.AddDate(0, -a.Months, 0)
	if then.Day() != t.Day() {
		then = then.AddDate(0, 0, -then.Day())
	}
	return then.Add(-a.Rest)
}

// A bare m could be minutes or months.
var (
	ageForm = regexp.MustCompile(`^(?:(\d{1,3}) ?(?:years?|yrs?|y))?[ ,]*(?:(\d{1,4}) ?(?:months?|mons?))?[ ,]*(.*)$`)
	ageRest = regexp.MustCompile(`^(\d{1,4} ?(s|seconds?|min|minutes?|h|hours?|d|days?|w|weeks?))?$`)
)

func (r *reader) age(n node) (age Age) {
	text := r.text(n)
	if match := ageForm.FindStringSubmatch(strings.ToLower(text)); match != nil && ageRest.MatchString(match[3]) {
		years, _ := strconv.Atoi(match[1]) // each is digits, or absent
		months, _ := strconv.Atoi(match[2])
		age.Rest, _ = ParseDuration(match[3])
		age.Months = 12*years + months
	}
	if age == (Age{}) && !strings.EqualFold(text, "forever") {
		r.invalid(n, text, "write a number and a unit, such as 90 days, 7 years or 1 year 6 months; or forever")
	}
	return age
}
