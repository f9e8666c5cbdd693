// Package config reads pgsilt.yaml.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // zone names are valid whatever the machine has installed

	"go.yaml.in/yaml/v3"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// DefaultFile is the config that is read unless another is named.
const DefaultFile = "pgsilt.yaml"

const maxSize = 4 << 20

// Config is a checked configuration, with its defaults filled in.
type Config struct {
	// Path is the file that it was read from.
	Path    string
	Source  string
	Archive string // empty: the embedded ClickHouse
	// RemovalSource, if set, is the same database as a role that owns the tables.
	RemovalSource string
	Cluster       string
	Storage       Storage
	Listen        *Listen
	JSONLogs      bool
	Name          string
	DataDir       string
	Timezone      string
	LockBudget    time.Duration
	Copy          Copy
	Tables        []Table
	Relay         *Relay // nil: the archive reads the slot itself
	Publish       *Publish
	Backup        *Backup
	// Prune says when `history` and `archive_keep` are applied.
	Prune *Schedule
	// OnConflict is for the tables that have none of their own.
	OnConflict Resolution
	// MaxWALHeld is the size in bytes past which the slot is given up, or zero.
	MaxWALHeld uint64
	// AdoptSource lets another database take the place of the one that was mirrored. Only the command line sets it.
	AdoptSource bool
	// IsRun is set by `run`, and by `check` to foretell it. No other command follows the source to a new address, or resumes a suspended pipeline.
	IsRun bool
}

// Follows reports whether the pipeline reads another's relay, and has no slot of its own.
func (c *Config) Follows() bool { return c.Relay != nil && c.Relay.Follow != "" }

// Log is the name of the slot and the publication that the archive's changes come through.
func (c *Config) Log() string {
	if c.Follows() {
		return c.Relay.Follow
	}
	return c.Name
}

// Copy says how hard the source may be read.
type Copy struct {
	Workers int
	MaxRate Rate
}

// Rate is a limit per second on bytes or on rows. The zero value is no limit.
type Rate struct {
	PerSecond float64
	Rows      bool
}

// Table is one entry of `tables`.
type Table struct {
	Name           string // by SQL's rules; or schema.* for every table in a schema
	Exclude        []string
	PartitionNames *Mask
	Columns        []string
	ExcludeColumns []string
	KeepDeleted    bool
	AppendOnly     bool
	FullIdentity   bool
	Retention      *Retention
	// History is how long superseded versions are kept, and ArchiveKeep how long retired rows are. Zero is for ever.
	History, ArchiveKeep Age
	Readers, Indexes     []string
	OnConflict           Resolution
	// Unarchived means that retention cleans it and nothing archives it.
	Unarchived bool
	// Implied marks the entry of a child. One that names the table at the top wins over it.
	Implied bool

	// written is the entry as the file has it. For a child, top is the entry of `tables` that it stands in.
	written, top *yaml.Node
}

// Pattern returns the schema of an entry such as sales.*.
func (t *Table) Pattern() (schema string, ok bool) { return strings.CutSuffix(t.Name, ".*") }

// Default is the configuration before the file is read.
func Default() *Config {
	return &Config{Name: "pgsilt", DataDir: "pgsilt-data", Timezone: "UTC", LockBudget: 200 * time.Millisecond, Copy: Copy{Workers: 2},
		Prune: daily(), OnConflict: SourceWins}
}

// Load reads and checks a file.
func Load(path string) (*Config, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, problem.Usage("there is no "+path, "write one with `pgsilt init --source URL`, or name it with --config")
	}
	var content []byte
	if err == nil {
		defer file.Close()
		content, err = io.ReadAll(io.LimitReader(file, maxSize+1))
	}
	if err != nil {
		return nil, problem.Usage(err.Error(), "name a readable file with --config")
	}
	if len(content) > maxSize {
		return nil, problem.Usage(path+" is larger than 4 MB", "list whole schemas as schema.*")
	}
	c, err := Parse(path, content)
	if err != nil {
		return nil, err
	}
	c.Path = path
	return c, nil
}

var pipelineName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,39}$`)

// Parse checks the content of a file, and reports every fault with its line.
func Parse(path string, content []byte) (*Config, error) {
	r, c := &reader{path: path}, Default()
	root, err := r.document(content)
	if err != nil {
		return nil, err
	}
	var relay, cluster node
	r.mapping(root, fields{
		"source":         func(n node) { c.Source = r.address(n) },
		"archive":        func(n node) { c.Archive = r.address(n) },
		"name":           func(n node) { c.Name = r.pipeline(n) },
		"relay":          func(n node) { relay, c.Relay = n, r.relay(n) },
		"publish":        func(n node) { c.Publish = r.publish(n) },
		"backup":         func(n node) { c.Backup = r.backup(n) },
		"prune_schedule": func(n node) { c.Prune = r.schedule(n) },
		"on_conflict":    func(n node) { c.OnConflict = r.resolution(n) },
		"removal_source": func(n node) { c.RemovalSource = r.address(n) },
		"cluster":        func(n node) { cluster, c.Cluster = n, r.token(n) },
		"storage_policy": func(n node) { c.Storage = r.storage(n) },
		"listen":         func(n node) { c.Listen = r.listen(n) },
		"log_format":     func(n node) { c.JSONLogs = r.choice(n, "text", "json") == "json" },
		"max_wal_held":   func(n node) { c.MaxWALHeld = r.size(n, 32<<20) },
		"data_dir":       func(n node) { c.DataDir = r.text(n) },
		"timezone":       func(n node) { c.Timezone = r.timezone(n) },
		"lock_budget":    func(n node) { c.LockBudget = r.duration(n, 20*time.Millisecond, time.Hour) },
		"copy": func(n node) {
			r.mapping(n, fields{
				"workers":  func(n node) { c.Copy.Workers = r.integer(n, 1, 64) },
				"max_rate": func(n node) { c.Copy.MaxRate = r.rate(n) },
			})
		},
		"tables": func(n node) { r.list(n, func(n node) { c.Tables = append(c.Tables, r.table(n)) }) },
	}, "source", "tables")
	if c.DataDir = r.beside(c.DataDir); c.Relay != nil {
		r.checkRelay(relay, c)
	}
	if c.Cluster != "" && c.Archive == "" {
		r.fail(cluster, "cluster needs a ClickHouse server", "set archive to one of its replicas, or remove cluster")
	}
	if c.Publish != nil {
		c.Publish.Stream = cmp.Or(c.Publish.Stream, c.Name+"_events")
	}
	if len(r.problems) > 0 {
		return nil, errors.Join(r.problems...)
	}
	// Where one policy archives a child and another does not, it is archived.
	slices.SortStableFunc(r.children, func(a, b Table) int { return strings.Compare(fmt.Sprint(a.Unarchived), fmt.Sprint(b.Unarchived)) })
	c.Tables = append(c.Tables, r.children...)
	return c, nil
}

func (r *reader) pipeline(n node) string {
	name := strings.ToLower(r.text(n))
	if !pipelineName.MatchString(name) {
		r.fail(n, n.key+" cannot be the name of a replication slot", "use at most 40 letters, digits and underscores")
	}
	return name
}

func (r *reader) table(entry node) (t Table) {
	if entry.scalar() {
		return Table{Name: r.text(entry), written: entry.Node}
	}
	t.written = entry.Node
	keys := r.tableKeys(&t)
	keys["exclude"] = func(n node) { t.Exclude = r.texts(n) }
	keys["retention"] = func(n node) { t.Retention = r.retention(n) }
	first := len(r.children)
	r.mapping(entry, keys, "name")
	r.checkTable(entry, &t)
	for i := first; i < len(r.children); i++ { // a child's rows live as long as their parent's, and are as private
		child := &r.children[i]
		child.top, child.ArchiveKeep = entry.Node, cmp.Or(child.ArchiveKeep, t.ArchiveKeep)
		if child.Readers == nil {
			child.Readers = t.Readers
		}
	}
	switch _, pattern := t.Pattern(); {
	case !pattern && t.Exclude != nil:
		r.fail(entry, "exclude leaves tables out of a pattern such as public.*", "to leave out columns, write exclude_columns")
	case pattern && (t.Narrowed() || t.Retention != nil || t.PartitionNames != nil):
		r.fail(entry, t.Name+" is a pattern, so it cannot have columns, exclude_columns, partition_names or retention",
			"list each table that needs one by its own name, beside the pattern")
	case t.Unarchived && t.Retention == nil:
		r.fail(entry, t.Name+" has `archive: false` and no retention, so there is nothing to do for it", "remove it, or give it a retention block")
	case t.Unarchived && t.Retention.ExportTo != "":
		r.fail(entry, "export_to reads the archive, and "+t.Name+" has none", "remove export_to or `archive: false`")
	case t.Unarchived && t.Retention.Delay > 0:
		r.fail(entry, "delay needs the archive, to know when "+t.Name+" was last written", "remove delay or `archive: false`")
	case t.Narrowed() && t.Retention != nil && !t.Retention.DiscardExcluded:
		r.fail(entry, fmt.Sprintf("retention on %s would destroy the columns that are left out of the archive", t.Name),
			"archive every column, or accept that with `discard_excluded: true` under retention")
	}
	return t
}

// Limited reports whether anything of it is to leave the archive with age.
func (t *Table) Limited() bool { return t.History != Age{} || t.ArchiveKeep != Age{} }

// Narrowed reports whether some of its columns are left out of the archive.
func (t *Table) Narrowed() bool { return t.Columns != nil || t.ExcludeColumns != nil }

// tableKeys are the keys that a table and a child both have.
func (r *reader) tableKeys(t *Table) fields {
	return fields{
		"name": func(n node) { t.Name = r.text(n) },
		"partition_names": func(n node) {
			var err error
			if t.PartitionNames, err = ParseMask(r.text(n)); err != nil {
				r.fail(n, "partition_names: "+err.Error(), "write a mask such as calls_YYYYMM, calls_YYYY_MM_DD_HH or calls_IYYYwIW")
			}
		},
		"columns":          func(n node) { t.Columns = r.texts(n) },
		"exclude_columns":  func(n node) { t.ExcludeColumns = r.texts(n) },
		"on_delete":        func(n node) { t.KeepDeleted = r.choice(n, "remove", "keep") == "keep" },
		"append_only":      func(n node) { t.AppendOnly = r.boolean(n) },
		"replica_identity": func(n node) { t.FullIdentity = r.choice(n, "full") == "full" },
		"history":          func(n node) { t.History = r.age(n) },
		"archive_keep":     func(n node) { t.ArchiveKeep = r.age(n) },
		"readers":          func(n node) { t.Readers = r.roles(n) },
		"indexes":          func(n node) { t.Indexes = r.texts(n) },
		"on_conflict":      func(n node) { t.OnConflict = r.resolution(n) },
		"archive":          func(n node) { t.Unarchived = !r.boolean(n) },
	}
}

func (r *reader) checkTable(entry node, t *Table) {
	if t.Columns != nil && t.ExcludeColumns != nil {
		r.fail(entry, t.Name+" has both columns and exclude_columns", "keep one of them")
	}
}

var roleName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]{0,99}$`)

func (r *reader) roles(n node) []string {
	roles := r.texts(n)
	for _, role := range roles {
		if slices.Contains([]string{"default", "pgsilt", "reader"}, role) {
			r.invalid(n, role, "that is a user's name; name a role, such as finance")
		} else if !roleName.MatchString(role) {
			r.invalid(n, role, "name each role with letters, digits, hyphens and underscores; several as [a, b]")
		}
	}
	return roles
}

// Roles lists those that any table names in readers.
func (c *Config) Roles() (roles []string) {
	for _, t := range c.Tables {
		roles = append(roles, t.Readers...)
	}
	return roles
}
