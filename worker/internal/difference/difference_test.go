package difference

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/syscalls"
)

func TestSentences(t *testing.T) {
	home, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	workspace := home + "/src/app"
	for _, dir := range []string{"src/app", "src/sibling", "Documents", ".kube"} {
		if err := os.MkdirAll(filepath.Join(home, dir), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	type events = []syscalls.Event
	ran := func(argv ...string) syscalls.Event {
		return syscalls.Event{Kind: syscalls.Exec, Target: "/bin/" + argv[0], Argv: argv, Dir: workspace}
	}
	did := func(kind syscalls.Kind, target string) syscalls.Event {
		return syscalls.Event{Kind: kind, Target: strings.Replace(target, "~", home, 1)}
	}
	const write, connect = syscalls.Write, syscalls.Connect
	for _, c := range []struct {
		script string
		events events
		// failure is the output of a job that fails.
		failure, want string
	}{
		{"ls ../sibling", events{ran("ls", "../sibling")}, "", "hides ~/src/sibling, which"},
		{"test -d ../sibling || echo no", nil, "", "hides ~/src/sibling, which"},
		{`[[ -e "$HOME/Documents" ]]; cd ..; for d in *; do :; done`, nil, "", "hides ~/Documents, part of ~/src, which"},
		{"./build", nil, "stat('../sibling'): No such file or directory", "hides ~/src/sibling, which"},
		{"./build", events{did(syscalls.Open, "~/Documents")}, "oops", "hides ~/Documents, which"},
		{"echo x > ~/Documents/new", events{did(write, "~/Documents/new")}, home + "/Documents/new: No such file or directory", "hides ~/Documents, which"},
		{"kubectl get pods", nil, "open " + home + "/.kube/config: permission denied", "denies ~/.kube/config;"},
		{"echo r > ~/report.md", events{did(write, "~/report.md")}, "", "written to ~/report.md is"},
		{"git worktree add ../wt", events{did(write, "~/src/wt"), did(write, "~/src/wt/a")}, "", "written to ~/src/wt is"},
		{"pip install --user x", events{did(write, "~/.local/lib/x"), did(write, "~/.local/bin/x")}, "", "written to ~/.local/bin is"},
		{"curl -s localhost:81 | head", events{did(connect, "127.0.0.1:81")}, "", "'airlock policy allow bot 127.0.0.1:81'"},

		{"ls ../absent ~/.kube", events{ran("ls", "../absent", home+"/.kube")}, "No such file", ""},
		{"echo ../sibling; grep '/.*' a", events{ran("grep", "/.*", "a")}, "", ""},
		{"./configure", events{ran("ls", "../sibling"), did(syscalls.Open, "~/Documents"), did(connect, "127.0.0.1:81")}, "", ""},
		{"go build", events{did(write, "~/.cache"), did(write, "~/go"), did(write, "~/go/pkg"), did(write, "/tmp/go-build1")}, "", ""},
		{"echo x > /tmp/log; ls /tmp/log", events{did(write, "/tmp/log"), ran("ls", "/tmp/log")}, "", ""},
		{"touch ~/x; rm ~/x", events{did(write, "~/x"), did(syscalls.Delete, "~/x")}, "", ""},
		{"serve 81 & curl localhost:81", events{did(syscalls.Bind, "0.0.0.0:81"), did(connect, "127.0.0.1:81")}, "404", ""},
	} {
		w := New(Job{Agent: "bot", Script: c.script, Cwd: workspace, Home: home, Roots: []string{workspace}, Denied: []string{home + "/.kube"}, KeepsTmp: true})
		for _, e := range c.events {
			w.Observe(e, syscalls.Judgement{Notable: true})
		}
		sentences := w.Sentences(End{
			Failed: c.failure != "", Output: c.failure,
			Shows:  func(name string) bool { return fspath.Within(workspace, name) || fspath.Within(name, workspace) },
			Closed: func(at netip.AddrPort) (string, bool) { return at.String(), true },
		})
		got := strings.ReplaceAll(strings.Join(sentences, "\n"), home, "~")
		if !strings.Contains(got, c.want) || len(sentences) != min(len(c.want), 1) {
			t.Errorf("%s: got %q, want %q", c.script, got, c.want)
		}
	}
}
