package config

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

var variable = regexp.MustCompile(`\$\{\w+\}`)

// text returns a single value with each ${VAR} expanded.
func (r *reader) text(n node) string {
	return r.expand(n, func(_, _, value string) string { return value })
}

// address is text in which a variable that stands for a URL's user or password is percent-encoded.
func (r *reader) address(n node) string {
	return r.expand(n, func(before, after, value string) string {
		if strings.Contains(before, "://") && strings.Contains(after, "@") {
			return strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
		}
		return value
	})
}

func (r *reader) expand(n node, escape func(before, after, value string) string) string {
	if !n.scalar() {
		r.fail(n, n.key+" must be a single value", "write it after the colon, in quotes if it starts with [ or {")
		return ""
	}
	var expanded strings.Builder
	text, done, complete := n.Value, 0, true
	for _, at := range variable.FindAllStringIndex(text, -1) {
		name := text[at[0]+2 : at[1]-1]
		value, set := os.LookupEnv(name)
		if !set {
			complete = false
			r.fail(n, fmt.Sprintf("%s uses ${%s}, which is not set", n.key, name), "export "+name+" before running pgsilt")
		}
		expanded.WriteString(text[done:at[0]] + escape(text[:at[0]], text[at[1]:], value))
		done = at[1]
	}
	text = strings.TrimSpace(expanded.String() + text[done:])
	if complete && (text == "" || n.Tag == "!!null") {
		r.fail(n, n.key+" has no value", "give it one, or remove the line")
		return ""
	}
	return text
}

// invalid reports a value that is there but wrong.
func (r *reader) invalid(n node, text, fix string) {
	if text != "" {
		r.fail(n, fmt.Sprintf("%s cannot be%s", n.key, cmp.Or(printable(text), " that")), fix)
	}
}

func (r *reader) choice(n node, options ...string) string {
	text := strings.ToLower(r.text(n))
	if !slices.Contains(options, text) {
		r.invalid(n, text, "write one of: "+strings.Join(options, ", "))
	}
	return text
}

func (r *reader) boolean(n node) bool {
	return slices.Contains([]string{"true", "yes", "on"}, r.choice(n, "true", "false", "yes", "no", "on", "off"))
}

func (r *reader) integer(n node, low, high int) int {
	text := r.text(n)
	value, err := strconv.Atoi(text)
	if err != nil || value < low || value > high {
		r.invalid(n, text, fmt.Sprintf("write a whole number from %d to %d", low, high))
	}
	return value
}

var (
	durationUnits = strings.NewReplacer(" ", "", "milliseconds", "ms", "seconds", "s", "second", "s", "minutes", "m", "minute", "m", "min", "m",
		"hours", "h", "hour", "h", "days", "d", "day", "d", "weeks", "w", "week", "w")
	durationDays = regexp.MustCompile(`^(\d{1,4})([dw])(.*)$`)
)

// ParseDuration reads a time with its units, from milliseconds to weeks.
func ParseDuration(text string) (time.Duration, error) {
	text = durationUnits.Replace(strings.ToLower(text))
	if match := durationDays.FindStringSubmatch(text); match != nil {
		count, _ := strconv.Atoi(match[1]) // it is all digits
		text = fmt.Sprint(count*map[string]int{"d": 24, "w": 7 * 24}[match[2]], "h", match[3])
	}
	return time.ParseDuration(text)
}

func (r *reader) duration(n node, low, high time.Duration) time.Duration {
	text := r.text(n)
	value, err := ParseDuration(text)
	if err != nil || value < low || value > high {
		fix := "write a time with its unit, such as 200ms, 2 hours or 3 days"
		if high < longest {
			fix = fmt.Sprintf("write a time with its unit, such as 200ms or 2s, from %s to %s", low, high)
		}
		r.invalid(n, text, fix)
	}
	return value
}

// beside resolves a path against the config's folder.
func (r *reader) beside(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(r.path), path)
}

var size = regexp.MustCompile(`(?i)^\d{1,6}(\.\d{1,2})? ?[kmgt]i?b$`)

func (r *reader) size(n node, least uint64) uint64 {
	text := r.text(n)
	bytes, err := humanize.ParseBytes(text)
	if err != nil || !size.MatchString(text) || bytes < least {
		r.invalid(n, text, "write a size with its unit, such as 20GB, of at least "+humanize.IBytes(least))
	}
	return bytes
}

func (r *reader) timezone(n node) string {
	text := r.text(n)
	if strings.EqualFold(text, "UTC") {
		return "UTC"
	}
	if _, err := time.LoadLocation(text); err != nil || text == "Local" {
		r.invalid(n, text, "write UTC or a zone such as Europe/Berlin, in that letter case")
	}
	return text
}

var rate = regexp.MustCompile(`(?i)^([1-9]\d*|\d+\.\d{1,2}) ?(rows|[kmg]i?b)(?:/s)?$`)

func (r *reader) rate(n node) Rate {
	text := r.text(n)
	if match := rate.FindStringSubmatch(text); match != nil {
		rows := strings.EqualFold(match[2], "rows")
		if rows {
			match[2] = ""
		}
		if amount, err := humanize.ParseBytes(match[1] + match[2]); err == nil && amount > 0 {
			return Rate{PerSecond: float64(amount), Rows: rows}
		}
	}
	r.invalid(n, text, "write an amount with its unit, such as 50MB/s or 20000 rows/s")
	return Rate{}
}

// PostgreSQL reads `90` as seconds, `6m` as minutes and `1 year 6` as a year
// and six seconds. Any of them would expire far more than was meant.
var (
	isoInterval    = regexp.MustCompile(`^P(\d+[YMWD])+$`)
	wordedInterval = regexp.MustCompile(`(?i)^(\d+(\.\d{1,2})?\s*(h|hrs?|hours?|d|days?|w|weeks?|mons?|months?|y|yrs?|years?|decades?)[\s,]*)+$`)
)

// IsInterval reports whether PostgreSQL will read text as the interval that was meant.
func IsInterval(text string) bool {
	return isoInterval.MatchString(text) || wordedInterval.MatchString(text)
}

func (r *reader) interval(n node) string {
	text := r.text(n)
	if !IsInterval(text) {
		r.invalid(n, text, "write a number and a unit from hours to years, such as 90 days or 1 year 6 months")
	}
	return text
}
