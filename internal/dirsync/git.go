package dirsync

import (
	"context"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/text"
)

// gitSurvey is what git on this machine would run or obey after a pull, beyond what names tell. Its paths are in lower case.
type gitSurvey struct {
	// hooks are the repositories' directories of hooks, and named the files that their hooks or settings lead to.
	hooks []string
	named map[string]bool
	// gitDirs are the directories that git takes for its own though they are not named .git, and says which are new.
	gitDirs map[string]bool
}

func (t *transfer) surveyGit(ctx context.Context, changes, remote tree) *gitSurvey {
	g := &gitSurvey{named: map[string]bool{}, gitDirs: map[string]bool{}}
	if len(changes) == 0 {
		return g
	}
	there := map[string]bool{}
	for p := range remote {
		there[strings.ToLower(p)] = true
	}
	here := func(p string) bool { return t.has(text.RawPath(p)) }
	dirs := map[string]bool{}
	for p := range withParents(changes) {
		dirs[path.Dir(p)] = true
	}
	for dir := range dirs {
		if dir == "." || here(dir+"/.git") {
			g.addRepository(ctx, t.root.Name(), filepath.Join(t.root.Name(), text.RawPath(dir)))
		}
		isGitDir := func(has func(string) bool) bool {
			return has(path.Join(dir, "HEAD")) && (has(path.Join(dir, "refs")) && has(path.Join(dir, "objects")) || has(path.Join(dir, "commondir")))
		}
		lower := strings.ToLower(dir)
		if path.Base(lower) != ".git" && !strings.Contains(lower, ".git/worktrees/") && isGitDir(func(p string) bool { return there[strings.ToLower(p)] || here(p) }) {
			g.gitDirs[lower] = !isGitDir(here)
		}
	}
	return g
}

// addRepository asks git about the repository that holds a directory. These commands start no other program.
// Where git is missing, or refuses the repository, it runs nothing there later either.
func (g *gitSurvey) addRepository(ctx context.Context, top, dir string) {
	git := func(args ...string) string {
		cmd := exec.CommandContext(context.WithoutCancel(ctx), "git", args...)
		cmd.Dir = dir
		out, _ := cmd.Output()
		return strings.TrimSuffix(string(out), "\n")
	}
	// within returns the ways to spell a file that lie in the pulled directory.
	within := func(file string) (found []string) {
		real, _ := filepath.EvalSymlinks(file) // it need not exist yet
		for _, spelling := range []string{file, real} {
			if rest, ok := fspath.Below(spelling, top); ok && spelling != "" {
				found = append(found, strings.ToLower(text.Path(path.Clean("."+rest))))
			}
		}
		return found
	}
	name := func(file string) {
		for hops := 0; hops < 40; hops++ {
			for _, p := range within(file) {
				g.named[p] = true
			}
			target, err := os.Readlink(file)
			parent, parentErr := filepath.EvalSymlinks(filepath.Dir(file))
			if err != nil || parentErr != nil {
				return
			}
			file = fspath.Resolve(parent, target)
		}
	}
	hooks := git("rev-parse", "--git-path", "hooks")
	if hooks == "" {
		return
	}
	hooks = fspath.Resolve(dir, hooks)
	g.hooks = append(g.hooks, within(hooks)...)
	entries, _ := os.ReadDir(hooks)
	for _, entry := range entries {
		name(filepath.Join(hooks, entry.Name()))
	}
	worktree := fspath.Resolve(dir, git("rev-parse", "--show-toplevel"))
	fields := strings.Split(git("config", "--list", "--show-origin", "-z"), "\x00")
	for i := 0; i+1 < len(fields); i += 2 {
		origin := fspath.Resolve(worktree, strings.TrimPrefix(fields[i], "file:"))
		name(origin)
		key, value, _ := strings.Cut(fields[i+1], "\n")
		if strings.HasPrefix(key, "include") {
			name(fspath.Resolve(filepath.Dir(origin), value))
		}
		for _, word := range strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(" \t\"'!;|&", r) }) {
			if strings.Contains(word, "/") {
				name(fspath.Resolve(worktree, word))
			}
		}
	}
}

// runsLater says why git makes a change run later, or returns "".
func (g *gitSurvey) runsLater(p string, e, old entry) string {
	lower, file := strings.ToLower(p), e.exists() && !e.isDir() || old.exists() && !old.isDir()
	for dir := path.Dir(lower); ; dir = path.Dir(dir) {
		if isNew, found := g.gitDirs[dir]; found {
			rel := strings.TrimPrefix(lower, dir+"/")
			if isNew && e.exists() && (rel == "head" || rel == "refs" || rel == "objects" || rel == "commondir") {
				return "it makes a directory git's own"
			} else if kind := inGitDir(rel, e); file && kind != "" {
				return kind
			}
		}
		if dir == "." {
			break
		}
	}
	for _, hooks := range g.hooks {
		if file && path.Ext(lower) != ".sample" && (path.Dir(lower) == hooks || fspath.Within(hooks, lower)) {
			return "git hook"
		}
	}
	if file && g.named[lower] && path.Ext(lower) != ".sample" && runsLater(p, e) == "" {
		return "git's hooks or settings lead to it"
	}
	return ""
}
