package clickhouse

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	driver "github.com/ClickHouse/clickhouse-go/v2"

	"github.com/pgsilt/pgsilt/internal/dialect"
)

// semantics has the settings that decide what pgsilt's SQL means, with the values that it is written for. Every
// connection and every view sets them, so that no profile and no reader can. ClickHouse 25.1 must know each.
var semantics = map[string]string{
	// Joins.
	"join_use_nulls":                     "0",
	"join_algorithm":                     "parallel_hash,hash",
	"join_default_strictness":            "ALL",
	"join_any_take_last_row":             "0",
	"any_join_distinct_right_table_keys": "0",
	// NULLs and empty sets.
	"aggregate_functions_null_for_empty":        "0",
	"empty_result_for_aggregation_by_empty_set": "0",
	"group_by_use_nulls":                        "0",
	"cast_keep_nullable":                        "0",
	"transform_null_in":                         "0",
	"least_greatest_legacy_null_behavior":       "0",
	// Names and expressions.
	"prefer_column_name_to_alias":           "0",
	"asterisk_include_materialized_columns": "0",
	"short_circuit_function_evaluation":     "enable",
	"session_timezone":                      "UTC",
	// Values as text, which is what the feed compares and hashes.
	"date_time_output_format":              "simple",
	"bool_true_representation":             "true",
	"bool_false_representation":            "false",
	"output_format_decimal_trailing_zeros": "0",
	// A limit that is reached is an error, and does not cut a read short.
	"read_overflow_mode":      "throw",
	"read_overflow_mode_leaf": "throw",
	"set_overflow_mode":       "throw",
	"join_overflow_mode":      "throw",
	"group_by_overflow_mode":  "throw",
	"sort_overflow_mode":      "throw",
	"distinct_overflow_mode":  "throw",
	"result_overflow_mode":    "throw",
	// A read sees every row that is there now.
	"additional_table_filters": "{}",
	"additional_result_filter": "",
	"final":                    "0",
	"use_query_cache":          "0",
}

// newerSemantics has more, for the servers that know them.
var newerSemantics = map[string]string{
	"asterisk_include_virtual_columns":                              "0",
	"output_format_float_precision":                                 "0",
	"output_format_values_escape_quote_with_quote":                  "0",
	"output_format_always_write_decimal_point_in_float_and_decimal": "0",

	"date_time_64_output_format_cut_trailing_zeros_align_to_groups_of_thousands": "0",
}

// knownSemantics returns all of both that the server knows.
func knownSemantics(ctx context.Context, t transport) (map[string]string, error) {
	names := slices.Collect(maps.Keys(newerSemantics))
	names, err := texts(ctx, t, "SELECT name FROM system.settings WHERE name IN ("+join(names, literal)+")")
	known := merged(semantics)
	for _, name := range names {
		known[name] = newerSemantics[name]
	}
	return known, err
}

// wholeQuery has more of the same, which only a connection can set.
var wholeQuery = map[string]string{
	"enable_analyzer":               "1",
	"dialect":                       "clickhouse",
	"limit":                         "0",
	"offset":                        "0",
	"extremes":                      "0",
	"timeout_overflow_mode":         "throw",
	"transfer_overflow_mode":        "throw",
	"decimal_check_overflow":        "1",
	"date_time_overflow_behavior":   "throw",
	"date_time_input_format":        "best_effort",
	"enable_positional_arguments":   "1",
	"count_distinct_implementation": "uniqExact",
	"data_type_default_nullable":    "0",
	"splitby_max_substrings_includes_remaining_string": "0",
}

// writing has what pgsilt's own connections add.
var writing = map[string]string{
	// An acknowledged insert is on disk, whole, even if it repeats an earlier one.
	"async_insert":       "0",
	"insert_deduplicate": "0",
	"optimize_on_insert": "0",
	// Where the server can, a read sees every acknowledged write.
	"select_sequential_consistency": "1",
	"max_execution_time":            "0",
	"max_query_size":                "268435456",
	"max_ast_elements":              "10000000",
	"max_expanded_ast_elements":     "10000000",
	"log_queries_cut_to_length":     "2000",
}

// newerWriting is set on the servers that know it. From 26.2 on, it overrides insert_deduplicate.
var newerWriting = map[string]string{"deduplicate_insert": "disable", "deduplicate_insert_select": "disable"}

// merged has all the settings. Later ones prevail.
func merged(all ...map[string]string) map[string]string {
	settings := map[string]string{}
	for _, some := range all {
		maps.Copy(settings, some)
	}
	return settings
}

// settled is a SELECT that runs under some settings, whichever the query around it has.
func settled(sql string, settings map[string]string) string {
	assignments := make([]string, 0, len(settings))
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		value := settings[name]
		if value != "0" && value != "1" { // in a subquery ClickHouse takes no string for a switch
			value = literal(value)
		}
		assignments = append(assignments, name+" = "+value)
	}
	return "SELECT * FROM (" + sql + ") SETTINGS " + strings.Join(assignments, ", ")
}

// satisfying selects the rows that satisfy a condition, which is read as `query` would read it.
func satisfying(rows, condition string) string {
	return settled("SELECT * FROM ("+settled(rows, semantics)+") WHERE ("+condition+"\n)", dialect.Standard())
}

// changedFormats selects the settings that a profile has changed among those for reading and writing values as text or files.
const changedFormats = "SELECT name, `default` FROM system.settings " +
	"WHERE changed AND NOT is_obsolete AND match(name, '^((input_|output_)?format_|bool_(true|false)_|precise_float_)')"

// connect dials with the settings that keep a profile from changing any answer, and then with its own.
// It sets those in newer only if the server knows them.
func connect(ctx context.Context, options *driver.Options, own, newer map[string]string) (transport, error) {
	settings := merged(semantics, wholeQuery, own)
	first, err := dial(ctx, options, merged(settings))
	if err != nil {
		return nil, err
	}
	newer = merged(newerSemantics, newer)
	sql := changedFormats
	for name, value := range newer {
		sql += fmt.Sprintf(" UNION ALL SELECT name, %s FROM system.settings WHERE name = %s AND value != %[1]s", literal(value), literal(name))
	}
	rows, err := records(ctx, first, 2, sql)
	if err != nil {
		first.close()
		return nil, err
	}
	count := len(settings)
	for _, row := range rows {
		_, isOwn := settings[row[0]]
		_, inAddress := options.Settings[row[0]]
		if !isOwn && (!inAddress || newer[row[0]] != "") {
			settings[row[0]] = row[1]
		}
	}
	if len(settings) == count {
		return first, nil
	}
	first.close()
	return dial(ctx, options, settings)
}
