package secrets

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	textutil "github.com/airlock/airlock/internal/text"
)

// MaxFile is the size above which a file is not taken for one of secrets.
const MaxFile = 1 << 20

const (
	// FileNames matches the lower-case name of every secret file, and of some others.
	FileNames = `^(` +
		`\.env.*|.*\.env(\.(local|dev|development|test|staging|prod|production))?|\.flaskenv|\.dev\.vars(\..*)?|` +
		`id_(rsa|dsa|ecdsa|ed25519).*|.*[_-](rsa|ecdsa|ed25519|key)|key|.*\.(pem|key|p8|secret|token|tfvars|tfvars\.json)|` +
		`[._]netrc|\.(npmrc|yarnrc\.yml|pypirc|pgpass|my\.cnf|git-credentials|vault-token|vault[_-]pass.*|dockercfg|s3cfg|token)|` +
		`auth\.json|kubeconfig|(.*[._-]|\.)?(secrets?|credentials?)([._-].*)?\.(json|ya?ml|toml|ini|txt|properties|cfg|conf)|` +
		`\.?(secrets?|credentials)|(.*service[_-]?account|client_secret|.*-adminsdk-).*\.json|` +
		`(.*[._-])?(password|passphrase|token|api[_-]?key)(\.txt)?|.*[_-]key\.(txt|json)|(key|token|local\.settings)\.json` +
		`)$`
	// FileHints are words of which each such name holds one. They spare most names the expression.
	FileHints = "env .vars sa key .pem .p8 secret token tfvars rc pass .cnf cred cfg auth kube 25519 account adminsdk local.s"
)

var (
	secretFile, secretHints = textutil.Pattern(FileNames), strings.Fields(FileHints)
	// notSecret names a pattern for a secret file, its public half, or a program.
	notSecret = textutil.Pattern(`[._-](example|sample|template|tmpl|tpl|dist|defaults|schema)(\.|$)|` +
		`^(example|sample|template)[._-]|\.(pub|md|[cm]?[jt]s|py|go|rb)$`)
	// aboutSecrets is where a file with such a name is a translation or a workflow, and speaks of secrets without holding any.
	aboutSecrets = textutil.Pattern(`(^|/)((locales?|i18n|l10n|lang|translations)(/[a-z]{2}([_-]\w+)?)?|\.github/workflows)/[^./][^/]*$`)
)

// SecretFile reports whether people keep secrets in a file at this path.
func SecretFile(file string) bool {
	name := strings.ToLower(path.Base(file))
	hinted := slices.ContainsFunc(secretHints, func(hint string) bool { return strings.Contains(name, hint) })
	return hinted && secretFile().MatchString(name) && !notSecret().MatchString(name) && !aboutSecrets().MatchString(file)
}

// FileFor returns the secret file that a path stands for, or "": itself, or the private half of a key, whatever its name.
func FileFor(file string) string {
	if private, ok := strings.CutSuffix(file, ".pub"); ok && !strings.HasSuffix("/"+private, "/") {
		return private
	} else if SecretFile(file) {
		return file
	}
	return ""
}

// Value is one secret of a file.
type Value struct {
	Text string
	// After is set for a value that is also an ordinary word, such as the
	// password "postgres". It is a secret only where it follows this text.
	After string
	// Whole says that a part of it may be public, as a private key holds its public one.
	Whole bool
}

var (
	assignment = textutil.Pattern(`([A-Za-z_][\w.-]*)["']?[ \t]*[=:][ \t]*` +
		`("(?:\\(?s:.)|[^"\\])*"|'(?:[^']|'\\''|'')*'|` + "`[^`]*`" + `|[^\s{\[][^\n]*)`)
	// bracketed is a value that assignment takes for the start of a JSON object or list.
	bracketed = textutil.Pattern(`([A-Za-z_][\w.-]*)=([{\[][^\n]{5,})`)
	yamlBlock = textutil.Pattern(`(?m)([\w.-]+):[ \t]*[|>][+-]?((?:\n[ \t]+[^\s:]+$)+)`)
	// connectionPart and connectionLogin find the passwords in connection strings that are not URLs.
	connectionPart  = textutil.Pattern(`[;, ]([A-Za-z_]\w*)=([^;, "'\n]+)`)
	connectionLogin = textutil.Pattern(`^([\w.-]+:|jdbc:oracle:\w+:\w+/)([^/\s]\S*)@[\w.(/]`)
	netrcPassword   = textutil.Pattern(`(?:^|\s)(password\s+)(\S+)`)
	pgpassPassword  = textutil.Pattern(`(?m)^[^:#\n]*:[^:\n]*:[^:\n]*:([^:\n]*:)(.+)$`)
	inlineComment   = textutil.Pattern(`\s+#.*`)
	unescape        = strings.NewReplacer(`\n`, "\n", `\r`, "", `\"`, `"`, `\\`, `\`, `\$`, `$`, `'\''`, `'`)
)

// Values lists the secrets in a secret file. It leaves out settings, such as ports and host names.
func Values(name string, content []byte) []Value {
	content, _ = textutil.Decode(content) // a file in another encoding still has its secrets
	if bytes.IndexByte(content, 0) >= 0 {
		return nil
	}
	text := strings.ReplaceAll(string(content), "\r\n", "\n")
	found := newValues()
	for _, dir := range strings.Split(path.Dir(name), "/") {
		found.settings[dir] = true
	}
	found.addShapes(text)
	switch name, word := strings.ToLower(path.Base(name)), strings.TrimSpace(text); {
	case strings.HasSuffix(name, "netrc"):
		found.addMatches(netrcPassword(), text)
	case name == ".pgpass":
		found.addMatches(pgpassPassword(), text)
	case !strings.ContainsAny(strings.TrimRight(word, "="), "=: \n") && !strings.HasSuffix(word, "=") || random(word) && isToken(word):
		found.add("", word)
	default:
		found.addAssignments(text, 2)
		for _, m := range yamlBlock().FindAllStringSubmatch(text, -1) {
			found.addNamed(m[1], "", m[2])
		}
	}
	return found.list()
}

// Variables lists the secrets in an environment, as Values would in a file.
func Variables(env map[string]string) []Value {
	found := newValues()
	for _, name := range slices.Sorted(maps.Keys(env)) {
		found.addShapes(env[name])
		found.addNamed(name, name+"=", env[name])
		found.addConnection(env[name])
	}
	return found.list()
}

func newValues() *values { return &values{seen: map[Value]bool{}, settings: map[string]bool{}} }

type values struct {
	all  []Value
	seen map[Value]bool
	// settings are the file's harmless values, and its directories. A password that is also the project's name is everywhere.
	settings map[string]bool
}

func (v *values) put(value Value) {
	if value.Text != "" && !v.seen[value] {
		value.Text, value.After = strings.Clone(value.Text), strings.Clone(value.After) // or it would keep its whole file in memory
		v.seen[value], v.all = true, append(v.all, value)
	}
}

func (v *values) add(after, text string) { v.put(Value{Text: text, After: after}) }

func (v *values) list() (list []Value) {
	for _, value := range v.all {
		if !ordinary(value.Text) && (!v.settings[value.Text] || random(value.Text)) {
			value.After = ""
		} else if value.After == "" {
			continue
		}
		if !slices.Contains(list[max(len(list)-8, 0):], value) {
			list = append(list, value)
		}
	}
	return list
}

func (v *values) addMatches(pattern *regexp.Regexp, text string) {
	for _, m := range pattern.FindAllStringSubmatch(text, -1) {
		v.add(m[1], strings.Trim(m[2], `"`))
	}
}

// addShapes adds what is a secret under any name, or in a comment.
func (v *values) addShapes(text string) {
	eachShape([]byte(text), 0, len(text), func(m match) {
		switch secret := text[m.start:m.end]; m.kind {
		case "private_key":
			v.addLines(unescape.Replace(secret))
		case "url_password":
			v.add(text[strings.LastIndex(text[:m.start], "://"):m.start], secret)
			if decoded, err := url.PathUnescape(secret); err == nil && decoded != secret {
				v.add("", decoded)
			}
		default:
			v.add("", secret)
		}
	})
}

// addLines adds each line alone, since a diff or a search puts text between them.
func (v *values) addLines(text string) {
	previous := ""
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		switch {
		case strings.HasPrefix(line, "-----"):
			line = ""
		case len(line) >= 8:
			v.put(Value{Text: line, Whole: true})
		case previous != "" && line != "":
			v.put(Value{Text: previous + "\n" + line, Whole: true})
		}
		previous = line
	}
}

// addAssignments reads NAME=value and name: value, as dotenv, INI, TOML, YAML and JSON have them.
// A value may hold more of them, down to the given depth.
func (v *values) addAssignments(text string, depth int) {
	matches := append(assignment().FindAllStringSubmatch(text, -1), bracketed().FindAllStringSubmatch(text, -1)...)
	if strings.Contains(text, "\n") { // a stray quote must not hide the lines after it
		for line := range strings.Lines(text) {
			matches = append(matches, assignment().FindAllStringSubmatch(line, -1)...)
		}
	}
	for _, m := range matches {
		name, after, written := m[1], strings.TrimSuffix(m[0], m[2]), m[2]
		spellings := []string{strings.TrimSpace(inlineComment().ReplaceAllString(written, ""))}
		if quote := written[:1]; len(written) > 1 && strings.Contains("\"'`", quote) && strings.HasSuffix(written, quote) {
			inner := written[1 : len(written)-1]
			after, spellings = after+quote, []string{inner, unescape.Replace(inner)}
			if decoded := ""; json.Unmarshal([]byte(written), &decoded) == nil {
				spellings = append(spellings, decoded)
			}
		}
		for _, value := range slices.Compact(spellings) {
			v.addNamed(name, after, value)
			v.addConnection(value)
			if depth > 0 && !strings.Contains(value, "://") {
				v.addAssignments(strings.ReplaceAll(value, ";", "\n"), depth-1)
			}
		}
	}
}

func (v *values) addConnection(value string) {
	if !strings.HasPrefix(value, "mailto:") {
		v.addMatches(connectionLogin(), value)
	}
	for _, m := range connectionPart().FindAllStringSubmatch(value, -1) {
		if namesSecret(m[1]) {
			v.addNamed(m[1], m[1]+"=", m[2])
		}
	}
}

func (v *values) addNamed(name, after, value string) {
	switch secret := namesSecret(name); {
	case strings.Contains(value, "PRIVATE KEY") || strings.HasPrefix(value, "-----BEGIN") || notAValue().MatchString(value) && !random(value):
	case strings.Contains(value, "://") && !strings.ContainsAny(value, " \n"):
		v.addURL(value)
	case secret && strings.Contains(value, "\n"):
		v.addLines(value)
	case name == "key" && strings.Contains(after, ":") && keyName().MatchString(value):
	case secret, random(value) && isToken(value) && !publicName().MatchString(name):
		v.add(after, value)
	default:
		v.settings[value] = true
	}
}

// addURL adds the tokens in a URL's user, path and query. Its host stays readable.
func (v *values) addURL(value string) {
	u, err := url.Parse(value)
	if err != nil {
		return
	}
	v.settings[u.User.Username()] = true
	for _, part := range append(strings.Split(u.Path, "/"), u.User.Username()) {
		if random(part) {
			v.add("", part)
		}
	}
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		if name, part, _ := strings.Cut(pair, "="); namesSecret(name) || random(part) {
			v.add(name+"=", part)
		}
	}
}

var (
	wordStart = textutil.Pattern(`([a-z])([A-Z][a-z]|ID$|UR[LI]$)`)
	// keyName is the name of an entry, as a Kubernetes manifest has after "key:".
	keyName    = textutil.Pattern(`^([a-z]+([_./-][a-z]+)*|[A-Z]+(_[A-Z]+)*)$`)
	secretWord = textutil.Pattern(`(?i)passw|passphrase|secret|(^|[_.-])(token|key|keys|pass|pw|pwd|pin|salt|pepper|auth|seed_phrase|mnemonic)([_.-]|\d*$)`)
	// publicName is about a secret, or meant for everyone.
	publicName = textutil.Pattern(`(?i)(^|[_.-])(id|ids|url|uri|host|endpoint|domain|path|file|dir|name|user|username|email|type|mode|method|` +
		`provider|driver|backend|header|prefix|algorithm|alg|issuer|audience|scopes?|region|bucket|arn|version|sha|commit|image|tag|model|` +
		`ttl|timeout|expiry|expiration|expires(_in)?|lifetime|length|limit|size|seconds|minutes|hours|days|ms|enabled|required|` +
		`(public|publishable|sort|partition|primary|cache)_key)$`)
	// notAValue is a switch, a reference, a template, a path, or the start of a YAML block.
	notAValue = textutil.Pattern(`^((?i:true|false|yes|no|on|off|null|none|nil)|[01]|\$\{.*\}|.*\{\{ .* \}\}.*|\$[A-Z_]+|\$\(.*\)|(\.{0,2}|~)/[\w./-]*|[|>][+-]?|\*+)$`)
	// commonWord is what people put where any password will do.
	commonWord = textutil.Pattern(`(?i)^((my|db|dev|test|root|admin)?[_-]?(password|secret|token|key)|change[_-]?me|postgres(ql)?|` +
		`localhost|development|production|database|rabbitmq|keycloak|wordpress|username|undefined|placeholder|your[_ -].*|<.*>|x+|\.+)$`)
)

func namesSecret(name string) bool {
	return (SecretName(name) || secretWord().MatchString(name) || secretWord().MatchString(snake(name))) && !publicName().MatchString(snake(name))
}

// snake puts underscores between the words of a name in camel case.
func snake(name string) string { return wordStart().ReplaceAllString(name, "${1}_$2") }

// ordinary reports whether text is likely to turn up in output that has nothing to do with it.
func ordinary(text string) bool {
	b := []byte(text)
	plain := run(b, 0, lower) == len(b) || numeric(b)
	return len(squeeze(text)) < anchorSize || plain && len(b) < 8 || commonWord().MatchString(text)
}

func isToken(text string) bool {
	return run([]byte(text), 0, nameChar|base64Sign) == len(text) && !strings.Contains(strings.TrimRight(text, "="), "=")
}

// random reports whether text looks made by a machine: it often changes between letters, capitals and digits.
func random(text string) bool {
	changes := 0
	for i := 1; i < len(text); i++ {
		a, b := classes[text[i-1]]&alnum, classes[text[i]]&alnum
		if a != 0 && b != 0 && a != b && (a != upper || b != lower) {
			changes++
		}
	}
	return len(text) >= 16 && changes*5 >= len(text)
}
