package config

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// This file has what the policy editor does with YAML nodes. A nil node stands for a key that is not there.

func scalar(value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value, Style: styleFor(value, 0)}
}

// styleFor keeps the lines of a value as they are. In SQL a line's end is also that of a comment.
func styleFor(value string, written yaml.Style) yaml.Style {
	switch {
	case !strings.Contains(value, "\n"):
		return written &^ yaml.FoldedStyle
	case strings.TrimLeft(value, " \t\n") != value:
		return yaml.DoubleQuotedStyle
	}
	return yaml.LiteralStyle
}

func resolved(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// standalone returns a copy that has no anchors, and the values of its aliases.
func standalone(n *yaml.Node) *yaml.Node {
	clone := *resolved(n)
	clone.Anchor, clone.Content = "", nil
	if clone.Kind == yaml.ScalarNode {
		clone.Style = styleFor(clone.Value, clone.Style)
	}
	for _, inner := range resolved(n).Content {
		clone.Content = append(clone.Content, standalone(inner))
	}
	return &clone
}

// within reports whether a node, or any below it, matches. It does not follow aliases.
func within(n *yaml.Node, match func(*yaml.Node) bool) bool {
	return match(n) || slices.ContainsFunc(n.Content, func(inner *yaml.Node) bool { return within(inner, match) })
}

// refersTo reports whether n has an alias of anything in other, or is itself what such an alias stood for.
func refersTo(n, other *yaml.Node) bool {
	return within(n, func(part *yaml.Node) bool {
		value := resolved(part)
		return value.Anchor != "" && within(other, func(anchored *yaml.Node) bool { return anchored == value })
	})
}

func keyIndex(block *yaml.Node, key string) int {
	for i := 0; block != nil && block.Kind == yaml.MappingNode && i < len(block.Content); i += 2 {
		if block.Content[i].Value == key {
			return i
		}
	}
	return -1
}

// member returns a block's value for a key, or nil.
func member(block *yaml.Node, key string) *yaml.Node {
	block = resolved(block)
	if i := keyIndex(block, key); i >= 0 {
		return resolved(block.Content[i+1])
	}
	return nil
}

// memberText is a member as it is written, with any ${VAR} in it.
func memberText(block *yaml.Node, key string) string {
	if value := member(block, key); value != nil {
		return strings.TrimSpace(value.Value)
	}
	return ""
}

// items returns a list's entries.
func items(list *yaml.Node) []*yaml.Node {
	if list == nil {
		return nil
	}
	return list.Content
}

// setMember gives a key a value, in its old place if it has one. An empty value removes the key.
func setMember(block *yaml.Node, key string, value *yaml.Node) {
	i, empty := keyIndex(block, key), value.Value == "" && len(value.Content) == 0
	switch {
	case i >= 0 && empty:
		block.Content = slices.Delete(block.Content, i, i+2)
	case i >= 0:
		value.LineComment = block.Content[i+1].LineComment
		block.Content[i+1] = value
	case !empty:
		block.Content = append(block.Content, scalar(key), value)
	}
}

// nameOf returns the name of a table or a child, which can be written alone or as a block.
func nameOf(entry *yaml.Node) *yaml.Node {
	if name := member(entry, "name"); name != nil {
		return name
	}
	return resolved(entry)
}

// asBlock returns a table or a child in the form that can have more keys.
func asBlock(entry *yaml.Node) *yaml.Node {
	if entry.Kind == yaml.MappingNode {
		return entry
	}
	return &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{scalar("name"), entry}}
}
