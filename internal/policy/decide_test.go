package policy

import (
	"fmt"
	"strings"
	"testing"
)

func TestMatchRules(t *testing.T) {
	p := mustParse(t, `
agent: a
rules:
  - {match: git push, tier: high}
  - {match: git push --force, tier: critical}
  - {match: rm -rf /srv/*, deny: true, reason: shared data}
  - {regex: 'DROP +TABLE', tier: critical}
`)
	for _, c := range []struct {
		text string
		// commands are separated by ; and their words by spaces.
		commands, want string
	}{
		{"", "ls;git status", "false  "},
		{"", "echo git push", "false  "},
		{"", "ls;/usr/bin/git -C x push", "false high git push"},
		{"", "git push origin --force", "false critical git push --force"},
		{"", "sudo -u x env A=1 git push", "false high git push"},
		{"", "git push --force;rm -f -r /srv/a/b", "true  rm -rf /srv/* (shared data)"},
		{"", "rm -vfr /srv/a", "true  rm -rf /srv/* (shared data)"},
		{"", "rm -r /srv/a;rm -rf /tmp/srv/a;", "false  "},
		{"psql <<E\nDROP  TABLE t\nE", "psql", "false critical DROP +TABLE"},
		{`psql -c DR'OP' TABLE`, "psql -c DROP TABLE", "false critical DROP +TABLE"},
	} {
		var commands [][]string
		for command := range strings.SplitSeq(c.commands, ";") {
			commands = append(commands, strings.Fields(command))
		}
		deny, tier, rule := p.MatchRules(c.text, commands)
		equal(t, c.commands, fmt.Sprintf("%v %s %s", deny, tier, rule), c.want)
	}
}

func TestGlobs(t *testing.T) {
	const home, root = "/home/u", "/home/u/build/app"
	for _, c := range []struct {
		glob, path string
		want       bool
	}{
		{"build", root + "/a/build/b/c", true},
		{"build/", root + "/build", true},
		{"build", root + "/main.go", false},
		{"build", root + "/builder", false},
		{"build", root + "2/build", false},
		{"./build", root + "/build/x", true},
		{"./build", root + "/src/build/x", false},
		{"build/**", root + "/src/build/x", false},
		{"**/build/**", root + "/src/build/x", true},
		{"*.pem", root + "/a/.key.pem", true},
		{"id_[er]*", root + "/a/id_rsa", true},
		{"db/*.sql", root + "/db/a.sql", true},
		{"db/*.sql", root + "/db/old/a.sql", false},
		{"**/db/*.sql", root + "/db/a.sql", true},
		{"~/build/*/go.mod", root + "/go.mod", true},
		{"~/go.mod", root + "/go.mod", false},
		{"/home/u/build", root + "/x", true},
		{"/build", root + "/build", false},
		{"**", root + "/x", true},
		{".", root + "/x", true},
	} {
		p := mustParse(t, fmt.Sprintf("agent: a\nsandbox: {filesystem: {protected: [%q]}}", c.glob))
		equal(t, c.glob+" on "+c.path, p.Protected(home, root, c.path), c.want)
	}
}

func TestDisposable(t *testing.T) {
	for path, want := range map[string]bool{
		"node_modules/a/index.js": true, "node_modules/a/.git/HEAD": true, "pkg/__pycache__/a.pyc": true,
		"dist": true, "packages/ui/dist/a.js": true, "src/main.o": true,
		"src/build/plan.go": false, "README.md": false, ".git/refs/heads/node_modules": false, ".git": false,
	} {
		equal(t, path, Local("a").Disposable("/h", "/w", "/w/"+path), want)
	}
	p := mustParse(t, "agent: a\nsandbox: {filesystem: {disposable: [out], protected: ['*.db']}}")
	equal(t, "protected beats disposable", p.Disposable("/h", "/w", "/w/out/a.db"), false)
}

func BenchmarkDisposable100000(b *testing.B) {
	p, paths := Local("a"), make([]string, 100_000)
	for i := range paths {
		paths[i] = fmt.Sprintf("/home/u/app/src/module%d/part%d/file%d.go", i%100, i%7, i)
	}
	for b.Loop() {
		for _, path := range paths {
			p.Disposable("/home/u", "/home/u/app", path)
		}
	}
}
