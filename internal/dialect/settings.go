// Package dialect makes ClickHouse's SQL mean what it says to someone who knows PostgreSQL's.
package dialect

// Standard returns the settings under which people's own queries run.
func Standard() map[string]string {
	return map[string]string{
		// What is missing is NULL, and not zero: in an outer join, an aggregate of no rows, a ROLLUP and a cast.
		"join_use_nulls":                     "1",
		"aggregate_functions_null_for_empty": "1",
		"group_by_use_nulls":                 "1",
		"cast_keep_nullable":                 "1",
		// A set operation without ALL removes duplicates.
		"union_default_mode":     "DISTINCT",
		"intersect_default_mode": "DISTINCT",
		"except_default_mode":    "DISTINCT",
		// A date that does not fit a narrower type is an error, and does not wrap round.
		"date_time_overflow_behavior": "throw",
	}
}
