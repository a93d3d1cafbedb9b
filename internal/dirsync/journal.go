package dirsync

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/airlock/airlock/internal/lockfile"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// journal is on disk while a pull changes its directory, so that the next transfer can finish one that was killed.
// To take it back instead would remove files, such as git's objects, on which later work may build.
//
// It is kept beside the bases, since whatever can write in the directory could forge one there.
type journal struct {
	Version int `json:"version"`
	// Base is the base from before the pull, and Workspace the id of its workspace.
	Workspace string     `json:"workspace"`
	Base      storedBase `json:"base"`
	// Edits are what changed in the workspace. Changes are what the pull does to the directory, and Old what was there before.
	Edits   tree                 `json:"edits"`
	Changes tree                 `json:"changes"`
	Old     tree                 `json:"old"`
	Times   map[string]time.Time `json:"times"`
}

const journalVersion = 1

func (t *transfer) journalFile() string {
	return filepath.Join(t.StateDir, "pull-"+nameFor(t.root.Name())+".json")
}

// lockJournals takes the lock that a running pull holds, so that a journal found under it is a killed pull's.
func (t *transfer) lockJournals(ctx context.Context) (*os.File, error) {
	return lockfile.Wait(ctx, filepath.Join(t.StateDir, "pull.lock"))
}

// commit applies changes whose content has arrived.
func (t *transfer) commit(ctx context.Context, edits, changes, local tree) error {
	lock, err := t.lockJournals(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	j := journal{journalVersion, t.Workspace.GetId(), t.stored, edits, changes, local, map[string]time.Time{}}
	for p := range changes {
		j.Times[p] = t.remoteTimes[p]
	}
	if err := writeJSON(t.journalFile(), j); err != nil {
		return err
	}
	switch failure, left := t.apply(changes, local); {
	case left != nil:
		return protocol.Refusal(pb.CodeApplyFailed, "%v; not all could be taken back (%v), so the next push or pull finishes it", failure, left)
	case failure != nil:
		return errors.Join(protocol.Refusal(pb.CodeApplyFailed, "nothing was applied: %v", failure), os.Remove(t.journalFile()))
	}
	return t.closeJournal(edits)
}

func (t *transfer) closeJournal(edits tree) error {
	if err := t.agreeOn(edits); err != nil {
		return err
	}
	return os.Remove(t.journalFile())
}

// finishPull completes a killed pull into the directory, from whichever workspace. It sends that workspace no request.
func (t *transfer) finishPull(ctx context.Context) error {
	if _, err := os.Stat(t.journalFile()); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	lock, err := t.lockJournals(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	var j journal
	if err := readJSON(t.journalFile(), &j, &j.Version, journalVersion); err != nil || j.Version == 0 {
		return err
	}
	if info, err := t.root.Lstat(incomingDir); err != nil || !info.IsDir() {
		return os.Remove(t.journalFile()) // it was given up, or the directory was made anew
	}
	killed := &transfer{Options: t.Options, root: t.root, stored: j.Base, base: j.Base.Files, baseFile: t.baseFileOf(j.Workspace)}
	killed.localTimes, killed.remoteTimes = map[string]time.Time{}, j.Times
	local, err := killed.scanAround(ctx, j.Changes)
	if err != nil {
		return err
	}
	changes, left := killed.remaining(j, local)
	if err := errors.Join(killed.apply(changes, local)); err != nil {
		return protocol.Refusal(pb.CodeApplyFailed, "an earlier pull was interrupted, and cannot be finished: %v; "+
			"mend that, or to leave it half applied, remove %s", err, filepath.Join(t.root.Name(), incomingDir))
	}
	for _, p := range left {
		delete(j.Edits, p)
	}
	t.Finished, t.Left = true, left
	return killed.closeJournal(j.Edits)
}

// remaining returns what a killed pull has still to do, and the paths that it must leave because someone has changed
// them since. Those keep their base, so the next transfer finds any conflict.
func (t *transfer) remaining(j journal, local tree) (changes tree, left []string) {
	todo, before, after := maps.Clone(j.Changes), tree{}, tree{}
	maps.Copy(before, j.Old)
	maps.Copy(after, j.Old)
	maps.Copy(after, j.Changes)
	for p := range withParents(j.Changes) {
		switch have, old, want := local[p], j.Old[p], after[p]; {
		case have.same(want):
		case have.isDir() && want.isDir() && have.Mode == openedMode(old):
			before[p], todo[p] = have, want
		case !have.exists() && want.exists() && (old.isDir() && !want.isDir() || !old.isDir() && t.has(setAside+"/"+text.RawPath(p))):
			before[p] = have // the pull has cleared the place
		}
	}
	leave := func(p string) {
		delete(todo, p)
		left = append(left, p)
	}
	for p, want := range todo {
		if want.Kind == pb.KindFile && !local[p].same(want) && !sameContent(want, local[p]) && !t.hasArrived(p, want) {
			leave(p)
		}
	}
	for {
		changes, conflicts := merge(before, after, todo, local, false)
		if len(conflicts) == 0 {
			slices.Sort(left)
			return changes, left
		}
		contested := tree{}
		for _, p := range conflicts {
			contested[p] = local[p]
		}
		above := withParents(contested)
		for p, want := range todo {
			within := false
			for dir := p; dir != "." && !within; dir = path.Dir(dir) {
				_, within = contested[dir]
			}
			if within || above[p] && !want.isDir() {
				leave(p)
			}
		}
	}
}

func (t *transfer) has(name string) bool {
	_, err := t.root.Lstat(name)
	return err == nil
}

// hasArrived reports whether a file's content waits in incomingDir, whole.
func (t *transfer) hasArrived(p string, want entry) bool {
	if info, err := t.root.Lstat(incomingAt(p, want)); err != nil || !info.Mode().IsRegular() || t.root.Chmod(incomingAt(p, want), 0o600) != nil {
		return false
	}
	incoming, err := t.look(incomingAt(p, want))
	return err == nil && incoming.Hash == want.Hash
}

// openedMode is the mode of a directory while a pull changes what it holds. old is what was there before.
func openedMode(old entry) uint32 {
	if old.isDir() {
		return old.Mode | 0o700
	}
	return 0o700
}
