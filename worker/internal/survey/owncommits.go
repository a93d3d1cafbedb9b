package survey

import (
	"encoding/hex"
	"maps"
	"slices"
	"strings"

	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
)

// A commit is the session's own if one of its jobs made it, and it has nothing of people's that the commits before it lack.
// That is decided as it is made, and kept among the baselines under a key that no path has.

func commitKey(id gitread.ID) string { return "commit:" + hex.EncodeToString([]byte(id)) }

// rememberCommits must follow the job's own baselines.
func (s *survey) rememberCommits() {
	for _, w := range s.worktrees {
		if s.memory.baselines == nil || !w.repo.worked {
			continue
		}
		moves, _ := w.repo.newMoves(w.head()) // without them, no commit is the session's
		for _, move := range moves[:min(len(moves), maxHolders)] {
			if strings.HasPrefix(move.Message, "commit") && !w.repo.before.Has(move.To) && w.holdsOnlyOwnWork(move.To) {
				s.memory.add(s.memory.baselines, commitKey(move.To), 0, []entry{{Run: s.memory.Run}})
			}
		}
	}
}

// parentOf is empty for a first commit. ok is false for a merge.
func parentOf(state *gitread.Repository, commit gitread.ID) (parent gitread.ID, ok bool) {
	tree, parents, err := state.Links(commit)
	if len(parents) == 1 {
		parent = parents[0]
	}
	return parent, err == nil && tree != "" && len(parents) <= 1
}

func (w *worktree) holdsOnlyOwnWork(commit gitread.ID) bool {
	state := w.repo.after
	parent, own := parentOf(state, commit)
	inEarlierCommit := func(c *committed) bool {
		holder, name, blob := w.s.locate(c)
		earlier := []gitread.ID{parent}
		return holder == w && (state.AnyHas(earlier, name, blob) || state.AnyHas(ancestry(state, earlier, maxAbandoned, ""), name, blob))
	}
	files := 0
	err := state.Diff(parent, commit, func(name string, _, blob gitread.ID) {
		if files++; own && files < bulkFiles {
			e := w.sessionEntry(state, name, blob)
			own = e != nil && (e.Baseline == nil || e.Baseline.Git != nil && inEarlierCommit(e.Baseline.Git))
		}
	})
	return err == nil && own && files < bulkFiles
}

// weighOwnCommits reports whether only a few of the session's own commits go with the tips that no reference holds any more.
// If so, it lists their work as the session's losses.
func (r *repo) weighOwnCommits(dropped map[gitread.ID]bool) bool {
	w, memory := r.worktreeAt(r.dir), r.s.memory
	if w == nil || memory.baselines == nil {
		return false
	}
	// Each line of own commits is followed to the first that is not.
	parents, met := map[gitread.ID]gitread.ID{}, map[gitread.ID]bool{}
	for id := range dropped {
		for id != "" && !met[id] {
			met[id] = true
			entries, _ := memory.baselines.Get(commitKey(id)) // without them it is not the session's
			if memory.find(entries, "") == nil || len(met) > maxAbandoned {
				break
			}
			parent, ok := parentOf(r.before, id)
			if !ok {
				return false
			}
			parents[id], id = parent, parent
		}
	}
	if len(parents) == 0 {
		return false
	}
	lost, err := r.after.Unreached(tips(r.newRefs), met, false)
	if err != nil {
		return false
	}
	for id := range lost {
		if _, own := parents[id]; !own {
			return false
		}
	}
	var work []edited
	for _, tip := range slices.Sorted(maps.Keys(dropped)) {
		base := tip
		for steps := 0; lost[base] && steps <= len(lost); steps++ {
			base = parents[base]
		}
		if r.before.Diff(base, tip, func(name string, old, blob gitread.ID) { work = append(work, edited{name, old, blob}) }) != nil {
			return false
		}
	}
	return len(work) < bulkFiles && w.loseOwnWork(work)
}
