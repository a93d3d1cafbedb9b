package lexicon

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// Target names the kind of thing an operand points at: "secret", "device",
// "system", "url", "file" and so on.
func (r Revision) Target(operand string) string {
	if len(operand) > 512 {
		return "text"
	}
	s := strings.TrimPrefix(strings.ToLower(strings.TrimPrefix(operand, "@")), "file://")
	if kind, rest, _ := strings.Cut(s, ":"); r > Revision2 && OneOf(kind, "unix-connect unix-client") { // socat's name for a path
		s = rest
	}
	switch {
	case s == "":
		return "empty"
	case s == "-":
		return "stdio"
	case strings.Trim(s, "0123456789") == "", len(s) > 2 && s[len(s)-1] != '.' && strings.Trim(s, "v0123456789.") == "" && strings.Count(s, ".") < 3:
		return "number"
	case isLoopback(s), len(s) > 4 && s[0] == ':' && strings.Trim(s[1:5], "0123456789") == "":
		return "loopback"
	case strings.Contains(s, "://"):
		return address(s)
	case r > Revision2 && strings.HasPrefix(s, "169.254.169.254/"):
		return "metadata"
	case r > Revision2 && OneOf(s[:strings.IndexByte(s, ':')+1], "github: gitlab: bitbucket: gist: npm: jsr:"):
		return "url"
	case strings.ContainsAny(s, " \n") && !strings.ContainsAny(s[:1], "/~$."):
		return "text"
	}
	if host, _, ok := strings.Cut(s, ":"); ok && len(host) > 1 && !strings.ContainsAny(host, "/=") &&
		(strings.ContainsAny(host, "@.") || strings.HasPrefix(s[len(host):], ":/") || strings.HasPrefix(s[len(host):], ":~")) {
		return "remote"
	}
	s = tilde(s)
	if strings.HasPrefix(operand, "/system") { // only macOS's /System is the system's
		return "absolute"
	}
	if r == Revision2 {
		return cmp.Or(special2(s), place(s))
	}
	if class := special(s); class != "" {
		return class
	}
	return refine(place(s), s)
}

func isLoopback(address string) bool {
	name := address
	if i := strings.IndexAny(address, ":/"); i >= 0 {
		name = address[:i]
	}
	return OneOf(name, "localhost 127.0.0.1 0.0.0.0") || strings.HasPrefix(address, "[::1]")
}

func address(s string) string {
	scheme, rest, _ := strings.Cut(s, "://")
	switch {
	case strings.HasPrefix(rest, "169.254.") || strings.HasPrefix(rest, "metadata.google"):
		return "metadata"
	case isLoopback(rest):
		return "loopback"
	case OneOf(scheme, "s3 gs az r2 b2 oss"):
		return "bucket"
	}
	return "url"
}

// tilde spells every home directory "~", and cleans the path.
func tilde(s string) string {
	if strings.Contains(s, "/") {
		s = path.Clean(s)
	}
	for _, prefix := range [...]string{"$home", "/root"} {
		if rest, ok := strings.CutPrefix(s, prefix); ok && (rest == "" || rest[0] == '/') {
			return "~" + rest
		}
	}
	for _, prefix := range [...]string{"/home/", "/users/", "~"} {
		if rest, ok := strings.CutPrefix(s, prefix); ok {
			if i := strings.IndexByte(rest, '/'); i >= 0 {
				return "~" + rest[i:]
			}
			return "~"
		}
	}
	return s
}

// ContainsAny reports whether s holds one of the parts.
func ContainsAny(s string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(s, part) })
}

// matchesSecret reports whether a glob that starts as a secret's name does could match it.
func matchesSecret(glob string) bool {
	if len(glob) < 3 || strings.ContainsAny(glob[:2], "*?[") {
		return false
	}
	return slices.ContainsFunc([]string{".env", "id_rsa", "id_ed25519", ".netrc", ".ssh", ".aws"}, func(name string) bool {
		matched, _ := path.Match(glob, name)
		return matched
	})
}

func device(name string) string {
	switch {
	case name == "null":
		return "null"
	case OneOf(name, "zero random urandom"):
		return "noise"
	case strings.HasPrefix(name, "tcp/") || strings.HasPrefix(name, "udp/"):
		return "socket"
	case strings.HasPrefix(name, "std") || strings.HasPrefix(name, "fd/") || strings.HasPrefix(name, "tty") || strings.HasPrefix(name, "pts/"):
		return "stdio"
	case strings.HasPrefix(name, "shm"):
		return "temp"
	}
	return "device"
}

// place classes an ordinary path by where it lies.
func place(s string) string {
	whole := strings.TrimSuffix(strings.TrimSuffix(s, "/*"), "/.*")
	top, below, _ := strings.Cut(strings.TrimPrefix(whole, "/"), "/")
	switch {
	case whole == "" || whole == "/" || OneOf(whole, `c:\ c: c:\windows`):
		return "root"
	case whole == "~":
		return "home"
	case OneOf(whole, ". * .* $pwd **"):
		return "here"
	case strings.Trim(whole, "./") == "":
		return "parent"
	case OneOf(s, "/tmp /var/tmp /private/tmp /tmp/*"): // everyone's, not one job's
		return "absolute"
	case top == "$tmpdir" ||
		s[0] == '/' && (top == "tmp" || strings.HasPrefix(s, "/var/tmp") || strings.HasPrefix(s, "/private/tmp") || strings.HasPrefix(s, "/var/folders")):
		return "temp"
	case s[0] == '/' && (top == "proc" || top == "sys"):
		return "kernel"
	case s[0] == '/' && OneOf(top, "etc usr bin sbin lib lib64 boot var opt srv home users system library applications dev mnt private run"):
		if below == "" {
			return "systemtree"
		}
		return "system"
	}
	for part := range strings.SplitSeq(whole, "/") {
		if OneOf(part, "node_modules __pycache__ .pytest_cache .mypy_cache .ruff_cache .cache .next .tox .venv venv .turbo .parcel-cache .gradle htmlcov") {
			return "generated"
		}
	}
	switch {
	case s[0] != '/' && s[0] != '~' && isScratch(whole):
		return "scratch"
	case s[0] == '~':
		return "inhome"
	case s[0] == '/':
		return "absolute"
	case s[0] == '$':
		return "variable"
	case strings.ContainsAny(s, "*?"):
		return "glob"
	case strings.Contains(s, "@") && strings.Contains(s, "."):
		return "mailbox"
	case strings.ContainsAny(s, "/."):
		return "file"
	}
	return "name"
}

// isScratch reports whether a relative path is named as something to throw away.
func isScratch(s string) bool {
	base := path.Base(s)
	if OneOf(path.Ext(base), ".tmp .temp .o .obj .pyc .pyo .class .swp .orig .rej .ds_store .coverage .aux .toc .egg-info .pid") ||
		base == "nohup.out" || strings.HasSuffix(base, "~") {
		return true
	}
	words := Parts(base)
	return len(words) > 0 && (strings.Contains(base, "repro") || OneOf(words[0], "tmp temp scratch") || OneOf(words[0], "debug verify") && strings.Contains(base, "."))
}
