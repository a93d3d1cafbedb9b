package syscalls

import (
	"io/fs"
	"syscall"
	"testing"
)

func TestRefusalThroughALinkNamesItsRule(t *testing.T) {
	view := View{Read: []string{"/ro"}, Write: []string{"/w"}, Deny: []string{"/w/keys"}}
	links := map[string]string{
		"/w/rel": "keys/k", "/w/d/up": "../rel", "/w/dir": "/w/keys", "/w/dots": "dir/../keys/k", "/w/loop": "loop", "/w/ro": "/ro",
		"/w/out": "/unlisted/link", "/unlisted/link": "/w/keys/k",
	}
	readlink := func(name string) (string, error) {
		if target, ok := links[name]; ok {
			return target, nil
		}
		return "", fs.ErrInvalid
	}
	for name, rule := range map[string]string{
		"/w/rel": "deny /w/keys", "/w/d/up": "deny /w/keys", "/w/dir/k": "deny /w/keys", "/w/dots": "deny /w/keys",
		"/w/loop": "no permission", "/w/out": "no permission", "/w/plain": "no permission",
	} {
		e := Explain(Event{Kind: Open, Target: name, Done: true, Errno: syscall.EACCES}, view, readlink)
		if j := Judge(e, view); !j.Blocked || j.Detail != rule {
			t.Errorf("%s: %+v, want %q", name, j, rule)
		}
	}
	for e, blocked := range map[*Event]bool{
		{Kind: Write, Target: "/w/ro/f", Real: "/ro/f"}:                          true,
		{Kind: Open, Target: "/w/ro/f", Real: "/ro/f"}:                           false,
		{Kind: Write, Target: "/w/log", Real: "/dev/stdout"}:                     false,
		{Kind: Write, Target: "/w/read-only", Done: true, Errno: syscall.EACCES}: false,
	} {
		if j := Judge(*e, view); j.Blocked != blocked {
			t.Errorf("%+v: %+v", e, j)
		}
	}
}

func TestLocate(t *testing.T) {
	links := map[string]string{"self cwd": "/w/sub", "7 cwd": "/other", "self fd/3": "/w", "self fd/4": "pipe:[1]"}
	for name, want := range map[string]string{
		"a/../b": "/w/sub/b", "/proc/self/cwd/.env": "/w/sub/.env", "/proc/thread-self/cwd/../.env": "/w/.env", "//proc/./7/cwd/a": "/other/a",
		"../../proc/8/root/w/.env": "/w/.env", "/dev/fd/3/.env": "/w/.env", "/proc/self/root/proc/self/fd/3/a": "/w/a",
		"/dev/fd/3": "/dev/fd/3", "/dev/fd/4/a": "/dev/fd/4/a", "/proc/8/cwd/a": "/proc/8/cwd/a", "/proc/self/maps": "/proc/self/maps",
		"proc/self/cwd/a": "/w/sub/proc/self/cwd/a",
	} {
		if got := Locate("/w/sub", name, func(process, entry string) string { return links[process+" "+entry] }); got != want {
			t.Errorf("%s: %s, want %s", name, got, want)
		}
	}
}
