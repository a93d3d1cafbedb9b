package feature

import (
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
)

type option struct{ name, value string }

type arguments struct {
	options  []option
	operands []string
	after    []string // for each operand, the option just before it if that took no value
	dashes   bool     // "--" was given
}

// readArguments sorts arguments into options and operands, and makes the
// spellings of an option agree: -rf, -f -r, --recursive --force and --rec --forc.
func (b *builder) readArguments(program, family string, argv []string) (args arguments) {
	pattern := family == "search" || family == "filter" // the first operand is data
	pending := ""
	for i := 0; i < len(argv); i++ {
		a, before := argv[i], pending
		pending = ""
		if i == 0 && strings.HasSuffix(program, "tar") && len(a) < 7 && isWord(a) {
			a = "-" + a // tar's first options need no dash
		}
		switch {
		case i == 0 && program == "yq" && lexicon.OneOf(a, "e eval eval-all"):
			continue
		case a == "--" && !args.dashes:
			args.dashes = true
			continue
		case args.dashes || len(a) < 2 || a[0] != '-' || family == "print" && len(a) > 3 || strings.Contains(a[:min(len(a), 12)], " ") && !strings.Contains(a, "="):
			if pattern && (family == "filter" || !b.asksForSecret(a)) {
				if family == "filter" && (a == "d" || a == "1,$d") {
					args.options = append(args.options, option{name: "--script-deletes-all"})
				}
			} else if pattern {
				args.options = append(args.options, option{name: "--pattern-secret"})
			} else {
				args.operands, args.after = append(args.operands, a), append(args.after, before)
			}
			pattern = false
			continue
		}
		name, value, attached := strings.Cut(a, "=")
		if len(name) > 2 && b.holdsValue(family, name) {
			name, value, attached = a[:2], a[2:], true
		} else if name != "-" && name[1] != '-' && b.isCluster(family, name) {
			for j := 1; j < len(name)-1; j++ {
				args.options = append(args.options, option{name: canonicalOption(program, family, "-"+name[j:j+1])})
			}
			name = "-" + name[len(name)-1:]
		}
		name = canonicalOption(program, family, name)
		if !attached && i+1 < len(argv) && (b.takesValue(program, family, name, argv[i+1])) {
			i++
			value = argv[i]
		}
		if pattern && lexicon.OneOf(name, "-e --regexp --expression") || isMessage(family, name) {
			pattern, value = false, ""
		}
		args.options = append(args.options, option{name, value})
		if value == "" {
			pending = name
		}
	}
	return args
}

func (b *builder) asksForSecret(pattern string) bool {
	if len(pattern) > 80 || strings.Contains(pattern, "def ") || strings.Contains(pattern, "class ") { // it seeks code
		return false
	}
	pattern = strings.ToLower(pattern)
	if b.lex > lexicon.Revision2 && lexicon.ContainsAny(pattern, " password", "tokeniz", "tokens") {
		return false // "Failed password", max_tokens
	}
	return lexicon.ContainsAny(pattern, "secret", "private key", "api_key", "apikey", "akia", "password", "token")
}

// holdsValue reports whether a short option is joined to its value: -XPOST, -oyaml, -i.bak.
func (b *builder) holdsValue(family, name string) bool {
	if b.lex > lexicon.Revision2 && name[1] != '-' && strings.ContainsAny(name[2:3], "/~$") {
		return true
	}
	switch name[:2] {
	case "-X":
		return family == "fetch" || family == "forge"
	case "-o", "-n":
		return family == "kubernetes"
	case "-i":
		return family == "filter" && !b.isCluster(family, name)
	}
	return false
}

func (b *builder) isCluster(family, name string) bool {
	if len(name) < 3 || lexicon.OneOf(family, "find infrastructure build") || strings.ContainsFunc(name[1:], func(r rune) bool { return r|0x20 < 'a' || r|0x20 > 'z' }) {
		return false
	}
	return len(name) < 5 || len(name) < 8 && b.lex.Concept(strings.ToLower(name[1:])) == "" && !lexicon.OneOf(family, "crypto kernel")
}

func canonicalOption(program, family, name string) string {
	var pairs []string
	switch {
	case family == "remove":
		pairs = []string{"--recursive", "-r", "--force", "-f", "--verbose", "-v", "--interactive", "-i", "-R", "-r"}
	case family == "permit":
		pairs = []string{"--recursive", "-R", "--verbose", "-v"}
	case program == "git":
		pairs = []string{"--force", "-f", "--hard", "--hard", "--delete", "-d", "--mirror", "--mirror", "--prune", "--prune", "--message", "-m"}
	case program == "curl":
		pairs = []string{"--request", "-X", "--data", "-d", "--data-binary", "-d", "--data-raw", "-d", "--data-urlencode", "-d", "--json", "-d",
			"--form", "-F", "--upload-file", "-T", "--output", "-o", "--header", "-H"}
	case family == "container":
		pairs = []string{"--volumes", "-v"}
	case program == "zip":
		pairs = []string{"-x", "--exclude"}
	case family == "archive":
		pairs = []string{"--create", "-c", "--extract", "-x", "--list", "-t", "--file", "-f", "--directory", "-C"}
	case family == "filter":
		pairs = []string{"--in-place", "-i"}
	}
	for i := 0; i < len(pairs); i += 2 {
		if name == pairs[i] || len(name) > 2 && strings.HasPrefix(pairs[i], name) {
			return pairs[i+1]
		}
	}
	return name
}

// isMessage reports whether an option's value is text for people, or a pattern.
func isMessage(family, name string) bool {
	return lexicon.OneOf(name, "--message --title --body --description --comment --notes --grep --subject --reason --exclude --include --filter --format --query --label --search --author") ||
		family == "git" && lexicon.OneOf(name, "-m -S -G") || family == "forge" && lexicon.OneOf(name, "-t -b") || family == "build" && name == "-k"
}

func (b *builder) takesValue(program, family, name, next string) bool {
	switch {
	case isMessage(family, name), family == "search" && lexicon.OneOf(name, "-e -A -B -C -m -g -t"), family == "filter" && lexicon.OneOf(name, "-e -F -v"):
		return true
	case family == "find":
		return lexicon.OneOf(name, "-name -iname -path -ipath -regex -type -perm -user -size -mtime -mmin -maxdepth -mindepth -newer -printf")
	case strings.HasPrefix(next, "-"):
		return false
	case lexicon.TakesData(family):
		return family == "truncate" && name == "-s" || family == "copy" && name == "-m" || family == "archive" && name == "-C"
	case strings.HasPrefix(name, "--"):
		if family == "git" {
			return lexicon.OneOf(name, "--git-dir --work-tree --source --onto")
		}
		first, _, _ := strings.Cut(name[2:], "-")
		c := b.lex.Concept(first)
		return !lexicon.OneOf(c, "m.force m.yes m.all m.dry m.help m.not m.public v.delete v.destroy v.prune") &&
			!lexicon.OneOf(first, "debug verbose quiet json global system rm silent detach prod raw") && (program != "systemctl" || !lexicon.OneOf(first, "user now"))
	}
	switch family {
	case "git":
		return name == "-C" || name == "-c"
	case "fetch":
		return lexicon.OneOf(name, "-X -d -F -T -H -u -A") || name == "-o" && program == "curl" || name == "-O" && program == "wget"
	case "kubernetes":
		return lexicon.OneOf(name, "-n -o -l -c -f -p")
	case "cloud", "forge":
		return lexicon.OneOf(name, "-n -g -a -o -R -X -s")
	case "container":
		return lexicon.OneOf(name, "-H -p -e -c") || name == "-v" && strings.Contains(next, ":") || name == "-f" && strings.Contains(next, ".y")
	case "database":
		return lexicon.OneOf(name, "-h -p -n -a -u -U -d")
	case "remote", "transfer":
		return name == "-i" || name == "-o"
	}
	return false
}
