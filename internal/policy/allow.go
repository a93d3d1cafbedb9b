package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/airlock/airlock/internal/text"
)

// Text returns a policy for a person to edit: the first of the written forms that says just the same, or
// else all its keys as YAML.
func (p *Policy) Text(written ...[]byte) []byte {
	coding, _ := Preset("coding", p.Agent, "") // one that fails matches nothing
	for _, source := range append(written, coding) {
		if parsed, err := Parse("", source); err == nil && bytes.Equal(parsed.Canonical(), p.Canonical()) {
			return source
		}
	}
	var root yaml.Node
	err := yaml.Unmarshal(p.Canonical(), &root)
	eachNode(&root, func(n *yaml.Node) { n.Style = 0 })
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err != nil || errors.Join(encoder.Encode(&root), encoder.Close()) != nil {
		return p.Canonical()
	}
	return out.Bytes()
}

func eachNode(n *yaml.Node, visit func(*yaml.Node)) {
	visit(n)
	for _, child := range n.Content {
		eachNode(child, visit)
	}
}

// Allow adds hosts or registries to a policy's sandbox.network.allow, and leaves the rest of its text as
// it is. With tcp they permit plain connections. An entry that the policy has already is left out.
func Allow(source []byte, entries []string, tcp bool) ([]byte, error) {
	for _, entry := range entries {
		before, err := Parse("the policy", source)
		if err != nil {
			return nil, err
		}
		wanted := Host{TCP: tcp}
		if err := parseHost(entry, &wanted); err != nil {
			return nil, fmt.Errorf("%s: %w", quote(entry), err)
		}
		if tcp && wanted.Port == 0 {
			return nil, fmt.Errorf("%s: plain TCP needs a host and a port, as in db.example.com:5432", quote(entry))
		}
		network, hosts := before.Sandbox.Network, expand([]Host{wanted})
		for _, h := range hosts {
			if slices.ContainsFunc(network.Ask, func(asked Host) bool { return asked.String() == h.String() }) {
				return nil, fmt.Errorf("the policy has %s under ask, which wins over allow; move it with 'airlock policy edit %s'", h, before.Agent)
			}
		}
		if network.allows(hosts) {
			continue
		}
		source = addEntry(source, wanted)
		after, err := Parse("the policy", source)
		if err == nil && after.Sandbox.Network.allows(slices.Concat(network.Allow, hosts)) {
			after.Sandbox.Network.Allow = network.Allow
			if bytes.Equal(after.Canonical(), before.Canonical()) {
				continue
			}
		}
		return nil, fmt.Errorf("found no way to add %s and keep the rest of the policy as it is written; add it with 'airlock policy edit %s'", wanted, before.Agent)
	}
	return source, nil
}

var (
	criticalTwo    = text.Pattern(`(?m)^([^#\n]*\bcritical["']?\s*:\s*["']?)` + GateTwo)
	approvalsBlock = text.Pattern(`(?m)^(approvals:.*\n)( +)`)
)

// Confirm sets a policy's approvals.critical to confirm. It leaves the rest of the text as it is, if its layout allows.
func Confirm(source []byte) ([]byte, error) {
	p, err := Parse("the policy", source)
	if err != nil {
		return nil, err
	}
	p.Approvals.Critical = GateConfirm
	return p.Text(
		criticalTwo().ReplaceAll(source, []byte("${1}"+GateConfirm)),
		approvalsBlock().ReplaceAll(source, []byte("${1}${2}critical: "+GateConfirm+"\n${2}")),
		fmt.Appendf(slices.Clone(source), "\napprovals:\n  critical: %s\n", GateConfirm),
	), nil
}

// allows reports whether the list has each of the entries, or one that differs only in permitting more.
func (n Network) allows(entries []Host) bool {
	return !slices.ContainsFunc(entries, func(wanted Host) bool {
		return !slices.ContainsFunc(n.Allow, func(h Host) bool {
			return reflect.DeepEqual(h, wanted) || h.String() == wanted.String() && h.Paths == nil && (h.TCP || !wanted.TCP)
		})
	})
}

// document is a policy's text, which is changed at the places that the YAML reader gives. JSON is read as YAML.
type document struct {
	lines []string
	json  bool
}

// addEntry does its best, and the caller checks the result.
func addEntry(source []byte, h Host) []byte {
	node, fault := yamlTree(source)
	if fault != nil {
		return source
	}
	d := &document{strings.Split(string(source), "\n"), json.Valid(source)}
	item := strconv.Quote(h.String())
	if h.TCP {
		item = fmt.Sprintf("{%s: %s, %s: true}", d.key("host"), item, d.key("tcp"))
	}
	d.add(node, []string{"sandbox", "network", "allow"}, item)
	return []byte(strings.Join(d.lines, "\n"))
}

func (d *document) key(name string) string {
	if d.json {
		return strconv.Quote(name)
	}
	return name
}

// add puts the item into the list to which the keys lead from n, and makes whichever of them are missing.
func (d *document) add(n *yaml.Node, keys []string, item string) {
	if n.Line > len(d.lines) {
		return
	}
	flow := n.Style&yaml.FlowStyle != 0
	for i := 0; n.Kind == yaml.MappingNode && len(keys) > 0 && i+1 < len(n.Content); i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		switch {
		case fold(key.Value) != keys[0]:
			continue
		case value.Kind != yaml.ScalarNode:
			d.add(value, keys[1:], item)
		case flow:
			d.replace(value, scalarWidth(value), d.inFlow(keys[1:], item))
		default:
			d.replace(value, scalarWidth(value), "")
			d.insertBlock(key.Line, key.Column+1, keys[1:], item)
		}
		return
	}
	switch inner := d.inFlow(keys, item); {
	case flow && len(n.Content) == 0:
		d.replace(n, 1, inner[:len(inner)-1])
	case flow:
		d.replace(n.Content[0], 0, inner[1:len(inner)-1]+", ")
	default:
		d.insertBlock(d.lastLine(n), n.Column-1, keys, item)
	}
}

func scalarWidth(n *yaml.Node) int {
	if n.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 {
		return len(n.Value) + 2
	}
	return len(n.Value)
}

func (d *document) inFlow(keys []string, item string) string {
	if len(keys) == 0 {
		return "[" + item + "]"
	}
	return "{" + d.key(keys[0]) + ": " + d.inFlow(keys[1:], item) + "}"
}

// replace changes the first characters of a node.
func (d *document) replace(n *yaml.Node, width int, with string) {
	if n.Line > len(d.lines) {
		return
	}
	line := []rune(d.lines[n.Line-1])
	from := min(n.Column-1, len(line))
	head, tail := string(line[:from]), string(line[min(from+width, len(line)):])
	if with == "" {
		head = strings.TrimRight(head, " ")
	}
	d.lines[n.Line-1] = head + with + tail
}

// lastLine also covers the lines that only continue or close a block's last value.
func (d *document) lastLine(block *yaml.Node) (last int) {
	eachNode(block, func(n *yaml.Node) { last = max(last, n.Line) })
	for ; last < len(d.lines); last++ {
		rest := strings.TrimLeft(d.lines[last], " \r")
		if rest == "" || rest[0] == '#' || len(d.lines[last])-len(rest) < block.Column && rest[0] != ']' && rest[0] != '}' {
			break
		}
	}
	return last
}

func (d *document) insertBlock(after, indent int, keys []string, item string) {
	var block []string
	for i, key := range keys {
		block = append(block, strings.Repeat(" ", indent+2*i)+key+":")
	}
	block = append(block, strings.Repeat(" ", indent+2*len(keys))+"- "+item)
	for i := range block {
		if strings.HasSuffix(d.lines[0], "\r") {
			block[i] += "\r"
		}
	}
	d.lines = slices.Insert(d.lines, min(after, len(d.lines)), block...)
}
