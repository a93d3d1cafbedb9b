package shell

import (
	"slices"
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
	"github.com/airlock/airlock/internal/lane"
	"github.com/airlock/airlock/internal/text"
)

// The allow-list. No argument makes one of these start another program.
const (
	plainReaders = ": true false exit return break continue shift cd pwd echo ls cat tac head tail wc nl cut tr rev paste join comm cmp " +
		"grep egrep fgrep stat file du df date cal sleep seq yes expr basename dirname realpath readlink which type whoami id groups " +
		"uname hostname printenv nproc uptime free ps pgrep kill tty md5sum sha1sum sha256sum sha512sum b2sum cksum base64 base32 od " +
		"hexdump strings column fold fmt expand unexpand numfmt jq diff rm rmdir unlink mktemp mkdir sync umask"
	plainWriters = "cp ln tee touch chmod truncate dd uniq xxd shuf gzip mkfifo"
	plainGit     = "status diff log show blame branch tag rev-parse rev-list ls-files ls-tree cat-file show-ref for-each-ref describe shortlog " +
		"grep reflog merge-base name-rev diff-tree diff-files diff-index count-objects check-ignore version add rm restore reset stash clean init"
	// The namespace lane renames a directory by replacing it with an equal one.
	renames = "may rename a directory, and only under gVisor does a process inside it keep its place"
)

func (w *walker) whyOpaque(argv []word, sc scope) string {
	if argv[0].dynamic || argv[0].pattern || sc.fed && strings.Contains(argv[0].text, "{}") {
		return "takes a command's name from a variable or a pattern"
	}
	name, args := argv[0].text, argv[1:]
	if dir := name[:strings.LastIndexByte(name, '/')+1]; dir == "/bin/" || dir == "/usr/bin/" {
		name = name[len(dir):]
	}
	switch {
	case lexicon.OneOf(name, plainReaders):
		return ""
	case lexicon.OneOf(name, plainWriters):
		w.touchesGit = w.touchesGit || sc.fed
		for _, a := range args {
			w.written(a)
		}
		return ""
	case lexicon.OneOf(name, "mv rename"):
		return name + " " + renames
	}
	plain, listed := plainWith(name, args)
	switch {
	case !listed:
		return "runs " + text.Line(text.Clip(name, 40)) + ", which may run code that the text does not show"
	case name == "git" && !plain && slices.ContainsFunc(args, func(a word) bool { return a.text == "mv" }):
		return "git mv " + renames
	case name == "git" && !plain:
		return "runs git in a way that may start hooks or other programs"
	case !plain || sc.fed:
		return "gives " + name + " arguments that may make it run other code"
	}
	if name == "git" {
		w.usesGit = true
	}
	if name == "sed" || name == "sort" || name == "find" || name == "git" {
		for _, a := range args { // each can write a file that it is given
			w.touchesGit = w.touchesGit || namesGitSettings(a.text) && (name != "git" || strings.HasPrefix(a.text, "--output"))
		}
	}
	return ""
}

// plainWith judges the programs that are plain only with some arguments.
func plainWith(name string, args []word) (plain, listed bool) {
	fixed := !slices.ContainsFunc(args, func(a word) bool { return a.dynamic })
	has := func(prefixes ...string) bool {
		return slices.ContainsFunc(args, func(a word) bool {
			return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(a.text, p) })
		})
	}
	switch name {
	case "sort":
		return fixed && !has("--co"), true
	case "rg":
		return fixed && !has("--pre", "--hostname-bin", "--search-zip") && !hasShort(args, "z"), true
	case "tree":
		return fixed && !hasShort(args, "Ro"), true
	case "find": // the command after -exec is judged by itself, and -fprintf could hide where that starts
		return fixed && !has("-fprintf"), true
	case "printf":
		return len(args) > 0 && !args[0].dynamic && !strings.HasPrefix(args[0].text, "-") && !strings.Contains(args[0].text, "%n"), true
	case "test", "[":
		return plainTest(args), true
	case "read", "unset":
		return fixed && !slices.ContainsFunc(args, func(a word) bool {
			return a.text != "-r" && (strings.ContainsAny(a.text, "[-") || lane.Steers(a.text))
		}), true
	case "wait":
		return len(args) == 0, true
	case "set":
		return fixed && !slices.ContainsFunc(args, func(a word) bool {
			return strings.Trim(a.text, "-+euxo") != "" && !lexicon.OneOf(a.text, "pipefail errexit nounset")
		}), true
	case "sed":
		return fixed && plainSed(args), true
	case "git":
		return fixed && plainGitArgs(args) &&
			!has("--ext", "--textc", "--filters", "--op", "--show-sig", "--sign", "--ed", "--templ", "--help", "--verify-", "--local-user"), true
	case "env", "command", "nice", "nohup", "timeout", "xargs":
		return plainWrapper(name, args), true
	}
	return false, false
}

func hasShort(args []word, letters string) bool {
	return slices.ContainsFunc(args, func(a word) bool {
		return len(a.text) > 1 && a.text[0] == '-' && a.text[1] != '-' && strings.ContainsAny(a.text, letters)
	})
}

// plainWrapper admits only options whose reading is certain, so that the command
// judged next is the one that would run.
func plainWrapper(name string, args []word) bool {
	command, _, _ := unwrap(name, args)
	own := args[:len(args)-len(command)]
	for i, a := range own {
		switch {
		case a.dynamic || a.pattern:
			return false
		case strings.Trim(a.text, "0123456789.smh") == "" && (name == "timeout" || i > 0 && lexicon.OneOf(own[i-1].text, "-n -P")):
		case name == "env" && strings.Index(a.text, "=") > 0 && a.text[0] != '-':
		case name == "command" && lexicon.OneOf(own[0].text, "-v -V"):
		case name == "nice" && a.text == "-n":
		case name == "xargs" && (lexicon.OneOf(a.text, "-0 -r -n -n1 -P -I{} --null") || a.text == "{}" && i > 0 && own[i-1].text == "-I" ||
			a.text == "-I" && i+1 < len(own) && own[i+1].text == "{}"):
		default:
			return false
		}
	}
	return true
}

// plainTest rules out -v, whose operand bash evaluates, however it is spelled.
func plainTest(args []word) bool {
	for i, a := range args {
		if a.text == "-v" || a.splits || a.pattern || a.dynamic && i+1 < len(args) && (args[i+1].dynamic || strings.Contains(args[i+1].text, "[")) {
			return false
		}
	}
	return true
}

func plainGitArgs(args []word) bool {
	for len(args) > 0 && lexicon.OneOf(args[0].text, "--no-pager -P --no-optional-locks") {
		args = args[1:]
	}
	if len(args) == 0 {
		return true
	}
	rest := args[1:]
	switch args[0].text {
	case "--version":
		return true
	case "remote":
		return len(rest) == 0 || len(rest) == 1 && rest[0].text == "-v"
	case "config":
		return len(rest) > 0 && lexicon.OneOf(rest[0].text, "--get --get-all --list -l")
	case "grep":
		return !hasShort(rest, "O")
	case "tag":
		return !hasShort(rest, "asuve")
	case "add":
		return !hasShort(rest, "eip")
	}
	return lexicon.OneOf(args[0].text, plainGit)
}

// sedScript matches scripts made only of commands that print, delete or
// substitute. Anything else might hold e, which runs a command, or w.
var sedScript = text.Pattern(sedGrammar())

func sedGrammar() string {
	// A bracket expression may hide the delimiter, so one that holds it does not match.
	expression := func(d string) string {
		return `(?:[^\\\n\[` + d + `]|\\[^\n]|\[\^?(?:[^\]\[\n^` + d + `]|\[:[a-z]+:\])+\])*`
	}
	address := `(?:\d+(?:~\d+)?|\$|\+\d+|/` + expression("/") + `/I?)`
	var commands []string
	for _, d := range []string{"/", `\|`, "#", ",", "@"} {
		commands = append(commands, `s`+d+expression(d)+d+`(?:[^\\\n`+d+`]|\\[^\n])*`+d+`[gpiI\d]*`)
	}
	one := `\s*(?:` + address + `(?:,` + address + `)?)?\s*!?\s*(?:[pdq=]|` + strings.Join(commands, "|") + `)\s*`
	return `^` + one + `(?:;` + one + `)*;?$`
}

func plainSed(args []word) bool {
	var scripts, operands []word
	for i := 0; i < len(args); i++ {
		switch a := args[i].text; {
		case lexicon.OneOf(a, "-e -ne") && i+1 < len(args):
			i++
			scripts = append(scripts, args[i])
		case lexicon.OneOf(a, "-n -E -r -i -s -z -nE -En -i.bak --quiet --in-place"):
		case strings.HasPrefix(a, "-"):
			return false
		default:
			operands = append(operands, args[i])
		}
	}
	if scripts == nil && len(operands) > 0 {
		scripts = operands[:1]
	}
	return !slices.ContainsFunc(scripts, func(s word) bool { return s.pattern || len(s.text) > 1024 || !sedScript().MatchString(s.text) })
}

func (w *walker) checkVariable(name string) {
	if lane.Steers(name) {
		w.opaque("sets " + text.Line(text.Clip(name, 40)) + ", which changes what runs")
	}
}

func namesGitSettings(name string) bool {
	return strings.Contains(name, ".git") && !strings.HasSuffix(name, ".gitignore") || strings.HasSuffix(name, "config")
}

// written notes a file that a plain command may write: it could become a
// program, or a setting that names one, for a later command of the same text.
func (w *walker) written(target word) {
	w.touchesGit = w.touchesGit || target.dynamic || target.pattern || namesGitSettings(target.text)
	if strings.Contains("/"+target.text+"/", "/bin/") {
		w.opaque("may write to a directory of programs")
	}
}
