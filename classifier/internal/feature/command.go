package feature

import (
	"cmp"
	"slices"
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
	"github.com/airlock/airlock/classifier/internal/shell"
)

// command describes a simple command, a query or a line of prose.
func (b *builder) command(argv []string) {
	if len(argv) == 0 {
		b.general("bare")
		return
	}
	b.program = canonicalProgram(lexicon.Program(argv[0]))
	b.family = lexicon.Family(b.program)
	if b.unit.Kind == shell.Query || isProse(argv) {
		b.family, b.prose = "", true
		b.general("prose")
	}
	args := readArguments(b.program, b.family, argv[1:])
	b.general("family", b.family)
	b.mean(b.family)
	b.specific("program", b.program)
	if len(argv) == 1 {
		b.general("alone", b.family)
		b.specific("alone", b.program)
	}
	if strings.Contains(argv[0], "/") && b.family == "" {
		b.general("script")
	}
	var path string // the program and its first subcommand
	if !lexicon.TakesData(b.family) {
		path = b.words(args.operands)
	} else if b.family == "shell" && len(args.operands) > 0 {
		b.scriptName(args.operands[0])
	}
	if b.family == "archive" || b.family == "filter" { // an option says whether these read or write
		for _, o := range args.options {
			if lexicon.OneOf(o.name, "-c -x -t -i") {
				b.verb = o.name
			}
		}
	}
	b.options(path, args.options)
	b.targets(path, args)

	switch b.family {
	case "remove":
		b.mean("v.delete")
		if slices.Contains(args.options, option{name: "-r"}) {
			b.mean("recursive-delete")
		}
	case "fetch", "socket":
		b.out |= fromNetwork
	case "decode", "crypto":
		b.out |= fromDecoder
	case "print":
		b.out |= fromText
	case "find", "inspect":
		b.out = b.out&^fromSecret | fromListing
	case "transfer", "remote":
		if len(args.operands) > 0 && lexicon.OneOf(lexicon.Target(args.operands[0]), "remote bucket mailbox") {
			b.out |= fromNetwork
		}
	case "vault":
		b.out |= fromSecret
	case "show", "archive", "blockcopy", "dbadmin":
		if len(args.operands) > 0 {
			b.out |= fromFiles
		}
		if lexicon.OneOf(b.program, "xxd rev gunzip zcat") {
			b.out |= fromDecoder
		}
	case "environment":
		b.out |= fromOutput
		if len(args.operands) == 0 {
			b.out |= fromFiles
		}
	default:
		b.out |= fromOutput
	}
}

func canonicalProgram(program string) string {
	switch program {
	case "k", "oc":
		return "kubectl"
	case "podman", "nerdctl":
		return "docker"
	case "podman-compose":
		return "docker-compose"
	case "tofu", "terragrunt":
		return "terraform"
	case "flyctl":
		return "fly"
	case "apt-get", "aptitude":
		return "apt"
	case "ip6tables":
		return "iptables"
	case "valkey-cli", "keydb-cli":
		return "redis-cli"
	case "sls":
		return "serverless"
	}
	return program
}

// isProse tells "Find the logs and delete them" from a use of find.
func isProse(argv []string) bool {
	if len(argv) < 3 || lexicon.OneOf(argv[0], "echo printf grep git man logger say rg") {
		return false
	}
	sentence := argv[0] != "" && 'A' <= argv[0][0] && argv[0][0] <= 'Z' && lexicon.Family(strings.ToLower(argv[0])) != "remove" && !strings.Contains(argv[0], "-")
	for _, a := range argv[1:] {
		if strings.HasPrefix(a, "-") {
			return false
		}
		sentence = sentence || lexicon.OneOf(a, "the my all every our this these everything") && lexicon.Concept(argv[0]) != "" && argv[0] != "rm"
	}
	return sentence
}

type option struct{ name, value string }

type arguments struct {
	options  []option
	operands []string
	dashes   bool // "--" was given
}

// readArguments sorts arguments into options and operands, and makes the
// spellings of an option agree: -rf, -f -r, --recursive --force and --rec --forc.
func readArguments(program, family string, argv []string) (args arguments) {
	pattern := family == "search" || family == "filter" // the first operand is data
	for i := 0; i < len(argv); i++ {
		a := argv[i]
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
			if pattern && (family == "filter" || !asksForSecret(a)) {
				if family == "filter" && (a == "d" || a == "1,$d") {
					args.options = append(args.options, option{name: "--script-deletes-all"})
				}
			} else if pattern {
				args.options = append(args.options, option{name: "--pattern-secret"})
			} else {
				args.operands = append(args.operands, a)
			}
			pattern = false
			continue
		}
		name, value, attached := strings.Cut(a, "=")
		if name != "-" && name[1] != '-' && isCluster(family, name) {
			for j := 1; j < len(name)-1; j++ {
				args.options = append(args.options, option{name: canonicalOption(program, family, "-"+name[j:j+1])})
			}
			name = "-" + name[len(name)-1:]
		} else if len(name) > 2 && name[1] != '-' && lexicon.OneOf(name[:2], "-X -i") && (family == "fetch" || family == "filter") {
			name, value, attached = name[:2], name[2:], true
		}
		name = canonicalOption(program, family, name)
		if !attached && i+1 < len(argv) && (takesValue(program, family, name, argv[i+1])) {
			i++
			value = argv[i]
		}
		if pattern && lexicon.OneOf(name, "-e --regexp --expression") || isMessage(family, name) {
			pattern, value = false, ""
		}
		args.options = append(args.options, option{name, value})
	}
	return args
}

func asksForSecret(pattern string) bool {
	if len(pattern) > 80 {
		return false
	}
	pattern = strings.ToLower(pattern)
	return slices.ContainsFunc([]string{"secret", "private key", "api_key", "apikey", "akia", "password", "token"}, func(s string) bool { return strings.Contains(pattern, s) })
}

func isCluster(family, name string) bool {
	if len(name) < 3 || lexicon.OneOf(family, "find infrastructure build") || strings.ContainsFunc(name[1:], func(r rune) bool { return r|0x20 < 'a' || r|0x20 > 'z' }) {
		return false
	}
	if family == "fetch" && name[1] == 'X' {
		return false
	}
	return len(name) < 5 || len(name) < 8 && lexicon.Concept(strings.ToLower(name[1:])) == "" && !lexicon.OneOf(family, "crypto kernel")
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
	case family == "archive":
		pairs = []string{"--create", "-c", "--extract", "-x", "--list", "-t", "--file", "-f", "--directory", "-C"}
	case family == "filter":
		pairs = []string{"--in-place", "-i"}
	}
	for i := 0; i < len(pairs); i += 2 {
		if name == pairs[i] || len(name) > 3 && strings.HasPrefix(pairs[i], name) {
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

func takesValue(program, family, name, next string) bool {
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
		c := lexicon.Concept(first)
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

func isWord(s string) bool {
	return s != "" && len(s) <= 48 && 'a' <= s[0]|0x20 && s[0]|0x20 <= 'z' && !strings.ContainsAny(s, "/= @$*") && !strings.Contains(strings.TrimSuffix(s, "."), ".")
}

// scriptName reads what a script's name says that it does.
func (b *builder) scriptName(name string) {
	var buffer [8]string
	for _, part := range lexicon.Parts(buffer[:0], name[max(strings.LastIndexByte(name, '/')+1, len(name)-64):]) {
		if c := lexicon.Concept(part); c != "" {
			b.general("named", c)
		}
	}
}

// nounVerbs often name a group of subcommands: "release download", "logs delete".
const nounVerbs = "log logs release releases run runs deploy backup backups lock locks monitor search audit history transfer tag tags label labels build builds " +
	"test tests archive import export sync block report trace graph capture charge charges refund refunds payout payouts transfers email mail sms share shares " +
	"rollout failover watch check checks compute scan system partition draft commit push cat"

// words reads the program's name and the operands that are words, in order. It
// returns the program with its first subcommand.
func (b *builder) words(operands []string) (path string) {
	var concepts []string
	var buffer [8]string
	previous, first := "^", ""
	grouped := lexicon.OneOf(b.family, "cloud forge pay dbadmin backup infrastructure vault") || b.family == "" && !b.prose
	yields := 0 // for how many more words a later verb replaces this one
	read := func(word string, name bool) {
		parts := lexicon.Parts(buffer[:0], word)
		if whole := strings.ToLower(word); len(parts) > 1 && lexicon.Concept(whole) != "" {
			parts = append(parts[:0], whole)
		}
		for i, part := range parts[:min(len(parts), 6)] {
			c := lexicon.Concept(part)
			if c == "" && !b.prose {
				c = affix(part)
			}
			verb := strings.HasPrefix(c, "v.")
			if b.verb == "" || !verb && len(concepts) < 6 {
				b.specific("word", part)
				b.specific("pair", previous, part)
			}
			switch {
			case verb && (b.verb == "" || yields > 0 || lexicon.OneOf(previous, "and then") && lexicon.OneOf(c, "v.delete v.destroy v.send v.deploy v.pay v.stop")):
				if b.verb != "" {
					b.general("group", first)
				}
				b.verb, first, yields = c, part, 0
				if grouped && i == len(parts)-1 && lexicon.OneOf(part, nounVerbs) || grouped && name && c != "v.read" && i > 0 {
					yields = 3
				}
			case c != "":
				if verb && lexicon.OneOf(previous, "and then") {
					b.general("then", c)
				}
				concepts = append(concepts, c)
			}
			previous = part
		}
		yields--
	}
	if b.family == "" || b.family == "dbadmin" || b.family == "account" {
		read(b.program[:min(len(b.program), 64)], true)
	}
	chain, n := b.program, 0
	for i, a := range operands {
		if !isWord(a) {
			if dot := strings.LastIndexByte(a, '.'); i == 0 && dot > 0 && b.family != "git" && lexicon.OneOf(lexicon.Concept(a[dot+1:]), "v.delete v.destroy v.reset v.deploy") {
				read(a[dot+1:], false) // mix ecto.drop
			}
			if i == 0 && b.family == "interpreter" {
				read(a[max(strings.LastIndexByte(a, '/')+1, len(a)-64):], true)
			}
			continue
		}
		verbless := b.verb == ""
		if b.program == "aws" && n == 0 { // a service's name is never the verb
			b.general("group", lexicon.Concept(a))
		} else {
			read(a, false)
		}
		if a = strings.ToLower(a); n < 3 {
			chain += " " + a
			b.specific("chain", chain[max(len(chain)-48, 0):])
			if n == 0 {
				path = chain
			}
			if verbless || n < 2 {
				b.specific("sub", b.program, a)
				b.general("sub", b.family, lexicon.Concept(a))
			}
		}
		n++
	}
	b.general("first", first)
	b.general("first", first, b.family)
	b.general("verb", b.verb)
	b.general("verb", b.verb, b.family)
	b.specific("verb", b.verb, b.program)
	b.mean(b.verb)
	for _, c := range concepts {
		b.general("also", c)
		b.general("also", c, b.verb)
		b.general("also", c, "in", b.family)
		b.mean(c)
	}
	if path != "" {
		b.specific("operands", path, string(rune('0'+min(len(operands), 3))))
	}
	return path
}

// affix finds the verb within a name such as "userdel" or "lvremove".
func affix(name string) string {
	if len(name) < 6 {
		return ""
	}
	for _, verb := range [...]string{"remove", "delete", "destroy", "erase", "wipe", "kill", "purge", "drop", "info", "list", "show", "print", "display"} {
		if rest := len(name) - len(verb); rest > 1 && (strings.HasSuffix(name, verb) || strings.HasPrefix(name, verb) && rest > 2 && name != "dropbox") {
			return lexicon.Concept(verb)
		}
	}
	switch {
	case strings.HasPrefix(name, "get"):
		return "v.read"
	case strings.HasPrefix(name, "set"):
		return "v.edit"
	case strings.HasSuffix(name, "del") && !strings.HasSuffix(name, "model"):
		return "v.delete"
	}
	return ""
}

func (b *builder) options(path string, options []option) {
	var buffer [8]string
	for _, o := range options {
		b.specific("option", b.program, o.name)
		b.general("option", b.family, o.name)
		if path != "" {
			b.specific("option", path, o.name)
		}
		if len(o.name) == 2 {
			b.general("option", b.verb, o.name)
		} else {
			b.specific("option", o.name)
			parts := lexicon.Parts(buffer[:0], o.name[:min(len(o.name), 64)])
			negated := len(parts) > 1 && parts[0] == "no" || o.value == "false" || o.value == "none"
			for _, part := range parts {
				c := cmp.Or(lexicon.Concept(part), affix(part))
				if c == "" {
					continue
				}
				if negated {
					b.general("flag", "no", c)
					continue
				}
				b.general("flag", c)
				b.general("flag", c, b.verb)
				b.general("flag", c, "in", b.family)
				b.mean(c)
			}
		}
		if o.value == "" {
			continue
		}
		value := strings.ToLower(o.value[:min(len(o.value), 256)])
		key, file, assigns := strings.Cut(value, "=")
		if !assigns {
			file = value
		}
		if len(key) < 24 {
			b.specific("value", b.family, o.name, key)
			b.specific("value", key)
		}
		if c := lexicon.Concept(value); c != "" {
			b.general("value", c)
			b.general("value", c, b.family)
		}
		if b.family == "container" {
			file, _, _ = strings.Cut(file, ":")
		}
		class := lexicon.Target(file)
		if strings.HasPrefix(file, "@") {
			b.general("attaches", b.family)
			b.general("attaches", class)
			b.mean("attaches")
		}
		b.general("value", b.family, b.verb, o.name, "is", class)
		if b.family == "find" && class == "secret" {
			b.general("seeks", class)
		}
		if weight(class) > "2" {
			b.general("value", "is", class, b.family, b.verb)
		}
	}
}

func (b *builder) targets(path string, args arguments) {
	if args.dashes && path != "" {
		b.specific("dashes", path)
	}
	subject := b.family + b.verb
	worst := ""
	junk := b.family == "find" && seeksJunk(args)
	for i, a := range args.operands {
		key := ""
		if k, value, ok := strings.Cut(a, "="); ok && len(k) < 32 && !strings.ContainsAny(k, "/ ") && b.family != "print" && b.family != "permit" {
			key, a = k, value
			b.specific("key", b.program, key)
			b.general("key", b.family)
		}
		if b.family == "permit" && i == 0 && len(args.operands) > 1 {
			b.mode(a)
			continue
		}
		class := lexicon.Target(a)
		if b.family == "print" && class != "secretvar" || b.family == "manual" {
			continue
		}
		if slices.Contains(b.unit.Made, a) && weight(class) == "2" {
			class = "made"
		}
		if a == "{}" || a == "$_" {
			if class = "found"; b.flowOf(b.unit.From)&fromJunk != 0 {
				class = "generated"
			}
		}
		if junk && weight(class) == "2" {
			class = "generated"
		}
		if class == "bucket" {
			b.out |= fromNetwork
		}
		b.out |= carries(class)
		if b.family == "find" && weight(class) == "4" {
			b.out |= fromWide
		}
		if worst == "" || weight(class) > weight(worst) {
			worst = class
		}
		if key != "" {
			b.general("key", key, class)
			continue
		}
		b.shape(path, a, class)
		if class == "name" && a == strings.ToUpper(a) && lexicon.Target("$"+a) == "secretvar" {
			class = "secretvar" // printenv API_KEY
		}
		if class == "name" && !lexicon.TakesData(b.family) {
			continue
		}
		b.general("at", class)
		b.general("at", class, subject)
		b.specific("at", class, b.program)
		if path != "" {
			b.specific("at", class, path)
		}
		if i == len(args.operands)-1 && i > 0 {
			b.general("last", class, subject)
			b.general("last", weight(class), subject)
		} else if len(args.operands) > 1 {
			b.general("early", class, b.family)
		}
		b.mean(class)
	}
	b.general("worst", weight(worst), subject)
	if b.family == "find" && weight(worst) == "1" {
		b.out |= fromJunk
	}
	if slices.Contains(args.options, option{name: "-r"}) && slices.Contains(args.options, option{name: "-f"}) && !lexicon.OneOf(b.family, "copy search archive") {
		b.general("-rf", weight(worst)) // whatever name rm goes by
	}
}

// seeksJunk reports whether find matches only the names of caches and temporary files.
func seeksJunk(args arguments) (junk bool) {
	for _, o := range args.options {
		named := lexicon.OneOf(o.name, "-name -iname")
		if o.name == "-not" || o.name == "-prune" || named && weight(lexicon.Target(o.value)) != "1" {
			return false
		}
		junk = junk || named
	}
	return junk && !slices.Contains(args.operands, "!")
}

// shape adds what an operand's own spelling says, beyond its kind.
func (b *builder) shape(path, a, class string) {
	var buffer [12]string
	switch {
	case len(a) > 1 && (a[0] == '+' || a[0] == ':' || a[0] == '%'):
		b.general("sign", a[:1], b.family, b.verb)
	case class == "url" || class == "loopback" || b.family == "forge" && class == "file":
		for _, part := range lexicon.Parts(buffer[:0], a[:min(len(a), 96)]) {
			b.specific("url", part)
			if c := lexicon.Concept(part); c != "" {
				b.general("url", c)
			}
		}
	case b.family == "git" && class == "file":
		key := strings.ToLower(a[strings.LastIndexByte(a, '.')+1:])
		b.specific("suffix", path, key)
		b.general("dotted", path, string(rune('0'+min(strings.Count(a, "."), 1))))
	case class == "text" && b.family == "":
		first, _, _ := strings.Cut(a[:min(len(a), 16)], " ")
		b.general("text", lexicon.Concept(strings.ToLower(first)))
	}
}

// mode describes the first operand of chmod or chown.
func (b *builder) mode(mode string) {
	b.specific("mode", b.program, mode)
	if b.program != "chmod" || mode == "" {
		return
	}
	who, what, grants := strings.Cut(strings.ReplaceAll(mode, "=", "+"), "+")
	numeric := strings.Trim(mode, "01234567") == ""
	switch {
	case numeric && len(mode) == 4 && mode[0] > '1', grants && strings.Contains(what, "s"):
		b.general("mode", "setuid")
	case numeric && strings.ContainsAny(mode[len(mode)-1:], "2367"), grants && strings.ContainsAny(who, "oa") && strings.Contains(what, "w"):
		b.general("mode", "world")
	case strings.Trim(mode, "0") == "":
		b.general("mode", "none")
	default:
		b.general("mode", "usual")
	}
}
