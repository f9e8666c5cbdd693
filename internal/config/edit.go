package config

import (
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Edit is a change to a config's `tables`. It works on the entries as they are written, and leaves the config itself alone.
type Edit struct {
	config    *Config
	canonical Canonical
	// entries has all of them, in order. changed has those that the user must put into the file, the edited one first.
	entries, changed []*yaml.Node
}

// Edit begins one.
func (c *Config) Edit(canonical Canonical) *Edit {
	e := &Edit{config: c, canonical: canonical}
	for _, t := range c.Tables {
		if !t.Implied {
			e.entries = append(e.entries, t.written)
		}
	}
	return e
}

// Apply sets a table's retention. Current is the entry that gives the table its settings now, or nil.
func (e *Edit) Apply(d Draft, current *Table) error {
	if err := refuseNewVariables(d.Table, ""); err != nil {
		return err
	}
	entry := e.Pin(d.Table, current)
	policy := member(entry, "retention")
	if policy == nil {
		policy = &yaml.Node{Kind: yaml.MappingNode}
	}
	if err := d.applyTo(policy, e.canonical); err != nil {
		return err
	}
	setMember(entry, "retention", policy)
	return nil
}

// Pin gives a table an entry of its own, with the settings that it has from current, which may be nil. It returns that entry.
func (e *Edit) Pin(name string, current *Table) *yaml.Node {
	own := slices.IndexFunc(e.entries, func(entry *yaml.Node) bool { return e.canonical.ofEntry(entry) == e.canonical(name) })
	if own >= 0 {
		return e.rewrite(own)
	}
	entry := asBlock(scalar(name))
	if current != nil {
		current.copySettings(entry)
	}
	e.entries, e.changed = append(e.entries, entry), append(e.changed, entry)
	return entry
}

// rewrite replaces an entry with one that has no anchors, so that changing it changes no other. Those that used its anchors follow.
func (e *Edit) rewrite(i int) *yaml.Node {
	old := e.entries[i]
	if slices.Contains(e.changed, old) {
		return old
	}
	entry := asBlock(standalone(old))
	e.entries[i], e.changed = entry, append(e.changed, entry)
	for j := range e.entries {
		if refersTo(e.entries[j], old) {
			e.rewrite(j)
		}
	}
	return entry
}

// Result returns the changed entries as YAML, and the config that would have them.
func (e *Edit) Result() (string, *Config, error) {
	changed, err := encodeTables(e.changed)
	if err != nil {
		return "", nil, err
	}
	all, err := encodeTables(e.entries)
	if err != nil {
		return "", nil, err
	}
	parsed, err := Parse("line", []byte("source: any\n"+all))
	if err != nil {
		return changed, nil, err
	}
	edited := *e.config
	edited.Tables = parsed.Tables
	return changed, &edited, nil
}

func encodeTables(entries []*yaml.Node) (string, error) {
	list := standalone(&yaml.Node{Kind: yaml.SequenceNode, Content: entries})
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(&yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{scalar("tables"), list}}); err != nil {
		return "", err
	}
	err := encoder.Close()
	return out.String(), err
}

// copySettings adds to an entry what a pattern's or a child's entry says about archiving a table.
func (t *Table) copySettings(entry *yaml.Node) {
	_, pattern := t.Pattern()
	known := (&reader{}).tableKeys(&Table{})
	for pair := range slices.Chunk(t.written.Content, 2) {
		key := pair[0].Value
		if known[key] != nil && key != "name" && (key != "indexes" || !pattern) { // a pattern's indexes have no effect
			setMember(entry, key, standalone(pair[1]))
		}
	}
	if t.top == nil {
		return
	}
	if readers := member(t.top, "readers"); readers != nil && member(entry, "readers") == nil {
		setMember(entry, "readers", standalone(readers))
	}
	own := member(entry, "archive_keep")
	inherits := own == nil || (&reader{}).age(node{Node: own}) != t.ArchiveKeep
	if keep := member(t.top, "archive_keep"); keep != nil && inherits {
		setMember(entry, "archive_keep", standalone(keep))
	}
}

// ArchivesLike reports whether two entries have a table archived in the same way, whatever their retention.
func (t *Table) ArchivesLike(other *Table) bool {
	return reflect.DeepEqual(t.archiving(), other.archiving())
}

func (t *Table) archiving() Table {
	settings := *t
	if _, pattern := t.Pattern(); pattern {
		settings.Indexes = nil
	}
	settings.Name, settings.Exclude, settings.Retention, settings.Implied = "", nil, nil, false
	settings.written, settings.top = nil, nil
	return settings
}
