package survey

import (
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
)

// NamesProgram reports whether git, run in the absolute directory dir of a
// tree rooted at "/", may start a program of the repository's choosing: its
// settings or a submodule's name one, it has a hook, or it cannot be read.
func NamesProgram(tree fs.FS, dir string) bool {
	files := gitread.Files{FS: tree, Deadline: time.Now().Add(time.Second)}
	for dir = path.Clean(dir); ; dir = dirOf(dir) {
		if gitDir, common, ok := files.GitDirOf(dir); ok {
			return runsPrograms(files, common) || gitDir != common && runsPrograms(files, gitDir)
		}
		if files.IsGitDir(dir) {
			return runsPrograms(files, dir) || files.Exists(dir+"/commondir")
		}
		if dir == "/" {
			return false
		}
	}
}

func runsPrograms(files gitread.Files, gitDir string) bool {
	for _, name := range []string{"/config", "/config.worktree"} {
		if found, err := programs(files, gitDir+name); err != nil || len(found) > 0 {
			return true
		}
	}
	hooks, err := files.ReadDir(gitDir + "/hooks")
	return err != nil || slices.ContainsFunc(hooks, func(e fs.DirEntry) bool { return !strings.HasSuffix(e.Name(), ".sample") }) ||
		modulesRunPrograms(files, gitDir+"/modules")
}

// modulesRunPrograms descends, because a submodule's name may have slashes.
func modulesRunPrograms(files gitread.Files, dir string) bool {
	entries, err := files.ReadDir(dir)
	return err != nil || slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		sub := dir + "/" + e.Name()
		if !e.IsDir() {
			return e.Type()&fs.ModeSymlink != 0
		}
		if files.IsGitDir(sub) {
			return runsPrograms(files, sub)
		}
		return modulesRunPrograms(files, sub)
	})
}

// programs lists the settings of a file that make git run something.
func programs(files gitread.Files, config string) ([]gitread.Setting, error) {
	settings, err := files.Config(config)
	submodule := strings.Contains(config, "/modules/")
	return slices.DeleteFunc(settings, func(s gitread.Setting) bool {
		return !namesProgram(s) || submodule && s.Section == "core" && s.Key == "worktree"
	}), err
}

func namesProgram(s gitread.Setting) bool {
	switch s.Section {
	case "include", "includeif", "filter", "difftool", "mergetool", "browser", "man", "guitool", "instaweb", "hook", "protocol":
		return true
	case "alias":
		return !plainAlias(s.Value)
	case "pager":
		return !boolean(s.Value)
	case "url":
		return usesHelper(s.Subsection)
	case "color", "advice", "user":
		return false
	}
	switch s.Key {
	case "url", "pushurl", "remote", "pushremote", "pushdefault":
		return usesHelper(s.Value)
	case "update":
		return strings.HasPrefix(s.Value, "!")
	case "fsmonitor":
		return !boolean(s.Value)
	case "path":
		return s.Section != "submodule"
	case "mergeoptions":
		return strings.Contains(s.Value, "-s")
	case "worktree", "templatedir", "askpass", "gitproxy", "external", "textconv", "uploadpack", "receivepack", "vcs",
		"smtpserver", "tunnel", "difffilter", "clean", "smudge", "twohead", "octopus":
		return true
	}
	return !boolean(s.Value) && slices.ContainsFunc(
		[]string{"command", "cmd", "program", "helper", "editor", "pager", "tool", "driver", "hook", "hookspath", "browser", "viewer"},
		func(ending string) bool { return strings.HasSuffix(s.Key, ending) })
}

func boolean(value string) bool {
	return slices.Contains([]string{"", "true", "false", "yes", "no", "on", "off", "0", "1"}, strings.ToLower(value))
}

// usesHelper reports whether git reaches a URL through a git-remote-* program, as with ext::.
func usesHelper(url string) bool {
	if transport, _, ok := strings.Cut(url, "::"); ok && !strings.ContainsAny(transport, "/[") {
		return true
	}
	scheme, _, ok := strings.Cut(url, "://")
	return ok && !slices.Contains([]string{"https", "http", "ssh", "git", "file", "git+ssh", "ssh+git"}, scheme)
}

// plainAlias accepts abbreviations of commands that have no option to run a program.
func plainAlias(value string) bool {
	command, _, _ := strings.Cut(value, " ")
	return !strings.Contains(value, "--out") && slices.Contains([]string{
		"add", "blame", "branch", "checkout", "commit", "diff", "log", "reset", "restore", "show", "stash", "status", "switch", "tag",
	}, command)
}

// programsChanged also counts a removed setting, which may have been a guard.
func (s *survey) programsChanged(c *change) bool {
	var old, current []gitread.Setting
	var err error
	if c.to != "" {
		if current, err = programs(s.after, c.to); err != nil {
			return true
		}
	}
	if c.from != "" && (c.to == "" || c.to == c.from) {
		old, _ = programs(s.before, c.from)
	}
	return !slices.Equal(old, current)
}

// markPrograms marks the changes to a git directory that decide what git runs.
func (s *survey) markPrograms(r *repo) {
	for _, t := range r.touched {
		name := private(t.rel)
		switch {
		case !t.written || t.Kind == pb.KindDirectory:
		case t.rel == "hooks" || strings.HasPrefix(t.rel, "hooks/") && !strings.HasSuffix(t.rel, ".sample"):
			t.mark(work.MarkGitHook)
		case t.Kind != pb.KindFile,
			(name == "config" || name == "config.worktree") && s.programsChanged(t.change),
			name == "commondir" && !s.pointsTo(t.to, r.dir, name != t.rel),
			name == "rebase-merge/git-rebase-todo" && s.todoRuns(t.to):
			t.mark(work.MarkGitProgram)
		}
	}
	// Settings that lay in a plain directory take effect when it becomes a repository.
	if !s.before.IsGitDir(r.dir) && s.after.IsGitDir(r.dir) && runsPrograms(s.before, r.dir) {
		r.blame(work.MarkGitProgram, "HEAD")
	}
}

func (s *survey) pointsTo(commonFile, dir string, linked bool) bool {
	target, ok := s.after.Pointer(commonFile, "")
	return linked && ok && target == dir
}

func (s *survey) todoRuns(todo string) bool {
	data, err := s.after.Read(todo, 4<<20)
	for line := range strings.Lines(string(data)) {
		if words := strings.Fields(line); len(words) > 0 && (words[0] == "exec" || words[0] == "x") {
			return true
		}
	}
	return err != nil
}

// markGitFile marks a .git that is no directory, unless it is what
// `git worktree add` and `git submodule add` write: a new pointer into a git
// directory whose own changes are surveyed.
func (s *survey) markGitFile(c *change, p string) {
	if p != c.to || c.MetadataOnly {
		return
	}
	target, ok := s.after.Pointer(p, "gitdir: ")
	old, _ := s.before.Pointer(p, "gitdir: ")
	nested := strings.Contains(target, ".git/worktrees/") || strings.Contains(target, ".git/modules/")
	if !ok || !nested || !s.inRoots(target) || !s.after.IsGitDir(target) || c.Op == pb.OpModified && old != target || s.throughLink(p) {
		c.mark(work.MarkGitProgram)
	}
}

// throughLink reports whether a .git file leads elsewhere than its text suggests.
func (s *survey) throughLink(gitFile string) bool {
	data, _ := s.after.Read(gitFile, 8<<10)
	written := strings.TrimRight(strings.TrimPrefix(string(data), "gitdir: "), "\r\n")
	end, ok := s.follow(dirOf(gitFile), written)
	return !ok || end != fspath.Resolve(dirOf(gitFile), written)
}

// indirect lists the files of a working tree that its settings make part of git's own.
func (w *worktree) indirect() (hooks string, includes []string) {
	pending := []string{w.repo.dir + "/config"}
	for i := 0; i < len(pending) && i < 16; i++ {
		settings := w.repo.before.Settings
		if i > 0 {
			settings, _ = w.s.before.Config(pending[i])
		}
		for _, s := range settings {
			if s.Section == "core" && s.Key == "hookspath" && s.Value != "" {
				hooks = fspath.Resolve(w.top, s.Value)
			} else if (s.Section == "include" || s.Section == "includeif") && s.Key == "path" && len(pending) < 64 {
				pending = append(pending, fspath.Resolve(dirOf(pending[i]), s.Value))
			}
		}
	}
	return hooks, pending[1:]
}

// readLinkedHooks finds the files that are hooks through a link in the git directory.
func (w *worktree) readLinkedHooks() map[string]bool {
	targets := map[string]bool{}
	hooks, _ := w.s.after.ReadDir(w.repo.dir + "/hooks")
	for _, hook := range hooks {
		if !strings.HasSuffix(hook.Name(), ".sample") {
			end, _ := w.s.follow(w.repo.dir, "hooks/"+hook.Name())
			targets[end] = true
		}
	}
	return targets
}

func (w *worktree) markIndirect(c *change, p string) {
	if w.hooks != "" && fspath.Within(p, w.hooks) && !strings.HasSuffix(p, ".sample") {
		c.mark(work.MarkGitHook)
	}
	if p == c.to && c.Mode&0o111 != 0 && w.linkedHooks()[p] {
		c.mark(work.MarkGitHook)
	}
	if slices.Contains(w.includes, p) && w.s.programsChanged(c) {
		c.mark(work.MarkGitProgram)
	}
}
