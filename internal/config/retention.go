package config

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/pgsilt/pgsilt/internal/change"
)

// Retention says when a table's rows expire, what goes with them, and how they are removed.
type Retention struct {
	Removal
	// Keep is an interval, which PostgreSQL parses. With rules it may be empty.
	Keep  string
	Where string
	Rules []Rule
	// Bounds names a function that gives a partition's range of times.
	Bounds          string
	ChildFirst      bool
	DiscardExcluded bool
	// ExportTo is where rows are written to before they are removed.
	ExportTo string
	// AllowTriggers names the triggers and rules that may fire.
	AllowTriggers []string

	Schedule                         *Schedule
	Delay, LockBudget, MaxReplicaLag time.Duration
	MaxSegments, Retries, BatchSize  int
}

// Removal is what a table and each of its children can set for themselves.
type Removal struct {
	// By is the column or expression with a row's time. If that is an integer, Epoch is its unit.
	By    string
	Epoch time.Duration
	// Mode is empty if it is the parent's, or auto.
	Mode change.Mode
	// Storage is the options that a rebuild sets.
	Storage  [][2]string
	Children []Child
}

// Rule gives the rows that match it another lifetime.
type Rule struct{ Name, Keep, Where string }

// Child is a table whose rows go with their parent's.
type Child struct {
	Removal
	Name string
	// Join pairs its columns with the parent's. If it is empty, the foreign key does.
	Join [][2]string
}

// NewRetention returns a block with the defaults.
func NewRetention(keep string) *Retention {
	return &Retention{Keep: keep, Retries: 5, BatchSize: 1000, MaxReplicaLag: time.Minute}
}

const (
	maxChildren = 1000
	longest     = 100 * 365 * 24 * time.Hour
)

func (r *reader) retention(block node) *Retention {
	p, keys := NewRetention(""), fields{}
	var window node
	maps.Copy(keys, r.removalKeys(&p.Removal))
	maps.Copy(keys, fields{
		"keep":             func(n node) { p.Keep = r.interval(n) },
		"where":            func(n node) { p.Where = r.text(n) },
		"rules":            func(n node) { r.list(n, func(n node) { p.Rules = append(p.Rules, r.rule(n)) }) },
		"bounds":           func(n node) { p.Bounds = r.text(n) },
		"direction":        func(n node) { p.ChildFirst = r.choice(n, "parent_first", "child_first") == "child_first" },
		"discard_excluded": func(n node) { p.DiscardExcluded = r.boolean(n) },
		"allow_triggers":   func(n node) { p.AllowTriggers = r.texts(n) },
		"export_to":        func(n node) { p.ExportTo = r.place(n) },
		"schedule":         func(n node) { p.Schedule = r.schedule(n) },
		"window":           func(n node) { window = n },
		"delay":            func(n node) { p.Delay = r.duration(n, 0, longest) },
		"lock_budget":      func(n node) { p.LockBudget = r.duration(n, 20*time.Millisecond, time.Hour) },
		"max_replica_lag":  func(n node) { p.MaxReplicaLag = r.duration(n, time.Millisecond, longest) },
		"max_segments":     func(n node) { p.MaxSegments = r.integer(n, 1, 1_000_000) },
		"retries":          func(n node) { p.Retries = r.integer(n, 0, 1000) },
		"batch_size":       func(n node) { p.BatchSize = r.integer(n, 1, 100_000) },
	})
	before := len(r.problems)
	r.mapping(block, keys)
	switch {
	case len(r.problems) > before:
	case p.Keep == "" && p.Rules == nil:
		r.fail(block, "keep is missing from retention", "add it, such as `keep: 3 months`")
	case p.ChildFirst && p.Children == nil:
		r.fail(block, "`direction: child_first` needs children", "add them, or remove direction")
	case window.Node != nil && p.Schedule == nil:
		r.fail(window, "window needs a schedule", `add one, such as schedule: "0 3 * * *"`)
	case window.Node != nil:
		r.window(window, p.Schedule)
	}
	return p
}

func (r *reader) rule(block node) (rule Rule) {
	r.mapping(block, fields{
		"name":  func(n node) { rule.Name = r.text(n) },
		"keep":  func(n node) { rule.Keep = r.interval(n) },
		"where": func(n node) { rule.Where = r.text(n) },
	}, "name", "keep", "where")
	return rule
}

var optionName = regexp.MustCompile(`^(toast\.)?[a-z_]+$`)

func (r *reader) removalKeys(p *Removal) fields {
	return fields{
		"by": func(n node) { p.By = r.text(n) },
		"epoch": func(n node) {
			units := map[string]time.Duration{"seconds": time.Second, "milliseconds": time.Millisecond, "microseconds": time.Microsecond, "nanoseconds": 1}
			p.Epoch = units[r.choice(n, "seconds", "milliseconds", "microseconds", "nanoseconds")]
		},
		"mode": func(n node) {
			p.Mode = change.Mode(r.choice(n, "auto", "drop", "detach", "truncate", "delete", "rebuild"))
		},
		"storage": func(n node) {
			p.Storage = r.pairs(n, "{fillfactor: 100, tablespace: cold}")
			for i, option := range p.Storage {
				if p.Storage[i][0] = strings.ToLower(option[0]); !optionName.MatchString(p.Storage[i][0]) {
					r.invalid(n, option[0], "write the names of storage parameters, or tablespace")
				}
			}
		},
		"children": func(n node) { r.list(n, func(n node) { p.Children = append(p.Children, r.child(n)) }) },
	}
}

func (r *reader) child(entry node) (c Child) {
	at := len(r.children)
	if at == maxChildren { // an alias can make the tree endless
		r.fail(entry, fmt.Sprint("there are more than ", maxChildren, " children"), "name each once; a table may be its own child")
		return c
	}
	t := Table{Implied: true, written: entry.Node}
	if r.children = append(r.children, t); entry.scalar() {
		t.Name = r.text(entry)
	} else {
		keys := r.tableKeys(&t)
		maps.Copy(keys, r.removalKeys(&c.Removal))
		keys["join"] = func(n node) { c.Join = r.pairs(n, "{order_id: id}, the child's column and then the parent's") }
		r.mapping(entry, keys, "name")
		r.checkTable(entry, &t)
	}
	if _, pattern := t.Pattern(); pattern {
		r.fail(entry, "a child cannot be a pattern", "name each child")
	}
	c.Name, r.children[at] = t.Name, t
	return c
}

// pairs reads a block whose keys are the user's own.
func (r *reader) pairs(n node, example string) (pairs [][2]string) {
	if n.Kind != yaml.MappingNode || len(n.Content) == 0 {
		r.fail(n, n.key+" must be a block of `key: value` pairs", "write it as "+example)
		return nil
	}
	for pair := range slices.Chunk(n.Content, 2) {
		pairs = append(pairs, [2]string{r.text(newNode(pair[0], n.key)), r.text(newNode(pair[1], n.key))})
	}
	return pairs
}
