package config

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// Draft is what the policy editor can set of a table's retention.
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

// Draft is the entry's retention as it stands. Canonical gives each name one spelling.
func (t *Table) Draft(canonical func(string) string) Draft {
	d := Draft{Table: canonical(t.Name)}
	if p := t.Retention; p != nil {
		if d.Keep, d.By, d.Where, d.Mode, d.Children = p.Keep, p.By, p.Where, string(p.Mode), drafts(p.Children, canonical); p.Schedule != nil {
			d.Schedule = p.Schedule.Text
		}
	}
	return d
}

func drafts(children []Child, canonical func(string) string) (all []DraftChild) {
	for _, c := range children {
		one := DraftChild{Name: canonical(c.Name), Join: map[string]string{}, Children: drafts(c.Children, canonical)}
		for _, pair := range c.Join {
			one.Join[pair[0]] = pair[1]
		}
		all = append(all, one)
	}
	return all
}

func text(value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
}

// member returns a block's value for a key, or nil.
func member(block *yaml.Node, key string) *yaml.Node {
	for i := 0; block != nil && block.Kind == yaml.MappingNode && i < len(block.Content); i += 2 {
		if block.Content[i].Value == key {
			return newNode(block.Content[i+1], key).Node
		}
	}
	return nil
}

// edited is a block, or nil, with some of its keys set. One whose value is empty is left out.
func edited(block *yaml.Node, keys []string, values ...*yaml.Node) *yaml.Node {
	result := &yaml.Node{Kind: yaml.MappingNode}
	for i, key := range keys {
		if values[i].Value != "" || len(values[i].Content) > 0 {
			result.Content = append(result.Content, text(key), values[i])
		}
	}
	for i := 0; block != nil && block.Kind == yaml.MappingNode && i < len(block.Content); i += 2 {
		if key := block.Content[i].Value; !slices.Contains(keys, key) {
			result.Content = append(result.Content, text(key), member(block, key))
		}
	}
	return result
}

func childNodes(old *yaml.Node, children []DraftChild, canonical func(string) string) *yaml.Node {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, c := range children {
		var entry *yaml.Node
		for i := 0; old != nil && i < len(old.Content); i++ {
			if name := member(old.Content[i], "name"); name != nil && canonical(name.Value) == c.Name {
				entry = old.Content[i]
			}
		}
		join := &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}
		for _, column := range slices.Sorted(maps.Keys(c.Join)) {
			join.Content = append(join.Content, text(column), text(c.Join[column]))
		}
		list.Content = append(list.Content, edited(entry, []string{"name", "join", "children"}, text(c.Name), join, childNodes(member(entry, "children"), c.Children, canonical)))
	}
	return list
}

// With returns a table's entry with a draft applied, as YAML, and the config that would have it. The entry keeps the keys that a draft lacks.
func (c *Config) With(d Draft, canonical func(string) string) (string, *Config, error) {
	if encoded, _ := json.Marshal(d); variable.Match(encoded) { // it has only text
		return "", nil, problem.Usage("the editor does not expand ${VARIABLES}", "write the value")
	}
	same := func(t Table) bool { return !t.Implied && canonical(t.Name) == canonical(d.Table) }
	var old *yaml.Node
	if i := slices.IndexFunc(c.Tables, same); i >= 0 {
		old = c.Tables[i].written
	}
	policy := member(old, "retention")
	policy = edited(policy, []string{"keep", "by", "where", "mode", "schedule", "children"},
		text(d.Keep), text(d.By), text(d.Where), text(d.Mode), text(d.Schedule), childNodes(member(policy, "children"), d.Children, canonical))
	entry := &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{edited(old, []string{"name", "retention"}, text(d.Table), policy)}}
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := cmp.Or(encoder.Encode(edited(nil, []string{"tables"}, entry)), encoder.Close()); err != nil {
		return "", nil, err
	}
	parsed, err := Parse("line", []byte(out.String()+"source: any"))
	if err != nil {
		return out.String(), nil, err
	}
	with := *c
	with.Tables = slices.Concat(parsed.Tables[:1], slices.DeleteFunc(slices.Clone(c.Tables), same), parsed.Tables[1:])
	return out.String(), &with, nil
}
