package install

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/wirejson"
)

var firstIndent = regexp.MustCompile(`\n([ \t]+)"`)

// decode returns a file's text as UTF-8, without a byte-order mark and with LF as its line end.
func decode(content []byte) (string, error) {
	decoded, err := text.Decode(content)
	return strings.ReplaceAll(string(decoded), "\r\n", "\n"), err
}

// encode gives an edited text the line end that most of the old file has. It writes UTF-8
// without a byte-order mark, since a strict reader would otherwise load no hook at all.
func encode(edited string, old []byte) []byte {
	was, _ := text.Decode(old) // invalid bytes pass through
	if 2*bytes.Count(was, []byte("\r\n")) > bytes.Count(was, []byte("\n")) {
		edited = strings.ReplaceAll(edited, "\n", "\r\n")
	}
	return []byte(edited)
}

// mentions reports whether a file's text has s, in whichever form of Unicode it was saved.
func mentions(content []byte, s string) bool {
	decoded, _ := text.Decode(content) // invalid bytes pass through
	return bytes.Contains(decoded, []byte(s))
}

// editJSON keeps every other value, the order of keys, the indent and the line ends.
func editJSON(old []byte, change func(object) (object, error)) ([]byte, error) {
	decoded, err := decode(old)
	if err != nil {
		return nil, err
	}
	source := []byte(strings.TrimRight(decoded, " \t\r\n"))
	var syntax *json.SyntaxError
	if err := json.Unmarshal(source, new(json.RawMessage)); len(source) > 0 && errors.As(err, &syntax) {
		return nil, fmt.Errorf("line %d is not valid JSON (%w); the agent reads UTF-8 without comments or trailing commas, so mend it and try again",
			1+bytes.Count(source[:syntax.Offset], []byte("\n")), err)
	}
	settings, err := parseObject("the file", source)
	if err == nil {
		settings, err = change(settings)
	}
	if err != nil {
		return nil, err
	}
	if sameJSON(old, wirejson.Must(settings)) {
		return old, nil
	}
	indent := "  "
	if match := firstIndent.FindSubmatch(source); match != nil {
		indent = string(match[1])
	}
	var out bytes.Buffer
	if err := json.Indent(&out, wirejson.Must(settings), "", indent); err != nil {
		return nil, err
	}
	return encode(out.String()+"\n", old), nil
}

func sameJSON(a, b []byte) bool {
	var x, y any
	return json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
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
		o[i].value = wirejson.Must(value)
		return o
	}
	return append(o, member{name, wirejson.Must(value)})
}

// text returns a member that is a string, or "".
func (o object) text(name string) (s string) {
	_ = json.Unmarshal(o.get(name), &s)
	return s
}

func (o object) without(name string) object {
	return slices.DeleteFunc(slices.Clone(o), func(m member) bool { return m.name == name })
}

// withSome sets a member to a list or an object of that size, or removes the member if the size is 0.
func (o object) withSome(name string, value any, size int) object {
	if size == 0 {
		return o.without(name)
	}
	return o.with(name, value)
}

func (o object) MarshalJSON() ([]byte, error) {
	members := make([]string, len(o))
	for i, m := range o {
		members[i] = string(wirejson.Must(m.name)) + ":" + string(m.value)
	}
	return []byte("{" + strings.Join(members, ",") + "}"), nil
}
