package survey

import (
	"slices"
	"sync"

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

func (w *worktree) readKeepers() (*keepers, error) {
	r := w.repo
	if len(r.touched) == 0 {
		return &keepers{lasting: []gitread.ID{w.headBefore()}, base: w.headBefore()}, nil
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
func (w *worktree) markInGit(c *change, name string) error {
	if c.has(work.MarkDisposable) || c.MetadataOnly || w.repo.damaged() {
		return nil
	}
	k, err := w.keepers()
	if err != nil {
		return err
	}
	// A file that git has never seen is not read.
	old := sync.OnceValue(func() []gitread.ID { return w.blobs(w.s.before, name) })
	for _, commit := range k.lasting {
		if blob, _ := w.repo.after.At(commit, name); blob != "" && slices.Contains(old(), blob) && w.repo.keeps(blob) {
			c.blob = blob
			c.mark(work.MarkInGit)
			break
		}
	}
	return nil
}

// keeps reports whether an object is there after the job. A new one is read back, since the job could have forged its file.
func (r *repo) keeps(id gitread.ID) bool {
	return r.before.Has(id) && r.after.Has(id) || r.after.Intact(id)
}

// damaged reports whether the job changed the repository, and was not shown to have kept its history.
func (r *repo) damaged() bool {
	return !r.worked && slices.ContainsFunc(r.touched, func(t touch) bool { return !t.refresh })
}
