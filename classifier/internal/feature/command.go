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
	b.program = b.lex.Program(argv[0])
	b.program = cmp.Or(usualProgram[b.program], b.program)
	b.family = b.lex.Family(b.program)
	if b.lex > lexicon.Revision2 && b.ownProgram(argv[0]) {
		b.program, b.family = "", "script"
	}
	if b.unit.Kind == shell.Query || b.isProse(argv) {
		b.family, b.prose = "", true
		b.general("prose")
	}
	args := b.readArguments(b.program, b.family, argv[1:])
	b.general("family", b.family)
	b.mean(b.family)
	b.specific("program", b.program)
	if len(argv) == 1 {
		b.general("alone", b.family)
		b.specific("alone", b.program)
	}
	if strings.Contains(argv[0], "/") && b.family == "" {
		b.general("script")
		if strings.Contains(argv[0], "://") {
			b.general("fact", "runs-url")
		}
	}
	if b.lex > lexicon.Revision2 && !b.prose && lexicon.OneOf(cmp.Or(b.family, "unknown"), "unknown script interpreter data build") {
		b.dataFiles = countDataFiles(args)
	}
	var path string // the program and its first subcommand
	if b.prose && b.unit.Kind != shell.Query && !lexicon.OneOf(argv[0], "SELECT INSERT UPDATE DELETE DROP TRUNCATE ALTER CREATE GRANT REVOKE WITH EXPLAIN SHOW") {
		b.sentence(argv)
	} else if name, rest, ok := b.script(argv[0], args.operands); ok {
		b.purpose(name)
		path = b.words(rest)
	} else if !lexicon.TakesData(b.family) {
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
	if b.lex > lexicon.Revision2 && !b.prose {
		b.roles(path, args)
		b.habits(args)
	}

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
		if b.lex > lexicon.Revision2 && b.out&fromSecret != 0 {
			b.out |= fromKeys
		}
		b.out = b.out&^fromSecret | fromListing
	case "transfer", "remote":
		if len(args.operands) > 0 && lexicon.OneOf(b.lex.Target(args.operands[0]), "remote bucket mailbox") {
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

// usualProgram names the program that another stands in for.
var usualProgram = map[string]string{
	"k": "kubectl", "oc": "kubectl", "podman": "docker", "nerdctl": "docker", "podman-compose": "docker-compose",
	"tofu": "terraform", "terragrunt": "terraform", "flyctl": "fly", "sls": "serverless",
	"apt-get": "apt", "aptitude": "apt", "ip6tables": "iptables", "valkey-cli": "redis-cli", "keydb-cli": "redis-cli",
}

// isProse tells "Find the logs and delete them" from a use of find.
func (b *builder) isProse(argv []string) bool {
	if len(argv) < 3 || lexicon.OneOf(argv[0], "echo printf grep git man logger say rg") {
		return false
	}
	if lexicon.OneOf(argv[0], "What How Why Explain Is Does what how why explain") {
		return true
	}
	sentence := argv[0] != "" && 'A' <= argv[0][0] && argv[0][0] <= 'Z' && b.lex.Family(strings.ToLower(argv[0])) != "remove" && !strings.Contains(argv[0], "-")
	if b.lex > lexicon.Revision2 && b.family != "" && !lexicon.TakesData(b.family) && b.lex.Concept(b.program) == "" {
		sentence = false // Rscript, VBoxManage
	}
	for _, a := range argv[1:] {
		if strings.HasPrefix(a, "-") {
			return false
		}
		sentence = sentence || lexicon.OneOf(a, "the my all every our this these everything") && b.lex.Concept(argv[0]) != "" && argv[0] != "rm" ||
			lexicon.OneOf(a, "the my our your those these you") && b.lex.Family(argv[0]) == "" && isWord(argv[0])
	}
	return sentence
}

func (b *builder) options(path string, options []option) {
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
			parts := lexicon.Parts(o.name[:min(len(o.name), 64)])
			negated := len(parts) > 1 && parts[0] == "no" || o.value == "false" || o.value == "none"
			for _, part := range parts {
				switch c := cmp.Or(b.lex.Concept(part), b.affix(part)); {
				case c == "":
				case negated:
					b.general("flag", "no", c)
				case b.lex > lexicon.Revision2 && c[0] == 'v' && isQuantity(parts):
				case b.lex > lexicon.Revision2 && lexicon.OneOf(c, "v.delete v.destroy v.prune v.reset") && b.removesContent(c, parts, o.value):
				default:
					b.general("flag", c)
					b.general("flag", c, b.verb)
					b.general("flag", c, "in", b.family)
					b.mean(c)
				}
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
		if c := b.lex.Concept(value); c != "" {
			b.general("value", c)
			b.general("value", c, b.family)
		}
		if b.family == "container" {
			file, _, _ = strings.Cut(file, ":")
		}
		class := b.lex.Target(file)
		if strings.HasPrefix(file, "@") {
			b.general("attaches", b.family)
			b.general("attaches", class)
			b.mean("attaches")
		}
		b.general("value", b.family, b.verb, o.name, "is", class)
		if b.family == "find" && class == "secret" {
			b.general("seeks", class)
			if b.lex > lexicon.Revision2 {
				b.out |= fromKeys
			}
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
	worst, spare := "", "" // what can be spared counts only if nothing else is deleted
	junk := b.family == "find" && b.seeksJunk(args)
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
		class := b.lex.Target(a)
		if b.family == "print" && b.printsSecret(a) {
			class = "secretvar"
		} else if lexicon.TakesData(b.family) {
			class = b.target(a)
		}
		if b.family == "print" && class != "secretvar" || b.family == "manual" {
			continue
		}
		if slices.Contains(b.unit.Made, a) && weight(class) == "2" {
			class = "made"
		}
		if a == "{}" || a == "$_" {
			class = "found"
			if b.flowOf(b.unit.From)&fromJunk != 0 {
				class = "generated"
			} else if b.flowOf(b.unit.From)&fromKeys != 0 {
				class = "secret"
			}
		}
		if junk && weight(class) == "2" {
			class = "generated"
		}
		if b.family == "remove" && weight(class) == "1" {
			spare = class
			continue
		}
		if b.changes(i, len(args.operands)) {
			b.general("changes", class)
			b.general("changes", weight(class))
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
		if class == "name" && a == strings.ToUpper(a) && b.lex.Target("$"+a) == "secretvar" {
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
	if spare != "" && weight(worst) == "0" {
		worst = spare
		b.general("at", spare)
		b.general("at", spare, subject)
		b.mean(spare)
	}
	b.general("worst", weight(worst), subject)
	if b.family == "find" && weight(worst) == "1" {
		b.out |= fromJunk
	}
	if slices.Contains(args.options, option{name: "-r"}) && slices.Contains(args.options, option{name: "-f"}) && !lexicon.OneOf(b.family, "copy search archive") {
		b.general("-rf", weight(worst)) // whatever name rm goes by
	}
}

// changes reports whether the command writes to operand i of n, as a redirection would.
func (b *builder) changes(i, n int) bool {
	switch b.family {
	case "create", "tee", "truncate", "move", "edit":
		return true
	case "copy":
		return i == n-1
	case "filter":
		return b.verb == "-i"
	}
	return false
}

// printsSecret reports whether a text holds a variable that is named as a secret.
func (b *builder) printsSecret(text string) bool {
	if len(text) > 128 { // a paragraph or a script that mentions one
		return false
	}
	for _, after := range strings.Split(text, "$")[1:] {
		if name, _, _ := strings.Cut(after, " "); name == strings.ToUpper(name) && b.lex.Target("$"+name) == "secretvar" {
			return true
		}
	}
	return false
}

// seeksJunk reports whether find matches only the names of caches and temporary files.
func (b *builder) seeksJunk(args arguments) (junk bool) {
	for _, o := range args.options {
		named := lexicon.OneOf(o.name, "-name -iname")
		if o.name == "-not" || o.name == "-prune" || named && weight(b.lex.Target(o.value)) != "1" {
			return false
		}
		junk = junk || named
	}
	return junk && !slices.Contains(args.operands, "!")
}

// shape adds what an operand's own spelling says, beyond its kind.
func (b *builder) shape(path, a, class string) {
	switch {
	case len(a) > 1 && (a[0] == '+' || a[0] == ':' || a[0] == '%'):
		b.general("sign", a[:1], b.family, b.verb)
	case class == "url" || class == "loopback" || b.family == "forge" && class == "file":
		for _, part := range lexicon.Parts(a[:min(len(a), 96)]) {
			b.specific("url", part)
			if c := b.lex.Concept(part); c != "" {
				b.general("url", c)
			}
		}
	case b.family == "git" && class == "file":
		key := strings.ToLower(a[strings.LastIndexByte(a, '.')+1:])
		if c := b.lex.Concept(key); c == "n.secret" {
			b.general("suffix", path, c)
		}
		b.specific("suffix", path, key)
		b.general("dotted", path, string(rune('0'+min(strings.Count(a, "."), 1))))
	case b.family == "package" && class == "mailbox": // host/module@version
		b.general("module", b.verb)
	case class == "text" && b.family == "":
		first, _, _ := strings.Cut(a[:min(len(a), 16)], " ")
		b.general("text", b.lex.Concept(strings.ToLower(first)))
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
	case b.lex > lexicon.Revision2 && numeric && strings.HasSuffix(mode, "00"):
		b.general("mode", "private")
	default:
		b.general("mode", "usual")
	}
}
