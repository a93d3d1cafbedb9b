package dirsync

import (
	"maps"
	"path"
	"slices"
	"time"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// entry is what is at a path. The zero entry is nothing.
type entry struct {
	Kind   string `json:"kind"`
	Mode   uint32 `json:"mode,omitempty"`
	Size   int64  `json:"size,omitempty"`
	Hash   string `json:"hash,omitempty"`
	Target string `json:"target,omitempty"`
	// Index stands for the entries of git's index, whose bytes change with each `git status`.
	Index string `json:"index,omitempty"`
}

func (e entry) same(other entry) bool { return e == other || e.Index != "" && e.Index == other.Index }

func (e entry) exists() bool { return e.Kind != "" }
func (e entry) isDir() bool  { return e.Kind == pb.KindDirectory }

// tree maps relative paths, spelled as on the wire, to what is there. Sorted, its paths have parents first.
type tree map[string]entry

func (t tree) paths() []string { return slices.Sorted(maps.Keys(t)) }

// touched returns what from has at each path where it differs from the base, or with all, at each path of either.
func touched(base, from tree, all bool, excluded func(string) bool) tree {
	found := tree{}
	for _, side := range []tree{base, from} {
		for p := range side {
			if (all || !base[p].same(from[p])) && !excluded(p) {
				found[p] = from[p]
			}
		}
	}
	return found
}

// withParents returns the paths of a tree and of the directories above them, as a set.
func withParents(t tree) map[string]bool {
	all := map[string]bool{}
	for p := range t {
		for ; p != "." && !all[p]; p = path.Dir(p) {
			all[p] = true
		}
	}
	return all
}

// merge returns the changes that give the receiving side, to, the touched entries without losing its own changes. to must
// have the touched paths, their parents, and all below the directories that are to be deleted.
func merge(base, from, touched, to tree, force bool) (changes tree, conflicts []string) {
	changes = tree{}
	contest := func(p string, want entry) {
		changes[p] = want
		if !force {
			conflicts = append(conflicts, p)
		}
	}
	for p, want := range touched {
		switch have := to[p]; {
		case have.same(want):
		case have.same(base[p]):
			changes[p] = want
		case have.isDir() && want.isDir() && !force: // a mode is no reason to stop
		default:
			contest(p, want)
		}
	}
	// A path that is created needs its parent directories.
	for _, p := range changes.paths() {
		for dir := path.Dir(p); dir != "." && changes[p].exists(); dir = path.Dir(dir) {
			if _, changed := changes[dir]; !changed && !to[dir].exists() {
				changes[dir] = from[dir]
			} else if !changed && !to[dir].isDir() {
				contest(dir, from[dir])
			}
		}
	}
	// A path that stays keeps its parent directories, and conflicts with a change that replaces one.
	for _, p := range to.paths() {
		if _, changed := changes[p]; changed {
			continue
		}
		var emptied []string
		for dir := path.Dir(p); dir != "."; dir = path.Dir(dir) {
			if want, changed := changes[dir]; changed && !want.exists() {
				emptied = append(emptied, dir)
			} else if changed && !want.isDir() {
				contest(p, entry{})
				emptied = nil
				break
			}
		}
		for _, dir := range emptied {
			delete(changes, dir)
		}
	}
	slices.Sort(conflicts)
	return changes, slices.Compact(conflicts)
}

// describe converts changes to a tree into the change list and the impact that a job would have.
func describe(changes, to tree) (list []*pb.Change, impact *pb.Impact) {
	impact = &pb.Impact{}
	for _, p := range changes.paths() {
		now, old := changes[p], to[p]
		if old.exists() && (!now.exists() || old.isDir() != now.isDir()) {
			list = append(list, &pb.Change{Path: p, Op: pb.OpDeleted, Kind: old.Kind, OldSize: old.Size, OldMode: old.Mode})
			if old.isDir() {
				impact.DirectoriesDeleted++
			} else {
				impact.FilesDeleted, impact.BytesDeleted = impact.FilesDeleted+1, impact.BytesDeleted+old.Size
			}
			old = entry{}
		}
		if !now.exists() {
			continue
		}
		c := &pb.Change{Path: p, Op: pb.OpCreated, Kind: now.Kind, Size: now.Size, Mode: now.Mode, Hash: now.Hash, LinkTarget: now.Target}
		list = append(list, c)
		switch {
		case old.exists():
			c.Op, c.OldSize, c.OldMode, c.MetadataOnly = pb.OpModified, old.Size, old.Mode, sameContent(old, now)
			if !now.isDir() {
				impact.FilesModified++
			}
		case now.isDir():
			impact.DirectoriesCreated++
		default:
			impact.FilesCreated++
		}
		if !c.MetadataOnly {
			impact.BytesWritten, impact.BytesReplaced = impact.BytesWritten+now.Size, impact.BytesReplaced+old.Size
		}
	}
	return list, impact
}

// times returns the modification time for each written file, given its time on the sending side. A new file keeps that time.
// One that replaces another must be newer than anything built from the old one, so it gets the present time, and keeps its
// order among the other written files.
func times(changes, to tree, from map[string]time.Time, now time.Time) map[string]time.Time {
	at := map[string]time.Time{}
	for _, p := range slices.SortedStableFunc(slices.Values(changes.paths()), func(a, b string) int { return from[a].Compare(from[b]) }) {
		at[p] = from[p]
		if to[p].exists() || from[p].After(now) {
			now = now.Add(time.Microsecond)
			at[p] = now
		}
	}
	return at
}

func sameContent(a, b entry) bool {
	return a.Kind == b.Kind && a.Hash == b.Hash && a.Target == b.Target
}
