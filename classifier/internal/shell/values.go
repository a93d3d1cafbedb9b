package shell

import (
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
)

// values follows the strings of an inline program through variables and through the calls
// that spell paths, so that a call is judged by what it is given. Nil follows nothing.
type values struct {
	text     string
	of       map[string][]string
	setting  string   // the variable that this statement assigns to
	lastPath []string // for a method that is called on it: Path("a").unlink()
}

// maxString is the most that a variable holds, which keeps the work linear in the text.
const maxString = 256

func size(list []string) (n int) {
	for _, s := range list {
		n += len(s) + 1
	}
	return n
}

func (w *walker) newValues(text string) *values {
	if w.Revision == lexicon.Revision2 {
		return nil
	}
	return &values{text: text, of: map[string][]string{}}
}

func (v *values) endStatement() {
	if v != nil {
		v.setting, v.lastPath = "", nil
	}
}

// mention returns the strings of the name that ends at end, unless it is being assigned to.
func (v *values) mention(name string, end int, inCall bool) []string {
	if v == nil {
		return nil
	}
	if rest := strings.TrimLeft(v.text[end:], " "); !strings.HasPrefix(rest, "=") || strings.HasPrefix(rest, "==") {
		return v.of[name]
	}
	if !inCall {
		v.setting = name
		delete(v.of, name)
	}
	return nil
}

func (v *values) assign(at int, found []string) {
	if v != nil && v.setting != "" && size(v.of[v.setting])+size(found) <= maxString {
		v.of[v.setting] = v.extend(v.of[v.setting], at, found)
	}
}

// extend appends the strings found at an offset. After + or / they continue the one before.
func (v *values) extend(list []string, at int, found []string) []string {
	if v == nil || len(list) == 0 || len(found) != 1 || len(list[len(list)-1])+len(found[0]) > maxString {
		return append(list, found...)
	}
	switch before := strings.TrimRight(v.text[:at], " "); {
	case strings.HasSuffix(before, "+"):
		list[len(list)-1] += found[0]
	case strings.HasSuffix(before, "/"):
		list[len(list)-1] += "/" + found[0]
	default:
		return append(list, found...)
	}
	return list
}

// path returns the path that a call spells, if that is all it does.
func (v *values) path(argv []string) (path []string, ok bool) {
	if v == nil {
		return nil, false
	}
	switch lexicon.Effect(strings.ToLower(argv[0])) {
	case "home":
		path = []string{"~"}
	case "temporary":
		path = []string{"/tmp/tmp.x"}
	case "path":
		if len(argv) > 1 {
			path = []string{strings.Join(argv[1:], "/")}
		} else if strings.HasPrefix(argv[0], ".") {
			path = v.lastPath
		}
	default:
		return nil, false
	}
	v.lastPath = nil
	if size(path) <= maxString {
		v.lastPath = path
	}
	return path, true
}

// receiver returns the path that a method such as unlink is called on.
func (v *values) receiver(name string) []string {
	owner, method, _ := strings.Cut(name, ".")
	switch {
	case v == nil || !lexicon.OneOf(method, "unlink open chmod read_text read_bytes write_text write_bytes"):
		return nil
	case owner == "":
		return v.lastPath
	}
	return v.of[owner]
}

// noteCall adds what the text has shown so far to a call, and records a file that it makes.
func (w *walker) noteCall(u *Unit, effect string) {
	if w.defined[u.Argv[0]+"()"] && effect == "" {
		u.Facts = append(u.Facts, "function")
	}
	if len(u.Argv) < 2 {
		return
	}
	if w.made[u.Argv[1]] {
		u.Made = u.Argv[1:2]
	}
	if effect == "write" || effect == "open" && len(u.Argv) > 2 && lexicon.OneOf(u.Argv[2], "w wb x") {
		w.made[u.Argv[1]] = true
	}
}
