package survey

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
)

// gitWork is what the job did with git, as one working tree sees it.
type gitWork struct {
	w                *worktree
	oldHead, newHead gitread.ID
	// made are the commits and stash entries that are new, and arrivals those
	// that were fetched or checked out rather than written here.
	made, arrivals []gitread.ID
	// holders are the commits that are searched for a file's old content.
	holders    []gitread.ID
	stashed    []gitread.ID    // The commits of the stash after the job.
	wasStashed []gitread.ID    // And before it.
	stashes    [][2]gitread.ID // Each entry with its base, from before the job.
	staged     map[gitread.ID]bool
	merging    bool
}

// maxHolders bounds the commits that are searched for each file.
const maxHolders = 64

func (w *worktree) readWork() (*gitWork, error) {
	r := w.repo
	head := w.head()
	errRefs := r.readRefs()
	moves, errMoves := r.newMoves(head)
	oldStashes, errOld := stashes(r.before, r.oldRefs)
	newStashes, errNew := stashes(r.after, r.newRefs)
	if err := errors.Join(errRefs, errMoves, errOld, errNew); err != nil {
		return nil, err
	}
	g := &gitWork{w: w, oldHead: r.oldRefs.Resolve(head), newHead: r.newRefs.Resolve(head), staged: map[gitread.ID]bool{}}
	for _, stash := range newStashes[max(0, len(newStashes)-maxHolders):] {
		_, parents, _ := r.after.Links(stash)
		parts := append([]gitread.ID{stash}, parents[min(1, len(parents)):]...)
		if g.stashed = append(g.stashed, parts...); !slices.Contains(oldStashes, stash) {
			g.made = append(g.made, parts...)
		}
	}
	for _, stash := range oldStashes[max(0, len(oldStashes)-maxHolders):] {
		if _, parents, _ := r.before.Links(stash); len(parents) > 0 {
			g.stashes = append(g.stashes, [2]gitread.ID{stash, parents[0]})
			g.wasStashed = append(append(g.wasStashed, stash), parents[min(2, len(parents)):]...)
		}
	}
	g.readMoves(moves)
	for _, name := range []string{"MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "SQUASH_MSG"} {
		c := w.s.byPath[w.gitDir+"/"+name]
		g.merging = g.merging || c != nil && c.to != ""
		data, _ := w.s.before.ReadOptional(w.gitDir+"/"+name, 4<<10)
		g.holders = append(g.holders, r.before.ParseID(strings.TrimSpace(string(data))))
	}
	g.holders = slices.Concat([]gitread.ID{g.oldHead, g.newHead}, r.lasting(g.made), g.stashed, g.holders)
	g.holders = slices.DeleteFunc(g.holders, func(id gitread.ID) bool { return id == "" })
	for _, entry := range w.newIndex {
		old, _ := w.oldIndex.Find(entry.Name)
		g.staged[entry.ID] = g.staged[entry.ID] || old.ID != entry.ID
	}
	return g, nil
}

// lasting leaves out the commits that the job made and then abandoned, since
// work that only a log remembers is not kept. It walks new commits only.
func (r *repo) lasting(made []gitread.ID) []gitread.ID {
	var pending []gitread.ID
	for name, id := range r.newRefs.Direct {
		if id != r.oldRefs.Direct[name] {
			pending = append(pending, id)
		}
	}
	reached := map[gitread.ID]bool{}
	for ; len(made) > 0 && len(pending) > 0 && len(reached) < 100*maxHolders; pending = pending[1:] {
		if id := pending[0]; !reached[id] && !r.before.Has(id) {
			_, parents, _ := r.after.Links(id)
			reached[id], pending = true, append(pending, parents...)
		}
	}
	return slices.DeleteFunc(slices.Clone(made), func(id gitread.ID) bool { return !reached[id] && !r.before.Has(id) })
}

func (g *gitWork) readMoves(moves []gitread.Move) {
	r := g.w.repo
	arrived := func(id gitread.ID) {
		if len(g.arrivals) < maxHolders && !slices.Contains(g.made, id) && !slices.Contains(g.arrivals, id) {
			g.arrivals = append(g.arrivals, id)
		}
	}
	for _, move := range moves {
		if strings.HasPrefix(move.Message, "reset:") || strings.HasPrefix(move.Message, "checkout:") {
			arrived(move.To)
		} else if len(g.made) < 4*maxHolders {
			g.made = append(g.made, move.To)
		}
	}
	for name, id := range r.newRefs.Direct {
		if fspath.Within(name, "refs/remotes") && r.oldRefs.Direct[name] != id {
			arrived(id)
		}
	}
}

// holds reports whether a file's content can be had from git after the job.
func (g *gitWork) holds(name string, blobs []gitread.ID) bool {
	r := g.w.repo
	return slices.ContainsFunc(blobs, func(blob gitread.ID) bool {
		_, staged := g.staged[blob]
		return (staged || r.after.AnyHas(g.holders, name, blob)) && r.keeps(blob)
	})
}

// movedInIndex reports whether the job staged the content under a new name.
func (g *gitWork) movedInIndex(blobs []gitread.ID) bool {
	return slices.ContainsFunc(blobs, func(blob gitread.ID) bool { return g.staged[blob] })
}

// stashTouches reports whether the file is now as a stash entry that changes it would leave it.
func (g *gitWork) stashTouches(name string) bool {
	return slices.ContainsFunc(g.stashes, func(stash [2]gitread.ID) bool {
		blob, errBlob := g.w.repo.before.At(stash[0], name)
		base, errBase := g.w.repo.before.At(stash[1], name)
		if errBlob != nil || errBase != nil || blob == base {
			return false
		}
		if blob == "" {
			return !g.w.s.after.Exists(path.Join(g.w.top, name))
		}
		return g.w.carries(name, base, blob)
	})
}
