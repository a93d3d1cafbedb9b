package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/airlock/airlock/internal/text"
)

// MaxSize is the most bytes that a policy may have, as a file and with its
// aliases and defaults spelled out. Each job carries its policy with it.
const MaxSize = 128 << 10

const maxDepth = 16

// Error is a fault in a policy file.
type Error struct {
	File string
	// Line counts from 1. It is 0 for a fault of the whole file.
	Line    int
	Message string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: %s", e.File, e.Message)
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}

func faultAt(line int, format string, args ...any) *Error {
	return &Error{Line: line, Message: text.Line(fmt.Sprintf(format, args...))}
}

// Parse reads a policy in JSON or YAML and fills in the defaults. It does not
// look at the host: filename is for messages. Any error is an *Error.
func Parse(filename string, data []byte) (*Policy, error) {
	p, fault := parse(filename, data)
	if fault != nil {
		fault.File = filename
		return nil, fault
	}
	return p, nil
}

func parse(filename string, data []byte) (*Policy, *Error) {
	root, fault := parseTree(filename, data)
	if fault != nil {
		return nil, fault
	}
	budget := 2 * MaxSize
	if fault := checkExpansion(root, 0, &budget); fault != nil {
		return nil, fault
	}
	// A newer format may have keys that this one lacks, so its version is the first thing to report.
	for i := 0; root.Kind == yaml.MappingNode && i+1 < len(root.Content); i += 2 {
		if fold(root.Content[i].Value) == "version" {
			if fault := versionCodec.read(at(root.Content[i+1], "version"), new(int)); fault != nil {
				return nil, fault
			}
		}
	}
	p := defaults()
	if fault := policyCodec.read(at(root, ""), &p); fault != nil {
		return nil, fault
	}
	// No byte of the file grows eightfold, so only a large policy can outgrow the limit.
	if used := 2*MaxSize - budget; used > MaxSize/16 && len(p.Canonical()) > MaxSize {
		return nil, tooLarge()
	}
	p.protected = compileGlobs(p.Sandbox.Filesystem.Protected)
	p.disposable = compileGlobs(p.Sandbox.Filesystem.Disposable)
	return &p, nil
}

func tooLarge() *Error {
	return faultAt(0, "the policy is larger than %d KiB, counting what its aliases and defaults stand for; use wildcards or parent directories to shorten its lists", MaxSize>>10)
}

func tooDeep(line int) *Error {
	return faultAt(line, "nested more than %d levels deep, which no policy needs; check the brackets and aliases", maxDepth)
}

// checkExpansion walks the tree as the reader will, through aliases, so that
// neither a cycle nor an alias bomb gets to the reader.
func checkExpansion(n *yaml.Node, depth int, budget *int) *Error {
	if depth > maxDepth {
		return tooDeep(n.Line)
	}
	*budget -= len(n.Value) + 2
	if *budget < 0 {
		return tooLarge()
	}
	if n.Kind == yaml.AliasNode {
		return checkExpansion(n.Alias, depth+1, budget)
	}
	for _, child := range n.Content {
		if fault := checkExpansion(child, depth+1, budget); fault != nil {
			return fault
		}
	}
	return nil
}

func parseTree(filename string, data []byte) (*yaml.Node, *Error) {
	if len(data) > MaxSize {
		return nil, tooLarge()
	}
	data, err := text.Decode(data)
	if bad, ok := errors.AsType[*text.NotTextError](err); ok {
		return nil, faultAt(bad.Line, "%s", bad.Problem)
	}
	// YAML readers reject some valid JSON, such as surrogate pairs, so JSON gets its own.
	if json.Valid(data) {
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		return (&jsonTree{decoder: decoder, data: data, line: 1}).value(0)
	}
	if strings.EqualFold(filepath.Ext(filename), ".json") && bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		var syntax *json.SyntaxError
		if err := json.Unmarshal(data, new(json.RawMessage)); errors.As(err, &syntax) {
			line := 1 + bytes.Count(data[:max(0, min(int(syntax.Offset), len(data))-1)], []byte("\n"))
			return nil, faultAt(line, "not valid JSON: %v (JSON has no comments or trailing commas; YAML has both)", syntax)
		}
	}
	return yamlTree(data)
}

var yamlLine = regexp.MustCompile(`^yaml: line (\d+): `)

func yamlTree(data []byte) (*yaml.Node, *Error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, yamlFault(err.Error())
		}
		if len(document.Content) == 0 || document.Content[0].ShortTag() == "!!null" {
			continue
		}
		if root != nil {
			return nil, faultAt(document.Line, "a second YAML document starts here; keep each agent's policy in a file of its own")
		}
		root = document.Content[0]
	}
	if root == nil {
		return nil, faultAt(0, `the file is empty; the least policy is "agent: NAME"`)
	}
	return root, nil
}

func yamlFault(message string) *Error {
	line := 0
	if match := yamlLine.FindStringSubmatch(message); match != nil {
		line, _ = strconv.Atoi(match[1])
		message = message[len(match[0]):]
	}
	message = text.Clip(strings.TrimPrefix(message, "yaml: "), 200)
	switch {
	case strings.Contains(message, "alphabetic or numeric"), strings.Contains(message, "unknown anchor"):
		message += "; put quotes around a value that starts with *"
	case strings.Contains(message, "cannot start any token"), strings.Contains(message, "tab character"):
		message += "; indent with spaces, not tabs, and put quotes around a value that starts with @"
	}
	return faultAt(line, "not valid YAML: %s", message)
}

// jsonTree turns valid JSON into YAML's nodes, which carry line numbers.
type jsonTree struct {
	decoder       *json.Decoder
	data          []byte
	counted, line int
}

func (j *jsonTree) value(depth int) (*yaml.Node, *Error) {
	token, _ := j.decoder.Token() // the text is valid
	end := int(j.decoder.InputOffset())
	j.line += bytes.Count(j.data[j.counted:end], []byte("\n"))
	j.counted = end
	if depth > maxDepth {
		return nil, tooDeep(j.line)
	}
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: j.line}
	switch token := token.(type) {
	case string:
		n.Tag, n.Value, n.Style = "!!str", token, yaml.DoubleQuotedStyle
	case json.Number:
		n.Tag, n.Value = "!!float", token.String()
	case bool:
		n.Tag, n.Value = "!!bool", strconv.FormatBool(token)
	case nil:
		n.Tag, n.Value = "!!null", "null"
	case json.Delim:
		n.Kind = yaml.SequenceNode
		if token == '{' {
			n.Kind = yaml.MappingNode
		}
		for j.decoder.More() {
			child, fault := j.value(depth + 1)
			if fault != nil {
				return nil, fault
			}
			n.Content = append(n.Content, child)
		}
		_, _ = j.decoder.Token() // its end
	}
	return n, nil
}
