package survey

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// gitDirOf returns the git directory that a path lies in, or "". A linked working tree's directory counts as part of
// its repository's; a submodule's does not. It asks the file system only where a name is one that git would use.
func (s *survey) gitDirOf(p string) string {
	if p == "/" {
		return ""
	}
	dir, name := dirOf(p), path.Base(p)
	outer, known := s.gitDirs[dir]
	if !known {
		outer = s.gitDirOf(dir)
		s.gitDirs[dir] = outer
	}
	switch {
	case outer == "" && name == ".git":
		return p
	case outer == "" && gitName(name) && s.probe(dir), outer != "" && inModules(strings.TrimPrefix(dir, outer)) && s.probe(dir):
		return dir
	}
	return outer
}

func inModules(rel string) bool {
	return strings.HasPrefix(private(strings.TrimPrefix(rel, "/")), "modules/")
}

// private strips worktrees/NAME/ from a path within a git directory.
func private(rel string) string {
	if rest, ok := strings.CutPrefix(rel, "worktrees/"); ok {
		if _, rest, ok = strings.Cut(rest, "/"); ok {
			return rest
		}
	}
	return rel
}

func (s *survey) probe(dir string) bool {
	is, known := s.probes[dir]
	if !known {
		is = s.after.IsGitDir(dir) || s.before.IsGitDir(dir)
		s.probes[dir] = is
	}
	return is
}

// gitName reports whether git keeps something under this name in its directory.
func gitName(name string) bool {
	switch name {
	case "HEAD", "config", "config.worktree", "commondir", "gitdir", "description", "index", "packed-refs", "shallow", "locked",
		"objects", "refs", "reftable", "logs", "hooks", "info", "branches", "worktrees", "modules",
		"rebase-merge", "rebase-apply", "sequencer", "rr-cache", "gc.pid", "gc.log", "AUTO_MERGE", "MERGE_MODE", "MERGE_RR", "MERGE_AUTOSTASH":
		return true
	}
	return strings.HasSuffix(name, "_HEAD") || strings.HasSuffix(name, "MSG") || strings.HasPrefix(name, "BISECT_")
}

// assign files a change under the repositories and working trees that it touches.
func (s *survey) assign(c *change) {
	for i, p := range []string{c.from, c.to} {
		if p == "" || i == 1 && p == c.from {
			continue
		}
		gitDir := s.gitDirOf(p)
		switch {
		case gitDir == p && c.Kind != pb.KindDirectory:
			s.markGitFile(c, p)
		case gitDir != "":
			r := s.repo(gitDir)
			r.touched = append(r.touched, touch{c, strings.TrimPrefix(p[len(gitDir):], "/"), p == c.from, p == c.to})
			continue
		case c.Kind == pb.KindDirectory:
			continue
		}
		if w := s.worktreeOf(dirOf(p)); w != nil {
			if p == c.from {
				w.replaced = append(w.replaced, c)
			}
			w.markIndirect(c, p)
		}
		if p == c.to && path.Base(p) == ".gitmodules" && s.programsChanged(c) {
			c.mark(work.MarkGitProgram)
		}
	}
}

// worktreeOf returns the working tree that held dir before the job.
func (s *survey) worktreeOf(dir string) *worktree {
	w, known := s.tops[dir]
	if known {
		return w
	}
	if c := s.byPath[dir]; c == nil || c.Op != pb.OpCreated {
		if gitDir, common, ok := s.before.GitDirOf(dir); ok {
			w = newWorktree(s.repo(common), dir, gitDir)
			s.worktrees = append(s.worktrees, w)
		}
	}
	if w == nil && dir != "/" {
		w = s.worktreeOf(dirOf(dir))
	}
	s.tops[dir] = w
	return w
}

func (s *survey) touchedRepos() (touched []*repo) {
	for _, r := range s.repos {
		if len(r.touched) > 0 {
			touched = append(touched, r)
		}
	}
	slices.SortFunc(touched, func(a, b *repo) int { return cmp.Compare(a.dir, b.dir) })
	return touched
}
