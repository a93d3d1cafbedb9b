package hook

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/text"
)

// hookSeconds is how long the agent waits for the hook, which only rewrites.
const hookSeconds = 60

// SettingsFile returns where the agent keeps its hooks: for a project, or for the user if that is "".
func (h Hook) SettingsFile(project string) (string, error) {
	variable, dir, name := "CLAUDE_CONFIG_DIR", ".claude", "settings.json"
	switch {
	case h.Kind == Codex:
		variable, dir, name = "CODEX_HOME", ".codex", "hooks.json"
	case project != "":
		name = "settings.local.json" // the hook names paths of this machine
	}
	if project != "" {
		return filepath.Join(project, dir, name), nil
	}
	if chosen := os.Getenv(variable); chosen != "" {
		return filepath.Abs(filepath.Join(chosen, name))
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, dir, name), err
}

// Install adds the hook to a settings file, or brings it up to date, and says
// whether that changed the file. With write false it only finds that out.
func (h Hook) Install(file string, write bool) (changed bool, err error) {
	old, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	merged, err := h.merge(old)
	if err != nil {
		return false, fmt.Errorf("%s was left as it is: %w", file, err)
	}
	if changed = !bytes.Equal(old, merged); changed && write {
		err = replaceFile(file, merged)
	}
	return changed, err
}

var firstIndent = regexp.MustCompile(`\n([ \t]+)"`)

// merge keeps every value, the order of keys, the indent and the line ends. It
// writes UTF-8 without a BOM, since a strict reader would otherwise load no hook at all.
func (h Hook) merge(old []byte) ([]byte, error) {
	old, err := text.Decode(old)
	if err != nil {
		return nil, err
	}
	source := bytes.TrimRight(old, " \t\r\n")
	var syntax *json.SyntaxError
	if err := json.Unmarshal(source, new(json.RawMessage)); len(source) > 0 && errors.As(err, &syntax) {
		return nil, fmt.Errorf("line %d is not valid JSON (%w); the agent reads UTF-8 without comments or trailing commas, so mend it and try again", 1+bytes.Count(source[:syntax.Offset], []byte("\n")), err)
	}
	settings, err := parseObject("the file", source)
	if err != nil {
		return nil, err
	}
	if string(settings.get("disableAllHooks")) == "true" {
		return nil, errors.New("it sets disableAllHooks, so the hook would never run; remove that and try again")
	}
	hooks, err := parseObject("hooks", settings.get("hooks"))
	if err != nil {
		return nil, err
	}
	groups, err := h.mergeGroups(hooks.get(event))
	if err != nil {
		return nil, err
	}
	indent := "  "
	if match := firstIndent.FindSubmatch(source); match != nil {
		indent = string(match[1])
	}
	var out bytes.Buffer
	if err := json.Indent(&out, encode(settings.with("hooks", hooks.with(event, groups))), "", indent); err != nil {
		return nil, err
	}
	if out.WriteByte('\n'); bytes.Contains(old, []byte("\r\n")) {
		return bytes.ReplaceAll(out.Bytes(), []byte("\n"), []byte("\r\n")), nil
	}
	return out.Bytes(), nil
}

// mergeGroups takes out any earlier hook of Airlock's, and adds a group for this one.
func (h Hook) mergeGroups(raw json.RawMessage) (merged []object, err error) {
	const where = "hooks." + event
	groups, err := parseList(where, raw)
	if err != nil {
		return nil, err
	}
	for _, group := range groups {
		entries, err := parseList(where+"[].hooks", group.get("hooks"))
		if err != nil {
			return nil, err
		}
		switch others := slices.DeleteFunc(slices.Clone(entries), h.isOurs); {
		case len(others) == len(entries):
			merged = append(merged, group)
		case len(others) > 0:
			merged = append(merged, group.with("hooks", others))
		}
	}
	entry := object{}.with("type", "command").with("command", h.Command()).with("timeout", hookSeconds)
	if h.Kind == ClaudeCode {
		entry = entry.with("onFailure", "block")
	}
	return append(merged, object{}.with("matcher", "Bash").with("hooks", []object{entry})), nil
}

func (h Hook) isOurs(entry object) bool {
	var command string
	if json.Unmarshal(entry.get("command"), &command) != nil {
		return false
	}
	program, _, found := strings.Cut(command, " hook "+h.Kind)
	return found && (strings.HasPrefix(program, "AIRLOCK_HOME=") || strings.HasSuffix(strings.TrimRight(program, `'"`), "airlock"))
}

// object is a JSON object whose members keep their order and their spelling.
type object []member

type member struct {
	name  string
	value json.RawMessage
}

// parseObject reads valid JSON. Nothing, or null, is an empty object.
func parseObject(where string, raw json.RawMessage) (o object, err error) {
	if len(raw) == 0 || string(raw) == "null" {
		return nil, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(raw))
	if open, err := decoder.Token(); err != nil || open != json.Delim('{') {
		return nil, fmt.Errorf("%s must be a JSON object; mend it and try again", where)
	}
	for decoder.More() {
		var value json.RawMessage
		name, err := decoder.Token()
		if err := cmp.Or(err, decoder.Decode(&value)); err != nil {
			return nil, err
		}
		o = append(o, member{fmt.Sprint(name), value})
	}
	return o, nil
}

func parseList(where string, raw json.RawMessage) (list []object, err error) {
	var items []json.RawMessage
	if len(raw) > 0 && json.Unmarshal(raw, &items) != nil {
		return nil, fmt.Errorf("%s must be a JSON array; mend it and try again", where)
	}
	for _, item := range items {
		o, err := parseObject("each of "+where, item)
		if err != nil {
			return nil, err
		}
		list = append(list, o)
	}
	return list, nil
}

// index finds the last member of that name, which is the one that readers believe.
func (o object) index(name string) int {
	for i, m := range slices.Backward(o) {
		if m.name == name {
			return i
		}
	}
	return -1
}

func (o object) get(name string) json.RawMessage {
	if i := o.index(name); i >= 0 {
		return o[i].value
	}
	return nil
}

func (o object) with(name string, value any) object {
	o = slices.Clone(o)
	if i := o.index(name); i >= 0 {
		o[i].value = encode(value)
		return o
	}
	return append(o, member{name, encode(value)})
}

func (o object) MarshalJSON() ([]byte, error) {
	members := make([]string, len(o))
	for i, m := range o {
		members[i] = string(encode(m.name)) + ":" + string(m.value)
	}
	return []byte("{" + strings.Join(members, ",") + "}"), nil
}
