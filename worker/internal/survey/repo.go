package survey

import (
	"errors"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/reftable"
	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
)

const tablesList = "reftable/" + reftable.List

// repo is one repository, before and after the job.
type repo struct {
	s             *survey
	dir           string
	before, after *gitread.Repository
	touched       []touch

	// readRefs fills in oldRefs and newRefs, once.
	readRefs         func() error
	oldRefs, newRefs gitread.Refs
	// worked is set once the job is known to have done git work that lost no
	// history. Only then can anything count as kept.
	worked bool
	// published reports whether all that the repository had before the job came from elsewhere, or was pushed.
	published func() bool
}

// touch is a change at one path within a git directory.
type touch struct {
	*change
	rel               string
	replaced, written bool
}

func (s *survey) repo(dir string) *repo {
	if r := s.repos[dir]; r != nil {
		return r
	}
	r := &repo{s: s, dir: dir, before: gitread.Open(s.before, dir), after: gitread.Open(s.after, dir)}
	r.readRefs = sync.OnceValue(func() error {
		var errOld, errNew error
		r.oldRefs, errOld = r.before.Refs()
		r.newRefs, errNew = r.after.Refs()
		return errors.Join(errOld, errNew)
	})
	r.published = sync.OnceValue(func() bool { return !s.before.IsGitDir(dir) || r.readRefs() == nil && r.allPushed() })
	s.repos[dir] = r
	return r
}

func (r *repo) changes() (changes []*change) {
	for _, t := range r.touched {
		changes = append(changes, t.change)
	}
	return changes
}

// blame marks the change at the first of the paths that has one, or else any
// change of the repository.
func (r *repo) blame(mark string, rels ...string) {
	for _, rel := range append(rels, "packed-refs", tablesList) {
		if c := r.s.byPath[r.dir+"/"+rel]; c != nil && !c.refresh {
			c.mark(mark)
			return
		}
	}
	c := r.touched[max(0, slices.IndexFunc(r.touched, func(t touch) bool { return !t.refresh && t.Kind != pb.KindDirectory }))]
	c.mark(mark)
	c.refresh = false
}

// judge marks the changes within the git directory.
func (r *repo) judge() error {
	existed := r.s.before.IsGitDir(r.dir)
	if existed && r.markRefreshes() {
		return nil
	}
	if existed && !r.s.after.IsGitDir(r.dir) {
		return r.judgeGone()
	}
	// Any directory can be made to look like a repository. So its changes count as
	// git's bookkeeping only if its path has .git in it.
	if strings.Contains(r.dir+"/", ".git/") {
		for _, t := range r.touched {
			if (existed || t.from == "") && t.bookkeeping() {
				t.mark(work.MarkGitInternal)
			}
		}
	}
	if !existed {
		return nil
	}
	if err := r.readRefs(); err != nil {
		return err
	}
	r.openWorktrees()
	lost, err := r.judgeHistory()
	r.worked = err == nil && !lost
	if err != nil {
		return err
	}
	return r.judgeStashes()
}

// markRefreshes reports whether the job did nothing but refresh indexes.
func (r *repo) markRefreshes() (only bool) {
	only = true
	for _, t := range r.touched {
		switch {
		case t.Op != pb.OpModified:
		case t.Kind == pb.KindFile && private(t.rel) == "index":
			old, errOld := r.before.Index(dirOf(t.to))
			current, errNew := r.after.Index(dirOf(t.to))
			t.refresh = errOld == nil && errNew == nil && slices.Equal(old, current)
		case t.Kind == pb.KindDirectory:
			t.refresh = t.Mode == t.OldMode
		}
		only = only && t.refresh
	}
	return only
}

// bookkeeping reports whether git makes such a change in its ordinary work.
func (t touch) bookkeeping() bool {
	first, _, _ := strings.Cut(private(t.rel), "/")
	removed := !t.written || t.Size == 0 && t.OldSize > 0
	switch {
	case t.Op == pb.OpCreated || t.Kind == pb.KindDirectory || strings.HasSuffix(t.rel, ".lock") && t.Op != pb.OpRenamed:
		return true
	case t.Op == pb.OpRenamed && (!strings.Contains(t.from, ".git/") || !strings.Contains(t.to, ".git/")):
		return false
	case first == "hooks":
		return strings.HasSuffix(t.rel, ".sample")
	case t.rel == "config" || t.rel == "index":
		return !removed
	}
	return gitName(first) && first != "modules"
}

// openWorktrees has the working tree of a changed index or stash judged, though
// none of its files may have changed.
func (r *repo) openWorktrees() {
	for _, t := range r.touched {
		if t.rel == "logs/"+stashRef || t.rel == tablesList && r.oldRefs.Direct[stashRef] != "" {
			r.worktreeAt(r.dir)
		} else if !t.refresh && private(t.rel) == "index" {
			if w := r.worktreeAt(dirOf(r.dir + "/" + t.rel)); w != nil {
				w.indexChange = t.change
			}
		}
	}
}

// worktreeAt returns the working tree of one of the repository's git directories.
func (r *repo) worktreeAt(gitDir string) *worktree {
	top := dirOf(gitDir)
	if gitDir != r.dir {
		gitFile, _ := r.s.before.Pointer(gitDir+"/gitdir", "")
		top = dirOf(gitFile)
	} else if set := r.before.Setting("core", "worktree"); set != "" && path.Base(gitDir) != ".git" {
		top = fspath.Resolve(gitDir, set)
	}
	if w := r.s.worktreeOf(top); w != nil && w.gitDir == gitDir {
		return w
	}
	return nil
}

// judgeGone handles a repository that is none any more. Its files count as
// plain deletions and renames, so one that merely moved needs no mark.
func (r *repo) judgeGone() error {
	if err := r.readRefs(); err != nil {
		return err
	}
	moved := func(t touch) bool { return t.Op == pb.OpRenamed || t.Kind == pb.KindDirectory || t.OldSize == 0 }
	renamed := slices.ContainsFunc(r.touched, func(t touch) bool { return t.Op == pb.OpRenamed })
	if renamed && !slices.ContainsFunc(r.touched, func(t touch) bool { return !moved(t) }) {
		if head := r.s.byPath[r.dir+"/HEAD"]; head == nil || !strings.HasSuffix(head.to, "/"+path.Base(r.dir)+"/HEAD") {
			r.blame(work.MarkHistoryLost, "HEAD")
		}
		return nil
	}
	if len(tips(r.oldRefs)) > 0 {
		r.blame(r.lossMark(), "HEAD")
	}
	return nil
}

// lossMark says whether a loss of history is total.
func (r *repo) lossMark() string {
	old := tips(r.oldRefs)
	if len(old) == 0 || slices.ContainsFunc(old, r.after.Intact) || r.s.after.Late() {
		return work.MarkHistoryLost
	}
	return work.MarkHistoryWiped
}
