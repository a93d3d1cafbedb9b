package syscalls

import (
	"syscall"
	"testing"

	"github.com/airlock/airlock/internal/work"
)

func TestJudge(t *testing.T) {
	view := View{
		Read:    []string{"/home/u/docs", "/tmp/ro", "/opt/py"},
		Write:   []string{"/home/u/work", "/tmp/ws"},
		Deny:    []string{"/home/u/work/secret", "/home/u/.ssh"},
		Private: []string{"/tmp", "/home/u/.cache"},
	}
	tried := func(kind Kind, target string) Event { return Event{Kind: kind, Target: target} }
	ended := func(kind Kind, target string, errno syscall.Errno) Event {
		return Event{Kind: kind, Target: target, Done: true, Errno: errno}
	}
	const quiet, allowed = "quiet", "allowed"
	for want, events := range map[string][]Event{
		quiet: {
			tried(Open, "/home/u/work/a"), tried(Open, "/home/u/work/secrets"), tried(Open, "/usr/lib/libc.so.6"), tried(Open, "/etc/gitconfig"),
			tried(Open, "/home/u"), tried(Open, "/home/package.json"), tried(Open, "/home/u/.config/git/config"), tried(Open, "/build/lib/libz.so.1"),
			tried(Write, "/dev/null"), tried(Write, "/dev/tty"), tried(Write, "/tmp/x"), tried(Delete, "/home/u/.cache/x"), tried(Write, "pipe:[7]"),
			tried(Write, "/opt/py/__pycache__"), tried(Write, "/usr/lib/python3/__pycache__/a.pyc.1"), ended(Write, "/home", syscall.EEXIST),
			ended(Delete, "/home/u/work/none", syscall.ENOENT), ended(Exec, "/usr/local/bin/ls", syscall.ENOENT),
			tried(Connect, "/var/run/nscd/socket"), tried(Connect, "127.0.0.1:3128"),
		},
		allowed: {
			tried(Exec, "/bin/ls"), tried(Write, "/home/u/work/a"), tried(Delete, "/tmp/ws/a"), tried(Connect, "[::1]:8000"), tried(Connect, "/tmp/s"),
			tried(Connect, "@name"), {Kind: Write, Target: "/tmp/a", To: "/tmp/ws/a"}, ended(Write, "/elsewhere/a", 0),
		},
		"filesystem: deny /home/u/work/secret": {
			tried(Open, "/home/u/work/secret"), tried(Write, "/home/u/work/secret/f"), tried(Exec, "/home/u/work/secret/run"),
			{Kind: Write, Target: "/home/u/work/a", To: "/home/u/work/secret/a"}, ended(Open, "/home/u/work/secret/f", syscall.EACCES),
		},
		"filesystem: not writable": {
			tried(Delete, "/etc/passwd"), tried(Write, "/home/u/docs/a"), tried(Write, "/tmp/ro/a"), tried(Write, "/home/u/work2"),
			tried(Write, "/dev/sda"), ended(Write, "/home/u/work/link", syscall.EROFS), {Kind: Write, Target: "/home/u/docs/a", To: "/tmp/a"},
		},
		"filesystem: not readable": {
			tried(Open, "/home/u/.aws/credentials"), tried(Open, "/home/u/.git-credentials"), tried(Open, "/home/u/.config/gh/hosts.yml"),
			tried(Open, "/etc/shadow"), tried(Open, "/srv/db/dump"),
		},
		"network: network is closed":                 {tried(Connect, "192.0.2.1:443"), ended(Connect, "[2001:db8::1]:3128", syscall.ENETUNREACH)},
		"network: network is closed: no DNS":         {ended(Connect, "127.0.0.1:53", 0)},
		"network: the host's sockets are closed":     {tried(Connect, "/var/run/docker.sock"), tried(Connect, "/home/u/docs/s")},
		"subprocess: no subprocess":                  {Refusal(Number("clone"))},
		"syscall: refused by the system call filter": {Refusal(Number("mount"))},
	} {
		for _, e := range events {
			got := allowed
			if j := Judge(e, view); !j.Notable {
				got = quiet
			} else if j.Blocked {
				got = j.Layer + ": " + j.Detail
			}
			if got != want {
				t.Errorf("%+v: %s, want %s", e, got, want)
			}
		}
	}
	if j := Judge(Refusal(Number("clone")), View{Subprocess: true}); j.Layer != "syscall" {
		t.Errorf("a refused clone where forks are allowed: %+v", j)
	}
}

func TestAddress(t *testing.T) {
	for raw, want := range map[string]string{
		"\x02\x00\x01\xbb\xc0\x00\x02\x01": "192.0.2.1:443",
		"\x0a\x00\x00\x50\x00\x00\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\xff\xff\x7f\x00\x00\x01": "127.0.0.1:80",
		"\x01\x00../s\x00junk": "/a/s", "\x01\x00\x00bus\x00": "@bus", "\x02\x00\x01": "", "\x10\x00\x00\x00": "", "": "",
	} {
		if got := Address([]byte(raw), func() string { return "/a/b" }); got != want {
			t.Errorf("%q: %q, want %q", raw, got, want)
		}
	}
}

func TestJudgeInAPrivateHome(t *testing.T) {
	view := View{Write: []string{"/h/w"}, Private: []string{"/h"}, Homes: []string{"/h"}}
	for _, c := range []struct {
		Event
		blocked, notable bool
	}{
		{Event{Kind: Open, Target: "/h/.ssh/id_rsa"}, true, true},
		{Event{Kind: Open, Target: "/h/.aws/credentials", Done: true, Errno: syscall.ENOENT}, true, true},
		{Event{Kind: Open, Target: "/proc/7/cwd/.env", Done: true, Errno: syscall.EACCES}, true, true},
		{Event{Kind: Write, Target: "/h/.bashrc"}, false, true},
		{Event{Kind: Write, Target: "/h/new", To: "/h/.profile", Done: true}, false, true},
		{Event{Kind: Open, Target: "/h/.ssh/own", Exists: true}, false, false},
		{Event{Kind: Open, Target: "/h/.ssh/own", Done: true}, false, false},
		{Event{Kind: Open, Target: "/h/.bashrc"}, false, false},
		{Event{Kind: Open, Target: "/h/.npmrc"}, false, false},
		{Event{Kind: Open, Target: "/h/.gitconfig"}, false, false},
		{Event{Kind: Write, Target: "/h/.cache/x/.bashrc"}, false, false},
	} {
		if j := Judge(c.Event, view); j.Blocked != c.blocked || j.Notable != c.notable {
			t.Errorf("%+v: %+v", c.Event, j)
		}
	}
}

func TestRules(t *testing.T) {
	tried := func(kind Kind, target string) Event { return Event{Kind: kind, Target: target} }
	view := View{Write: []string{"/w"}, Deny: []string{"/w/.env", "/w/d"}}
	for want, events := range map[work.Rule][]Event{
		work.RuleDeny:      {tried(Open, "/w/.env"), tried(Write, "/w/d")},
		work.RuleDenyAbove: {tried(Open, "/w/d/.netrc"), {Kind: Open, Target: "/w/.npmrc", Real: "/w/.env"}},
		"":                 {tried(Open, "/w/deny"), tried(Write, "/srv/deny")},
	} {
		for _, e := range events {
			if j := Judge(e, view); j.Rule != want {
				t.Errorf("%+v: %+v, want the rule %q", e, j, want)
			}
		}
	}
}
