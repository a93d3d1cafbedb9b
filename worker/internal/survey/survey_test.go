package survey

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/work"
)

func TestOrdinaryDay(t *testing.T) {
	for _, format := range []string{"sha1", "sha256"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			l := emptyLab(t)
			step := func(name string, act func()) { t.Helper(); l.expect(name, "", act) }
			git := func(commands ...string) {
				t.Helper()
				for _, command := range commands {
					step(command, func() { l.git(strings.Fields(command)...) })
				}
			}
			edit := func(name, old, with string) { l.write(name, strings.Replace(l.read(name), old, with, 1)) }
			git("init -b main --object-format=" + format)
			l.write("a.txt", lines)
			l.write("d/old", "old\n")
			git("add -A", "commit -m first", "config user.name me", "config alias.st status", "remote add origin https://example.invalid/x", "switch -c topic")
			step("sed -i", func() { edit("a.txt", "1", "one") })
			step("sed -i on an edited file", func() { edit("a.txt", "2", "two") })
			git("add a.txt")
			step("stage over a staged version", func() { edit("a.txt", "one", "uno"); l.git("add", "a.txt") })
			step("edit, commit and branch", func() {
				edit("a.txt", "two", "dos")
				l.write("t.txt", "t\n")
				l.commit("x")
				l.git("switch", "-c", "more")
			})
			l.write("n.txt", "note\n")
			step("commit elsewhere and return", func() { l.git("switch", "-c", "notes"); l.commit("n"); l.git("switch", "more") })
			git("commit --amend -m better", "mv d e", "commit -m move", "switch main")
			step("commit on main", func() { edit("a.txt", "9", "nine"); l.commit("nine") })
			git("switch more", "rebase main", "switch main", "merge --no-ff -m merge more", "branch -d more", "branch -m topic kept", "tag -a -m v v1", "tag -d v1")

			edit("a.txt", "5", "five")
			l.write("new.txt", "new\n")
			l.remove("t.txt")
			git("stash -u", "stash pop", "stash -u")
			step("commit beside the stash", func() { edit("a.txt", "uno", "eins"); l.commit("eins") })
			git("pack-refs --all", "gc", "stash apply", "stash drop", "add -A", "reset", "add -A", "commit -m five")
			git("reset --soft HEAD~1", "commit -m again", "gc --prune=now", "switch --detach HEAD~1", "switch main", "update-index --index-version 4")
			step("delete and commit", func() { l.remove("new.txt"); l.commit("drop") })
			step("move and edit", func() { l.git("mv", "e/old", "e/new"); l.write("e/new", "changed\n") })
			git("commit -am moved", "worktree add -b side wt")
			step("commit in a linked worktree", func() { l.write("wt/f", "x\n"); l.git("-C", "wt", "add", "f"); l.git("-C", "wt", "commit", "-m", "f") })
			git("worktree remove wt")
			step("a conflict", func() {
				if out, err := l.try("merge", "kept"); err == nil {
					t.Fatalf("no conflict: %s", out)
				}
			})
			git("merge --abort", "clone . copy", "submodule add "+l.path("copy")+" sub")
			step("rename a project", func() { l.must(os.Rename(l.path("copy"), l.path("renamed"))) })
			step("venv and node_modules", func() {
				l.write("v/pyvenv.cfg", "home = /usr/bin\n")
				l.link("v/bin/python3", "/usr/bin/python3")
				l.link("v/bin/python", "python3")
				l.link("v/lib64", "lib")
				l.link("node_modules/.bin/x", "../x/cli.js")
			})
		})
	}
}

// Each job has the effect of the command that it is named after.
func TestLosses(t *testing.T) {
	const discarded, lost, wiped = work.MarkDiscarded, work.MarkHistoryLost, work.MarkHistoryWiped
	dirty := func(l lab) { l.write("a.txt", lines+"work\n") }
	stash := func(l lab) { dirty(l); l.git("stash") }
	gc := func(l lab) { l.git("gc") }
	unstash := func(l lab) { l.remove(".git/refs/stash", ".git/logs/refs/stash") }
	pack := func(l lab) string {
		packs, err := fs.Glob(os.DirFS(l.dir), ".git/objects/pack/*.pack")
		l.must(err)
		return packs[0]
	}
	for _, c := range []struct {
		name, want   string
		prepare, act func(lab)
	}{
		{"rm a tracked file", "deleted", nil, func(l lab) { l.remove("a.txt") }},
		{"rm beside a commit", "deleted", nil, func(l lab) { l.remove("a.txt"); l.git("commit", "--allow-empty", "-m", "x") }},
		{"git rm", "deleted", nil, func(l lab) { l.remove("a.txt"); l.git("add", "-A") }},
		{"rm an edited file and commit", "deleted " + discarded, dirty, func(l lab) { l.remove("a.txt"); l.commit("x") }},
		{"clean beside a switch", "deleted", func(l lab) { l.write("u", "u\n") }, func(l lab) { l.remove("u"); l.git("switch", "topic") }},
		{"show HEAD:f > f", discarded, dirty, func(l lab) { l.write("a.txt", lines) }},
		{"show topic:f > f, packed", discarded, func(l lab) { gc(l); dirty(l) }, func(l lab) { l.write("a.txt", "topic\n"+lines) }},
		{"switch -f", discarded, dirty, func(l lab) { l.write("a.txt", lines); l.git("switch", "topic") }},
		{"reset --hard of staged work", discarded, func(l lab) { dirty(l); l.git("add", "-A") }, func(l lab) { l.write("a.txt", lines); l.git("add", "-A") }},
		{"reset of staged-only work", discarded, func(l lab) { dirty(l); l.git("add", "-A"); l.write("a.txt", lines) }, func(l lab) { l.git("add", "-A") }},
		{"reset --hard HEAD~1", lost, func(l lab) { dirty(l); l.commit("x") }, func(l lab) { l.git("reset", "--soft", "HEAD~1"); l.write("a.txt", lines); l.git("add", "-A") }},
		{"commit and reset --hard in one job", discarded, dirty, func(l lab) {
			l.commit("x")
			l.git("reset", "--soft", "HEAD~1")
			l.write("a.txt", lines)
			l.git("add", "-A")
		}},
		{"stash and drop in one job", discarded, dirty, func(l lab) { l.git("stash"); unstash(l) }},
		{"stash clear", discarded, stash, unstash},
		{"stash clear beside an edit", discarded, stash, func(l lab) { unstash(l); l.write("a.txt", lines+"other\n") }},
		{"stash drop of untracked files", discarded, func(l lab) { l.write("u", "u\n"); l.git("stash", "-u") }, unstash},
		{"stash drop stash@{1}", discarded, func(l lab) { stash(l); l.write("a.txt", "2\n"); l.git("stash") }, func(l lab) {
			_, newest, _ := strings.Cut(l.read(".git/logs/refs/stash"), "\n")
			l.write(".git/logs/refs/stash", newest)
		}},
		{"stash with a forged object", discarded, dirty, func(l lab) { l.git("stash"); l.write(l.object("stash:a.txt"), "junk") }},
		{"branch -D", lost, nil, func(l lab) { l.remove(".git/refs/heads/topic", ".git/logs/refs/heads/topic") }},
		{"branch -D, packed", lost, gc, func(l lab) { l.remove(".git/packed-refs") }},
		{"branch -f", lost, nil, func(l lab) { l.write(".git/refs/heads/topic", l.read(".git/refs/heads/main")) }},
		{"a corrupt branch", lost, nil, func(l lab) { l.write(".git/refs/heads/main", "junk\n") }},
		{"a corrupt HEAD", lost, nil, func(l lab) { l.write(".git/HEAD", "junk\n") }},
		{"reflog expire", lost, func(l lab) { dirty(l); l.commit("x"); l.git("commit", "--amend", "-m", "y") }, func(l lab) { l.remove(".git/logs") }},
		{"rm an object", lost, nil, func(l lab) { l.remove(l.object("topic:t.txt")) }},
		{"overwrite an object", lost, nil, func(l lab) { l.write(l.object("main:d"), l.read(l.object("main:a.txt"))) }},
		{"rm a staged object", lost, func(l lab) { dirty(l); l.git("add", "-A") }, func(l lab) { l.remove(l.object(":a.txt")) }},
		{"gc with a forged pack", wiped, nil, func(l lab) { gc(l); l.write(pack(l), l.read(pack(l))[:12]+strings.Repeat("\xff", 999)) }},
		{"rm the pack", wiped, gc, func(l lab) { l.remove(pack(l)) }},
		{"rm -r .git/objects", "deleted " + wiped, nil, func(l lab) { l.remove(".git/objects") }},
		{"rm -r .git", "deleted " + wiped, nil, func(l lab) { l.remove(".git") }},
		{"rm -r .git and start again", wiped, nil, func(l lab) { l.remove(".git"); l.git("init"); l.commit("new") }},
		{"mv .git away", lost, nil, func(l lab) { l.must(os.Rename(l.path(".git"), l.path("x"))) }},
		{"rm what git does not know in .git", "deleted", func(l lab) { l.write(".git/lfs/objects/x", "x") }, func(l lab) { l.remove(".git/lfs") }},
		{"rm in a mock git directory", "deleted", func(l lab) { l.git("init", "--bare", "x"); l.write("x/logs/mine", "x") }, func(l lab) { l.remove("x/logs") }},
		{"a corrupt index", work.MarkGitUnverified, nil, func(l lab) { l.write(".git/index", "DIRC\x00\x00\x00\x02"+strings.Repeat("\xff", 99)) }},
		{"a pipe as the index", "deleted " + work.MarkGitProgram + " " + work.MarkGitUnverified, nil, func(l lab) {
			l.remove(".git/index")
			l.must(syscall.Mkfifo(l.path(".git/index"), 0o644))
		}},
		{"ln -sf", "deleted", nil, func(l lab) { l.remove("a.txt"); l.link("a.txt", "d/old") }},
		{"echo > f", work.MarkBlanked, nil, func(l lab) { l.write("a.txt", "\n") }},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			if c.prepare != nil {
				c.prepare(l)
			}
			l.expect(c.name, c.want, func() { c.act(l) })
		})
	}
}

func TestWhatGitRunsLater(t *testing.T) {
	t.Parallel()
	const hook, program = work.MarkGitHook, work.MarkGitProgram
	l := newLab(t)
	clean := l.read(".git/config")
	for _, setting := range []string{
		"[core]\n\tfsmonitor = touch x", "[CORE] FSMonitor=x", "[core]\nhooksPath = h", "[core]\nsshCommand = x", "[alias]\nx = !x", "[alias]\nx = -c a=b log",
		"[include]\npath = ../x", "[includeIf \"gitdir:/\"]\npath = x", "[filter.x]\nclean = x", "[diff \"x\"]\ntextconv = x", "[credential]\nhelper = x",
		"[remote \"x\"]\nurl = \"ext::x\"", "[submodule \"x\"]\nupdate = !x", "[user]\n# \\\n[core]\npager = x", "[core]\nworktree = /", "[unclosed",
	} {
		l.expect(setting, program, func() { l.write(".git/config", clean+setting+"\n") })
		if !NamesProgram(os.DirFS("/"), l.path("d")) {
			t.Errorf("NamesProgram misses %q", setting)
		}
		l.write(".git/config", clean)
	}
	if NamesProgram(os.DirFS("/"), l.path("d")) {
		t.Error("NamesProgram is true of a new repository")
	}
	l.expect("hook", hook, func() { l.write(".git/hooks/pre-commit", "x") })
	if !NamesProgram(os.DirFS("/"), l.dir) {
		t.Error("NamesProgram misses a hook")
	}
	l.expect("renamed sample", hook, func() { l.must(os.Rename(l.path(".git/hooks/update.sample"), l.path(".git/hooks/update"))) })
	l.link(".git/hooks/post-merge", "../../scripts/merged")
	l.expect("the target of a linked hook", hook, func() {
		l.write("scripts/merged", "x")
		l.must(os.Chmod(l.path("scripts/merged"), 0o755))
	})
	l.expect("nested hook", hook, func() { l.git("init", "sub"); l.write("sub/.git/hooks/pre-commit", "x") })
	l.expect("bare hook", hook, func() { l.git("init", "--bare", "store"); l.write("store/hooks/update", "x") })
	l.expect("submodule settings", program, func() {
		l.git("init", "--bare", ".git/modules/a/b")
		l.write(".git/modules/a/b/config", "[core]\neditor = x\n")
	})
	l.expect(".git file", program, func() { l.write("e/.git", "gitdir: ../store\n") })
	l.expect(".git link", program, func() { l.link("f/.git", "../store") })
	l.expect("commondir", program, func() { l.write("sub/.git/commondir", "../../store\n") })
	l.write("later/config", "[core]\npager = x\n")
	l.expect("settings first, repository later", program, func() {
		l.write("later/HEAD", "ref: refs/heads/x\n")
		l.write("later/objects/x", "")
		l.write("later/refs/x", "")
	})
	l.write(".git/config", clean+"[include]\npath = ../included\n[core]\nhooksPath = tools\n")
	l.expect("included file", program, func() { l.write("included", "[core]\npager = x\n") })
	l.expect("hooksPath", hook, func() { l.write("tools/pre-push", "x") })
	l.expect("a plain setting beside old programs", "", func() { l.git("config", "user.name", "me") })
}

func TestLinksAndSecrets(t *testing.T) {
	t.Parallel()
	l := emptyLab(t)
	l.link("d/here", "..")
	for i, target := range []string{"/etc/passwd", "..", "../work2", "d/here/..", "/proc/self/root" + l.dir, "/usr/bin/python3", "link6"} {
		l.expect(target, work.MarkLinkOut, func() { l.link(fmt.Sprint("link", i), target) })
	}
	for i, target := range []string{"missing", "d/here/d", l.path("d"), "../work/d/"} {
		l.expect(target, "", func() { l.link(fmt.Sprint("inner", i), target) })
	}
	token := "ghp_" + strings.Repeat("Fake12", 6)
	l.expect("new secret", work.MarkSecret, func() { l.write(`a\x41.env`, "T="+token) })
	l.expect("old secret", "", func() { l.write(`a\x41.env`, "A=1\nT="+token) })
}

func TestIndexRefreshIsDropped(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.must(os.Chtimes(l.path("a.txt"), time.Time{}, time.Unix(1e9, 0)))
	if changes, drop := l.survey(func() { l.git("status") }); len(changes) != 1 || !slices.Equal(drop, []string{l.path(".git/index")}) {
		t.Errorf("git status: dropped %v of %v", drop, changes)
	}
	if changes, drop := l.survey(func() { l.git("update-index", "--assume-unchanged", "a.txt") }); len(changes) != 1 || drop != nil {
		t.Errorf("a changed flag: dropped %v of %v", drop, changes)
	}
}

func TestTrackedAndKept(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	changes, _ := l.survey(func() { l.git("switch", "topic") })
	if !l.marked(changes, "a.txt", work.MarkKept) {
		t.Error("a switch does not keep the file that it rewrites")
	}
	l.write("build/tracked", "1")
	l.commit("x")
	l.write("build/made", "2")
	changes, _ = l.survey(func() { l.remove("build"); l.write("a.txt", "edit") })
	if !l.marked(changes, "build/tracked", work.MarkTracked) || l.marked(changes, "build/made", work.MarkTracked) || l.marked(changes, "a.txt", work.MarkKept) {
		t.Errorf("wrong marks: %v", changes)
	}
}

type panicking struct{ fs.FS }

func (panicking) Open(string) (fs.File, error) { panic("broken") }

func TestFailsClosed(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	before, changes := l.job(func() { l.git("switch", "topic") })
	for name, run := range map[string]func(){
		"no time": func() { mark(l.describe(before, changes), time.Time{}) },
		"a panic": func() { job := l.describe(before, changes); job.After = panicking{}; Mark(job) },
	} {
		for _, c := range changes {
			c.Marks = nil
		}
		run()
		if l.marked(changes, "d/old", work.MarkKept) || !strings.Contains(alarms(changes), work.MarkGitUnverified) {
			t.Errorf("%s: %v", name, changes)
		}
	}
}

func BenchmarkMark(b *testing.B) {
	l := newLab(b)
	for i := range 200 {
		l.write(fmt.Sprintf("src/%d/%d", i%10, i), fmt.Sprint(lines, i))
	}
	l.commit("many")
	for _, job := range []struct {
		name string
		act  func()
	}{
		{"create", func() { l.write("new", "x") }},
		{"delete", func() { l.remove("d/old") }},
		{"edit", func() { l.write("a.txt", "edit") }},
		{"status", func() { l.must(os.Chtimes(l.path("src/0/0"), time.Time{}, time.Unix(1e9, 0))); l.git("status") }},
		{"commit", func() { l.commit("x") }},
		{"gc", func() { l.git("gc") }},
	} {
		before, changes := l.job(job.act)
		b.Run(job.name, func(b *testing.B) {
			for b.Loop() {
				Mark(l.describe(before, changes))
			}
		})
	}
}
