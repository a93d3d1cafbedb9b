package secrets

import (
	"bytes"
	"strings"
)

// SecretName reports whether a variable, header or flag of this name holds a
// secret: GITHUB_TOKEN and --api-key do, max_tokens and TOKEN_FILE do not.
func SecretName(name string) bool { return secretName([]byte(name)) }

func secretName(name []byte) bool {
	if len(name) < 4 || !strings.ContainsRune("dDeEtTnNyYsShH", rune(name[len(name)-1])) {
		return false
	}
	var buffer [24]byte
	tail := buffer[:copy(buffer[:], name[max(0, len(name)-len(buffer)):])]
	for i, c := range tail {
		if is(c, upper) {
			tail[i] = c + 'a' - 'A'
		} else if is(c, dash|dot) {
			tail[i] = '_'
		}
	}
	if string(name) == "pass" {
		return true
	}
	for _, ending := range [...]string{
		"password", "passwd", "passphrase", "secret", "token", "credential", "credentials", "authorization", "cookie",
		"apikey", "accesskey", "secretkey", "privatekey", "accountkey", "api_key", "access_key", "secret_key", "private_key",
		"signing_key", "encryption_key", "master_key", "license_key", "app_key", "secret_key_base", "_pass", "_pwd", "_auth", "_pat",
	} {
		if len(tail) >= len(ending) && string(tail[len(tail)-len(ending):]) == ending {
			return true
		}
	}
	// Any FOO_KEY in the environment, but not sort_key in a program.
	return bytes.HasSuffix(name, []byte("_KEY"))
}

func secretFlag(word []byte) bool {
	return hasPrefix(word, "-") && !hasPrefix(word, "--no-") && run(word, 0, nameChar) == len(word) && secretName(word)
}

// userFlag is a flag that takes user:password.
func userFlag(word string) bool { return word == "-u" || word == "--user" || word == "--proxy-user" }

// passwordFlag is a short flag that means a password only to some programs.
type passwordFlag struct {
	flag     string
	separate bool // The password may be the next argument.
}

func passwordFlagOf(program []byte) passwordFlag {
	switch string(program) {
	case "mysql", "mysqldump", "mysqladmin", "mariadb":
		return passwordFlag{"-p", false}
	case "sshpass", "login", "mongosh":
		return passwordFlag{"-p", true}
	case "redis-cli", "valkey-cli":
		return passwordFlag{"-a", true}
	}
	return passwordFlag{}
}

// namedValues lists the values that only their names show to be secret.
func namedValues(b []byte) (found []span) {
	var program passwordFlag
	for at := 0; at < len(b); {
		end := run(b, at, nameChar)
		if end == at {
			if c := b[at]; c == '\n' || c == ';' || c == '|' || c == '&' {
				program = passwordFlag{}
			}
			at++
			continue
		}
		word, next := b[at:end], skipBlanks(b, end)
		argument := next > end && !hasPrefix(b[next:], "-")
		var secret span
		switch {
		case argument && (secretFlag(word) || program.separate && string(word) == program.flag):
			secret = value(b, next)
		case program.flag != "" && hasPrefix(word, program.flag):
			secret = value(b, at+len(program.flag))
		case userFlag(string(word)) && (argument || hasPrefix(b[end:], "=")):
			secret = afterUser(b, max(next, end+1))
		case argument && string(word) == "Bearer":
			if token := run(b, next, nameChar|base64Sign); token-next >= 12 {
				secret = span{next, token}
			}
		case secretName(word) && (at == 0 || b[at-1] != '/' || hasPrefix(b[end:], "=")):
			secret = assigned(b, word, end)
		default:
			if flag := passwordFlagOf(word); flag.flag != "" {
				program = flag
			}
		}
		if secret.end > secret.start {
			found, end = append(found, secret), secret.end
		}
		at = end
	}
	return found
}

// assigned finds the value in name=v, name: v, "name": "v" and name = "v".
func assigned(b, name []byte, end int) span {
	at := end
	for at < len(b) && at < end+2 && (b[at] == '"' || b[at] == '\'' || b[at] == '\\') {
		at++
	}
	at = skipBlanks(b, at)
	rest := b[at:]
	switch {
	case hasPrefix(rest, "==") || hasPrefix(rest, "::") || hasPrefix(rest, ":="):
		return span{}
	case hasPrefix(rest, "=") && at == end:
		// In a shell, what follows `NAME= ` is a command.
		return value(b, at+1)
	case !hasPrefix(rest, "=") && !hasPrefix(rest, ":"):
		return span{}
	}
	at = skipBlanks(b, at+1)
	scheme := run(b, at, alnum)
	switch strings.ToLower(string(b[at:min(scheme, at+8)])) {
	case "bearer", "basic", "token", "bot", "apikey":
		if next := skipBlanks(b, scheme); next > scheme {
			at = next
		}
	}
	secret := value(b, at)
	// A cookie header is a list: a=1; b=2.
	for bytes.EqualFold(name, []byte("cookie")) && secret.end > secret.start && hasPrefix(b[secret.end:], "; ") &&
		hasPrefix(b[run(b, secret.end+2, nameChar):], "=") {
		secret.end = max(secret.end+2, value(b, secret.end+2).end)
	}
	return secret
}

// afterUser finds the password of user:password. A uid:gid pair has none.
func afterUser(b []byte, at int) span {
	pair := value(b[:min(len(b), at+1024)], at)
	user, password, ok := bytes.Cut(b[pair.start:pair.end], []byte(":"))
	if !ok || numeric(user) || hasPrefix(password, "//") {
		return span{}
	}
	return span{pair.end - len(password), pair.end}
}

// value covers one quoted string or one bare word, up to any expansion.
func value(b []byte, at int) span {
	if hasPrefix(b[at:], `\"`) {
		at += 2
	} else if hasPrefix(b[at:], `"`) || hasPrefix(b[at:], `'`) {
		if quoted, ok := quotedValue(b, at); ok {
			return quoted
		}
		at++
	}
	if expands(b[at:]) || hasPrefix(b[at:], "{") {
		return span{}
	}
	end := at
	for end < len(b) && b[end] > ' ' && strings.IndexByte("\"'`;&|<>(),\\", b[end]) < 0 && !hasPrefix(b[end:], "$(") {
		end++
	}
	return span{at, end}
}

// quotedValue refuses a quote that a blank or an operator follows: that one
// closes a string, as in `echo "token:"; rm x; echo "done"`.
func quotedValue(b []byte, at int) (span, bool) {
	quote, start := b[at], at+1
	if start == len(b) || strings.IndexByte(" \t;&|)<>", b[start]) >= 0 {
		return span{}, false
	}
	if quote == '"' && expands(b[start:]) {
		return span{}, true
	}
	for end := start; end < min(len(b), start+1024) && b[end] != '\n'; end++ {
		switch {
		case b[end] == quote, quote == '"' && (b[end] == '`' || hasPrefix(b[end:], "$(")):
			return span{start, end}, true
		case b[end] == '\\' && quote == '"':
			end++
		}
	}
	return span{}, false
}
