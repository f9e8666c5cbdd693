package dialect

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// moment is a date or a time that was written in ISO 8601. Without an offset it is in UTC.
type moment struct {
	time.Time
	hasClock, hasOffset bool
	// places counts the digits of its fraction of a second, without the zeros at their end.
	places int
}

var (
	momentSyntax  = regexp.MustCompile(`^(\d{4})[-/]?(\d\d)[-/]?(\d\d)(?:[ T](\d\d:\d\d)(:\d\d)?(\.\d+)? ?(Z|UTC|[-+]\d\d(?::?\d\d)?)?)?$`)
	shortDate     = regexp.MustCompile(`^(\d{4})-(\d\d?)-(\d\d?)$`)
	looksLikeDate = regexp.MustCompile(`^\d{4,}[-/.]\d\d?[-/.]\d`)
)

func parseMoment(text string) (moment, bool) {
	if match := shortDate.FindStringSubmatch(text); match != nil {
		text = fmt.Sprintf("%s-%02s-%02s", match[1], match[2], match[3])
	}
	match := momentSyntax.FindStringSubmatch(text)
	if match == nil {
		return moment{}, false
	}
	clock, fraction, offset := match[4]+match[5], match[6], strings.ReplaceAll(match[7], ":", "")
	m := moment{hasClock: clock != "", hasOffset: offset != "", places: len(strings.Trim(strings.TrimRight(fraction, "0"), "."))}
	if !strings.ContainsAny(offset, "-+") {
		offset = "+"
	}
	full := strings.Join(match[1:4], "") + " " + clock + "00:00:00"[len(clock):] + fraction + (offset + "0000")[:5]
	var err error
	m.Time, err = time.Parse("20060102 15:04:05-0700", full)
	return m, err == nil && m.Year() > 0
}

// dateType is one of ClickHouse's four.
type dateType struct {
	name string
	// first and last are the days between which a string of the type keeps its value on every server.
	first, last string
	hasClock    bool
	places      int
	// zone is "" for the session's.
	zone string
}

var dateTypeSyntax = regexp.MustCompile(`(DateTime64|DateTime|Date32|Date)(?:\((\d*)(?:, )?(?:'([^']*)')?\))?`)

// dateTypes returns those in a list of types.
func dateTypes(types string) (found []dateType) {
	for _, match := range dateTypeSyntax.FindAllStringSubmatch(types, -1) {
		t := dateType{name: match[1], first: "1900-01-02", last: "2299-12-30", hasClock: strings.HasPrefix(match[1], "DateTime"), zone: match[3]}
		t.places, _ = strconv.Atoi(match[2]) // none is zero
		switch t.name {
		case "Date":
			t.first, t.last = "1970-01-01", "2149-06-06"
		case "Date32":
			t.first, t.last = "1900-01-01", "2299-12-31"
		case "DateTime":
			t.first, t.last = "1970-01-01", "2106-02-06"
		}
		found = append(found, t)
	}
	return found
}

func (t dateType) spans(m moment) bool {
	day := m.UTC().Format(time.DateOnly)
	return t.first <= day && day <= t.last
}

func notADate(value string) error {
	return problem.Usage(fmt.Sprintf("'%s' is not a valid date or time in ISO form", value),
		"write it as '2026-03-01' or '2026-03-01 12:00:00'; the archive shows infinity as the last moment of 9999-12-31")
}

// ruleOnDate makes a string exact that is compared with dates or times.
func ruleOnDate(value string, u use) (ruling, error) {
	m, ok := parseMoment(value)
	if !ok {
		return ruling{}, notADate(value)
	}
	if m.places > 6 {
		return ruling{}, problem.Usage(fmt.Sprintf("'%s' is finer than the microseconds that times have", value), "round it")
	}
	for _, t := range dateTypes(u.peers) {
		if t.spans(m) && m.places <= t.places && (t.hasClock || !m.hasClock) && !m.hasOffset && !u.chosen && looksLikeDate.MatchString(value) {
			continue
		}
		// These are made from numbers, which no server clamps.
		inUTC := t.zone == "" || t.zone == "UTC"
		switch {
		case !m.hasClock && inUTC:
			return ruling{exact: fmt.Sprintf("(toDate32('1970-01-01') + %d)", m.Unix()/86400)}, nil
		case m.hasOffset || inUTC:
			return ruling{exact: fmt.Sprintf("fromUnixTimestamp64Micro(toInt64(%d), 'UTC')", m.UnixMicro())}, nil
		}
		return ruling{exact: fmt.Sprintf("toDateTime64('%s', 6, '%s')", m.Format("2006-01-02 15:04:05.999999"), t.zone)}, nil
	}
	return ruling{}, nil
}

// checkDateConversion refuses a cast that would give another moment.
func checkDateConversion(value, to string) error {
	m, ok := parseMoment(value)
	if !ok {
		return notADate(value)
	}
	for _, t := range dateTypes(to) {
		// Since 26.7 a DateTime64 that counts no finer than microseconds has all the years.
		inRange := t.spans(m) || t.name == "DateTime64" && t.places <= 6
		if !inRange || t.hasClock && m.places > t.places {
			return problem.Usage(fmt.Sprintf("'%s' would change its value as a %s", value, t.name),
				fmt.Sprintf("compare with '%s' without a cast, or write toDateTime64('%[1]s', 6)", value))
		}
	}
	return nil
}

// checkDateArgument is checkDateConversion for any other function that makes a date from a string.
func checkDateArgument(value string, u use) error {
	if _, isMoment := parseMoment(value); isMoment && u.function != nil && u.first && looksLikeDate.MatchString(value) {
		return checkDateConversion(value, u.function.typeName)
	}
	return nil
}
