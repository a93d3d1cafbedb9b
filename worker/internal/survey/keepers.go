package survey

import (
	"slices"

	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
)

// How far history is walked to tell which commits a job has abandoned.
const (
	maxAbandoned = 256
	maxReached   = 4096
)

// keepers are the commits in which a working tree's old content is looked for.
// The index and the logs keep nothing: the next `git add` or `git gc` drops what only they have.
type keepers struct {
	// lasting are held by a reference or the stash after the job, the new HEAD first.
	lasting []gitread.ID
	// abandoned were in HEAD's history before the job, and are in no reference's now.
	abandoned []gitread.ID
	// base is the old HEAD, or else the newest commit of its history that lasts.
	base gitread.ID
	// history is the new HEAD's recent one. It is read on first use.
	history []gitread.ID
}

func (w *worktree) keepers() (*keepers, error) {
	if w.kept != nil {
		return w.kept, nil
	}
	r := w.repo
	if len(r.touched) == 0 {
		w.kept = &keepers{lasting: []gitread.ID{w.headBefore()}, base: w.headBefore()}
		return w.kept, nil
	}
	g, err := w.work()
	if err != nil {
		return nil, err
	}
	k := &keepers{lasting: slices.Concat([]gitread.ID{g.newHead}, g.stashed)}
	reached := map[gitread.ID]bool{}
	for _, id := range ancestry(r.after, append([]gitread.ID{g.newHead}, tips(r.newRefs)...), maxReached, g.oldHead) {
		reached[id] = true
	}
	k.lasting = append(k.lasting, r.lasting(g.made)...)
	// The old history is abandoned up to where it meets the new.
	for id := g.oldHead; id != "" && len(k.abandoned) < maxAbandoned; {
		if reached[id] {
			k.base, k.lasting = id, append(k.lasting, id)
			break
		}
		k.abandoned = append(k.abandoned, id)
		_, parents, _ := r.before.Links(id)
		if id = ""; len(parents) > 0 {
			id = parents[0]
		}
	}
	w.kept = k
	return k, nil
}

// ancestry lists commits breadth first, until it has limit of them or has come to goal.
func ancestry(state *gitread.Repository, from []gitread.ID, limit int, goal gitread.ID) (found []gitread.ID) {
	seen := map[gitread.ID]bool{"": true}
	add := func(ids []gitread.ID) {
		for _, id := range ids {
			if !seen[id] {
				seen[id], found = true, append(found, id)
			}
		}
	}
	add(from)
	for next := 0; next < min(len(found), limit) && (goal == "" || !seen[goal]); next++ {
		_, parents, _ := state.Links(found[next])
		add(parents)
	}
	return found
}

// keptAs returns the one of the blobs that a lasting commit has at the name, if any.
func (w *worktree) keptAs(name string, blobs []gitread.ID) (gitread.ID, error) {
	k, err := w.keepers()
	if err != nil {
		return "", err
	}
	r := w.repo
	for _, commit := range k.lasting {
		blob, _ := r.after.At(commit, name)
		// A new object is read back, since the job could have forged its file.
		if slices.Contains(blobs, blob) && (r.before.Has(blob) && r.after.Has(blob) || r.after.Intact(blob)) {
			return blob, nil
		}
	}
	return "", nil
}

// inHistory reports whether a lasting commit, or a recent one before it, has the blob at the name.
func (w *worktree) inHistory(name string, blob gitread.ID) bool {
	k, err := w.keepers()
	if err != nil || blob == "" || w.repo.damaged() {
		return false
	}
	if w.repo.after.AnyHas(k.lasting, name, blob) {
		return true
	}
	if k.history == nil {
		k.history = ancestry(w.repo.after, k.lasting, maxAbandoned, "")
	}
	return w.repo.after.AnyHas(k.history, name, blob)
}

// markInGit marks a change whose old content a commit still has.
func (w *worktree) markInGit(c *change, name string) (err error) {
	if c.has(work.MarkDisposable) || c.MetadataOnly || w.repo.damaged() {
		return nil
	}
	k, err := w.keepers()
	if err != nil {
		return err
	}
	// Looking first spares reading the files that git has never seen.
	if !slices.ContainsFunc(k.lasting, func(commit gitread.ID) bool { blob, _ := w.repo.after.At(commit, name); return blob != "" }) {
		return nil
	}
	if c.blob, err = w.keptAs(name, w.blobs(w.s.before, name)); c.blob != "" {
		c.mark(work.MarkInGit)
	}
	return err
}

// damaged reports whether the job changed the repository, and was not shown to have kept its history.
func (r *repo) damaged() bool {
	return !r.worked && slices.ContainsFunc(r.touched, func(t touch) bool { return !t.refresh })
}
