package survey

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/airlock/airlock/internal/autorun"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
)

// broughtByGit reports whether what a change wrote came out of git, as by a
// switch, a pull or the stash, and so is not the session's work.
func (s *survey) broughtByGit(c *change) bool {
	w := s.worktreeOf(dirOf(c.to))
	if w == nil || c.Op == pb.OpRenamed || c.MetadataOnly || len(w.repo.touched) == 0 && !w.hasStash() {
		return false
	}
	g, errWork := w.work()
	index, errIndex := w.repo.after.Index(w.gitDir)
	if errWork != nil || errIndex != nil {
		return c.from == ""
	}
	name := w.name(c.to)
	entry, tracked := index.Find(name)
	if !tracked && len(g.stashes) == 0 {
		return false
	}
	blobs := w.blobs(s.after, name)
	switch {
	case w.repo.before.AnyHas(g.wasStashed, name, blobs...): // among an entry's untracked files too
		return true
	case len(w.repo.touched) == 0 || !tracked:
		return false
	case slices.ContainsFunc(blobs, w.repo.before.Has) || w.repo.after.AnyHas(g.arrivals, name, blobs...):
		return true
	}
	// Git merges only into files that have no uncommitted work.
	return (c.from == "" || c.blob != "") && (entry.Unmerged() || g.merging || g.stashTouches(name))
}

func (w *worktree) hasStash() bool {
	return w.repo.readRefs() == nil && w.repo.oldRefs.Direct[stashRef] != ""
}

// approvalsKept is how many versions of a path are remembered.
const approvalsKept = 30

// markApproved marks the changes that run later, if git brings back what has
// stood at the path before: what a person approved, or what that replaced.
func (s *survey) markApproved() {
	if s.memory.approvals == nil {
		return
	}
	for _, c := range s.changes {
		gated := c.has(work.MarkGitHook) || c.has(work.MarkLinkOut) || autorun.Kind(c.Path, s.job.Home) != ""
		if gated && c.Kind != pb.KindDirectory && c.Op != pb.OpRenamed && !c.has(work.MarkDisposable) {
			if err := s.recallApproval(c); err != nil {
				slog.Debug("an approval could not be looked up", "error", err)
			}
		}
	}
	if err := s.memory.save(s.memory.approvals, s.after); err != nil {
		slog.Warn("could not store what a job asks approval for; it may be asked again", "error", err)
	}
}

func (s *survey) recallApproval(c *change) error {
	w := s.worktreeOf(dirOf(c.path()))
	if w == nil || s.gitDirOf(c.path()) != "" {
		return nil
	}
	old, err := version(s.before, c.from, c.OldMode)
	if err != nil {
		return err
	}
	current, err := version(s.after, c.to, c.Mode)
	if err != nil {
		return err
	}
	entries, err := s.memory.approvals.Get(text.Path(c.path()))
	if err != nil {
		return err
	}
	if s.memory.find(entries, current) != nil && (c.to == "" && c.has(work.MarkKept) || c.to != "" && s.checkedOut(w, c)) {
		c.mark(work.MarkApproved)
	}
	var added []entry
	for _, content := range []string{old, current} {
		if s.memory.find(entries, content) == nil {
			added = append(added, entry{Run: s.memory.Run, Content: content})
		}
	}
	if len(added) > 0 {
		s.memory.add(s.memory.approvals, c.Path, approvalsKept, added)
	}
	return nil
}

// checkedOut reports whether a file is now as git had it before the job.
func (s *survey) checkedOut(w *worktree, c *change) bool {
	return slices.ContainsFunc(w.blobs(s.after, w.name(c.to)), w.repo.before.Has)
}

// version names a path's content, and whether it can be run. The empty path has none.
func version(files gitread.Files, p string, mode uint32) (string, error) {
	if p == "" {
		return "none", nil
	}
	content, err := contentOf(files, p)
	return fmt.Sprintf("%s:%t", content, mode&0o100 != 0), err
}
