package dialect

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// ClickHouse has many of PostgreSQL's functions by name, and few by meaning. A condition may use only those that are tested to agree,
// and those whose names are ClickHouse's alone.

var (
	// agreeing give PostgreSQL's result wherever no other check refuses them.
	agreeing = slices.Concat(byteCounters, strings.Fields(`abs sign round trunc floor ceil ceiling coalesce nullif greatest least
		lower upper trim ltrim rtrim replace concat cardinality cast extract date_trunc now`))
	// ownInLowerCase are ClickHouse's, though ownName does not show it.
	ownInLowerCase = strings.Fields("has empty match hex unhex char if identity tuple today yesterday now64 domain")
	// ownName matches a name such as toString or JSONExtract.
	ownName = regexp.MustCompile(`^([a-z][a-z\d]*[A-Z]|[A-Z]{2,}\d*[a-z])[A-Za-z\d]*$`)
	// beforeBrackets are the keywords and types that a bracket can follow.
	beforeBrackets = strings.Fields(`and or not in between like ilike case when then else array from as numeric decimal nullable datetime datetime64`)
	// wholeFields are the parts of a time that extract gives as whole numbers.
	wholeFields = strings.Fields("year quarter month day hour minute")
)

// instead has what to write for some of PostgreSQL's functions and operators.
var instead = map[string]string{
	"concat_ws":      "write arrayStringConcat([a, b], ' '), which leaves out NULLs too",
	"regexp_replace": "write replaceRegexpOne(text, pattern, replacement), or replaceRegexpAll for the flag g",
	"split_part":     "write if(text IS NULL, NULL, splitByString('@', ifNull(text, ''))[2])",
	"date":           "write toDate32(x)",
	"->>":            "write JSONExtract(meta, 'key', 'Nullable(String)'), or 'Nullable(Int64)' for a whole number",
	"@>":             "write hasAll(tags, ['a', 'b']), or use JSONExtract on JSON",
	"&&":             "write hasAny(tags, ['a', 'b'])",
	"~":              "write match(text, 'pattern'); for ~* begin the pattern with (?i), and for !~ put NOT before it",
}

// errSubquery refuses to read a table. What it gives can change, which would release a hold without a word.
var errSubquery = problem.Usage("a condition cannot have a subquery", "find the values with `pgsilt query` or psql, and list them, as in customer_id IN (17, 42)")

// checkNames refuses the functions, operators and clauses that may take other rows than in PostgreSQL.
func checkNames(tokens []token) error {
	tokens = significant(tokens)
	if slices.ContainsFunc(tokens, func(t token) bool { return strings.EqualFold(t.source, "select") }) {
		return errSubquery
	}
	for i, t := range tokens {
		name, rest := strings.ToLower(t.source), tokens[i+1:]
		for _, operator := range []string{"->>", "@>", "&&", "~"} {
			if startsWith(tokens[i:], strings.Split(operator, "")...) {
				return problem.Usage("ClickHouse has no operator "+operator, instead[operator])
			}
		}
		switch {
		case startsWith(tokens[i:], "at", "time", "zone"):
			return problem.Usage("ClickHouse's AT TIME ZONE changes only how a time is shown",
				"write a local time as toDateTime64('2026-02-01 00:00:00', 6, 'Europe/Berlin'), or give it an offset")
		case !isName(t) || !startsWith(rest, "("):
		case name == "extract" && !slices.ContainsFunc(wholeFields, func(field string) bool { return startsWith(rest, "(", field) }):
			return problem.Usage("extract may give another number than in PostgreSQL, but for "+strings.Join(wholeFields, ", "),
				"compare the time itself; for dow, write toDayOfWeek(x) % 7")
		case slices.Contains([]string{"any", "all", "some"}, name):
			return problem.Usage("ClickHouse has no "+t.source+" of an array", "write id IN (1, 2) for a list, or has(tags, 'a') for an array column")
		case !ownName.MatchString(t.source) && !slices.Contains(slices.Concat(agreeing, ownInLowerCase, beforeBrackets), name):
			return problem.Usage(fmt.Sprintf("%s may mean something else in ClickHouse than in PostgreSQL, so the condition could take other rows", t.source),
				cmp.Or(instead[name], fmt.Sprintf(`use a function of ClickHouse's own; if it has one of this name that does what you want, quote it: "%s"(...)`, t.source)))
		}
	}
	return nil
}

// checkIntervals refuses a fraction in an interval, which ClickHouse drops.
func checkIntervals(tokens []token) error {
	tokens = significant(tokens)
	for i, t := range tokens {
		if i > 0 && startsWith(tokens[i-1:], "interval") && (t.kind == text || t.kind == number) && strings.Contains(t.value, ".") {
			return problem.Usage("ClickHouse drops the fraction in the interval "+t.source, "write it in a smaller unit, as in interval '36 hours'")
		}
	}
	return nil
}
