package config

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// Mask matches the names of ordinary tables that act as partitions.
type Mask struct {
	// Pattern is a regular expression that Go and PostgreSQL read alike.
	Pattern string
}

var (
	maskField  = regexp.MustCompile(`IYYY|YYYY|MM|DD|HH24|HH|IW|WW`)
	maskDigits = map[string]string{
		"YYYY": `[0-9]{4}`, "MM": `(0[1-9]|1[0-2])`, "DD": `(0[1-9]|[12][0-9]|3[01])`, "HH": `([01][0-9]|2[0-3])`,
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
	slices.Sort(used)
	if !slices.Contains([]string{"YYYY", "MM YYYY", "DD MM YYYY", "DD HH MM YYYY", "IW YYYY"}, strings.Join(used, " ")) {
		return nil, errors.New("it needs YYYY, then MM, DD and HH as far as they go or IW for the ISO week, each once and in capitals")
	}
	return &Mask{Pattern: "^" + pattern.String() + regexp.QuoteMeta(fold(text[done:])) + "$"}, nil
}
