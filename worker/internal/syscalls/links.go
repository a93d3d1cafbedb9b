package syscalls

import (
	"path"
	"strings"
	"syscall"

	"github.com/airlock/airlock/internal/fspath"
)

// maxLinks is where Linux gives up with ELOOP.
const maxLinks = 40

// follow returns where the links in a name lead, or "" if it has none. readlink
// is false for what is no link. The system's links are left alone: every program
// goes through them, and those in /proc and /dev mean something else from outside.
func follow(name string, readlink func(string) (string, bool)) string {
	at, rest, links := "/", name, 0
	for rest != "" {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := path.Join(at, part)
		if fspath.WithinAny(next, systemDirs) {
			at = path.Join(next, rest)
			break
		}
		target, isLink := readlink(next)
		if !isLink {
			at = next
			continue
		}
		if links++; links > maxLinks {
			return ""
		}
		if rest = target + "/" + rest; path.IsAbs(target) {
			at = "/"
		}
	}
	if links == 0 {
		return ""
	}
	return at
}

// Explain fills in Real for an open that the runtime refused, from the host's
// links. It reads only links that the job can read too.
func Explain(e Event, v View, readlink func(string) (string, error)) Event {
	if (e.Kind == Open || e.Kind == Write) && e.To == "" && e.failedWith(syscall.EACCES, syscall.EROFS) {
		e.Real = follow(e.Target, func(name string) (string, bool) {
			if v.denial(name) != "" || !fspath.WithinAny(name, v.Read) && !fspath.WithinAny(name, v.Write) {
				return "", false
			}
			target, err := readlink(name)
			return target, err == nil
		})
	}
	return e
}

// Locate is Resolve for a name that may pass through a process's root, working
// directory or open directory in /proc. link reads such an entry, as ("self",
// "cwd") or ("7", "fd/3"), and returns "" if it cannot.
func Locate(dir, name string, link func(process, entry string) string) string {
	if !path.IsAbs(name) && dir != "" {
		name = dir + "/" + name
	}
	if !path.IsAbs(name) || !strings.Contains(name, "/proc/") && !strings.Contains(name, "/fd/") {
		return fspath.Resolve("", name)
	}
	// Cleaning comes last, since .. starts from where such an entry leads.
	at := "/"
	for rest := name; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		at = path.Join(at, part)
		process, entry := procEntry(at)
		switch {
		case entry == "root":
			at = "/"
		case entry == "cwd" || entry != "" && rest != "":
			if to := link(process, entry); path.IsAbs(to) {
				at = to
			}
		}
	}
	return at
}

// procEntry splits a name that is one of the links that Locate follows.
func procEntry(name string) (process, entry string) {
	if fd, ok := strings.CutPrefix(name, "/dev/fd/"); ok {
		name = "/proc/self/fd/" + fd
	}
	isNumber := func(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }
	rest, inProc := strings.CutPrefix(name, "/proc/")
	process, entry, _ = strings.Cut(rest, "/")
	if process == "thread-self" {
		process = "self"
	}
	fd, isFD := strings.CutPrefix(entry, "fd/")
	if inProc && (process == "self" || isNumber(process)) && (entry == "root" || entry == "cwd" || isFD && isNumber(fd)) {
		return process, entry
	}
	return "", ""
}
