package sandbox

import (
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/changeset"
)

func relative(name, dir string) string { return strings.TrimPrefix(name[len(dir):], "/") }

// outermost drops each path that lies within another, and keeps the order.
func outermost(paths []string) []string {
	var out []string
	for _, p := range paths {
		nested := slices.ContainsFunc(paths, func(other string) bool { return other != p && fspath.Within(p, other) })
		if !nested && !slices.Contains(out, p) {
			out = append(out, p)
		}
	}
	return out
}

// Roots returns the names that Job.Collect and Job.Deltas use for a Spec's
// Write paths: the outermost ones, with a file's directory in place of the file.
func Roots(write []string) []string {
	var roots []string
	for _, p := range outermost(write) {
		if info, err := os.Stat(p); err == nil && !info.IsDir() {
			p = path.Dir(resolveAll(p))
		}
		if !slices.Contains(roots, p) {
			roots = append(roots, p)
		}
	}
	return roots
}

// identity is what must be unchanged of a path for a mount made earlier to be
// still right. It is zero for a missing path. A mount pins its inodes, so their
// numbers are not used again.
type identity struct {
	dev, ino       uint64
	mode, uid, gid uint32
}

func (id identity) exists() bool    { return id.mode != 0 }
func (id identity) isDir() bool     { return id.mode&unix.S_IFMT == unix.S_IFDIR }
func (id identity) isRegular() bool { return id.mode&unix.S_IFMT == unix.S_IFREG }
func (id identity) isLink() bool    { return id.mode&unix.S_IFMT == unix.S_IFLNK }

// snapshot looks at each of the host's paths once.
type snapshot map[string]identity

func (s snapshot) at(name string) identity {
	id, ok := s[name]
	if !ok {
		var st unix.Stat_t
		if unix.Lstat(name, &st) == nil {
			id = identity{st.Dev, st.Ino, st.Mode, st.Uid, st.Gid}
		}
		s[name] = id
	}
	return id
}

type link struct{ path, target string }

// resolve follows the links in a path that need not exist, and returns them too. A loop gives "".
func (s snapshot) resolve(name string) (resolved string, links []link) {
	resolved = "/"
	for rest := name; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := path.Join(resolved, part)
		if next == "/" || !s.at(next).isLink() {
			resolved = next
			continue
		}
		target, err := os.Readlink(next)
		if err != nil || len(links) == 40 {
			return "", nil
		}
		links = append(links, link{next, target})
		if path.IsAbs(target) {
			resolved = "/"
		}
		rest = target + "/" + rest
	}
	return resolved, links
}

func resolveAll(name string) string {
	resolved, _ := snapshot{}.resolve(name)
	return resolved
}

// mountTable caches the host's mount points and their types for a moment.
type mountTable struct {
	mu    sync.Mutex
	read  time.Time
	types map[string]string
}

func (t *mountTable) get() map[string]string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.read) > time.Second {
		info, _ := os.ReadFile("/proc/self/mountinfo") // without it, a mount fails and says why
		t.read, t.types = time.Now(), parseMountinfo(string(info))
	}
	return t.types
}

// unescapeMount undoes the only four escapes that the kernel writes in a mount point.
var unescapeMount = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

func parseMountinfo(info string) map[string]string {
	types := map[string]string{}
	for line := range strings.Lines(info) {
		before, after, _ := strings.Cut(line, " - ")
		fields := strings.Split(before, " ")
		if len(fields) < 5 {
			continue
		}
		types[unescapeMount.Replace(fields[4])], _, _ = strings.Cut(after, " ")
	}
	return types
}

// removeTree also removes what its owner may not enter, as overlayfs and jobs leave behind.
func removeTree(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	return changeset.RemoveAll(dir)
}
