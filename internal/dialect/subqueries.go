package dialect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// afterTable are the words that can follow a table's name and are no alias.
var afterTable = strings.Fields(`where prewhere group having window order limit offset fetch union except intersect settings format final sample
	join inner left right full cross natural global any all asof semi anti array on using`)

// checkOuterNames refuses a subquery that gives a table an alias, and names the table too. PostgreSQL takes that name for the outer
// query's table, and ClickHouse for the subquery's.
func checkOuterNames(tokens []token) error {
	tokens = significant(tokens)
	for i := range tokens {
		if !isAliasedTable(tokens, i) {
			continue
		}
		start := opening(tokens, i)
		if start < 0 {
			continue
		}
		name, qualifies, isUnaliased := tokens[i].source, false, false
		for at, end := start+1, closing(tokens, start); at < end; at++ {
			if tokens[at].source == name {
				qualifies = qualifies || startsWith(tokens[at+1:], ".")
				isUnaliased = isUnaliased || isTable(tokens, at) && !isAliasedTable(tokens, at)
			}
		}
		if qualifies && !isUnaliased {
			return problem.Usage(fmt.Sprintf("in a subquery that reads %s, ClickHouse takes %[1]s for that table, whatever its alias", name),
				"give the outer query's table an alias too, and use that")
		}
	}
	return nil
}

// isTable reports whether a name follows FROM or JOIN, with or without its database.
func isTable(tokens []token, i int) bool {
	if startsWith(tokens[i+1:], ".") {
		return false
	}
	if i > 1 && tokens[i-1].source == "." {
		i -= 2
	}
	return i > 0 && (startsWith(tokens[i-1:], "from") || startsWith(tokens[i-1:], "join"))
}

func isAliasedTable(tokens []token, i int) bool {
	name, rest := tokens[i].source, tokens[i+1:]
	if !isTable(tokens, i) || len(rest) == 0 || startsWith(rest, name) || startsWith(rest, "as", name) {
		return false
	}
	return isName(rest[0]) && !slices.Contains(afterTable, strings.ToLower(rest[0].source))
}
