package survey

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
)

// bulkFiles is how many files make a stash entry too much work to drop unasked.
const bulkFiles = 20

// weighOwnStash reports whether a dropped stash entry had only a few of the session's own files and edits.
// If so, it lists them as the session's losses.
func (r *repo) weighOwnStash(stash gitread.ID, parents []gitread.ID) bool {
	w := r.worktreeAt(r.dir)
	if w == nil || r.s.memory.baselines == nil {
		return false
	}
	// The entry may be all that holds the commit that it was made on.
	if adrift, err := r.after.Unreached(tips(r.newRefs), map[gitread.ID]bool{parents[0]: true}, false); err != nil || len(adrift) > 0 {
		return false
	}
	own, edits := true, map[string]edited{}
	visit := func(name string, base, blob gitread.ID) {
		edits[name] = edited{name, base, blob}
		own = own && len(edits) < bulkFiles && w.leftBySession(name, base, blob)
	}
	var err error
	if len(parents) > 2 {
		err = r.before.Diff("", parents[2], visit) // Its untracked files.
	}
	if len(parents) > 1 {
		err = errors.Join(err, r.before.Diff(parents[0], parents[1], visit)) // What was staged.
	}
	if errors.Join(err, r.before.Diff(parents[0], stash, visit)) != nil || !own {
		return false
	}
	return w.loseOwnWork(slices.Collect(maps.Values(edits)))
}

// edited is a file in a commit, and what it was before.
type edited struct {
	name       string
	base, blob gitread.ID
}

// loseOwnWork lists edits as the session's losses, and reports whether it could read them.
func (w *worktree) loseOwnWork(edits []edited) bool {
	slices.SortFunc(edits, func(a, b edited) int { return strings.Compare(a.name, b.name) })
	for _, e := range edits {
		made := w.sketchBlob(e.blob, e.base)
		if made == nil {
			return false
		}
		loss, _ := made.Loss(strings.NewReader("")) // reading memory cannot fail
		lost := describe(text.Path(path.Join(w.top, e.name)), int64(len(smallBlob(w.repo.before, e.blob))), loss, 0)
		lost.Own = true
		w.s.result.Losses = append(w.s.result.Losses, lost)
	}
	return true
}

// leftBySession reports whether a blob is a file that the session made, or its edit of a base that was committed.
func (w *worktree) leftBySession(name string, base, blob gitread.ID) bool {
	e := w.sessionEntry(w.repo.before, name, blob)
	return e != nil && (e.Baseline == nil || e.Baseline.Git != nil && *e.Baseline.Git == *w.committed(name, base))
}

// sessionEntry returns the entry of a blob that the session wrote at a name, in this job or an earlier one, or nil.
func (w *worktree) sessionEntry(state *gitread.Repository, name string, blob gitread.ID) *entry {
	p := text.Path(path.Join(w.top, name))
	entries, errEntries := w.s.memory.baselines.Get(p)
	latest, written := w.s.written[p]
	if errEntries != nil || len(entries) == 0 && !written {
		return nil
	}
	data := smallBlob(state, blob)
	if data == nil {
		return nil
	}
	content := fmt.Sprintf("sha256:%x", sha256.Sum256(data))
	if written && latest.Content == content {
		return &latest
	}
	return w.s.memory.find(entries, content)
}
