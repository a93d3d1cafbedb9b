//go:build linux

package changeset

import (
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/airlock/airlock/internal/memo"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// A file that the host deletes after a job has edited it leaves no trace: in
// the upper directory it looks like a new one. So the names in a root are noted as
// the job starts. A directory is read again only once it has changed, and all
// but the top of a large root is looked at beside the running job.

// The work of a census is counted in names read.
const (
	dirCost = 16
	// A job waits for this much work. With the first job in a root, there is no earlier census to fall back on.
	headStart, firstHeadStart = 128 * dirCost, 2048 * dirCost
	// maxCensus bounds the memory for one root, and keptRoots the number of roots.
	maxCensus = 1_000_000
	keptRoots = 16
	// shortJob is how long the rest of the work is put off, so that most jobs never cause it.
	shortJob = 100 * time.Millisecond
	// maxPinned bounds the index files that one census keeps open.
	maxPinned = 8
)

// names is what one directory held. It never changes.
type names struct {
	// of is the directory after it was read. If settled, it has these names for as long as it has that ctime.
	of      tree.Node
	settled bool
	// all has each name between slashes, which takes a third of the memory of a list.
	all  string
	dirs []string
}

// noted is a directory in a census.
type noted struct {
	*names
	// earlier is set if the census came to the directory only after it had changed.
	earlier *names
	// set has the names of both, once they are asked for.
	set map[string]bool
}

// catalog has the latest names of each directory of a root.
type catalog = memo.Map[string, *names]

// catalogs keeps the catalogs of the roots last used.
type catalogs struct {
	mu     sync.Mutex
	byRoot map[string]*catalog
	order  []string
}

func (c *catalogs) of(root string) (found *catalog, first bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byRoot == nil {
		c.byRoot = map[string]*catalog{}
	}
	if first = c.byRoot[root] == nil; first {
		c.byRoot[root] = &catalog{}
	}
	c.order = append(slices.DeleteFunc(c.order, func(other string) bool { return other == root }), root)
	if len(c.order) > keptRoots {
		delete(c.byRoot, c.order[0])
		c.order = c.order[1:]
	}
	return c.byRoot[root], first
}

// census is a root as the host had it when a job started.
type census struct {
	real    string
	started int64
	catalog *catalog
	ended   chan struct{}
	// late are the directories that were asked about, but had changed before they were read. The draft's lock guards it.
	late []string

	mu   sync.Mutex
	dirs map[string]*noted
	// branches and indexes are by the absolute path of a working tree and of a git index.
	branches map[string]string
	indexes  map[string]*os.File
}

// Watch notes what the host has in a root, so that a deletion, a rename or a
// branch switch during the job is seen. Call it before the job starts.
func (d *Draft) Watch(root string) {
	resolved, err := realPath(root)
	if err != nil {
		return // Read says why
	}
	host, err := tree.Open(resolved)
	if err != nil || !host.Exists() {
		return
	}
	catalog, first := d.store.catalogs.of(resolved)
	c := &census{
		real: resolved, started: d.started, catalog: catalog, ended: make(chan struct{}),
		dirs: map[string]*noted{}, branches: map[string]string{}, indexes: map[string]*os.File{},
	}
	d.mu.Lock()
	d.censuses[path.Clean(root)] = c
	d.mu.Unlock()
	top := resolved
	for !c.noteRepository(top) && top != "/" {
		top = path.Dir(top)
	}
	ready := make(chan struct{})
	go c.take(host, first, sync.OnceFunc(func() { close(ready) }))
	<-ready
}

// take walks the root, the shallow directories first. It calls ready once the job may start.
func (c *census) take(host *tree.Tree, first bool, ready func()) {
	defer host.Close()
	defer ready()
	work, waited := 0, headStart
	if first {
		waited = firstHeadStart
	}
	spend := func(cost int) bool {
		if work += cost; work >= waited && work-cost < waited {
			ready()
			time.Sleep(shortJob)
		}
		select {
		case <-c.ended:
			return first && work < maxCensus
		default:
			return work < maxCensus
		}
	}
	// People seldom work in hidden directories or among dependencies, so those come last.
	queue, later := []string{"."}, []string(nil)
	for len(queue) > 0 && spend(dirCost) {
		dir := queue[0]
		queue = queue[1:]
		found := c.visit(host, dir, spend)
		if dir != "." && strings.Contains(found.all, "/.git/") {
			c.noteRepository(absolute(c.real, dir))
		}
		for _, name := range found.dirs {
			switch {
			case name == "objects" && path.Base(dir) == ".git":
			case strings.HasPrefix(name, ".") || name == "node_modules":
				later = append(later, tree.Join(dir, name))
			default:
				queue = append(queue, tree.Join(dir, name))
			}
		}
		if len(queue) == 0 {
			queue, later = later, nil
		}
	}
}

// visit notes the names of one directory, unless it has done so. One that cannot be read has none.
func (c *census) visit(host *tree.Tree, dir string, spend func(cost int) bool) *noted {
	c.mu.Lock()
	found := c.dirs[dir]
	c.mu.Unlock()
	if found != nil {
		return found
	}
	node, err := host.Lstat(dir)
	if err != nil || node.Kind != tree.Dir || node.Mount {
		return &noted{names: &names{}}
	}
	found = &noted{names: c.catalog.Get(dir)}
	if known := found.names; known == nil || !known.settled || known.of.Ino != node.Ino || known.of.CTime != node.CTime {
		if found.names = c.read(host, dir, spend); found.names == nil {
			return &noted{names: &names{}}
		}
		if !found.settled {
			found.earlier = known
		}
		c.catalog.Put(dir, found.names, maxCensus/dirCost+1) // it fills up with directories that are gone
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dirs[dir] == nil {
		c.dirs[dir] = found
	}
	return c.dirs[dir]
}

// read returns nil unless it read the whole directory.
func (c *census) read(host *tree.Tree, dir string, spend func(cost int) bool) *names {
	found, all, whole := &names{}, []byte("/"), true
	err := host.Each(dir, func(name string, isDir bool) bool {
		all = append(append(all, name...), '/')
		if isDir {
			found.dirs = append(found.dirs, name)
		}
		whole = spend(1)
		return whole
	})
	if err == nil {
		found.of, err = host.Lstat(dir)
	}
	if err != nil || !whole {
		return nil
	}
	found.all, found.settled = string(all), !changedSince(host, found.of, c.started)
	return found
}

// noteRepository notes the branch and the index of the working tree at top, and reports whether there is one.
func (c *census) noteRepository(top string) bool {
	gitDir, branch := branchOf(openRegular, top)
	c.mu.Lock()
	defer c.mu.Unlock()
	if branch == "" || c.indexes == nil {
		return branch != ""
	}
	c.branches[top] = branch
	// Git replaces an index and never edits it, so the open file keeps what it has now.
	if index := gitDir + "/index"; len(c.indexes) < maxPinned && c.indexes[index] == nil {
		if file, err := openRegular(index); err == nil {
			c.indexes[index] = file
		}
	}
	return true
}

// had returns the names that the host had in a directory that has changed since. The draft's lock guards the result.
func (c *census) had(host *tree.Tree, dir string) map[string]bool {
	if c == nil {
		return nil
	}
	found := c.visit(host, dir, func(int) bool { return true })
	if found.set == nil {
		if !found.settled && found.of.Kind == tree.Dir {
			c.late = append(c.late, dir)
		}
		all := found.all
		if found.earlier != nil {
			all += found.earlier.all
		}
		found.set = map[string]bool{}
		for name := range strings.FieldsFuncSeq(all, func(r rune) bool { return r == '/' }) {
			found.set[name] = true
		}
	}
	return found.set
}

// Unlisted has the directories in which the job made something, and in which a deletion on the host may have gone
// unnoticed: they changed before the census came to them, or lie beyond its bound.
func (d *Draft) Unlisted() map[string]bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	dirs := map[string]bool{}
	for root, c := range d.censuses {
		for _, dir := range c.late {
			dirs[absolute(root, dir)] = true
		}
	}
	return dirs
}

// withLost adds to a directory's present names those that it had when the job started, and sorts them.
func (c *census) withLost(host *tree.Tree, dir string, now []string) []string {
	all := slices.AppendSeq(now, maps.Keys(c.had(host, dir)))
	slices.Sort(all)
	return slices.Compact(all)
}

// onlyEntriesChanged reports whether now is the directory that the job found, with the same mode and owner.
func (c *census) onlyEntriesChanged(host *tree.Tree, dir string, now tree.Node) bool {
	if c == nil || now.Kind != tree.Dir {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	found := c.dirs[dir]
	if found == nil || changedSince(host, found.of, c.started) {
		return false
	}
	was := found.of
	return was.Ino == now.Ino && was.Mode == now.Mode && was.UID == now.UID && was.GID == now.GID
}

func (c *census) branch(top string) string {
	if c == nil {
		return ""
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.branches[top]
}

// index returns the git index that was at a path of the root, or nil.
func (c *census) index(p string) *os.File {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.indexes[absolute(c.real, p)]
}

func (c *census) close() {
	close(c.ended)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, file := range c.indexes {
		_ = file.Close()
	}
	c.indexes = nil
}
