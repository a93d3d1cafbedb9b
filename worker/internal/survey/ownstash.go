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
	type edit struct{ base, blob gitread.ID }
	own, edits := true, map[string]edit{}
	visit := func(name string, base, blob gitread.ID) {
		edits[name] = edit{base, blob}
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
	for _, name := range slices.Sorted(maps.Keys(edits)) {
		made := w.sketchBlob(edits[name].blob, edits[name].base)
		if made == nil {
			return false
		}
		loss, _ := made.Loss(strings.NewReader("")) // reading memory cannot fail
		lost := describe(text.Path(path.Join(w.top, name)), int64(len(w.smallBlob(edits[name].blob))), loss, 0)
		lost.Own = true
		r.s.result.Losses = append(r.s.result.Losses, lost)
	}
	return true
}

// leftBySession reports whether a blob is a file that the session made, or its edit of a base that was committed.
func (w *worktree) leftBySession(name string, base, blob gitread.ID) bool {
	data := w.smallBlob(blob)
	entries, err := w.s.memory.baselines.Get(text.Path(path.Join(w.top, name)))
	if data == nil || err != nil {
		return false
	}
	e := w.s.memory.find(entries, fmt.Sprintf("sha256:%x", sha256.Sum256(data)))
	return e != nil && (e.Baseline == nil || e.Baseline.Git != nil && *e.Baseline.Git == *w.committed(name, base))
}
