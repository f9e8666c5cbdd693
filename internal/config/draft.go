package config

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// Draft is what the policy editor can set of a table's retention. Its values are as the file has them, so a ${VAR} is not expanded.
type Draft struct {
	Table    string       `json:"table" maxLength:"300"`
	Keep     string       `json:"keep,omitempty" maxLength:"100"`
	By       string       `json:"by,omitempty" maxLength:"4000"`
	Where    string       `json:"where,omitempty" maxLength:"4000"`
	Mode     string       `json:"mode,omitempty" maxLength:"100"`
	Schedule string       `json:"schedule,omitempty" maxLength:"100"`
	Children []DraftChild `json:"children,omitempty" maxItems:"1000"`
}

// DraftChild is a child, with its own.
type DraftChild struct {
	Name string `json:"name" maxLength:"300"`
	// Join pairs its columns with the parent's, where the foreign key does not tell.
	Join     map[string]string `json:"join,omitempty"`
	Children []DraftChild      `json:"children,omitempty" maxItems:"1000"`
}

// Canonical gives each table's name one spelling.
type Canonical func(name string) string

// ofEntry is the name of a table or a child that has been read without a fault.
func (canonical Canonical) ofEntry(entry *yaml.Node) string {
	return canonical((&reader{}).text(node{Node: nameOf(entry)}))
}

// setting is one of a draft's single values, with its key under retention.
type setting struct {
	key   string
	value *string
}

func (d *Draft) settings() []setting {
	return []setting{{"keep", &d.Keep}, {"by", &d.By}, {"where", &d.Where}, {"mode", &d.Mode}, {"schedule", &d.Schedule}}
}

// Draft is the entry's retention as it is written.
func (t *Table) Draft(canonical Canonical) Draft {
	policy := member(t.written, "retention")
	d := Draft{Table: canonical(t.Name), Children: draftChildren(policy, canonical)}
	for _, s := range d.settings() {
		*s.value = memberText(policy, s.key)
	}
	return d
}

func draftChildren(parent *yaml.Node, canonical Canonical) (children []DraftChild) {
	for _, entry := range items(member(parent, "children")) {
		children = append(children, DraftChild{Name: canonical.ofEntry(entry), Join: joinOf(entry), Children: draftChildren(entry, canonical)})
	}
	return children
}

func joinOf(child *yaml.Node) map[string]string {
	join := map[string]string{}
	for pair := range slices.Chunk(items(member(child, "join")), 2) {
		join[resolved(pair[0]).Value] = resolved(pair[1]).Value
	}
	return join
}

// applyTo changes a standalone retention block where it differs from the draft, and nowhere else.
func (d Draft) applyTo(policy *yaml.Node, canonical Canonical) error {
	for _, s := range d.settings() {
		was, now := memberText(policy, s.key), strings.TrimSpace(*s.value)
		if now == was {
			continue
		}
		if err := refuseNewVariables(now, was); err != nil {
			return err
		}
		setMember(policy, s.key, scalar(now))
	}
	return applyChildren(policy, d.Children, canonical)
}

// refuseNewVariables keeps a draft from reading the environment, which an error about its value could quote.
func refuseNewVariables(text, was string) error {
	for _, name := range variable.FindAllString(text, -1) {
		if !strings.Contains(was, name) {
			return problem.Usage("the editor cannot add "+name, "write the value here, and put the variable in its place in the config")
		}
	}
	return nil
}

func applyChildren(parent *yaml.Node, children []DraftChild, canonical Canonical) error {
	list := member(parent, "children")
	if list == nil {
		list = &yaml.Node{Kind: yaml.SequenceNode}
	}
	entries := matchChildren(list.Content, children, canonical)
	for i, child := range children {
		if entries[i] == nil {
			if err := refuseNewVariables(child.Name, ""); err != nil {
				return err
			}
			entries[i] = scalar(child.Name)
		}
		block := asBlock(entries[i])
		if err := applyJoin(block, child.Join); err != nil {
			return err
		}
		if err := applyChildren(block, child.Children, canonical); err != nil {
			return err
		}
		if len(block.Content) > 2 { // it has more than its name
			entries[i] = block
		}
	}
	list.Content = entries
	setMember(parent, "children", list)
	return nil
}

// matchChildren returns, for each of a draft's children, the entry that it has already, or nil.
// A table can be a child twice, by different joins, so entries with the same join are matched first.
func matchChildren(old []*yaml.Node, children []DraftChild, canonical Canonical) []*yaml.Node {
	matched := make([]*yaml.Node, len(children))
	for _, anyJoin := range []bool{false, true} {
		for i, child := range children {
			if matched[i] != nil {
				continue
			}
			j := slices.IndexFunc(old, func(entry *yaml.Node) bool {
				return canonical.ofEntry(entry) == canonical(child.Name) &&
					(anyJoin || maps.Equal(joinOf(entry), child.Join)) && !slices.Contains(matched, entry)
			})
			if j >= 0 {
				matched[i] = old[j]
			}
		}
	}
	return matched
}

func applyJoin(child *yaml.Node, join map[string]string) error {
	if maps.Equal(joinOf(child), join) {
		return nil
	}
	block := &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}
	for _, column := range slices.Sorted(maps.Keys(join)) {
		if err := refuseNewVariables(column+" "+join[column], ""); err != nil {
			return err
		}
		block.Content = append(block.Content, scalar(column), scalar(join[column]))
	}
	setMember(child, "join", block)
	return nil
}
