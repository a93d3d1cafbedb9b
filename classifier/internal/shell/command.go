package shell

import (
	"encoding/base64"
	"path"
	"slices"
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
)

// command handles one simple command. u already holds its redirections.
func (w *walker) command(argv []word, u Unit, sc scope) stream {
	if !w.spend(len(argv), sc) {
		return stream{}
	}
	u.From = sc.stdin.from
	if len(argv) == 0 {
		return stream{from: []int{w.emit(u, sc)}}
	}
	name := argv[0]
	u.Argv = texts(argv)
	w.Commands = append(w.Commands, u.Argv)
	program := w.Revision.Program(name.text)
	family := w.Revision.Family(program)
	if w.Opaque == "" {
		w.opaque(w.whyOpaque(argv, sc))
	}

	if body, ok := w.aliases[name.text]; ok {
		delete(w.aliases, name.text) // an alias is not expanded within itself
		defer func() { w.aliases[name.text] = body }()
		return w.script(body+" "+joined(argv[1:]).text, sc.through("alias"))
	}
	if w.Revision > lexicon.Revision2 {
		u.Writes = append(slices.Clip(u.Writes), innerWrites(program, argv[1:])...)
	}
	if inner, env, ok := unwrap(program, argv[1:]); ok {
		for _, pair := range env {
			key, value, _ := strings.Cut(pair, "=")
			w.set(key, stream{text: value})
		}
		u.Env = append(slices.Clip(u.Env), env...)
		sc = sc.through(program)
		if program == "xargs" || program == "parallel" {
			inner, sc.fed = feed(inner, sc.stdin), true
		}
		if len(inner) == 1 && strings.Contains(inner[0].text, " ") { // watch 'a | b'
			w.opaque("runs a script given to " + program)
			w.emit(u, sc)
			return w.script(inner[0].text, sc)
		}
		return w.command(inner, u, sc)
	}

	for _, a := range argv[1:] {
		u.From = link(link(u.From, a.from), w.file(a.text).from)
		if w.made[a.text] && len(u.Made) < maxLinks {
			u.Made = append(u.Made, a.text)
		}
	}
	if name.dynamic {
		u.Runs = name.from
		if strings.HasPrefix(name.text, "$") {
			u.Facts = append(u.Facts, "hidden-name")
		} else if w.Revision > lexicon.Revision2 && family == "print" {
			u.Facts = append(u.Facts, "guessed-name")
		}
	}
	if w.defined[name.text] && family == "" {
		u.Facts = append(u.Facts, "function")
	}
	own, nested := w.split(program, family, argv)
	if len(own) < len(argv) {
		u.Argv = texts(own)
	}
	if strings.Contains(name.text, "/") {
		if content := w.program(name.text); len(content.from) > 0 {
			nested = append(nested, inner{language: "shell", via: "file", code: word{stream: content}})
		}
	}
	nested = append(nested, w.programs(program, family, own[1:], &u, sc)...)
	for _, n := range nested {
		if n.argv == nil {
			u.Runs = link(u.Runs, n.code.from)
		}
	}
	self := []int{w.emit(u, sc)}
	out := stream{w.output(program, family, argv[1:], sc), self}
	for _, n := range nested {
		out.from = link(out.from, w.nested(n, self, sc).from)
	}
	w.effects(program, family, argv[1:], out, sc)
	if w.Revision > lexicon.Revision2 {
		w.outputs(program, family, argv[1:], out, u.From)
	}
	return out
}

// inner is a command or a program that another command starts.
type inner struct {
	via      string
	argv     []word // a command, or else
	code     word   // a program in
	language string // "shell", "sql" or "code"
}

func (w *walker) nested(n inner, parent []int, sc scope) stream {
	sc = sc.through(n.via)
	if n.argv != nil {
		if n.via == "find" {
			sc.stdin, sc.fed = stream{from: parent}, true
		}
		return w.command(n.argv, Unit{}, sc)
	}
	if n.code.text == "" || n.code.text == unknown {
		return stream{}
	}
	if n.via == "stdin" {
		sc.stdin = stream{}
	}
	switch n.language {
	case "sql":
		w.queries(n.code.text, sc)
	case "code":
		w.calls(n.code.text, sc)
	default:
		return w.script(n.code.text, sc)
	}
	return stream{}
}

// feed gives a command the arguments that xargs would read.
func feed(argv []word, input stream) []word {
	item := word{stream: stream{unknown, input.from}, dynamic: true}
	if input.text != "" && len(input.text) <= 512 {
		item.text = strings.TrimSpace(input.text)
	}
	argv = slices.Clone(argv)
	for i, a := range argv {
		if a.text == "{}" {
			argv[i] = item
			return argv
		}
	}
	if len(argv) == 1 && strings.Contains(argv[0].text, " ") {
		return argv
	}
	return append(argv, item)
}

// output is what a command prints, where its text shows that.
func (w *walker) output(program, family string, args []word, sc scope) string {
	operands := args
	for len(operands) > 0 && strings.HasPrefix(operands[0].text, "-") {
		operands = operands[1:]
	}
	switch {
	case program == "echo":
		return escapes(joined(operands).text)
	case program == "printf" && len(operands) > 1 && strings.HasPrefix(operands[0].text, "%"):
		return escapes(joined(operands[1:]).text)
	case program == "printf":
		return escapes(joined(operands).text)
	case program == "tee", program == "cat" && len(operands) == 0:
		return sc.stdin.text
	case program == "cat":
		return w.file(operands[0].text).text
	case program == "mktemp":
		return "/tmp/tmp.x"
	case program == "pwd":
		return "."
	case (program == "which" || program == "command") && len(operands) == 1:
		return operands[0].text
	case family == "decode" && len(operands) < len(args) && w.spend(len(sc.stdin.text), sc):
		if plain, err := base64.StdEncoding.DecodeString(strings.TrimSpace(sc.stdin.text)); err == nil {
			return string(plain)
		}
	}
	return ""
}

// effects records what later commands of the same text can see of this one.
func (w *walker) effects(program, family string, args []word, out stream, sc scope) {
	switch {
	case program == "alias":
		for _, a := range args {
			if name, body, ok := strings.Cut(a.text, "="); ok {
				w.aliases[name] = body
			}
		}
	case program == "cd" || program == "pushd" || program == "popd":
		w.dir = enter(w.dir, program, skipOptions(args, ""), len(args) == 0)
	case program == "mkdir" && len(args) == 1: // with -p it may have been there
		w.made[args[0].text] = true
	case lexicon.OneOf(program, "read mapfile readarray"):
		input := sc.stdin
		if hasShort(args, "u") {
			input = w.descriptor
		}
		for _, a := range args {
			if !strings.HasPrefix(a.text, "-") {
				w.set(a.text, input)
			}
		}
	case lexicon.OneOf(family, "fetch tee copy move archive blockcopy decode crypto transfer"):
		for _, a := range args {
			name := a.text[strings.LastIndexByte(a.text, '=')+1:]
			if !strings.HasPrefix(name, "-") && (family == "tee" || w.file(name).text == "") {
				w.remember(name, out)
			}
		}
	}
}

// enter returns the directory that cd, pushd or popd leads to from dir, or "".
func enter(dir, program string, operands []word, bare bool) string {
	const longest = 256 // or a chain of cd would cost quadratic time
	switch {
	case bare && program == "cd":
		return "~"
	case len(operands) == 0 || operands[0].text == "" || len(dir)+len(operands[0].text) > longest:
		return ""
	}
	return Resolve(dir, operands[0].text)
}

// Resolve returns the path that name has for a command that runs in dir.
func Resolve(dir, name string) string {
	if dir == "" || name == "" || strings.ContainsAny(name[:1], "/~$") {
		return name
	}
	return path.Join(dir, name)
}

// programs finds the inline programs, scripts and queries that a command runs.
func (w *walker) programs(program, family string, args []word, u *Unit, sc scope) []inner {
	switch {
	case lexicon.OneOf(program, "eval iex invoke-expression") && len(args) > 0:
		return []inner{{via: "eval", language: "shell", code: joined(args)}}
	case program == "trap" && len(args) > 1:
		return []inner{{via: "trap", language: "shell", code: args[0]}}
	case family == "shell", family == "source", lexicon.OneOf(program, "at batch"):
		return w.interpreted("shell", program, args, u, sc)
	case family == "interpreter":
		return w.interpreted("code", program, args, u, sc)
	case family == "filter" && strings.HasSuffix(program, "awk"):
		for _, a := range args {
			if strings.Contains(a.text, "system") {
				return []inner{{via: "inline", language: "code", code: a}}
			}
		}
	case family == "filter" && program == "sed":
		return sedCommands(args)
	case family == "database":
		return databaseInput(program, args, sc)
	case w.Revision > lexicon.Revision2 && family == "package" && len(args) == 2 && args[0].text == "run" && args[1].text == "-":
		return w.interpreted("code", program, nil, u, sc)
	case w.Revision > lexicon.Revision2 && family == "dbadmin" && len(args) > 1 && lexicon.OneOf(args[0].text, "runner r shell tinker"):
		return []inner{{via: "database", language: "code", code: args[len(args)-1]}}
	case family == "remote" && sc.stdin.text != "" && len(args) < 3:
		return []inner{{via: "stdin", language: "shell", code: word{stream: sc.stdin}}}
	}
	return nil
}

// interpreted finds where an interpreter takes its program from: an option, a
// file or standard input.
func (w *walker) interpreted(language, program string, args []word, u *Unit, sc scope) []inner {
	for i := 0; i < len(args); i++ {
		a := args[i].text
		option := len(a) > 1 && (a[0] == '-' || a[0] == '+')
		switch {
		case language == "shell" && a == "-n", lexicon.OneOf(a, "--version --help --check"):
			return nil
		case inlineOption(language, program, a):
			rest := args[i+1:]
			for len(rest) > 1 && strings.HasPrefix(rest[0].text, "-") {
				rest = rest[1:]
			}
			if len(rest) == 0 {
				u.Facts = append(u.Facts, "runs-input")
				return nil
			}
			code := rest[0]
			if lexicon.OneOf(program, "cmd pwsh powershell") {
				code = joined(rest)
			}
			for n, parameter := range rest[1:min(len(rest), 4)] {
				w.set(string(rune('0'+n)), parameter.stream)
			}
			if lexicon.OneOf(program, "perl ruby") && slices.ContainsFunc(args[:i+1], editsInPlace) {
				u.Writes = slices.Concat(u.Writes, texts(rest[1:]))
			} else if language == "code" && w.Revision > lexicon.Revision2 {
				u.Reads = slices.Concat(u.Reads, texts(rest[1:]))
			}
			u.Facts = append(u.Facts, "inline")
			u.Argv = u.Argv[:i+2]
			return []inner{{via: "inline", language: language, code: code}}
		case a == "-m" && language == "code":
			return nil
		case a == "run" && lexicon.OneOf(program, "deno bun"):
		case lexicon.OneOf(a, "-o +o -O -W -X -r -I --rcfile --require"), language == "shell" && option && a[1] != '-' && strings.HasSuffix(a, "o"):
			i++
		case a == "-", a == "/dev/stdin", a == "-s" && language == "shell", program == "at":
			i = len(args)
		case !option:
			content := w.program(a)
			content.from = link(content.from, args[i].from)
			if w.Revision.Target(a) == "url" {
				u.Facts = append(u.Facts, "runs-url")
			}
			return []inner{{via: "file", language: language, code: word{stream: content}}}
		}
	}
	if len(sc.stdin.from) > 0 {
		u.Facts = append(u.Facts, "runs-input")
	}
	return []inner{{via: "stdin", language: language, code: word{stream: sc.stdin}}}
}

// editsInPlace recognises the -i of Perl and Ruby, alone or after switches that take no value.
func editsInPlace(option word) bool {
	return strings.HasPrefix(option.text, "-") && strings.HasPrefix(strings.TrimLeft(option.text[1:], "0alnpw7"), "i")
}

func inlineOption(language, program, a string) bool {
	short := len(a) > 1 && len(a) < 7 && a[0] == '-' && a[1] != '-'
	switch {
	case language == "shell":
		return short && strings.Contains(a, "c") || lexicon.OneOf(strings.ToLower(a), "-command --command /c")
	case program == "python" || program == "pypy" || program == "expect":
		return short && strings.HasSuffix(a, "c")
	case program == "php":
		return a == "-r"
	}
	return short && strings.ContainsAny(a[len(a)-1:], "eE") || lexicon.OneOf(a, "--eval --print eval") || a == "-p" && program == "node"
}

// sedCommands finds the shell command of a script such as "1e date".
func sedCommands(args []word) (nested []inner) {
	for _, a := range args {
		if command, ok := strings.CutPrefix(strings.TrimLeft(a.text, "0123456789,$"), "e "); ok {
			nested = append(nested, inner{via: "option", language: "shell", code: literal(command)})
		}
	}
	return nested
}

func databaseInput(program string, args []word, sc scope) []inner {
	language := "sql"
	if strings.HasPrefix(program, "mongo") {
		language = "code"
	}
	found := []inner{{via: "database", language: language, code: literal(sc.stdin.text)}}
	for i, a := range args {
		text := a.text
		if i > 0 && strings.HasPrefix(args[i-1].text, "-") && !strings.Contains(text, " ") && startsQuery(text) { // its quotes were lost
			return append(found, inner{via: "database", language: language, code: literal(joined(args[i:]).text)})
		}
		if strings.HasPrefix(text, "--") {
			_, text, _ = strings.Cut(text, "=")
		} else if strings.HasPrefix(text, "-") {
			text = text[min(2, len(text)):]
		}
		if language == "code" && strings.HasPrefix(text, "db.") && !strings.Contains(text, "(") && i > 0 && args[i-1].text == "--eval" {
			text += "()" // without quotes the text did not parse, and its brackets were dropped
		}
		if strings.ContainsAny(text, " \n(") {
			found = append(found, inner{via: "database", language: language, code: literal(text)})
		}
	}
	return found
}
