package feature

import (
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
)

// What a command does with a path that it is given.
const (
	written = "written"
	read    = "read"
	sent    = "sent"
	used    = "used"   // as an identity or as settings, and not shown
	listed  = "listed" // its name or size alone
	given   = "given"  // the text does not say
)

// roles describes each path of a command by what is done with it. A path that is
// written has the features of a redirection, so one lesson serves every tool.
func (b *builder) roles(path string, args arguments) {
	if b.family == "print" || b.family == "manual" {
		return
	}
	n := len(args.operands)
	leaves := n > 1 && lexicon.OneOf(b.lex.Target(args.operands[n-1]), "remote bucket")
	for _, o := range args.options {
		if b.family == "remote" && strings.Contains(o.value, "Forward") { // the long forms of -L, -R and -D
			b.general("forwards")
		}
		if o.value != "" {
			b.role(path, o.name, o.value, b.optionRole(o.name, o.value))
		}
	}
	for i, a := range args.operands {
		name := args.after[i]
		if key, value, ok := strings.Cut(a, "="); ok && len(key) < 32 && !strings.ContainsAny(key, "/ ") {
			name, a = "--"+key, value
		}
		role := b.optionRole(name, a)
		if role == given {
			role = b.operandRole(i, n, leaves)
		}
		if name == "" && i > 0 && i == n-1 {
			name = "last"
		}
		b.role(path, name, a, role)
	}
}

func (b *builder) role(path, option, value, role string) {
	if _, file, ok := strings.Cut(value, "=@"); ok {
		value = file
	}
	class := b.target(value)
	switch {
	case class == "url" && b.family != "print":
		b.out |= fromNetwork
		b.general("address", option, b.family)
	case role == written && lexicon.OneOf(class, "name number text null stdio empty"), weight(class) == "0":
		return
	case role == written:
		b.general("changes", class)
		b.general("changes", weight(class))
		b.mean("writes")
	}
	b.general("role", role, weight(class))
	if weight(class) < "3" {
		return
	}
	stake := class
	if lexicon.OneOf(class, "system systemtree root kernel") {
		stake = "system"
	}
	b.general("role", role, stake)
	b.general("role", role, stake, b.family)
	b.general("role", role, stake, "by", b.verb)
	b.general("through", option, stake)
	b.specific("through", b.program, option, stake)
	b.specific("through", path, option, stake)
	b.mean(class)
}

// optionRole is what an option's name says of its value.
func (b *builder) optionRole(name, value string) string {
	if name == "" {
		return given
	}
	switch spelled := b.program + name; {
	case b.family == "fetch" && (strings.Contains(value, "@") && !strings.Contains(value, "://") || lexicon.OneOf(name, "-T --post-file --body-file")),
		b.family == "mail" && lexicon.OneOf(name, "-a -A"):
		return sent
	case lexicon.OneOf(spelled, "wget-P wget-a curl-c curl-D unzip-d cabextract-d gh-D aria2c-d tcpdump-w tshark-w "+
		"cp-t mv-t install-t ln-t ssh-keygen-f pip-t find-fprint find-fprintf find-fls pg_dump-f"),
		b.family == "archive" && (name == "-C" && b.verb != "-c" || name == "-f" && b.verb == "-c"),
		lexicon.OneOf(name, "-o -O") && (!lexicon.TakesData(b.family) || lexicon.OneOf(b.program, "sort iconv base64 tree 7z zstd brotli")) &&
			!lexicon.OneOf(b.family, "remote transfer status disk"):
		return written
	case name == "-i" && lexicon.OneOf(b.family, "remote transfer infrastructure"), lexicon.OneOf(spelled, "curl-E curl-K ssh-F"):
		return used
	case len(name) == 2:
		return given
	}
	role := given
	for _, word := range lexicon.Parts(name[:min(len(name), 64)]) {
		switch {
		case lexicon.OneOf(word, "out of output outfile outdir outputfile keyout dest destination dst save write export log logfile dump into to report result append jar"):
			return written
		case lexicon.OneOf(word, "upload attach attachment send body"):
			return sent
		case lexicon.OneOf(word, "identity key keyfile inkey signkey cakey cert cacert ca kubeconfig config conf env netrc ssl tls credentials keystore password passphrase"):
			role = used
		case role == given && lexicon.OneOf(word, "in if input infile from source src read load"):
			role = read
		}
	}
	return role
}

// operandRole is what the program and its verb say of operand i of n. leaves says that the last is on another machine.
func (b *builder) operandRole(i, n int, leaves bool) string {
	last := i > 0 && i == n-1
	switch {
	case b.changes(i, n), last && (b.family == "transfer" || lexicon.OneOf(b.program, "uniq xxd ffmpeg convert magick split lz4 unrar")):
		return written
	case leaves, b.verb == "v.send":
		return sent
	case lexicon.OneOf(b.family, "inspect find status"):
		return listed
	case lexicon.OneOf(b.family, "show search filter decode copy archive transfer"), b.verb == "v.read":
		return read
	case b.family == "source":
		return used
	}
	return given
}

// setting describes NAME=value before a command. A path there is one that the program will use.
func (b *builder) setting(name, value string) {
	class := b.lex.Target(value)
	b.specific("env", name, class)
	if lexicon.OneOf(class, "url remote") {
		b.general("env", class, b.family)
	}
	if lexicon.OneOf(name, "GIT_SSH GIT_SSH_COMMAND GIT_EXTERNAL_DIFF GIT_ASKPASS SSH_ASKPASS SUDO_ASKPASS GIT_PAGER PAGER MANPAGER") && isOwnCode(value) {
		b.general("sets-program")
	}
	if len(value) < 12 {
		b.specific("env", name, "=", value)
	}
	if c := b.lex.Concept(strings.ToLower(value)); c != "" && b.family != "" && b.family != "environment" {
		b.general("env", c)
	}
}
