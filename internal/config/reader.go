package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// reader walks the YAML tree and collects problems. Its messages quote no
// value that could be an address with a password.
type reader struct {
	path     string
	problems []error
	// children collects the tables that retention blocks name.
	children []Table
}

// node is a value with the key that it stands under.
type node struct {
	*yaml.Node
	key string
}

func newNode(n *yaml.Node, key string) node {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	return node{n, key}
}

func (n node) scalar() bool { return n.Kind == yaml.ScalarNode }

type fields map[string]func(node)

const maxProblems = 20

func (r *reader) fail(n node, cause, fix string) {
	if len(r.problems) < maxProblems {
		r.problems = append(r.problems, problem.Usage(fmt.Sprintf("%s:%d: %s", r.path, n.Line, cause), fix))
	}
}

func (r *reader) document(content []byte) (node, error) {
	var root, more yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	switch err := decoder.Decode(&root); {
	case errors.Is(err, io.EOF):
		return node{}, problem.Usage(r.path+" is empty", "it needs source and tables; `pgsilt init --source URL` writes both")
	case err != nil:
		return node{}, problem.Usage(r.path+": "+strings.TrimPrefix(err.Error(), "yaml: "),
			"save it as UTF-8, indent with spaces, and put single quotes around a value that holds \": \" or starts with a quote or *")
	}
	if err := decoder.Decode(&more); !errors.Is(err, io.EOF) && (err != nil || more.Content[0].Tag != "!!null") {
		return node{}, problem.Usage(r.path+" holds more than one YAML document", "remove the --- line between them")
	}
	return newNode(root.Content[0], "the config"), nil
}

func (r *reader) mapping(n node, known fields, required ...string) {
	if n.Kind != yaml.MappingNode {
		r.fail(n, n.key+" must be a block of `key: value` lines", "its keys are "+strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		return
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		key := node{Node: pair[0]}
		read := known[key.Value]
		switch {
		case read == nil:
			guess := nearest(key.Value, slices.Sorted(maps.Keys(known)))
			r.fail(key, "unknown key"+printable(key.Value), "the nearest valid key here is "+guess)
			required = slices.DeleteFunc(required, func(name string) bool { return name == guess })
		case seen[key.Value]:
			r.fail(key, key.Value+" is given twice", "remove one")
		default:
			seen[key.Value] = true
			read(newNode(pair[1], key.Value))
		}
	}
	for _, name := range required {
		if !seen[name] {
			r.fail(n, name+" is missing from "+n.key, "add it")
		}
	}
}

var word = regexp.MustCompile(`^[\pL\pN_ .,/+-]{1,60}$`)

// printable quotes text, after a space, if it cannot be an address.
func printable(text string) string {
	if word.MatchString(text) {
		return fmt.Sprintf(" %q", text)
	}
	return ""
}

func nearest(text string, options []string) string {
	text = strings.ToLower(text[:min(len(text), 60)])
	return slices.MinFunc(options, func(a, b string) int {
		return levenshtein.ComputeDistance(text, a) - levenshtein.ComputeDistance(text, b)
	})
}

func (r *reader) list(n node, each func(node)) {
	if n.Kind != yaml.SequenceNode || len(n.Content) == 0 {
		r.fail(n, n.key+" must be a list with at least one entry", "start each entry on a line of its own with `- `")
		return
	}
	for _, item := range n.Content {
		each(newNode(item, "an entry of "+n.key))
	}
}

func (r *reader) texts(n node) (texts []string) {
	if n.scalar() {
		return []string{r.text(n)}
	}
	r.list(n, func(n node) { texts = append(texts, r.text(n)) })
	return texts
}
