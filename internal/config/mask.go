package config

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Mask matches the names of ordinary tables that act as partitions.
type Mask struct {
	// Pattern has a group for each of fields.
	Pattern *regexp.Regexp
	fields  []string
}

var (
	maskField  = regexp.MustCompile(`IYYY|YYYY|MM|DD|HH24|HH|IW|WW`)
	maskDigits = map[string]string{
		"YYYY": `([0-9]{4})`, "MM": `(0[1-9]|1[0-2])`, "DD": `(0[1-9]|[12][0-9]|3[01])`, "HH": `([01][0-9]|2[0-3])`,
		"IW": `(0[1-9]|[1-4][0-9]|5[0-3])`,
	}
	maskSynonyms = strings.NewReplacer("IYYY", "YYYY", "HH24", "HH", "WW", "IW")
)

// ParseMask reads a mask such as calls_YYYYMM. The rest of it is matched as it
// stands, in lower case unless the mask is in double quotes.
func ParseMask(text string) (*Mask, error) {
	fold := strings.ToLower
	if len(text) > 1 && text[0] == '"' && text[len(text)-1] == '"' {
		text, fold = text[1:len(text)-1], strings.Clone
	} else if strings.Contains(text, ".") {
		return nil, errors.New("it takes no schema, as its tables are in the schema of name")
	}
	var pattern strings.Builder
	var used []string
	done := 0
	for _, at := range maskField.FindAllStringIndex(text, -1) {
		field := maskSynonyms.Replace(text[at[0]:at[1]])
		pattern.WriteString(regexp.QuoteMeta(fold(text[done:at[0]])) + maskDigits[field])
		used, done = append(used, field), at[1]
	}
	if !slices.Contains([]string{"YYYY", "MM YYYY", "DD MM YYYY", "DD HH MM YYYY", "IW YYYY"}, strings.Join(slices.Sorted(slices.Values(used)), " ")) {
		return nil, errors.New("it needs YYYY, then MM, DD and HH as far as they go or IW for the ISO week, each once and in capitals")
	}
	compiled, err := regexp.Compile("^" + pattern.String() + regexp.QuoteMeta(fold(text[done:])) + "$")
	return &Mask{compiled, used}, err
}

// Period is the time that a member's name stands for. It is zero for any other name.
func (m *Mask) Period(name string, zone *time.Location) (start, end time.Time) {
	match := m.Pattern.FindStringSubmatch(name)
	if match == nil {
		return start, end
	}
	n := map[string]int{"MM": 1, "DD": 1}
	for i, field := range m.fields {
		n[field], _ = strconv.Atoi(match[i+1]) // it is all digits
	}
	if week := n["IW"]; week > 0 { // the first week has the 4th of January
		fourth := time.Date(n["YYYY"], 1, 4, 0, 0, 0, 0, zone)
		start = fourth.AddDate(0, 0, 7*(week-1)-(int(fourth.Weekday())+6)%7)
		return start, start.AddDate(0, 0, 7)
	}
	at := func() time.Time { return time.Date(n["YYYY"], time.Month(n["MM"]), n["DD"], n["HH"], 0, 0, 0, zone) }
	start = at()
	n[[]string{"YYYY", "MM", "DD", "HH"}[len(m.fields)-1]]++
	return start, at()
}
