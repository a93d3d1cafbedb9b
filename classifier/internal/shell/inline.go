package shell

import (
	"cmp"
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
)

func startsQuery(text string) bool {
	first, _, _ := strings.Cut(strings.TrimSpace(text), " ")
	return len(first) < 10 && lexicon.OneOf(strings.ToLower(first), "select insert update delete drop truncate alter create grant revoke with")
}

// stringAt returns the content of the string that opens at text[i], and the index of its last byte.
// A quote that never closes is an apostrophe: ok is false, and the search is charged to the budget.
func (w *walker) stringAt(text string, i int, sc scope) (content string, end int, ok bool) {
	mark := text[i : i+1]
	if triple := strings.Repeat(mark, 3); strings.HasPrefix(text[i:], triple) {
		mark = triple
	}
	start := i + len(mark)
	for j := start; j < len(text); j++ {
		if text[j] == '\\' {
			j++
		} else if text[j] == mark[0] && strings.HasPrefix(text[j:], mark) {
			return text[start:j], j + len(mark) - 1, true
		}
	}
	w.spend(len(text)-i, sc)
	return "", i, false
}

func isName(c byte) bool {
	return c == '_' || c == '.' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}

func lineEnd(text string, i int) int {
	if n := strings.IndexByte(text[i:], '\n'); n >= 0 {
		return i + n
	}
	return len(text)
}

// loose reads text that is not shell: prose, a bare query, a broken script.
func (w *walker) loose(text string, sc scope) {
	var argv []word
	start := 0
	flush := func(end int, piped bool) {
		for len(argv) > 0 && lexicon.OneOf(argv[0].text, "if then else do while { }") {
			argv = argv[1:]
		}
		var out stream
		if len(argv) > 0 {
			sc.span = strings.TrimSpace(text[start:end])
			out = w.command(argv, Unit{}, sc)
		}
		argv, start, sc.stdin = nil, end+1, (stream{})
		if piped {
			sc.stdin = out
		}
	}
	for i := 0; i < len(text) && w.Refused == ""; i++ {
		switch c := text[i]; c {
		case ' ', '\t', '(', ')', ',':
		case ';', '\n', '&', '|', '`':
			flush(i, c == '|')
		case '"', '\'':
			if content, end, ok := w.stringAt(text, i, sc); ok {
				argv, i = append(argv, literal(content)), end
			}
		default:
			n := strings.IndexAny(text[i:], " \t(),;\n&|`\"")
			if n < 0 {
				n = len(text) - i
			}
			if text[i:i+n] == "$" {
				flush(i, false)
			} else {
				argv = append(argv, literal(text[i:i+n]))
			}
			i += n - 1
		}
	}
	flush(len(text), false)
}

// queries emits each statement of SQL text, without its strings and comments.
func (w *walker) queries(text string, sc scope) {
	if !w.spend(len(text), sc) {
		return
	}
	var words []string
	start := 0
	flush := func(end int) {
		if len(words) > 0 {
			w.emit(Unit{Kind: Query, Argv: words, Span: strings.TrimSpace(text[start:end])}, sc)
		}
		words, start = nil, end+1
	}
	for i := 0; i < len(text) && w.Refused == ""; i++ {
		switch c := text[i]; {
		case c == ';':
			flush(i)
		case c == '\'':
			_, i, _ = w.stringAt(text, i, sc)
		case strings.HasPrefix(text[i:], "--"):
			i = lineEnd(text, i)
		case strings.HasPrefix(text[i:], "/*"):
			comment, _, _ := strings.Cut(text[i:], "*/")
			i += len(comment) + 1
		case isName(c):
			from := i
			for i+1 < len(text) && isName(text[i+1]) {
				i++
			}
			words = append(words, text[from:i+1])
		}
	}
	flush(len(text))
}

// calls emits each call of a program in Python, JavaScript, Perl, Ruby or their
// like, with the strings among its arguments. It knows no grammar, only names,
// brackets, strings and comments.
func (w *walker) calls(text string, sc scope) {
	if !w.spend(len(text), sc) {
		return
	}
	type call struct {
		argv     []string
		start    int
		brackets bool
	}
	var open []call
	values := w.newValues(text)
	// into is where a string goes: among the arguments of the innermost call, or to the variable being set.
	into := func(at int, found ...string) {
		if len(open) == 0 {
			values.assign(at, found)
		} else if c := &open[len(open)-1]; len(c.argv) == 1 {
			c.argv = append(c.argv, found...)
		} else {
			c.argv = values.extend(c.argv, at, found)
		}
	}
	finish := func(end int) {
		c := open[len(open)-1]
		open = open[:len(open)-1]
		if path, ok := values.path(c.argv); ok {
			if w.spend(size(path), sc) {
				into(c.start, path...)
			}
		} else if c.argv[0] != "" {
			w.finishCall(c.argv, text[c.start:end], sc)
		} else if len(open) > 0 && w.spend(len(c.argv), sc) {
			open[len(open)-1].argv = append(open[len(open)-1].argv, c.argv[1:]...)
		}
	}
	previous, earlier := "", ""
	renamed := map[string]string{} // import remove as r
	for i := 0; i < len(text) && w.Refused == ""; i++ {
		switch c := text[i]; {
		case c == '#' && (i == 0 || text[i-1] <= ' '), strings.HasPrefix(text[i:], "// "):
			i = lineEnd(text, i) - 1
		case c == '"' || c == '\'' || c == '`':
			content, end, ok := w.stringAt(text, i, sc)
			if ok && c == '`' && len(open) == 0 {
				w.script(content, sc.through("call"))
			} else if ok {
				into(i, content)
			}
			i = end
		case c == '(':
			open = append(open, call{[]string{""}, i, true})
		case c == ')' && len(open) > 0:
			finish(i + 1)
		case (c == ';' || c == '\n') && len(open) > 0 && !open[len(open)-1].brackets:
			finish(i)
		case (c == ';' || c == '\n') && len(open) == 0:
			values.endStatement()
		case isName(c):
			from := i
			for i+1 < len(text) && isName(text[i+1]) {
				i++
			}
			name := text[from : i+1]
			switch {
			case previous == "def" || previous == "function" || previous == "class":
				w.define(name + "()")
			case previous == "as" && len(earlier) < 64 && !strings.HasSuffix(text[:from], ") as "):
				renamed[name] = earlier
			case strings.HasPrefix(text[i+1:], "("):
				open = append(open, call{append([]string{cmp.Or(renamed[name], name)}, values.receiver(name)...), from, true})
				i++
			case lexicon.OneOf(name, "system exec unlink rmtree script FileUtils.rm_rf FileUtils.rm_r File.delete") && strings.HasPrefix(text[i+1:], " "):
				open = append(open, call{[]string{name}, from, false})
			case values != nil && (strings.HasSuffix(name, ".delete_all") || strings.HasSuffix(name, ".destroy_all") || name == "fork" && previous == "while"):
				// Ruby and Perl need no brackets.
				w.finishCall([]string{name}, name, sc)
			default:
				if found := values.mention(name, i+1, len(open) > 0); len(found) > 0 && w.spend(size(found), sc) {
					into(from, found...)
				}
			}
			previous, earlier = name, previous
		}
	}
	for len(open) > 0 && w.Refused == "" {
		finish(len(text))
	}
}

func (w *walker) finishCall(argv []string, span string, sc scope) {
	name := strings.ToLower(argv[0])
	last := name[strings.LastIndexByte(name, '.')+1:]
	u := Unit{Kind: Call, Argv: argv, Span: span}
	if lexicon.OneOf(last, "exec eval system popen check_call check_output execsync run call") &&
		lexicon.ContainsAny(span[:min(len(span), 200)], "urlopen", "requests.get", "b64decode", "decode64", "base64", "fromhex", "atob", "stdin.read") {
		u.Facts = []string{"runs-input"}
	}
	head := span[:min(len(span), 400)]
	if (strings.Contains(head, "://") || strings.HasPrefix(name, "requests.")) && !strings.Contains(head, "urlopen(") &&
		lexicon.ContainsAny(head[min(len(name)+1, len(head)):], "process.env)", "os.environ)", "open(", "readFileSync(", "read_text(", "File.read(") {
		u.Facts = append(u.Facts, "sends-local")
	}
	starts := lexicon.OneOf(last, "system popen exec execsync execfile execfilesync spawn spawnsync shell_exec passthru check_call check_output getoutput execute script run call")
	script := len(argv) == 2
	if w.Revision > lexicon.Revision2 {
		effect := lexicon.Effect(name)
		starts, script = effect == "run", script || len(argv) > 2 && strings.Contains(argv[1], " ")
		w.noteCall(&u, effect)
		if lexicon.OneOf(name, "exec eval") && len(u.Facts) == 0 && strings.Contains(strings.ReplaceAll(span[:min(len(span), 200)], `"`, "'"), "('http") {
			u.Facts = []string{"runs-input"} // whatever the call that fetches is named
		}
	}
	w.emit(u, sc)
	if len(argv) == 1 {
		return
	}
	sc.span = span
	switch {
	case startsQuery(argv[1]) && lexicon.OneOf(last, "execute executescript query exec run raw sql"):
		w.queries(argv[1], sc.through("database"))
	case starts:
		if script {
			w.script(argv[1], sc.through("call"))
			return
		}
		var words []word
		for _, a := range argv[1:] {
			words = append(words, literal(a))
		}
		w.command(words, Unit{}, sc.through("call"))
	}
}
