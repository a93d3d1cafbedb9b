package survey

import (
	"errors"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"

	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
)

// worktree is a working tree that existed before the job.
type worktree struct {
	s           *survey
	repo        *repo
	top, gitDir string
	hooks       string
	includes    []string
	// replaced are the changes that deleted, moved or rewrote one of its files.
	replaced    []*change
	indexChange *change

	oldIndex, newIndex gitread.Index
	ignored            map[string][]gitignore.Pattern // By directory.

	// These are read on first use.
	work        func() (*gitWork, error)
	keepers     func() (*keepers, error)
	linkedHooks func() map[string]bool
}

func newWorktree(r *repo, top, gitDir string) *worktree {
	w := &worktree{s: r.s, repo: r, top: top, gitDir: gitDir, ignored: map[string][]gitignore.Pattern{}}
	w.hooks, w.includes = w.indirect()
	w.work, w.keepers, w.linkedHooks = sync.OnceValues(w.readWork), sync.OnceValues(w.readKeepers), sync.OnceValue(w.readLinkedHooks)
	return w
}

// name is git's name for a path within the working tree.
func (w *worktree) name(p string) string { return strings.TrimPrefix(p[len(w.top):], "/") }

// head is the name of the working tree's HEAD among the repository's references.
func (w *worktree) head() string { return strings.TrimPrefix(w.gitDir+"/HEAD", w.repo.dir+"/") }

// headBefore is empty if there was no commit, or the references cannot be read.
func (w *worktree) headBefore() gitread.ID {
	_ = w.repo.readRefs()
	return w.repo.oldRefs.Resolve(w.head())
}

// atRisk lists the changes that could hide a loss.
func (w *worktree) atRisk() []*change {
	if w.indexChange == nil {
		return w.replaced
	}
	return append(slices.Clip(w.replaced), w.indexChange)
}

func (w *worktree) judge() (err error) {
	if len(w.atRisk()) == 0 {
		return nil
	}
	if w.oldIndex, err = w.repo.before.Index(w.gitDir); err != nil {
		return err
	}
	if w.newIndex = w.oldIndex; w.indexChange != nil {
		if w.newIndex, err = w.repo.after.Index(w.gitDir); err != nil {
			return err
		}
	}
	for _, c := range w.replaced {
		name := w.name(c.from)
		if _, tracked := w.oldIndex.Find(name); tracked {
			c.mark(work.MarkTracked)
		}
		switch {
		case c.Op == pb.OpModified && !c.MetadataOnly:
			err = w.judgeRewrite(c, name)
		case c.Op == pb.OpDeleted && w.repo.worked:
			err = w.judgeDeletion(c, name)
		}
		if err = errors.Join(err, w.markInGit(c, name)); err != nil {
			return err
		}
	}
	if w.indexChange != nil {
		if err := w.judgeStaged(); err != nil {
			return err
		}
	}
	if w.s.after.Late() {
		return gitread.ErrTime
	}
	return nil
}

// judgeRewrite tells an edit from a return to a version that git has. The
// latter keeps the old content or discards it; an edit gets no mark unless it
// was committed.
func (w *worktree) judgeRewrite(c *change, name string) error {
	entry, wasTracked := w.oldIndex.Find(name)
	if _, isTracked := w.newIndex.Find(name); !wasTracked && !isTracked {
		return nil
	}
	current := w.blobs(w.s.after, name)
	if len(current) == 0 {
		if c.Kind == pb.KindFile {
			c.mark(work.MarkGitUnverified)
		}
		return nil
	}
	restored := c.Size > 0 && slices.ContainsFunc(current, w.repo.before.Has)
	if !restored && !w.repo.worked {
		return nil
	}
	g, err := w.work()
	if err != nil {
		return err
	}
	restored = restored || w.repo.after.AnyHas(g.arrivals, name, current...)
	old := w.blobs(w.s.before, name)
	switch {
	case g.holds(name, old) || entry.Unmerged() && w.untouchedConflict(name):
		if w.repo.worked && (restored || g.merging || w.repo.after.AnyHas([]gitread.ID{g.newHead}, name, current...) || g.stashTouches(name)) {
			c.mark(work.MarkKept)
		}
	case restored && !slices.ContainsFunc(old, func(id gitread.ID) bool { return slices.Contains(current, id) }):
		c.mark(work.MarkDiscarded)
	}
	return nil
}

// untouchedConflict reports whether a file is still as a failed merge left it,
// which is before it wrote its message.
func (w *worktree) untouchedConflict(name string) bool {
	file, message := w.s.before.Lstat(path.Join(w.top, name)), w.s.before.Lstat(w.gitDir+"/MERGE_MSG")
	return file != nil && message != nil && !file.ModTime().After(message.ModTime())
}

// judgeDeletion keeps a deletion only if git work explains it and git holds
// the content. That the file is in some commit is not enough: `rm` of a
// tracked file, and `git rm` without a commit, stay deletions.
func (w *worktree) judgeDeletion(c *change, name string) error {
	g, err := w.work()
	if err != nil {
		return err
	}
	if name == ".git" {
		if !w.s.after.Exists(w.gitDir) {
			c.mark(work.MarkKept) // git worktree remove
		}
		return nil
	}
	_, wasTracked := w.oldIndex.Find(name)
	_, isTracked := w.newIndex.Find(name)
	if !wasTracked && len(g.made) == 0 {
		return nil
	}
	old := w.blobs(w.s.before, name)
	inHead, err := w.repo.after.At(g.newHead, name)
	if err != nil {
		return err
	}
	switch {
	case !g.holds(name, old):
		if wasTracked && !isTracked {
			c.mark(work.MarkDiscarded)
		}
	case !isTracked && (inHead == "" || g.merging || g.movedInIndex(old)), g.stashTouches(name):
		c.mark(work.MarkKept)
	}
	return nil
}

// judgeStaged finds content that only the index held. Staging a newer version
// over it is ordinary work; going back to an older one, or to none, is not.
func (w *worktree) judgeStaged() error {
	for _, old := range w.oldIndex {
		current, tracked := w.newIndex.Find(old.Name)
		if current.ID == old.ID || old.Unmerged() || !old.IsBlob() || old.ID == w.repo.before.Sum(gitread.Blob, nil) {
			continue
		}
		g, err := w.work()
		if err != nil {
			return err
		}
		committed, err := w.repo.before.At(g.oldHead, old.Name)
		if err != nil {
			return err
		}
		if committed == old.ID || tracked && !w.repo.before.Has(current.ID) {
			continue
		}
		// Content that a file had too is judged with that file.
		if !slices.Contains(w.blobs(w.s.before, old.Name), old.ID) && !slices.Contains(w.blobs(w.s.after, old.Name), old.ID) &&
			!g.holds(old.Name, []gitread.ID{old.ID}) {
			w.indexChange.mark(work.MarkDiscarded)
			return nil
		}
	}
	return nil
}
