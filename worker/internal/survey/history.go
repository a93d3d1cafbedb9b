package survey

import (
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
)

const (
	stashRef = "refs/stash"
	// logAge is how long `git gc` leaves unreachable commits in a log by default.
	logAge = 30 * 24 * time.Hour
	// maxRemovedObjects bounds the memory for checking a repack.
	maxRemovedObjects = 2 << 20
)

// ownRef reports whether a reference holds the user's work, and is no mere
// copy or marker. The stash is judged by its content instead.
func ownRef(name string) bool {
	return name != stashRef && !slices.ContainsFunc(
		[]string{"refs/remotes", "refs/prefetch", "refs/bisect", "refs/rewritten"},
		func(dir string) bool { return fspath.Within(name, dir) })
}

func tips(refs gitread.Refs) (ids []gitread.ID) {
	for _, id := range refs.Direct {
		if id != "" {
			ids = append(ids, id)
		}
	}
	return ids
}

func refNames(refs gitread.Refs) []string {
	return slices.AppendSeq(slices.Collect(maps.Keys(refs.Direct)), maps.Keys(refs.Symbolic))
}

// judgeHistory marks the first loss of history that it finds.
func (r *repo) judgeHistory() (lost bool, err error) {
	for _, check := range []func() (string, error){r.brokenRef, r.lostObject, r.abandonedCommit, r.expiredLog} {
		culprit, err := check()
		if err != nil {
			return false, err
		}
		if culprit != "" {
			r.blame(r.lossMark(), culprit)
			return true, nil
		}
	}
	if r.s.after.Late() {
		return false, gitread.ErrTime
	}
	return false, nil
}

// Each check returns the path in the git directory that is to blame, if any.

func (r *repo) brokenRef() (string, error) {
	for name, id := range r.newRefs.Direct {
		if old, known := r.oldRefs.Direct[name]; (!known || old != id) && !r.after.Intact(id) {
			return name, nil
		}
	}
	for _, t := range r.touched {
		unreadable := t.Op == pb.OpModified && t.Mode&0o400 == 0 && t.OldMode&0o400 != 0
		if unreadable || t.replaced && t.rel == "objects/info/alternates" && !t.MetadataOnly {
			return t.rel, nil
		}
	}
	return "", nil
}

// lostObject reads back every object whose file was removed or rewritten, and
// accepts the loss only of those that nothing pointed to.
func (r *repo) lostObject() (string, error) {
	var removed []gitread.ID
	culprit, packs := "", map[string]bool{}
	for _, t := range r.touched {
		name, ok := strings.CutPrefix(t.rel, "objects/")
		if !ok || !t.replaced || t.MetadataOnly && t.written {
			continue
		}
		stem := strings.TrimSuffix(strings.TrimSuffix(t.from, ".pack"), ".idx")
		if id := r.before.ParseID(strings.Replace(name, "/", "", 1)); id != "" {
			removed, culprit = append(removed, id), t.rel
		} else if stem != t.from && !packs[stem] {
			ids, err := r.before.Packed(stem)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return "", err
			}
			removed, culprit, packs[stem] = append(removed, ids...), t.rel, true
		}
		if len(removed) > maxRemovedObjects {
			return "", errors.New("too many objects were repacked to check them")
		}
	}
	lacking, err := r.after.Lacking(removed)
	if err != nil || len(lacking) == 0 {
		return "", err
	}
	roots := tips(r.oldRefs)
	for _, name := range refNames(r.oldRefs) {
		logged, err := recentlyLogged(r.before, name)
		if err != nil {
			return "", err
		}
		if roots = append(roots, logged...); path.Base(name) != "HEAD" || fspath.Within(name, "refs") {
			continue
		}
		index, err := r.before.Index(dirOf(r.dir + "/" + name))
		if err != nil || slices.ContainsFunc(index, func(e gitread.Entry) bool { return lacking[e.ID] }) {
			return culprit, err
		}
	}
	unreached, err := r.before.Unreached(roots, lacking, true)
	if len(unreached) == len(lacking) {
		return "", err
	}
	return culprit, err
}

// recentlyLogged lists the commits of a log that git would not yet expire.
func recentlyLogged(state *gitread.Repository, ref string) (ids []gitread.ID, err error) {
	log, err := state.Log(ref)
	for _, move := range log {
		if ref == stashRef || time.Since(move.When) < logAge {
			ids = append(ids, move.From, move.To)
		}
	}
	return slices.DeleteFunc(ids, func(id gitread.ID) bool { return id == "" }), err
}

// logChange returns a change of a file that holds a reference's log, or nil. It prefers one that replaced something.
func (r *repo) logChange(state *gitread.Repository, ref string) (found *change) {
	log := state.LogPath(ref)
	if path.Base(log) != "reftable" || path.Base(ref) == "reftable" {
		return r.s.byPath[log]
	}
	for _, t := range r.touched {
		if t.Kind != pb.KindDirectory && fspath.Within(r.dir+"/"+t.rel, log) && (found == nil || t.from != "") {
			found = t.change
		}
	}
	return found
}

// newMoves lists what the job added to a reference's log.
func (r *repo) newMoves(ref string) ([]gitread.Move, error) {
	if r.logChange(r.after, ref) == nil {
		return nil, nil
	}
	return r.after.MovesSince(r.before, ref)
}

// abandonedCommit finds a commit that a reference held and none holds now.
func (r *repo) abandonedCommit() (string, error) {
	left, wanted := map[string]gitread.ID{}, map[gitread.ID]bool{}
	for name, id := range r.oldRefs.Direct {
		if id == "" || !ownRef(name) || r.newRefs.Direct[name] == id {
			continue
		}
		// Asking the log first spares a walk of all history after each amend.
		if rewritten, err := r.rewritten(name, id); err != nil {
			return "", err
		} else if rewritten {
			continue
		}
		if tree, targets, _ := r.before.Links(id); tree == "" && len(targets) == 1 {
			id = targets[0] // An annotated tag stands for its commit.
		}
		left[name], wanted[id] = id, true
	}
	unreached, err := r.after.Unreached(tips(r.newRefs), wanted, false)
	if len(unreached) > 0 && r.weighOwnCommits(unreached) {
		return "", nil
	}
	for name, id := range left {
		if unreached[id] {
			return name, nil
		}
	}
	return "", err
}

// rewritten reports whether a reference left its commit in a way that keeps the
// work, with the commit in its log: amend, rebase, a detached HEAD's move, or
// a reset that spared the files.
func (r *repo) rewritten(name string, old gitread.ID) (bool, error) {
	moves, err := r.newMoves(name)
	if err != nil || !slices.ContainsFunc(moves, func(m gitread.Move) bool { return m.From == old }) {
		return false, err
	}
	did := func(verbs ...string) bool {
		return slices.ContainsFunc(moves, func(m gitread.Move) bool {
			return slices.ContainsFunc(verbs, func(verb string) bool { return strings.HasPrefix(m.Message, verb) })
		})
	}
	if !did("reset") {
		return did("commit (amend)", "rebase", "pull") || !fspath.Within(name, "refs"), nil
	}
	for _, head := range refNames(r.oldRefs) {
		if fspath.Within(head, "refs") || head != name && r.oldRefs.Symbolic[head] != name {
			continue
		}
		if w := r.worktreeAt(dirOf(r.dir + "/" + head)); w != nil {
			spared := true
			err := r.after.Diff(r.newRefs.Resolve(name), old, func(file string, _, blob gitread.ID) {
				if c := r.s.byPath[path.Join(w.top, file)]; c != nil && !c.MetadataOnly {
					now := w.blobs(r.s.after, file)
					spared = spared && len(now) > 0 && (now[0] == blob || !r.before.Has(now[0]))
				}
			})
			return spared, err
		}
	}
	return false, nil
}

// expiredLog finds a recent commit that only a log held, and that it holds no more.
func (r *repo) expiredLog() (string, error) {
	wanted, culprit := map[gitread.ID]bool{}, ""
	for _, name := range refNames(r.newRefs) {
		c := r.logChange(r.before, name)
		if c == nil || c.from == "" || !ownRef(name) {
			continue
		}
		old, errOld := recentlyLogged(r.before, name)
		current, errNew := recentlyLogged(r.after, name)
		if err := errors.Join(errOld, errNew); err != nil {
			return "", err
		}
		if len(current) >= len(old) && slices.Equal(current[:len(old)], old) {
			continue
		}
		culprit = strings.TrimPrefix(c.from, r.dir+"/")
		for _, id := range old {
			wanted[id] = true
		}
	}
	if len(wanted) == 0 {
		return "", nil
	}
	roots := tips(r.newRefs)
	for _, name := range refNames(r.newRefs) {
		logged, err := recentlyLogged(r.after, name)
		if err != nil {
			return "", err
		}
		roots = append(roots, logged...)
	}
	unreached, err := r.after.Unreached(roots, wanted, false)
	if slices.ContainsFunc(slices.Collect(maps.Keys(unreached)), r.before.Has) {
		return culprit, err
	}
	return "", err
}

// stashes lists a state's stash entries.
func stashes(state *gitread.Repository, refs gitread.Refs) (ids []gitread.ID, err error) {
	if refs.Direct[stashRef] == "" {
		return nil, nil
	}
	log, err := state.Log(stashRef)
	for _, move := range log {
		ids = append(ids, move.To)
	}
	if !slices.Contains(ids, refs.Direct[stashRef]) {
		ids = append(ids, refs.Direct[stashRef])
	}
	return ids, err
}

// judgeStashes marks a stash entry that went away without its work being in a working tree.
func (r *repo) judgeStashes() error {
	old, errOld := stashes(r.before, r.oldRefs)
	current, errNew := stashes(r.after, r.newRefs)
	if err := errors.Join(errOld, errNew); err != nil {
		return err
	}
	staying := map[gitread.ID]bool{}
	for _, id := range append(current, tips(r.newRefs)...) {
		staying[id] = true
	}
	for _, stash := range old {
		if staying[stash] {
			continue
		}
		_, parents, err := r.before.Links(stash)
		if err != nil || len(parents) == 0 {
			return errors.Join(errors.New("a dropped stash entry cannot be read"), err)
		}
		applied := true
		check := func(name string, base, blob gitread.ID) {
			applied = applied && slices.ContainsFunc(r.s.worktrees, func(w *worktree) bool {
				return w.repo == r && w.carries(name, base, blob)
			})
		}
		if err = r.before.Diff(parents[0], stash, check); err == nil && len(parents) > 2 {
			err = r.before.Diff("", parents[2], check) // Its untracked files.
		}
		if err != nil {
			return err
		}
		if !applied && !r.weighOwnStash(stash, parents) {
			r.blame(work.MarkDiscarded, stashRef, "logs/"+stashRef)
		}
	}
	return nil
}
