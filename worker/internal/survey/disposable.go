package survey

import (
	"path"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
)

// markDisposable marks build output: what a disposable glob covers, unless git
// shows it to be somebody's work.
func (s *survey) markDisposable(c *change) {
	switch {
	case c.has(work.MarkProtected):
	case c.to != "" && !s.globbed(c.to):
	case c.Op == pb.OpRenamed && (!s.globbed(c.from) || !s.replaceable(c, c.from)):
		c.mark(work.MarkIntoDisposable)
	case s.globbed(c.path()) && s.replaceable(c, c.path()):
		c.mark(work.MarkDisposable)
	}
}

func (s *survey) globbed(p string) bool {
	i := slices.IndexFunc(s.job.Roots, func(root string) bool { return fspath.Within(p, root) })
	return i >= 0 && s.job.Disposable(s.job.Roots[i], p)
}

// replaceable judges a path that a disposable glob covers. What cannot be read is not replaceable.
func (s *survey) replaceable(c *change, p string) bool {
	if c.Kind == pb.KindDirectory {
		return true
	}
	if gitDir := s.gitDirOf(p); gitDir != "" && gitDir != p {
		return s.repo(gitDir).published()
	}
	w := s.worktreeOf(dirOf(p))
	if w == nil {
		return true
	}
	name, clone := w.name(p), s.globbed(w.top)
	if !clone && c.from == "" {
		return true
	}
	index, errIndex := w.repo.before.Index(w.gitDir)
	committed, errHead := w.repo.before.At(w.headBefore(), name)
	_, staged := index.Find(name)
	switch {
	case errIndex != nil || errHead != nil:
		return false
	case !clone:
		return !staged && committed == ""
	case name == ".git":
		return w.repo.published()
	case committed != "":
		return w.repo.published() && (c.from == "" || slices.Contains(w.blobs(s.before, name), committed))
	}
	// A glob that covers the clone itself says nothing about what is built within it.
	return !staged && (w.ignores(name) || s.job.Disposable(w.top, p) && !s.job.Disposable(w.top, w.top))
}

func (r *repo) allPushed() bool {
	var remote, tags []gitread.ID
	branches, detached := map[gitread.ID]bool{}, map[gitread.ID]bool{}
	for name, id := range r.oldRefs.Direct {
		switch {
		case name == stashRef:
			return false
		case id == "":
		case !ownRef(name):
			remote = append(remote, id)
		case fspath.Within(name, "refs/tags"):
			tags = append(tags, id)
		case fspath.Within(name, "refs"):
			branches[id] = true
		default:
			detached[id] = true
		}
	}
	fetched, _ := r.s.before.ReadOptional(r.dir+"/FETCH_HEAD", 1<<20)
	for line := range strings.Lines(string(fetched)) {
		id, _, _ := strings.Cut(line, "\t")
		remote = append(remote, r.before.ParseID(id))
	}
	unpushed, errBranches := r.before.Unreached(remote, branches, false)
	// Builds check out a release by its tag, which no remote branch need hold.
	adrift, errDetached := r.before.Unreached(append(remote, tags...), detached, false)
	return errBranches == nil && errDetached == nil && len(unpushed)+len(adrift) == 0
}

// ignores reports whether the working tree's .gitignore files covered a name before the job.
func (w *worktree) ignores(name string) bool {
	parts := strings.Split(name, "/")
	var patterns []gitignore.Pattern
	for depth := range parts {
		dir := path.Join(parts[:depth]...)
		if _, read := w.ignored[dir]; !read {
			w.ignored[dir] = nil
			data, _ := w.s.before.ReadOptional(path.Join(w.top, dir, ".gitignore"), 64<<10)
			for line := range strings.Lines(string(data)) {
				if line = strings.TrimRight(line, "\r\n"); line != "" && line[0] != '#' {
					w.ignored[dir] = append(w.ignored[dir], gitignore.ParsePattern(line, parts[:depth]))
				}
			}
		}
		patterns = append(patterns, w.ignored[dir]...)
	}
	return gitignore.NewMatcher(patterns).Match(parts, false)
}
