package hook

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestNamedInTmp(t *testing.T) {
	for command, want := range map[string]string{
		"python3 /tmp/a.py --in=/tmp/b;ls /var/tmp/c": "/tmp/a.py",
		"x --in=/tmp/b</tmp/c":                        "/tmp/c",
		`bash "/tmp/a b.sh"`:                          "/tmp/a b.sh",
		"cd /tmp/d && bash ./x.sh":                    "/tmp/d/x.sh",
	} {
		if got := namedInTmp(command); !slices.Contains(got, want) {
			t.Errorf("%s names %q", command, got)
		}
	}
	if got := namedInTmp("cat /tmp/../etc/passwd /tmp tmp/x /var/tmp/x /tmpx; cd /tmp/..; cat x"); len(got) > 0 {
		t.Errorf("got %q", got)
	}
}

func TestOnlyTheAgentsOwnFilesAreCarried(t *testing.T) {
	dir, err := os.MkdirTemp(tmp, "airlock-hook-")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	at := func(name string) string { return filepath.Join(dir, name) }
	files := map[string]string{
		"script": "echo", "unnamed": "x", "old": "x", "twice": "x", "large": strings.Repeat("x", maxCarried+1), "binary": "\xff",
		"home/key": "x", "other/stack.json": `{"version":1}`, "other/key": "x", "private/key": "x", "work/file": "x", "real/file": "x",
	}
	for name, content := range files {
		write(t, at(name), content)
	}
	check(t, os.Chtimes(at("old"), time.Time{}, time.Now().Add(-2*forgetAfter)))
	check(t, os.Link(at("twice"), at("hard")))
	check(t, os.Symlink(at("unnamed"), at("link")))
	check(t, os.Symlink(at("real"), at("through")))
	check(t, syscall.Mkfifo(at("pipe"), 0o600))
	command := "cat"
	for name := range strings.FieldsSeq("script old hard large binary home/key other/key other/stack.json private/key work/file link through/file pipe real missing") {
		command += " " + at(name)
	}
	prepare := func() (*shellCall, []string) {
		q := &pb.Request{Command: command, Session: "s", Workspace: at("work"), Cwd: at("work"), Files: map[string]string{}}
		c, err := Hook{Kind: ClaudeCode, Home: at("home"), Private: []string{at("private")}}.prepare(q)
		check(t, err)
		return c, slices.Collect(maps.Keys(q.Files))
	}
	c, got := prepare()
	if !slices.Equal(got, []string{at("script")}) || len(c.notes) != 2 {
		t.Fatalf("carried %q, with the notes %q", got, c.notes)
	}
	check(t, c.remember(&pb.Result{Status: pb.StatusDenied}))
	if c, got = prepare(); len(got) != 1 || c.request.Cwd == "" {
		t.Fatalf("after a job that never ran: %v", c.request)
	}
	check(t, c.remember(&pb.Result{Status: pb.StatusCompleted, ExitCode: new(int32)}))
	if c, got = prepare(); len(got) != 0 || c.request.Cwd != "" {
		t.Fatalf("after a job that ran: %v", c.request)
	}
}

func TestMemoryFormat(t *testing.T) {
	fixture, err := os.ReadFile("testdata/memory-v1.json")
	check(t, err)
	file := write(t, filepath.Join(t.TempDir(), "s.json"), string(fixture))
	if known, err := recall(file); err != nil || known.Directory != "/home/user/project" || known.Carried["/tmp/check.sh"] == "" {
		t.Fatalf("%+v, %v", known, err)
	}
	if _, err := recall(write(t, file, `{"version":2}`)); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Fatalf("a newer format: %v", err)
	}
}

func TestRemarkSaysThatTheAgentCanRaiseItsOwnTimeout(t *testing.T) {
	for limit, want := range map[string]bool{"timeout": true, "memory": false} {
		got, said := Hook{}.Remark(&pb.Result{Status: pb.StatusLimitExceeded, Limit: &limit, Message: "Stopped."}, time.Minute)
		if !said || !strings.Contains(got, "Stopped.") || strings.Contains(got, "allowed 1m0s") != want {
			t.Errorf("at the %s limit: %q", limit, got)
		}
	}
}
