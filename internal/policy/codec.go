package policy

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/airlock/airlock/internal/text"
)

type schema = map[string]any

// A codec reads, writes and describes one kind of value. The reader, the
// canonical form and the JSON Schema all come from one tree of codecs.
type codec[T any] struct {
	read func(value, *T) *Error
	// write returns nil for a value that is left out.
	write  func(T) any
	schema schema
}

// omitting makes a codec write each value as it is, but leave one out of the canonical form.
func omitting[T comparable](omitted T, c codec[T]) codec[T] {
	c.write = func(from T) any {
		if from == omitted {
			return nil
		}
		return from
	}
	return c
}

// optional is a value that the canonical form has only if the file does.
func optional[T any](c codec[T]) codec[*T] {
	return codec[*T]{
		schema: c.schema,
		read: func(v value, into **T) *Error {
			*into = new(T)
			return c.read(v, *into)
		},
		write: func(from *T) any {
			if from == nil {
				return nil
			}
			return c.write(*from)
		},
	}
}

// value is a node of the file and the keys that lead to it.
type value struct {
	*yaml.Node
	path string
}

func at(n *yaml.Node, path string) value {
	for n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	return value{n, path}
}

func (v value) fault(format string, args ...any) *Error {
	if v.path == "" {
		return faultAt(v.Line, format, args...)
	}
	return faultAt(v.Line, "%s: %s", v.path, fmt.Sprintf(format, args...))
}

func (v value) is(tag string) bool { return v.Kind == yaml.ScalarNode && v.ShortTag() == tag }

// blank reports a key with nothing after it. YAML also reads a bare ~ so, but
// in a policy that was meant as the home directory and must not vanish.
func (v value) blank() bool { return v.is("!!null") && v.Value != "~" }

func (v value) want(what string) *Error {
	found := quote(v.Value)
	switch {
	case v.Kind == yaml.MappingNode:
		found = "an object"
	case v.Kind == yaml.SequenceNode:
		found = "a list"
	case v.blank():
		found = "nothing"
	case v.is("!!null"):
		found = `a bare ~, which YAML reads as nothing (write "~" with quotes)`
	}
	return v.fault("want %s, found %s", what, found)
}

func quote(s string) string { return strconv.Quote(text.Clip(s, 80)) }

// fold lets keys and fixed words differ in case and separator.
func fold(word string) string { return strings.ReplaceAll(strings.ToLower(word), "-", "_") }

// A field is one key of an object that is read into a T.
type field[T any] struct {
	codec[T]
	name     string
	required bool
}

func key[T, F any](name string, of func(*T) *F, c codec[F], doc string) field[T] {
	described := maps.Clone(c.schema)
	described["description"] = doc
	return field[T]{name: name, codec: codec[T]{
		read:   func(v value, into *T) *Error { return c.read(v, of(into)) },
		write:  func(from T) any { return c.write(*of(&from)) },
		schema: described,
	}}
}

func required[T any](f field[T]) field[T] {
	f.required = true
	return f
}

// object reads the fields. Then finish, if there is one, sees which were given.
func object[T any](finish func(v value, into *T, given map[string]value) *Error, fields ...field[T]) codec[T] {
	var names, needed []string
	properties := schema{}
	for _, f := range fields {
		names = append(names, f.name)
		properties[f.name] = f.schema
		if f.required {
			needed = append(needed, f.name)
		}
	}
	c := codec[T]{schema: schema{"type": []string{"object", "null"}, "properties": properties, "additionalProperties": false}}
	if needed != nil {
		c.schema["type"], c.schema["required"] = "object", needed
	}
	c.write = func(from T) any {
		out := make(map[string]any, len(fields))
		for _, f := range fields {
			if written := f.write(from); written != nil {
				out[f.name] = written
			}
		}
		return out
	}
	c.read = func(v value, into *T) *Error {
		if v.blank() && needed == nil {
			return nil
		}
		given, fault := members(v, names)
		if fault != nil {
			return fault
		}
		for _, f := range fields {
			if member, ok := given[f.name]; ok {
				if fault := f.read(member, into); fault != nil {
					return fault
				}
			} else if f.required {
				return v.fault("the key %q is missing", f.name)
			}
		}
		if finish == nil {
			return nil
		}
		return finish(v, into, given)
	}
	return c
}

// members returns an object's values by name, with YAML's merge key applied.
func members(v value, names []string) (map[string]value, *Error) {
	if v.Kind != yaml.MappingNode {
		return nil, v.want("an object with keys among " + strings.Join(names, ", "))
	}
	given := make(map[string]value, len(v.Content)/2)
	var merged []*yaml.Node
	for i := 0; i+1 < len(v.Content); i += 2 {
		k, member := at(v.Content[i], v.path), v.Content[i+1]
		name := fold(k.Value)
		switch _, twice := given[name]; {
		case k.is("!!merge") && member.Kind == yaml.SequenceNode:
			merged = append(merged, member.Content...)
		case k.is("!!merge"):
			merged = append(merged, member)
		case k.Kind != yaml.ScalarNode:
			return nil, k.want("a key")
		case !slices.Contains(names, name):
			return nil, k.fault("unknown key %s; %s", quote(k.Value), suggestKey(name, names))
		case twice:
			return nil, k.fault("the key %q is given twice; join the two", name)
		default:
			given[name] = at(member, strings.TrimPrefix(v.path+"."+name, "."))
		}
	}
	for _, n := range merged {
		inherited, fault := members(at(n, v.path), names)
		if fault != nil {
			return nil, fault
		}
		maps.Copy(inherited, given)
		given = inherited
	}
	return given, nil
}

func list[T any](item codec[T]) codec[[]T] {
	return codec[[]T]{
		schema: schema{"type": []string{"array", "null"}, "items": item.schema},
		read: func(v value, into *[]T) *Error {
			if v.blank() {
				return nil
			}
			if v.Kind != yaml.SequenceNode {
				return v.want("a list in [brackets]")
			}
			for i, n := range v.Content {
				var read T
				if fault := item.read(at(n, v.path+"["+strconv.Itoa(i)+"]"), &read); fault != nil {
					return fault
				}
				*into = append(*into, read)
			}
			return nil
		},
		write: func(from []T) any {
			if len(from) == 0 {
				return nil
			}
			out := make([]any, len(from))
			for i := range from {
				out[i] = item.write(from[i])
			}
			return out
		},
	}
}

// homes maps each key to where it belongs, for the message about a misplaced key.
var homes = map[string]string{}

func init() { findHomes(policyCodec.schema, "") }

func findHomes(s schema, path string) {
	properties, _ := s["properties"].(schema)
	if choices, ok := s["anyOf"].([]schema); ok {
		findHomes(choices[len(choices)-1], path)
	}
	for name, property := range properties {
		homes[name] = path + name
		findHomes(property.(schema), path+name+".")
	}
}

func suggestKey(name string, names []string) string {
	if home, ok := homes[name]; ok {
		return fmt.Sprintf("did you mean %q? Here the keys are %s", home, strings.Join(names, ", "))
	}
	return fmt.Sprintf("did you mean %q? The keys are %s", nearest(name, names), strings.Join(names, ", "))
}

// nearest returns the name that takes the fewest edits to reach from word.
func nearest(word string, names []string) string {
	word = text.Clip(word, 64)
	cost := func(name string) int {
		if len(word) >= 3 && (strings.HasPrefix(name, word) || strings.Contains(word, name)) {
			return 1
		}
		return distance(word, name)
	}
	return slices.MinFunc(names, func(a, b string) int { return cost(a) - cost(b) })
}

func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
