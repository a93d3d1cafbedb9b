//go:build linux

package changeset

import (
	"cmp"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/airlock/airlock/worker/internal/changeset/tree"
	"github.com/airlock/airlock/worker/internal/dirindex"
)

// maxPinned bounds the index files that the census of one root keeps open.
const maxPinned = 8

// Census is what the host has in a job's roots as the job starts. Without it, a file that the host deletes after the
// job has edited it would look like a new one. It also shows a switch of branch. Close must end it.
type Census struct {
	roots map[string]*census // by path, without those that are missing
}

// TakeCensus must come before the job can read a file. skip picks the directories that are not worth listing, with all
// below them. Whatever the job makes in one of those conflicts if the host changes that directory, unless it is disposable.
func TakeCensus(roots []string, skip func(root, dir string) bool) *Census {
	c := &Census{roots: map[string]*census{}}
	for _, root := range roots {
		if found := take(root, skip); found != nil {
			c.roots[path.Clean(root)] = found
		}
	}
	return c
}

// Swap exchanges two censuses. A draft keeps using the one of a root that it has read.
func (c *Census) Swap(other *Census) { c.roots, other.roots = other.roots, c.roots }

// Gone lists the paths that the host has removed since. It names a directory without what was in it.
func (c *Census) Gone() (paths []string) {
	for _, root := range c.roots {
		paths = append(paths, root.snapshot.Gone()...)
	}
	return paths
}

// Rebranch notes the repositories again, once the job's own changes may have switched a branch. No draft may be using the census.
func (c *Census) Rebranch() {
	for _, root := range c.roots {
		root.noteRepositories()
	}
}

// Close does nothing on nil, or the second time.
func (c *Census) Close() {
	if c == nil {
		return
	}
	for _, root := range c.roots {
		root.snapshot.Close()
		root.unpin()
	}
	clear(c.roots)
}

func (c *Census) of(root string) *census {
	if c == nil {
		return nil
	}
	return c.roots[root]
}

// census is that of one root. It is nil if the root was missing.
type census struct {
	real     string
	enters   func(dir string) bool
	snapshot *dirindex.Snapshot
	// names has those of the directories that were asked about. The draft's lock guards it.
	names map[string]map[string]bool
	// branches and indexes are by the absolute path of a working tree and of a git index.
	branches map[string]string
	indexes  map[string]*os.File
}

// inGitObjects is true where a name stands for its content, so that a file that comes back undoes nothing.
func inGitObjects(dir string) bool { return strings.Contains(dir+"/", "/.git/objects/") }

func take(root string, skip func(root, dir string) bool) *census {
	real, err := realPath(root)
	if err != nil || dirindex.StampOf(real).Ino == 0 {
		return nil // Read says why
	}
	found := &census{real: real, names: map[string]map[string]bool{}}
	found.enters = func(dir string) bool { return !inGitObjects(dir) && !skip(real, dir) }
	found.snapshot = dirindex.Take(real, dirindex.Query{Enter: found.enters, Key: "repositories", Wants: func(name string) bool { return name == ".git" }})
	found.noteRepositories()
	return found
}

// noteRepositories starts with the one around the root, and goes on with the shallowest.
func (c *census) noteRepositories() {
	c.unpin()
	c.branches, c.indexes = map[string]string{}, map[string]*os.File{}
	for top := c.real; !c.noteRepository(top) && top != "/"; {
		top = path.Dir(top)
	}
	for _, git := range slices.SortedFunc(slices.Values(c.snapshot.Found), func(a, b string) int { return cmp.Compare(len(a), len(b)) }) {
		if path.Dir(git) != c.real {
			c.noteRepository(path.Dir(git))
		}
	}
}

// noteRepository notes the branch and the index of the working tree at top, and reports whether there is one.
func (c *census) noteRepository(top string) bool {
	gitDir, branch := branchOf(openRegular, top)
	if branch == "" {
		return false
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

// had returns the names that the host had in a directory.
func (c *census) had(dir string) map[string]bool {
	if c == nil {
		return nil
	}
	if c.names[dir] == nil {
		c.names[dir] = c.snapshot.Listing(absolute(c.real, dir)).Names()
	}
	return c.names[dir]
}

// unknown reports whether the host may have had anything in a directory, because it was not listed and has changed since.
func (c *census) unknown(host *tree.Tree, dir string, since int64) bool {
	if c == nil {
		return false
	}
	abs := absolute(c.real, dir)
	if c.snapshot.Listing(abs).Ino != 0 || inGitObjects(abs) || c.snapshot.Complete && c.enters(abs) {
		return false
	}
	now, err := host.Lstat(dir)
	return err != nil || changedSince(host, now, since)
}

// withLost adds to a directory's present names those that it had when the job started, and sorts them.
func (c *census) withLost(dir string, now []string) []string {
	all := slices.AppendSeq(now, maps.Keys(c.had(dir)))
	slices.Sort(all)
	return slices.Compact(all)
}

// onlyEntriesChanged reports whether now is the directory that the job found, with the same mode and owner.
func (c *census) onlyEntriesChanged(dir string, now tree.Node) bool {
	if c == nil || now.Kind != tree.Dir {
		return false
	}
	was := c.snapshot.Listing(absolute(c.real, dir))
	return was.Ino == now.Ino && was.Mode == now.Mode && was.UID == now.UID && was.GID == now.GID
}

func (c *census) branch(top string) string {
	if c == nil {
		return ""
	}
	return c.branches[top]
}

// index returns the git index that was at a path of the root, or nil.
func (c *census) index(p string) *os.File {
	if c == nil {
		return nil
	}
	return c.indexes[absolute(c.real, p)]
}

func (c *census) unpin() {
	for _, file := range c.indexes {
		_ = file.Close()
	}
}
