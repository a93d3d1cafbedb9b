//go:build linux

package promote

import (
	"errors"
	"io"
	"io/fs"

	"github.com/airlock/airlock/internal/gitindex"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// The reasons of a conflict.
const (
	wasCreated = "was created by something else in the meantime"
	wasDeleted = "is missing: it was deleted in the meantime, or the job that makes it is not applied"
	wasChanged = "was changed in the meantime, or an earlier job's change to it is not applied"
	wasRaced   = "was changed while the job ran"
	wasLost    = "was deleted or renamed while the job ran"
	wasGained  = "is new in a directory that would be deleted"
	isMounted  = "is a mount point now"
)

// differs says why the host's node is not the state that a transaction starts
// from, or "" if it is. It calls hash only where the metadata cannot tell.
func differs(want *changeset.State, have tree.Node, hash func() (string, error)) (string, error) {
	// A state without an inode is one that Airlock itself was to put there.
	ours := want.Ino == 0
	switch {
	case want.Kind == tree.None && have.Kind == tree.None:
		return "", nil
	case want.Kind == tree.None:
		return wasCreated, nil
	case have.Kind == tree.None:
		return wasDeleted, nil
	case have.Mount:
		return isMounted, nil
	case want.Kind != have.Kind, want.Mode != have.Mode, want.Size != have.Size, want.Target != have.Target,
		!ours && (want.UID != have.UID || want.GID != have.GID):
		return wasChanged, nil
	case want.Kind == tree.Dir:
		// Its entries are checked one by one.
		return "", nil
	case want.MTime != have.MTime && (!ours || !sameTime(want.MTime, have.MTime)):
		return wasChanged, nil
	case want.Kind != tree.File, want.Ino == have.Ino && want.CTime == have.CTime:
		return "", nil
	case want.Hash == "" && (ours || want.Ino == have.Ino && want.Links > 1):
		// It could not be read, or its ctime may have moved with another of its names.
		return "", nil
	case want.Hash == "":
		return wasChanged, nil
	}
	got, err := hash()
	switch {
	case errors.Is(err, fs.ErrPermission) && ours:
		return "", nil
	case err == nil && got != want.Hash:
		return wasChanged, nil
	}
	return "", err
}

// refreshedIndex reports whether the host has the git index of one of a record's states, with only its cached stat data renewed.
func refreshedIndex(set *changeset.Set, rec *changeset.Record, want *changeset.State, host *tree.Tree, have tree.Node) bool {
	// A refresh may add a cache of untracked files, which is not many times the size of the index.
	if !isGitIndex(rec) || have.Kind != tree.File || have.Mount || have.Size > 4*want.Size+1<<20 {
		return false
	}
	return holdsIndex(host, rec.Path, have.Size, set.Bytes(want))
}

// holdsIndex reports whether a file of at most limit bytes is that git index, apart from its cached stat data.
func holdsIndex(in *tree.Tree, p string, limit int64, index []byte) bool {
	f, err := in.OpenFile(p)
	if err != nil {
		return false
	}
	data, err := io.ReadAll(io.LimitReader(f, limit))
	return errors.Join(err, f.Close()) == nil && gitindex.Same(index, data)
}

// sameTime reports whether have is want, as a filesystem with coarser times would keep it.
func sameTime(want, have int64) bool {
	for _, grain := range []int64{1, 100, 1e3, 1e6, 1e7, 1e9, 2e9} {
		if have%grain == 0 && have <= want && want-have < grain {
			return true
		}
	}
	return false
}

// writtenSince returns a path at or below p whose content or entries changed at or after t, or "".
func writtenSince(in *tree.Tree, p string, t int64) (string, error) {
	// The ctime alone also moves with a rename, a link or a lent mode, and the mtime alone can be set to any day.
	return in.Find(p, func(_ string, n tree.Node) bool { return n.CTime >= t && n.MTime >= t && n.MTime <= n.CTime })
}
