package dirindex

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

type directory struct {
	Listing
	watch    int      // 0 if there is none
	children []string // sorted
}

// index has the directories of one root that any query has entered.
type index struct {
	mu   sync.Mutex
	root string
	dirs map[string]*directory
	// outside has the directories that it knows of and has not entered.
	outside   map[string]bool
	findings  map[string]finding
	snapshots map[*Snapshot]bool
	watcher
}

func (x *index) start(root string) {
	x.root, x.dirs, x.outside = root, map[string]*directory{}, map[string]bool{root: true}
	x.findings, x.snapshots = map[string]finding{}, map[*Snapshot]bool{}
	x.unwatched, x.watched, x.local = map[string]*directory{}, map[int]string{}, map[uint64]bool{}
}

// retire gives the watches back. Those who still hold the index can go on using it.
func (x *index) retire() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.stopWatching()
}

func (x *index) listing(path string) Listing {
	if dir := x.dirs[path]; dir != nil {
		return dir.Listing
	}
	return Listing{}
}

// save must come before a directory's listing changes.
func (x *index) save(path string) {
	for s := range x.snapshots {
		if _, saved := s.was[path]; !saved {
			s.was[path] = x.listing(path)
		}
	}
}

// refresh reads the directories again that have changed. Those that have come are left outside.
func (x *index) refresh() {
	x.startWatching() // another index may have given its instance back
	stale := x.changed()
	if top := x.dirs[x.root]; top != nil && !top.sameFile(StampOf(x.root)) {
		stale[x.root] = true
	}
	for _, path := range slices.Sorted(maps.Keys(stale)) {
		if dir := x.dirs[path]; dir != nil && !x.replaced(path) {
			x.list(path, dir)
		}
	}
}

// replaced puts a path outside if it now leads to another directory.
func (x *index) replaced(path string) bool {
	if dir := x.dirs[path]; dir == nil || dir.sameFile(StampOf(path)) {
		return false
	}
	x.leave(path)
	return true
}

// grow enters what is outside and wanted, the shallowest first, and reports whether there was room for all of it.
func (x *index) grow(enter func(dir string) bool) bool {
	var queue []string
	for path := range x.outside {
		if path == x.root || enter(path) {
			queue = append(queue, path)
		}
	}
	for slices.Sort(queue); len(queue) > 0 && len(x.dirs) < MaxDirectories; queue = queue[1:] {
		path, dir := queue[0], &directory{}
		x.save(path)
		delete(x.outside, path)
		x.dirs[path], x.unwatched[path] = dir, dir
		x.startWatching()
		x.list(path, dir)
		for _, child := range dir.children {
			if enter(child) {
				queue = append(queue, child)
			}
		}
	}
	return len(queue) == 0
}

// shrink leaves what only other queries want, and reports whether there was any.
func (x *index) shrink(enter func(dir string) bool) bool {
	before := len(x.dirs)
	for path := range x.dirs {
		if path != x.root && !enter(path) {
			x.leave(path)
		}
	}
	return len(x.dirs) < before
}

// list reads one directory.
func (x *index) list(path string, dir *directory) {
	x.save(path)
	stamp := StampOf(path)
	x.watch(path, dir, stamp.Dev)    // before it is read, so that no change falls between the two
	entries, err := os.ReadDir(path) // what the worker may not list, neither may a job
	if err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, unix.ENOTDIR) {
		x.unwatch(dir)
		x.unwatched[path], stamp.settled = dir, false // it may pass
	}
	names, children := make([]string, len(entries)), []string(nil)
	for i, entry := range entries {
		if names[i] = entry.Name(); entry.IsDir() {
			children = append(children, filepath.Join(path, names[i]))
		}
	}
	for _, child := range dir.children {
		if _, stays := slices.BinarySearch(children, child); !stays {
			x.drop(child)
		}
	}
	for _, child := range children {
		x.replaced(child)
		if x.dirs[child] == nil {
			x.outside[child] = true
		}
	}
	dir.Listing, dir.children = Listing{Stamp: stamp, names: strings.Join(names, "/")}, children
	for _, f := range x.findings {
		f.note(path, names)
	}
}

// leave puts a directory outside, to be read afresh if it is wanted.
func (x *index) leave(path string) {
	x.drop(path)
	x.outside[path] = true
}

// drop forgets a directory and all below it.
func (x *index) drop(path string) {
	delete(x.outside, path)
	dir := x.dirs[path]
	if dir == nil {
		return
	}
	for _, child := range dir.children {
		x.drop(child)
	}
	x.save(path)
	x.unwatch(dir)
	delete(x.dirs, path)
	delete(x.unwatched, path)
	for _, f := range x.findings {
		delete(f.in, path)
	}
}
