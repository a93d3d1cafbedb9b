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
		if j := Judge(e, view); !j.Blocked || j.Rule != rule {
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
